# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The transport's suite runs on the default plug-in, and again on a model of a NIC.

FAKENIC := $(O)/tests/plugins/shunt-fakenic.so
ON_FAKENIC := SHUNT_PLUGIN_PATH=$(abspath $(dir $(FAKENIC))) SHUNT_PLUGINS=fakenic
transport_NEEDS := $(FAKENIC)

$(FAKENIC): $(call objects,$(wildcard tests/transport/fakenic/*.c))
	$(call quiet,LINK) $(LINK) -shared -Wl,-z,defs $^ -o $@

# The sandboxes take away what fakenic is made of, and test_nic chooses it by itself.
RERUNS += fakenic
rerun_fakenic = $(ON_FAKENIC) $(call quick,$(filter-out %-idle %-nic %-sandbox,$(transport_TESTS)))

# On Soft-RoCE.
ON_RXE += am batch cancel connect death flow hostile manners matching memlock registration sleep \
	sandbox threads transfers
RXE_PARTS += transport_on_rxe
guest_part_transport_on_rxe = SHUNT_PLUGINS=ibverbs SHUNT_TEST_NICS=rxe0 \
	tests/vm/as-user tests/run $(VM_TEST_LIMIT) $(call quick,$(ON_RXE:%=$(O)/tests/transport-%))
