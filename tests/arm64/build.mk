# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The library and every plug-in, cross-compiled for arm64, and the tests of queues under qemu-user.

CI_CHECKS += check-arm64
CI_PACKAGES += gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
.PHONY: check-arm64 check-cross-build

ARM64_TESTS = $(hca_TESTS) $(filter-out %-opening %-fences,$(mlx5_TESTS))

check-arm64:
	+@root=$$(tests/vm/fetch arm64) && \
	libs=$$root/usr/lib/aarch64-linux-gnu:$$root/lib/aarch64-linux-gnu && \
	QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_SET_ENV=LD_LIBRARY_PATH=$$libs \
	$(MAKE) -s $(JOBS) check-cross-build O=$(O)/arm64 CC=aarch64-linux-gnu-gcc CFLAGS=-O1 WERROR=1 \
		CPPFLAGS="-isystem $$root/usr/include" \
		LDFLAGS="-L$$root/usr/lib/aarch64-linux-gnu -Wl,-rpath-link,$$libs"

# With the emulator's slowness comes a guest's share of the counts.
check-cross-build: $(PLUGINS) $(O)/lib/shunt/shunt-mlx5.so $$(ARM64_TESTS)
	@echo "Built for arm64, with the plug-ins: $(PLUGIN_NAMES)."
	@SHUNT_TEST_GUEST=1 TEST_EMULATOR=qemu-aarch64 tests/run $(TEST_LIMIT) $(ARM64_TESTS)
