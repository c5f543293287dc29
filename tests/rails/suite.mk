# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Several rails to a peer, on a model of a NIC. tests/net has them on TCP.

rails_OBJECTS := $(call objects,tests/transport/fixture.c tests/transport/pins.c)
rails_NEEDS := $(FAKENIC)
$(O)/tests/rails-observing: $(call objects,tests/observe/traces.c tests/tools/json.c \
	tests/tools/program.c) | $(O)/bin/shunt_stat

# The suites above, over a bond; tests/net runs them on TCP too. Left out are those that choose
# their own device, or that count on what a single QP pins, opens or holds. A long run has more
# of them, at the usual sizes.
RERUNS += rails_fakenic
rerun_rails_fakenic = $(ON_FAKENIC) FAKENIC_DEVICES=2 SHUNT_TEST_LONG= \
	$(filter-out %-connect,$(OVER_RAILS))
OVER_RAILS = $(if $(SHUNT_TEST_LONG),$(rma_TESTS) \
	$(filter-out %-hostile %-idle %-lookup %-memlock %-nic %-sandbox,$(transport_TESTS)), \
	$(addprefix $(O)/tests/,transport-cancel transport-matching rma-operations))
