# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The transport's suite runs on the default plug-in, and again on a model of a NIC.

FAKENIC := $(O)/tests/plugins/shunt-fakenic.so
ON_FAKENIC := SHUNT_PLUGIN_PATH=$(abspath $(dir $(FAKENIC))) SHUNT_PLUGINS=fakenic
transport_NEEDS := $(FAKENIC)

$(FAKENIC): $(call objects,$(wildcard tests/transport/fakenic/*.c))
	$(call quiet,LINK) $(LINK) -shared -Wl,-z,defs $^ -o $@

# The sandboxes take away what fakenic is made of, and test_nic chooses it by itself.
RERUNS += fakenic
rerun_fakenic = $(ON_FAKENIC) $(filter-out %-idle %-nic %-sandbox,$(transport_TESTS))
