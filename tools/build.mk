# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The tools. The C files of tools/NAME become $(O)/bin/shunt_NAME.

TOOL_NAMES := $(patsubst tools/%/main.c,%,$(wildcard tools/*/main.c))
TOOLS := $(TOOL_NAMES:%=$(O)/bin/shunt_%)

$(O)/obj/tools/%.o: SHUNT_CPPFLAGS += -Itools
# Writing and checking a message should cost what it would in a well-built application.
$(O)/obj/tools/perftest/buffers.o: SHUNT_CFLAGS += -ftree-vectorize

$(TOOLS): $(O)/bin/shunt_%: $$(call objects,$$(wildcard tools/$$*/*.c tools/common/*.c)) $(LIBSHUNT)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(LINK_LIBSHUNT) -ldl -o $@

$(O)/bench/event_cost: $(call objects,tools/bench/event_cost.c) $(LIBSHUNT)
	$(call quiet,LINK) $(LINK) $< $(LINK_LIBSHUNT) -o $@

all: $(TOOLS) $(O)/bench/event_cost

.PHONY: bench bench-gpu demo

demo:
	@$(MAKE) $(JOBS) all
	@tools/demo $(O)

BENCH = python3 -B tools/bench/bench.py --tools $(O)/bin \
	$(foreach folder,$(UCX),--ucx '$(folder)') $(BENCH_FLAGS)

bench bench-gpu:
	@$(MAKE) $(JOBS) all $(if $(filter bench,$@),$(BENCH_NEEDS))
	@$(BENCH) $(if $(filter bench,$@),host,gpu)
