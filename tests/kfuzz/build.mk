# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The fuzzer of /dev/shunt, which runs in guests.

$(eval $(call suite,kfuzz))

guest-programs: $(kfuzz_TESTS)

GUEST_PARTS += kfuzz
guest_part_kfuzz = tests/run $(VM_TEST_LIMIT) $(kfuzz_TESTS)
RXE_PARTS += kfuzz_on_rxe
guest_part_kfuzz_on_rxe = $(call kverbs_as_root,$(kfuzz_TESTS))
