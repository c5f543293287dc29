# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The ibverbs plug-in on a guest's Soft-RoCE device.

$(eval $(call suite,rxe))

CONFORMANCE := $(filter $(O)/tests/verbs-conformance_%,$(verbs_TESTS))

guest-programs: $(rxe_TESTS)

# Many cases wait for a request's tries to run out. That takes a second here, while others run.
RXE_PARTS += ibverbs rxe
guest_part_ibverbs = SHUNT_PLUGINS=ibverbs SHUNT_TEST_NICS=rxe0 SHUNT_RDMA=timeout=15 TEST_JOBS=3 \
	tests/vm/as-user tests/run $(VM_TEST_LIMIT) $(CONFORMANCE)
guest_part_rxe = SHUNT_PLUGINS=ibverbs SHUNT_TEST_NICS=rxe0 \
	tests/run $(VM_TEST_LIMIT) $(rxe_TESTS)
