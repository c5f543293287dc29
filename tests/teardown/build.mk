# SPDX-License-Identifier: MIT OR GPL-2.0-only
# That the modules keep nothing of a process, however it ends and whichever allocation fails.

$(eval $(call suite,teardown))

guest-programs: $(teardown_TESTS)

# They count the whole system's pins, so they run one at a time.
run_teardown = TEST_JOBS=1 SHUNT_TEST_NICS=rxe0 tests/run $(VM_TEST_LIMIT) $(1)
ENDINGS := $(addprefix $(O)/tests/teardown-,descriptors kills)

GUEST_PARTS += teardown
guest_part_teardown = $(call run_teardown,SHUNT_PLUGINS=loop $(ENDINGS))
RXE_PARTS += teardown_on_rxe
guest_part_teardown_on_rxe = $(call run_teardown,SHUNT_PLUGINS=kverbs $(ENDINGS))

DEBUG_CHECKS += check-allocations
.PHONY: check-allocations

check-allocations: $(O)/tests/teardown-allocations drivers-debug
	@O=$(O) tests/vm/run --kernel debug --timeout $(VM_LIMIT) --one-cpu -- \
		'$(call run_teardown,$<)'
