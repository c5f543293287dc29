# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The kernel modules, their linters, and the headers that drivers build against.

KDIR ?= /lib/modules/$(shell uname -r)/build
KERNEL_INCLUDEDIR ?= $(PREFIX)/include/shunt-kernel

KERNEL_RELEASE = $(shell cut -s -d'"' -f2 $(KDIR)/include/generated/utsrelease.h 2>/dev/null)
MODULE_DIR = $(abspath $(O))/modules/$(KERNEL_RELEASE)
KERNEL_C_FILES = $(filter-out kernel/probe.c,$(shell find kernel -name '*.[ch]')) \
	$(wildcard include/shunt/abi/*.h examples/edu/driver/*.[ch] tests/guest/driver/*.[ch])

# Kbuild writes beside its sources, so it works on a tree of links to them. Our variables, such as
# O, mean other things to it, and are kept from it. BTF would need pahole and a vmlinux.
# $(call kbuild,OUTPUT FOLDER,SOURCES,FLAGS)
define kbuild
mkdir -p $(1) && cp -rsf $(addprefix $(CURDIR)/,$(2)) $(1) && \
	env -u O -u CFLAGS -u CPPFLAGS -u LDFLAGS MAKEFLAGS= $(MAKE) $(if $(V),,-s) \
	-j$$(nproc) -C $(KDIR) M=$(1) CONFIG_DEBUG_INFO_BTF_MODULES= $(3) modules
endef

# $(call kbuild_driver,NAME,FOLDER,FLAGS) builds a driver against the broker in MODULE_DIR.
kbuild_driver = $(call kbuild,$(MODULE_DIR)/$(1),$(2)/*,$(3) \
	KCPPFLAGS='-I$(CURDIR)/kernel/include -I$(CURDIR)/include' \
	KBUILD_EXTRA_SYMBOLS=$(MODULE_DIR)/Module.symvers)

# $(call for_each_kernel,TARGET) makes TARGET with KDIR set to each of Debian's kernels.
KERNELS ?= 6.1 6.12
for_each_kernel = for version in $(KERNELS); do kernel=$$(tests/vm/fetch $$version) && \
	$(MAKE) $(1) KDIR=$$kernel/build || exit; done

.PHONY: modules lint-kernel lint-modules install-kernel-headers

modules:
	$(if $(KERNEL_RELEASE),,$(error $(KDIR) has no kernel headers: install them, or set KDIR))
	@$(call kbuild,$(MODULE_DIR),Kbuild kernel include,$(KBUILD_FLAGS))

LINT_FLAGS := W=1 KCFLAGS=-Werror C=2 CF=-Wsparse-error

lint-modules: MODULE_DIR = $(abspath $(O))/modules-lint/$(KERNEL_RELEASE)
lint-modules: KBUILD_FLAGS = $(LINT_FLAGS)
lint-modules: modules
	@$(call kbuild_driver,edu,examples/edu/driver,$(LINT_FLAGS))
	@$(call kbuild_driver,mock,tests/guest/driver,$(LINT_FLAGS))

# clang-format decides alignment and where lines break.
CHECKPATCH_IGNORE := PARENTHESIS_ALIGNMENT,OPEN_ENDED_LINE

lint-kernel:
	+@$(call for_each_kernel,lint-modules)
	@tools=$$(tests/vm/fetch checkpatch) && $$tools/scripts/checkpatch.pl --no-tree --quiet \
		--strict --show-types --ignore $(CHECKPATCH_IGNORE) --file $(KERNEL_C_FILES)

# A folder of their own keeps the C library's headers out of a kernel build.
install-kernel-headers:
	install -D -m 644 -t $(DESTDIR)$(KERNEL_INCLUDEDIR)/shunt kernel/include/shunt/driver.h
	install -D -m 644 -t $(DESTDIR)$(KERNEL_INCLUDEDIR)/shunt/abi include/shunt/abi/broker.h
