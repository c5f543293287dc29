# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The tests that run in guests.

# The kernels themselves are only unpacked, by tests/vm/fetch.
VM_PACKAGES := busybox-static cpio gcc-12 ibverbs-providers ibverbs-utils iproute2 kmod libelf1 \
	libssl3 perl qemu-system-x86 sparse util-linux xz-utils

$(eval $(call suite,guest))

# These sit below the plug-ins, on a copy of the client.
$(addprefix $(O)/tests/guest-,broker kverbs_drivers loop_driver): \
	$(call objects,$(wildcard lib/broker/*.c lib/util/*.c))

# Seconds for one program, and for one guest.
VM_TEST_LIMIT = $(if $(SHUNT_TEST_LONG),1800,600)
VM_LIMIT = $(if $(SHUNT_TEST_LONG),7200,1200)
VM_PREFIX = $(abspath $(O))/vm-prefix

# One boot of each kernel runs guest_part_NAME, a command for root, for each NAME in GUEST_PARTS.
GUEST_PARTS += loop transport_on_loop broker
guest_part_loop = SHUNT_PLUGINS=loop tests/vm/as-user tests/run $(VM_TEST_LIMIT) $(verbs_TESTS)
guest_part_transport_on_loop = SHUNT_PLUGINS=loop tests/vm/as-user tests/run $(VM_TEST_LIMIT) \
	$(filter-out %-nic,$(transport_TESTS))
guest_part_broker = TEST_JOBS=1 tests/run $(VM_TEST_LIMIT) $(guest_TESTS)
# The broker's tests change the kernel's settings, one of them for good.
GUEST_ORDER = $(filter-out broker,$(GUEST_PARTS)) $(filter broker,$(GUEST_PARTS))
# Parts named *_on_* test the layers above a plug-in. Only a long run has them in 6.1 too.
parts_for = $(if $(or $(SHUNT_TEST_LONG),$(filter-out 6.1,$(1))),$(2), \
	$(filter-out %_on_loop %_on_rxe,$(2)))
# $(call guest_script,KERNEL,NAMES)
guest_script = failed=0; $(foreach part,$(call parts_for,$(1),$(2)), \
	echo "== Linux $$(uname -r): $(part)"; $(guest_part_$(part)) || failed=1;) exit $$failed

VM_CHECKS += $(KERNELS:%=check-vm-%) $(KERNELS:%=check-rxe-%) check-vm-runner

.PHONY: check-vm check-vm-runner guest-programs test-drivers vm-prefix \
	$(foreach target,check-vm check-rxe drivers guest-drivers,$(target)-6.1 $(target)-6.12 \
	$(target)-debug)

check-vm:
	+@$(SIDE_BY_SIDE) $(VM_CHECKS)

check-vm-6.1 check-vm-6.12 check-vm-debug: check-vm-%: guest-drivers-%
	@O=$(O) tests/vm/run --kernel $* --timeout $(VM_LIMIT) -- \
		'$(call guest_script,$*,$(GUEST_ORDER))'

# Another boot runs those in RXE_PARTS. The full counts would take it hours.
check-rxe-6.1 check-rxe-6.12 check-rxe-debug: check-rxe-%: guest-programs modules-%
	@O=$(O) SHUNT_TEST_USUAL_COUNTS=1 tests/vm/run --kernel $* --timeout $(VM_LIMIT) \
		--one-cpu -- '$(call guest_script,$*,$(RXE_PARTS))'

check-vm-runner: drivers-$(lastword $(KERNELS))
	@O=$(O) tests/vm/selftest $(lastword $(KERNELS))

guest-drivers-6.1 guest-drivers-6.12 guest-drivers-debug: guest-drivers-%: guest-programs drivers-%

guest-programs: $(TOOLS) $(verbs_TESTS) $(transport_TESTS) $(guest_TESTS)
	@:

drivers-6.1 drivers-6.12 drivers-debug: drivers-%: modules-% vm-prefix
	+@$(call for_kernel,$*,test-drivers)

vm-prefix: installable
	@$(MAKE) -s install PREFIX=$(VM_PREFIX) DESTDIR= >/dev/null

# The example is built as a vendor would: elsewhere, by its own Makefile, from installed headers.
test-drivers:
	@$(call kbuild_driver,mock,tests/guest/driver)
	@mkdir -p $(MODULE_DIR)/edu && cp -ru examples/edu/. $(MODULE_DIR)/edu
	@env -u O -u CFLAGS MAKEFLAGS= $(MAKE) -s -C $(MODULE_DIR)/edu PREFIX=$(VM_PREFIX) KDIR=$(KDIR) \
		SHUNT_SYMVERS=$(MODULE_DIR)/Module.symvers CONFIG_DEBUG_INFO_BTF_MODULES= \
		$(KBUILD_FLAGS)

include tests/vm/debug.mk
