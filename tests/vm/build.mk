# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The tests that run in guests.

# The kernels themselves are only unpacked, by tests/vm/fetch.
VM_PACKAGES := busybox-static cpio gcc-12 ibverbs-providers ibverbs-utils iproute2 kmod libelf1 \
	libssl3 perl qemu-system-x86 sparse util-linux xz-utils

$(eval $(call suite,guest))

# These two sit below the plug-ins, on a copy of the client.
$(O)/tests/guest-broker $(O)/tests/guest-loop_driver: \
	$(call objects,$(wildcard lib/broker/*.c lib/util/*.c))

# Seconds for one program, and for one guest.
VM_TEST_LIMIT = $(if $(SHUNT_TEST_LONG),3600,600)
VM_LIMIT = $(if $(SHUNT_TEST_LONG),14400,1200)
VM_PREFIX = $(abspath $(O))/vm-prefix
VM_RUN = O=$(O) tests/vm/run --kernel $(dir $(KDIR)) --timeout $(VM_LIMIT)

.PHONY: check-vm check-guest guest-drivers guest-programs

guest-programs: $(TOOLS) $(verbs_TESTS) $(transport_TESTS) $(guest_TESTS)
	@:

check-vm:
	@$(MAKE) $(JOBS) guest-programs
	+@$(call for_each_kernel,check-guest)
	@O=$(O) tests/vm/selftest $(lastword $(KERNELS))

# The example is built as a vendor would: elsewhere, by its own Makefile, from installed headers.
guest-drivers: modules guest-programs
	@$(call kbuild_driver,mock,tests/guest/driver)
	@$(MAKE) -s install install-kernel-headers PREFIX=$(VM_PREFIX) DESTDIR= >/dev/null
	@rm -rf $(MODULE_DIR)/edu && cp -r examples/edu $(MODULE_DIR)
	@env -u O MAKEFLAGS= $(MAKE) -s -C $(MODULE_DIR)/edu PREFIX=$(VM_PREFIX) KDIR=$(KDIR) \
		SHUNT_SYMVERS=$(MODULE_DIR)/Module.symvers CONFIG_DEBUG_INFO_BTF_MODULES=

check-guest: guest-drivers
	@echo "== Linux $(KERNEL_RELEASE): the broker, loop and edu"
	@$(VM_RUN) -- tests/run $(VM_TEST_LIMIT) $(guest_TESTS)
	@echo "== Linux $(KERNEL_RELEASE): verbs and transport over loop, as an ordinary user"
	@SHUNT_PLUGINS=loop $(VM_RUN) --user -- \
		tests/run $(VM_TEST_LIMIT) $(verbs_TESTS) $(transport_TESTS)
