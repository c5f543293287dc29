# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The examples that are one file each: examples/NAME.c becomes $(O)/examples/NAME.

EXAMPLES := $(patsubst %.c,$(O)/%,$(wildcard examples/*.c))

$(EXAMPLES): $(O)/examples/%: $(O)/obj/examples/%.o $(LIBSHUNT)
	$(call quiet,LINK) $(LINK) $< $(LINK_LIBSHUNT) -ldl -o $@

$(O)/examples/hash_table: private LINK_LIBSHUNT := -lshunt-ports1 $(LINK_LIBSHUNT)
$(O)/examples/hash_table: | $(LIBPORTS1)

all: $(EXAMPLES)

# Those in CUDA. The sanitizers' builds have no kernels, and so leave them out.
CUDA_EXAMPLES := $(if $(KERNEL_IMAGE),$(patsubst %.cu,$(O)/%,$(wildcard examples/*.cu)))

$(CUDA_EXAMPLES): $(O)/examples/%: examples/%.cu $(PUBLIC_HEADERS) | $(LIBSHUNT)
	$(call quiet,NVCC) $(NVCC) $(NVCC_FLAGS) $< $(NVCC_LINK_LIBSHUNT) -o $@

all: $(CUDA_EXAMPLES)
