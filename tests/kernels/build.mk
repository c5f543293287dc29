# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The modules on other kernels, and Shunt without them.

CI_CHECKS += check-probes

GUEST_PARTS += absence_on_loop
guest_part_absence_on_loop = tests/kernels/without $(O)

.PHONY: check-kernel-headers check-probes

check-probes:
	@kernel=$$(tests/vm/fetch 6.1) && tests/kernels/probes $$kernel/build

check-kernel-headers:
	@O=$(O) tests/kernels/headers $(RELEASES)
