# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The topology tests run shunt_topo, also with a file in hwloc's place that does not load.

NO_HWLOC := $(O)/tests/no-hwloc/libhwloc.so.15

$(NO_HWLOC):
	$(call quiet,GEN) touch $@

topo_OBJECTS := $(call objects,tests/tools/json.c tests/tools/program.c)
topo_NEEDS := $(O)/bin/shunt_topo $(NO_HWLOC)
