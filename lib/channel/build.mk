# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The channels' kernel, which libshunt holds as data.

NVCC ?= nvcc
HAVE_NVCC := $(shell command -v $(NVCC))
# GPUs that get machine code. For any other the driver compiles the kernel on first use.
CUDA_ARCHS ?= 90
OLDEST_CUDA_ARCH = $(firstword $(shell $(NVCC) --list-gpu-arch | grep -x 'compute_7.'))
NVCC_FLAGS = -O2 -Iinclude -gencode arch=$(OLDEST_CUDA_ARCH),code=$(OLDEST_CUDA_ARCH) \
	$(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	$(if $(WERROR),-Werror all-warnings)

# The sanitizers' builds meet only the test double, which has the kernel as C.
KERNEL_IMAGE := $(if $(HAVE_NVCC),$(if $(SANITIZE),,$(O)/obj/lib/channel/kernel.fatbin))
KERNEL_OBJECT := $(O)/obj/lib/channel/image.o

$(O)/obj/lib/channel/kernel.fatbin: $(wildcard lib/channel/kernel.* lib/channel/*.cuh) $(DEVICE_HEADERS) \
		include/shunt/abi/channel.h
	$(call quiet,NVCC) $(NVCC) $(NVCC_FLAGS) -Ilib -fatbin lib/channel/kernel.cu -o $@

$(KERNEL_OBJECT): lib/channel/image.S $(KERNEL_IMAGE)
	$(call quiet,AS) $(CC) $(CFLAGS) $(KERNEL_IMAGE:%=-DIMAGE='"%"') -c $< -o $@
