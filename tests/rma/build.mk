# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The one-sided suite in the guests.

guest-programs: $(rma_TESTS)

GUEST_PARTS += rma_on_loop
RXE_PARTS += rma_on_rxe
guest_part_rma_on_loop = SHUNT_PLUGINS=loop tests/vm/as-user tests/run $(VM_TEST_LIMIT) $(rma_TESTS)
guest_part_rma_on_rxe = SHUNT_PLUGINS=ibverbs SHUNT_TEST_NICS=rxe0 \
	tests/vm/as-user tests/run $(VM_TEST_LIMIT) $(call quick,$(rma_TESTS))
