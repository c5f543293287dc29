# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The tools' tests run the tools, and a shunt_perftest that spoils a message, and whose
# kernels the double of libcuda can run.

FAULTY_PERFTEST := $(O)/tests/faulty_perftest

$(O)/obj/tests/tools/faulty/%.o: SHUNT_CPPFLAGS += -Itools -Ilib

$(FAULTY_PERFTEST): $(call objects,$(wildcard tools/perftest/*.c tools/common/*.c \
		tests/tools/faulty/*.c)) $(PERFTEST_KERNELS) $(LIBSHUNT)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(LINK_LIBSHUNT) -ldl -o $@ \
		-Wl,--wrap=buffer_write,--wrap=gpu_load_kernels,--wrap=gpu_launch

tools_NEEDS := $(TOOLS) $(EXAMPLES) $(FAULTY_PERFTEST) $(O)/cuda-double/libcuda.so.1
