# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Several rails to a peer, on a model of a NIC. tests/net has them on TCP.

rails_OBJECTS := $(call objects,tests/transport/fixture.c tests/transport/pins.c)
rails_NEEDS := $(FAKENIC)

# The suites above, over a bond; tests/net runs them on TCP too. Left out are those that choose
# their own device, or that count on what a single QP pins, opens or holds.
RERUNS += rails_fakenic
rerun_rails_fakenic = $(ON_FAKENIC) FAKENIC_DEVICES=2 $(filter-out %-connect,$(OVER_RAILS))
OVER_RAILS = $(if $(SHUNT_TEST_LONG),$(rma_TESTS) \
	$(filter-out %-hostile %-idle %-lookup %-memlock %-nic %-sandbox,$(transport_TESTS)), \
	$(addprefix $(O)/tests/,transport-cancel transport-matching rma-operations))
