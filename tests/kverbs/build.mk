# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The kverbs driver and plug-in on a guest's Soft-RoCE device, and the build without the driver.

$(eval $(call suite,kverbs))

guest-programs: $(kverbs_TESTS)

ON_KVERBS := SHUNT_PLUGINS=kverbs SHUNT_TEST_NICS=rxe0
kverbs_as_root = $(ON_KVERBS) tests/run $(VM_TEST_LIMIT) $(1)
kverbs_as_user = $(ON_KVERBS) TEST_JOBS=3 tests/vm/as-user tests/run $(VM_TEST_LIMIT) $(1)

RXE_PARTS += kverbs kverbs_on_rxe
guest_part_kverbs = $(call kverbs_as_root,$(O)/tests/kverbs-traps)
guest_part_kverbs_on_rxe = $(call kverbs_as_root,$(filter-out %-traps,$(kverbs_TESTS))) && \
	SHUNT_RDMA=timeout=15 $(call kverbs_as_user,$(filter %_events,$(CONFORMANCE)))

# The whole suites have guests of their own. They run briefly: ibverbs has the larger counts.
KVERBS_SUITES = kverbs_tools kverbs_conformance kverbs_transport
guest_part_kverbs_tools = $(call kverbs_as_root,$(rxe_TESTS) \
	SHUNT_PLUGINS=ibverbs $(O)/tests/kverbs-calls)
guest_part_kverbs_conformance = SHUNT_RDMA=timeout=15 $(call kverbs_as_user,$(CONFORMANCE))
# Pins count for each user, so the program that lowers its limit runs alone.
guest_part_kverbs_transport = $(call kverbs_as_user,$(O)/tests/transport-memlock) && \
	$(call kverbs_as_user,$(filter-out %-memlock,$(ON_RXE:%=$(O)/tests/transport-%)))

VM_CHECKS += check-without-kverbs \
	$(if $(SHUNT_TEST_LONG),$(KERNELS:%=check-kverbs-%) check-kverbs-twins)
.PHONY: check-kverbs-6.1 check-kverbs-6.12 check-kverbs-twins check-without-kverbs

check-kverbs-6.1 check-kverbs-6.12: check-kverbs-%: guest-programs modules-%
	@O=$(O) SHUNT_TEST_LONG= SHUNT_TEST_BRIEF=1 tests/vm/run --kernel $* \
		--timeout $(VM_LIMIT) --one-cpu -- '$(call guest_script,$*,$(KVERBS_SUITES))'

check-kverbs-twins: guest-programs modules-$$(TWIN_KERNEL)
	@SHUNT_TEST_BRIEF=1 $(call run_twins,kverbs,ibverbs)

check-without-kverbs:
	@tests/kverbs/left-out $(lastword $(KERNELS))
