# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The guests' tests on a kernel with KASAN, UBSAN, lockdep and kmemleak. CI has no time to build it.

DEBUG_CHECKS += check-detectors check-vm-debug check-rxe-debug check-kverbs-debug check-kverbs-twins

.PHONY: check-debug-kernel check-detectors check-kverbs-debug debug-kernel deps-debug-kernel \
	modules-debug

deps-debug-kernel:
	@tools/install-packages bc binutils bison flex libelf-dev lz4

debug-kernel:
	@tests/vm/build-debug-kernel

modules-debug:
	+@$(call for_kernel,debug,modules)

check-debug-kernel: debug-kernel
	+@SHUNT_TEST_BRIEF=1 SHUNT_TEST_KILLS=$${SHUNT_TEST_KILLS:-1000} $(SIDE_BY_SIDE) \
		TWIN_KERNEL=debug VM_TEST_LIMIT=3600 VM_LIMIT=14400 $(DEBUG_CHECKS)

check-detectors: drivers-debug
	@O=$(O) tests/vm/selftest debug

check-kverbs-debug: guest-programs modules-debug
	@O=$(O) SHUNT_TEST_BRIEF=1 tests/vm/run --kernel debug --timeout $(VM_LIMIT) --one-cpu -- \
		'$(call guest_script,debug,$(KVERBS_SUITES))'
