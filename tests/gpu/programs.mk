# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Whole CUDA programs on channels: the Jacobi example, and a ring under compute-sanitizer.

ifneq ($(CUDA_EXAMPLES),)
$(O)/tests/cuda-memcheck: $(O)/obj/tests/gpu/memcheck.cuda.o | $(LIBSHUNT)
	$(call quiet,NVCC) $(NVCC) $< $(NVCC_LINK_LIBSHUNT) -o $@

GPU_SCRIPTS += tests/gpu/jacobi.sh mps:tests/gpu/jacobi.sh tests/gpu/memcheck.sh
gpu-tests: $(CUDA_EXAMPLES) $(O)/tests/cuda-memcheck
endif
