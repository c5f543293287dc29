# SPDX-License-Identifier: MIT OR GPL-2.0-only
# libmpi-acx under Debian's two MPIs on the test double of libcuda, and under Open MPI on a GPU.

MPIX_TEST_SOURCES := $(wildcard tests/mpix/*.c)
# Only Debian and its kin give the wrappers these names.
openmpi_MPICC := $(if $(shell $(MPICC) --showme:libdirs 2>/dev/null),$(MPICC),mpicc.openmpi)
mpich_MPICC := mpicc.mpich

# $(call mpix_test,MPI): its own build of the library, and $(O)/tests/mpix-MPI.
define mpix_test
$(call mpi_objects,$(1),$($(1)_MPICC))
$(call mpix_library,$(O)/obj/$(1)/libmpi-acx.a,$(1),$($(1)_MPICC))
$(O)/obj/$(1)/tests/%.o: SHUNT_CPPFLAGS += -Itests -Ilib
$(O)/tests/mpix-$(1): private override CC = $($(1)_MPICC)
$(O)/tests/mpix-$(1): $(MPIX_TEST_SOURCES:%.c=$(O)/obj/$(1)/%.o) $(O)/obj/tests/gpu/driver.o \
		$(SUPPORT_OBJECTS) $(O)/obj/$(1)/libmpi-acx.a $(LIBSHUNT) | $(CUDA_DOUBLE)
	$$(call quiet,LINK) $$(LINK) $$(filter %.o %.a,$$^) -Wl,--wrap=require_failed \
		$$(LINK_LIBSHUNT) -ldl -o $$@
endef

$(foreach mpi,openmpi mpich,$(eval $(call mpix_test,$(mpi))))

$(O)/obj/tests/mpix/%.tidy: SHUNT_CPPFLAGS += -Itests -Ilib $(call mpi_cppflags,$(MPICC))

# The flags are those of MPI-ACX's own tests, but for the paths and a warning in mpi.h.
OPEN_MPI_PATHS = $(filter -I% -L%,$(shell $(openmpi_MPICC) -show))
$(O)/obj/tests/mpix/kernels.o: tests/mpix/kernels.cu
	$(call quiet,NVCC) $(NVCC) -dc -Iinclude $(OPEN_MPI_PATHS) -MMD -MP -Xcompiler \
		-Wall,-Wextra,-Wno-unused-function,-Wno-unused-parameter,-Wno-cast-function-type \
		$< -o $@
$(O)/tests/mpix-kernels: $(O)/obj/tests/mpix/kernels.o $(O)/obj/openmpi/libmpi-acx.a
	$(call quiet,NVCC) $(NVCC) $< -L$(O)/obj/openmpi $(OPEN_MPI_PATHS) \
		$(addprefix -Xcompiler=-fsanitize=,$(shell echo $(SANITIZE) | tr , ' ')) \
		-lpthread -lcuda -lcudart -lmpi -lmpi-acx -o $@

# Programs for MPI-ACX launch up to 1,024 threads in a block, and each then has 64 registers.
# CUDA 12 cannot limit those of a function.
$(O)/obj/tests/mpix/kernels.registers: $(O)/obj/tests/mpix/kernels.o
	$(call quiet,NVLINK) $(NVCC) -dlink -Xnvlink -v $< -o $@.o 2>&1 | \
		grep -o 'used [0-9]* registers' >$@.new
	@$(NVCC) --version | grep -q 'release 12' || \
		awk '$$2 > 64 { print "A kernel that calls MPI-ACX", $$0; exit 1 }' $@.new
	@mv $@.new $@

MPIX_KERNELS := $(if $(HAVE_NVCC),$(O)/tests/mpix-kernels)
MPIX_ON_GPU := $(if $(call has_mpi,$(openmpi_MPICC)),$(O)/tests/mpix-openmpi $(MPIX_KERNELS))

CI_CHECKS += check-mpix
CI_PACKAGES += libmpich-dev libopenmpi-dev mpich openmpi-bin
GPU_SCRIPTS += tests/mpix/gpu.sh

.PHONY: check-mpix check-mpix-gpu
check-mpix check-mpix-gpu: export SHUNT_TEST_BUILD = $(O)
check-mpix-gpu check-gpu: $(MPIX_ON_GPU)

check-mpix: $(O)/tests/mpix-openmpi $(O)/tests/mpix-mpich $(MPIX_KERNELS) $(LIBMPIX) \
		$(if $(HAVE_NVCC),$(O)/obj/tests/mpix/kernels.registers)
	@tests/run $(TEST_LIMIT) tests/mpix/double.sh

check-mpix-gpu:
	@tests/mpix/gpu.sh
