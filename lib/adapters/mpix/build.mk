# SPDX-License-Identifier: MIT OR GPL-2.0-only
# libmpi-acx, which sees nothing of Shunt but its installed headers.
#
# It is static, as MPI-ACX's is, so that its wrappers come before libmpi's own functions. It is one
# object, so that a program gets those wrappers with any call, and sees none of its inner names.

MPICC ?= mpicc
OBJCOPY ?= objcopy
LIBMPIX := $(O)/lib/libmpi-acx.a
MPIX_SOURCES := $(filter-out %/loader.c,$(wildcard lib/adapters/mpix/*.c))

# $(call has_mpi,MPICC)
has_mpi = $(shell $(1) -include mpi.h -fsyntax-only -xc /dev/null 2>/dev/null && echo 1)
# $(call mpi_cppflags,MPICC), for the tools that cannot go through it.
mpi_cppflags = $(patsubst -I%,-isystem %,$(filter -I%,$(shell $(1) -show 2>/dev/null)))
HAS_MPI := $(call has_mpi,$(MPICC))

# $(call mpi_objects,NAME,MPICC): compiles X.c as $(O)/obj/NAME/X.o, anew if the MPI changes.
define mpi_objects
$(O)/obj/$(1)/mpi: always
	@mkdir -p $$(@D) && { echo '$(2) $(abspath $(O))'; $(2) -show 2>&1; } >$$@.new; \
		cmp -s $$@.new $$@ || cp $$@.new $$@
$(O)/obj/$(1)/%.o: private override CC = $(2)
$(O)/obj/$(1)/%.o: %.c $(O)/obj/$(1)/mpi
	$$(call quiet,MPICC) $$(COMPILE) $$(MPIX_CPPFLAGS) -c $$< -o $$@
endef

# Open MPI 4's mpi.h makes any C++ or CUDA file need libmpi_cxx, which MPI-ACX's link line lacks.
# So -lmpi-acx first finds a linker script, which adds that if it is needed.
mpi_cxx = $(wildcard $(addsuffix /libmpi_cxx.so,$(shell $(1) --showme:libdirs 2>/dev/null)))
linker_script = /* GNU ld script */ \
	GROUP(libmpi-acx.a $(patsubst %,AS_NEEDED(%),$(call mpi_cxx,$(1))))

# $(call mpix_library,ARCHIVE,NAME,MPICC,LOADER)
define mpix_library
$(1): $(MPIX_SOURCES:%.c=$(O)/obj/$(2)/%.o) $(or $(4),$(O)/obj/$(2)/lib/adapters/mpix/loader.o) \
		| $(LIBSHUNT)
	$$(call quiet,AR) $$(CC) -r -nostdlib $$^ -o $$(@D)/mpi-acx.o && \
		$(OBJCOPY) --localize-hidden $$(@D)/mpi-acx.o && \
		$$(AR) rcs $$@ $$(@D)/mpi-acx.o && rm $$(@D)/mpi-acx.o
	@echo '$$(call linker_script,$(3))' >$$(@:.a=.so)
endef

MPIX_CPPFLAGS = -DLIBSHUNT_FOLDER='"$(abspath $(O))/lib"'
$(O)/obj/lib/adapters/mpix/%.tidy: SHUNT_CPPFLAGS += $(MPIX_CPPFLAGS) $(call mpi_cppflags,$(MPICC))

$(eval $(call mpi_objects,mpix,$(MPICC)))
$(eval $(call mpix_library,$(LIBMPIX),mpix,$(MPICC)))

# The installed one looks for libshunt under PREFIX.
INSTALLED_MPIX := $(O)/obj/mpix/installed/libmpi-acx.a
$(O)/obj/mpix/installed/loader.o: private override CC = $(MPICC)
$(O)/obj/mpix/installed/loader.o: lib/adapters/mpix/loader.c always
	$(call quiet,MPICC) $(COMPILE) -DLIBSHUNT_FOLDER='"$(PREFIX)/$(LIBDIR)"' -c $< -o $@
$(eval $(call mpix_library,$(INSTALLED_MPIX),mpix,$(MPICC),$(O)/obj/mpix/installed/loader.o))

$(INSTALLED_MPIX:.a=.so): $(INSTALLED_MPIX) ;

all: $(if $(HAS_MPI),$(LIBMPIX))
INSTALLED_LIBRARIES += $(if $(HAS_MPI),$(INSTALLED_MPIX) $(INSTALLED_MPIX:.a=.so))
