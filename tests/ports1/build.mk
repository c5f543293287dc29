# SPDX-License-Identifier: MIT OR GPL-2.0-only
# PORTS1's stores and fetches in the guests.

guest-programs: $(O)/tests/ports1-memory

GUEST_PARTS += ports1_on_loop
RXE_PARTS += ports1_on_rxe
ports1_in_guest = tests/vm/as-user tests/run $(VM_TEST_LIMIT) $(O)/tests/ports1-memory
guest_part_ports1_on_loop = SHUNT_PLUGINS=loop $(ports1_in_guest)
guest_part_ports1_on_rxe = SHUNT_PLUGINS=ibverbs SHUNT_TEST_NICS=rxe0 $(ports1_in_guest)
