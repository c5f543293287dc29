# SPDX-License-Identifier: MIT OR GPL-2.0-only
# PORTS1's suite runs on the default plug-in, and again on tcp and on a model of a NIC.

ports1_OBJECTS := $(O)/obj/tests/job/fixture.o
ports1_NEEDS := $(LIBPORTS1) $(FAKENIC)
$(O)/tests/ports1-%: private LINK_LIBSHUNT := -lshunt-ports1 $(LINK_LIBSHUNT)

RERUNS += ports1_tcp ports1_fakenic
rerun_ports1_fakenic = $(ON_FAKENIC) $(filter-out %-timing,$(ports1_TESTS))
rerun_ports1_tcp = SHUNT_PLUGINS=tcp $(filter-out %-timing,$(ports1_TESTS))
