# SPDX-License-Identifier: MIT OR GPL-2.0-only

limits_OBJECTS := $(call objects,tests/transport/fixture.c tests/transport/pins.c)
limits_NEEDS := $(FAKENIC)

$(O)/bench/scale_cost: $(call objects,$(wildcard tests/limits/load*.c) tests/limits/crowd.c \
		tests/limits/usage.c tests/limits/cost/scale_cost.c) $(SUPPORT_OBJECTS) $(LIBSHUNT) | $(FAKENIC)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(LINK_LIBSHUNT) -ldl -o $@

tests: $(O)/bench/scale_cost
BENCH_NEEDS += $(O)/bench/scale_cost
