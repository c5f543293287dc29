# SPDX-License-Identifier: MIT OR GPL-2.0-only
# PORTS1's suite runs on the default plug-in, and again on tcp.

ports1_OBJECTS := $(O)/obj/tests/job/fixture.o
ports1_NEEDS := $(LIBPORTS1)
$(O)/tests/ports1-%: private LINK_LIBSHUNT := -lshunt-ports1 $(LINK_LIBSHUNT)

RERUNS += ports1_tcp
rerun_ports1_tcp = SHUNT_PLUGINS=tcp $(filter-out %-timing,$(ports1_TESTS))
