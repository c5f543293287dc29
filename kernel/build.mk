# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The kernel modules, and their linters.

KDIR ?= /lib/modules/$(shell uname -r)/build

KERNEL_RELEASE = $(shell cut -s -d'"' -f2 $(KDIR)/include/generated/utsrelease.h 2>/dev/null)
MODULE_DIR = $(abspath $(O))/modules/$(KERNEL_RELEASE)
KERNEL_C_FILES = $(filter-out kernel/probe.c,$(shell find kernel -name '*.[ch]')) \
	$(filter-out %/channel.h,$(wildcard include/shunt/abi/*.h)) \
	$(wildcard examples/edu/driver/*.[ch] tests/guest/driver/*.[ch])

# Kbuild writes beside its sources, so it works on a tree of links to them. Our variables, such as
# O, mean other things to it, and are kept from it. BTF would need pahole and a vmlinux.
# $(call kbuild,OUTPUT FOLDER,SOURCES,FLAGS)
define kbuild
mkdir -p $(1) && cp -rsf $(addprefix $(CURDIR)/,$(2)) $(1) && \
	env -u O -u CFLAGS -u CPPFLAGS -u LDFLAGS MAKEFLAGS= $(MAKE) $(if $(V),,-s) \
	-j$$(nproc) -C $(KDIR) M=$(1) CONFIG_DEBUG_INFO_BTF_MODULES= $(3) modules
endef

# $(call kbuild_driver,NAME,FOLDER) builds a driver against the broker in MODULE_DIR.
kbuild_driver = $(call kbuild,$(MODULE_DIR)/$(1),$(2)/*,$(KBUILD_FLAGS) \
	KCPPFLAGS='-I$(CURDIR)/kernel/include -I$(CURDIR)/include' \
	KBUILD_EXTRA_SYMBOLS=$(MODULE_DIR)/Module.symvers)

# Debian's kernels, for the guests and the linters.
KERNELS ?= 6.1 6.12
# $(call for_kernel,VERSION,TARGET) makes TARGET for one of them. The guests run the very build
# that lint asks for: it fails on any warning of W=1 or of sparse.
for_kernel = kernel=$$(tests/vm/fetch $(1)) && SHUNT_SYSROOT=$$kernel \
	$(MAKE) $(2) KDIR=$$kernel/build \
	KBUILD_FLAGS='W=1 KCFLAGS=-Werror C=1 CF=-Wsparse-error'

.PHONY: modules modules-6.1 modules-6.12 lint-checkpatch

modules:
	$(if $(KERNEL_RELEASE),,$(error $(KDIR) has no kernel headers: install them, or set KDIR))
	@$(call kbuild,$(MODULE_DIR),Kbuild kernel include,$(KBUILD_FLAGS))

modules-6.1 modules-6.12: modules-%:
	+@$(call for_kernel,$*,modules)

# clang-format decides alignment and where lines break.
CHECKPATCH_IGNORE := PARENTHESIS_ALIGNMENT,OPEN_ENDED_LINE

lint-kernel: $(KERNELS:%=drivers-%) lint-checkpatch

lint-checkpatch:
	@tools=$$(tests/vm/fetch checkpatch) && $$tools/scripts/checkpatch.pl --no-tree --quiet \
		--strict --show-types --ignore $(CHECKPATCH_IGNORE) --file $(KERNEL_C_FILES)
