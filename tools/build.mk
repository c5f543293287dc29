# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The tools. The C files of tools/NAME become $(O)/bin/shunt_NAME.

TOOL_NAMES := $(patsubst tools/%/main.c,%,$(wildcard tools/*/main.c))
TOOLS := $(TOOL_NAMES:%=$(O)/bin/shunt_%)

$(O)/obj/tools/%.o: SHUNT_CPPFLAGS += -Itools
# Writing and checking a message should cost what it would in a well-built application.
$(O)/obj/tools/perftest/buffers.o: SHUNT_CFLAGS += -ftree-vectorize

$(TOOLS): $(O)/bin/shunt_%: $$(call objects,$$(wildcard tools/$$*/*.c tools/common/*.c)) $(LIBSHUNT)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(LINK_LIBSHUNT) -ldl -o $@

# It holds its kernels as libshunt does.
PERFTEST_IMAGE := $(if $(KERNEL_IMAGE),$(O)/obj/tools/perftest/kernels.fatbin)
PERFTEST_KERNELS := $(O)/obj/tools/perftest/image.o

$(O)/obj/tools/perftest/kernels.fatbin: $(wildcard tools/perftest/kernels.*) \
		tools/perftest/pattern.h $(DEVICE_HEADERS) include/shunt/abi/channel.h
	$(call quiet,NVCC) $(NVCC) $(NVCC_FLAGS) -fatbin tools/perftest/kernels.cu -o $@

$(PERFTEST_KERNELS): lib/channel/image.S $(PERFTEST_IMAGE)
	$(call quiet,AS) $(CC) $(CFLAGS) $(PERFTEST_IMAGE:%=-DIMAGE='"%"') -c $< -o $@

$(O)/bin/shunt_perftest: $(PERFTEST_KERNELS)

$(O)/bench/event_cost: $(call objects,tools/bench/event_cost.c) $(LIBSHUNT)
	$(call quiet,LINK) $(LINK) $< $(LINK_LIBSHUNT) -o $@

$(O)/bench/bare: $(call objects,tools/bench/bare.c)
	$(call quiet,LINK) $(LINK) $< -o $@

MPI_PINGPONG := $(if $(and $(HAS_MPI),$(KERNEL_IMAGE)),$(O)/bench/mpi_pingpong)

$(O)/bench/mpi_pingpong: tools/bench/mpi_pingpong.cu $(PUBLIC_HEADERS) $(LIBMPIX)
	$(call quiet,NVCC) $(NVCC) $(NVCC_FLAGS) $< -L$(O)/lib \
		$(filter -I% -L% -l%,$(shell $(MPICC) -show)) -lmpi-acx -o $@

# So that CI compiles it.
check-werror: $(if $(WERROR),$(MPI_PINGPONG))

all: $(TOOLS) $(O)/bench/bare $(O)/bench/event_cost

.PHONY: bench bench-gpu demo

demo:
	@$(MAKE) $(JOBS) all
	@tools/demo $(O)

BENCH = python3 -B tools/bench/bench.py --tools $(O)/bin \
	$(foreach folder,$(UCX),--ucx '$(folder)') $(BENCH_FLAGS)

bench bench-gpu:
	@$(MAKE) $(JOBS) all $(if $(filter bench,$@),$(BENCH_NEEDS),$(MPI_PINGPONG))
	@$(BENCH) $(if $(filter bench,$@),host,gpu)
