# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The tests of channels. Those with kernels are compiled twice: as C for the double, and by nvcc.

TEAM_OBJECTS := $(GPU_SUPPORT) $(call objects,tests/gpu/team.c)
HOST_CHANNEL_TESTS := $(O)/tests/gpu-channel $(O)/tests/gpu-channel_limits
CHANNEL_TESTS := $(HOST_CHANNEL_TESTS) $(patsubst %,$(O)/tests/gpu-%,bad_ranks device release)
# In the order of running: the last ends with a test that kills a process.
CUDA_CHANNEL_TESTS := $(if $(HAVE_NVCC),$(patsubst %,$(O)/tests/cuda-%,device stalls release))
REAL_CHANNEL_TESTS := $(if $(HAVE_NVCC),$(HOST_CHANNEL_TESTS) $(CUDA_CHANNEL_TESTS))
# One compilation each, for the GPU that is here if there is one.
TEST_CUDA_ARCH ?= $(if $(wildcard /dev/nvidiactl),native,sm_90)

$(CHANNEL_TESTS): $(O)/tests/gpu-%: $(O)/obj/tests/gpu/test_%.o $(TEAM_OBJECTS) $(LIBSHUNT) \
		| $(CUDA_DOUBLE)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(LINK_LIBSHUNT) -ldl -o $@

$(O)/obj/tests/gpu/%.cuda.o: $$(wildcard tests/gpu/$$*.c tests/gpu/$$*.cu) $(DEVICE_HEADERS) \
		$(PUBLIC_HEADERS) $(wildcard tests/gpu/*.h)
	$(call quiet,NVCC) $(NVCC) -O2 -arch=$(TEST_CUDA_ARCH) $(if $(WERROR),-Werror all-warnings) \
		-Iinclude -Itests -Ilib -x cu -c $< -o $@

$(O)/tests/cuda-stalls: $(O)/obj/tests/gpu/stalls_unused.cuda.o
$(CUDA_CHANNEL_TESTS): $(O)/tests/cuda-%: $(O)/obj/tests/gpu/test_%.cuda.o $(TEAM_OBJECTS) \
		$(LIBSHUNT)
	$(call quiet,NVCC) $(NVCC) $(filter %.o,$^) -L$(O)/lib -lshunt \
		-Xlinker '-rpath=$$ORIGIN/../lib' -o $@

GPU_ON_CONNECTX += $(if $(BUILDS_MLX5),$(O)/tests/gpu-channel)
REAL_GPU_ON_CONNECTX := $(if $(BUILDS_MLX5),$(filter %-device,$(CUDA_CHANNEL_TESTS)))

$(O)/tests/gpu-bad_ranks: $(call objects,tests/gpu/forger.c)

TESTS += $(CHANNEL_TESTS)
tests: $(CHANNEL_TESTS)
gpu-tests: $(REAL_CHANNEL_TESTS)
