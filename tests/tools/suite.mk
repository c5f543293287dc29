# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The tools' tests run the tools, and a shunt_perftest that spoils a message.

FAULTY_PERFTEST := $(O)/tests/faulty_perftest

$(O)/obj/tests/tools/faulty/%.o: SHUNT_CPPFLAGS += -Itools

$(FAULTY_PERFTEST): $(call objects,$(wildcard tools/perftest/*.c tools/common/*.c \
		tests/tools/faulty/*.c)) $(LIBSHUNT)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) -Wl,--wrap=buffer_write $(LINK_LIBSHUNT) -ldl -o $@

tools_NEEDS := $(TOOLS) $(EXAMPLES) $(FAULTY_PERFTEST) $(O)/cuda-double/libcuda.so.1
