# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The GPU tests. `make check` runs them on the test double of libcuda, and `make check-gpu` on a
# real GPU. They need no cmocka, and only the .cu and .cc files need CUDA to build.

CUDA_DOUBLE := $(O)/cuda-double/libcuda.so.1
GPU_SUPPORT := $(call objects,tests/gpu/driver.c tests/gpu/runner.c tests/transport/pins.c) \
	$(SUPPORT_OBJECTS)
GPU_PAIR := $(call objects,tests/gpu/pair.c tests/gpu/transfer.c)
# In the order of running: the last two each end with a test that kills a process.
GPU_TESTS := $(patsubst %,$(O)/tests/gpu-%,double memory queue am batch containers networks transfers \
	rma ordering)
NVCC_TESTS := $(if $(HAVE_NVCC),$(O)/tests/gpu-runtime)

$(CUDA_DOUBLE): $(call objects,$(wildcard tests/cuda_double/*.c))
	$(call quiet,LINK) $(LINK) -shared -Wl,-soname,libcuda.so.1,-z,defs $^ -o $@

$(O)/tests/gpu-memory $(O)/tests/gpu-queue: $(O)/tests/gpu-%: $(O)/obj/tests/gpu/test_%.o \
		$(GPU_SUPPORT) $(MEMORY_OBJECTS) | $(CUDA_DOUBLE)
	$(call quiet,LINK) $(LINK) $^ -ldl -o $@

$(filter-out %-memory %-queue,$(GPU_TESTS)): $(O)/tests/gpu-%: $(O)/obj/tests/gpu/test_%.o \
		$(GPU_SUPPORT) $(GPU_PAIR) $(LIBSHUNT) | $(CUDA_DOUBLE) $(FAKENIC)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(LINK_LIBSHUNT) -ldl -o $@

$(O)/tests/gpu-runtime: tests/gpu/test_runtime.cu $(GPU_SUPPORT) $(GPU_PAIR) $(LIBSHUNT)
	$(call quiet,NVCC) $(NVCC) -O2 -Iinclude -Itests $< $(filter %.o,$^) -L$(O)/lib -lshunt \
		$(addprefix -Xcompiler=-fsanitize=,$(shell echo $(SANITIZE) | tr , ' ')) \
		-Xlinker '-rpath=$$ORIGIN/../lib' -o $@

$(O)/obj/tests/gpu/api_matches.o: tests/gpu/api_matches.cc lib/memory/cuda_api.h \
		tests/cuda_double/api.h
	$(call quiet,NVCC) $(NVCC) -std=c++17 -Itests -Ilib -c $< -o $@

# The driver compiles the kernels only on a machine with a GPU, so assemble them here too.
$(O)/obj/tests/gpu/kernels.cubin: tests/gpu/print_ptx.c lib/memory/cuda_ptx.h
	$(call quiet,CC) $(CC) -Ilib $< -o $(@D)/print_ptx
	@$(@D)/print_ptx > $(@:.cubin=.ptx)
	$(call quiet,NVCC) $(NVCC) -cubin $(@:.cubin=.ptx) -o $@

include tests/gpu/channels.mk tests/gpu/programs.mk

GPU_ON_ANY_PLUGIN := $(patsubst %,$(O)/tests/gpu-%,am batch rma)
RERUNS += gpu_rma_tcp gpu_rma_fakenic
rerun_gpu_rma_tcp = SHUNT_PLUGINS=tcp $(GPU_ON_ANY_PLUGIN)
rerun_gpu_rma_fakenic = $(ON_FAKENIC) $(GPU_ON_ANY_PLUGIN)
$(GPU_ON_ANY_PLUGIN): | $(FAKENIC)

ifneq ($(BUILDS_MLX5),)
$(O)/tests/gpu-connectx: $(O)/obj/tests/gpu/test_connectx.o $(GPU_SUPPORT) $(GPU_PAIR) \
		$(LIBSHUNT) | $(CUDA_DOUBLE) $$(CONNECTX)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(LINK_CONNECTX) $(LINK_LIBSHUNT) -ldl -o $@

# check-gpu runs these over the model ConnectX, with both plug-ins; so does check-long, on the double.
GPU_ON_CONNECTX += $(O)/tests/gpu-connectx
# Only check-long runs these over it.
GPU_ON_CONNECTX_IF_LONG := $(patsubst %,$(O)/tests/gpu-%,am batch transfers rma ordering \
	channel device)
TESTS += $(O)/tests/gpu-connectx
tests: $(O)/tests/gpu-connectx
gpu-tests: $$(GPU_ON_CONNECTX) $$(CONNECTX)
endif

TESTS += $(GPU_TESTS)
tests: $(GPU_TESTS)

.PHONY: gpu-tests check-gpu
gpu-tests: $(O)/examples/kv_cache $(GPU_TESTS) $(NVCC_TESTS) \
		$(if $(HAVE_NVCC),$(addprefix $(O)/obj/tests/gpu/,api_matches.o kernels.cubin))
	$(if $(HAVE_NVCC),,@echo "No $(NVCC): left out the kernel tests and the cuda.h check.")

check-gpu: gpu-tests
	@tests/gpu/run $(O) $(addprefix connectx:,$(GPU_ON_CONNECTX) $(REAL_GPU_ON_CONNECTX)) \
		$(GPU_SCRIPTS) $(NVCC_TESTS) $(GPU_TESTS) \
		$(REAL_CHANNEL_TESTS:%=mps:%) $(REAL_CHANNEL_TESTS)
