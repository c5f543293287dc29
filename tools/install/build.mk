# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Installing, uninstalling and packaging. Each adapter adds its files to INSTALLED_LIBRARIES.

# $(call into,FOLDER,FILES) and $(call tree_into,FOLDER,FILES), which keeps their own folders.
into = $(addprefix $(1)=,$(2))
tree_into = $(foreach file,$(2),$(patsubst %/.,%,$(patsubst %/,%,$(1)/$(dir $(file))))=$(file))

PKG_CONFIG_FILES := $(patsubst %,$(O)/install/%.pc,shunt shunt-ports1 $(if $(HAS_MPI),mpi-acx))
CMAKE_FILES := $(patsubst %,$(O)/install/%.cmake,ShuntConfig ShuntConfigVersion)
INSTALLED_LIBRARIES += $(O)/lib/$(SONAME) $(LIBSHUNT)
INSTALLED_HEADERS := $(filter-out $(if $(HAS_MPI),,%/mpi-acx.h),$(PUBLIC_HEADERS)) $(DEVICE_HEADERS)
INSTALLED_DOCS := README.md $(wildcard LICENSE* docs/* examples/*.c examples/*.cu examples/edu/Makefile \
	examples/edu/*/Kbuild examples/edu/*/*.[ch])

# Programs find the library, and it its plug-ins, by these relative places. The kernel's headers
# have a folder of their own, which keeps the C library's out of a kernel build.
INSTALLED = $(call into,bin,$(TOOLS)) \
	$(call into,$(LIBDIR),$(INSTALLED_LIBRARIES)) \
	$(call into,$(LIBDIR)/shunt,$(PLUGINS)) \
	$(call into,$(LIBDIR)/pkgconfig,$(PKG_CONFIG_FILES)) \
	$(call into,$(LIBDIR)/cmake/Shunt,$(CMAKE_FILES)) \
	$(patsubst ./%,%,$(call tree_into,.,$(INSTALLED_HEADERS))) \
	include/shunt-kernel/shunt=kernel/include/shunt/driver.h \
	include/shunt-kernel/shunt/abi=include/shunt/abi/broker.h \
	$(call tree_into,share/doc/shunt,$(INSTALLED_DOCS))
# Their names are known only once they are made.
INSTALLED_MANUAL = $$(cd $(O)/man && for page in man*/*; do echo "share/man/$${page%/*}=$(O)/man/$$page"; done)
PLACE_IN_PREFIX = tools/install/place "$(DESTDIR)$(PREFIX)" share/shunt/installed-files

# The way from LIBDIR up to the prefix.
PREFIX_FROM_LIBDIR = $(shell echo $(LIBDIR) | sed 's|[^/][^/]*|..|g')
# nvcc refuses -Wl.
PKG_CONFIG_RPATH := -Xlinker -rpath=$${libdir}

$(O)/install/%: tools/install/%.in $(LAYOUT) include/shunt/base.h
	$(call quiet,GEN) sed -e 's|@VERSION@|$(VERSION)|' -e 's|@SOVERSION@|$(SOVERSION)|' \
		-e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@UP@|$(PREFIX_FROM_LIBDIR)|' \
		-e 's|@RPATH@|$(if $(RPATH),$(PKG_CONFIG_RPATH))|' $< >$@

.PHONY: deb install installable install-dkms uninstall uninstall-dkms

installable: $$(INSTALLED_LIBRARIES) $(PLUGINS) $(TOOLS) $(PKG_CONFIG_FILES) $(CMAKE_FILES) man
	@:

all: $(PKG_CONFIG_FILES) $(CMAKE_FILES)

install: installable
	@$(PLACE_IN_PREFIX) $(INSTALLED) $(INSTALLED_MANUAL)
	@echo "Installed Shunt in $(DESTDIR)$(PREFIX)."
	@$(if $(DESTDIR),,echo "Build with: cc app.c \$$(PKG_CONFIG_PATH=$(PREFIX)/$(LIBDIR)/pkgconfig \
		pkg-config --cflags --libs shunt)" | tr -s '\t ' ' ')

uninstall:
	@$(PLACE_IN_PREFIX)
	@echo "Removed Shunt from $(DESTDIR)$(PREFIX)."

DKMS_FOLDER = usr/src/shunt-$(VERSION)
DKMS_SOURCES = Kbuild dkms.conf $(filter-out %/channel.h,$(wildcard include/shunt/abi/*.h)) \
	$(filter-out %.mk,$(shell find kernel -type f))
# The kernels that install-dkms builds for at once. DKMS builds for later ones as they come.
DKMS_KERNELS ?= $(shell uname -r)
# Where the rules for udev and modprobe go.
RULES_FOLDER ?= etc
PLACE_DKMS = tools/install/place "$(DESTDIR)/" $(DKMS_FOLDER)/installed-files
# $(call dkms,STEP): nothing in a staged install.
dkms = $(if $(DESTDIR),:,tools/install/dkms $(1) $(VERSION) $(DKMS_KERNELS))

install-dkms:
	@$(call dkms,check) && $(call dkms,remove)
	@$(PLACE_DKMS) $(call tree_into,$(DKMS_FOLDER),$(DKMS_SOURCES)) \
		$(RULES_FOLDER)/udev/rules.d=tools/install/system/60-shunt.rules \
		$(foreach kind,modprobe.d modules-load.d, \
			$(RULES_FOLDER)/$(kind)=tools/install/system/$(kind)/shunt.conf)
	@$(call dkms,add)

uninstall-dkms:
	@$(call dkms,check) && $(call dkms,remove)
	@$(PLACE_DKMS)

# dpkg-buildpackage writes beside the sources and above them, so it gets a copy.
DEB_SOURCES = Kbuild Makefile README.md dkms.conf $(wildcard LICENSE*) debian docs examples \
	include kernel lib tests tools

deb:
	@command -v dh >/dev/null && command -v dh_dkms >/dev/null || \
		{ echo "Building packages needs debhelper and dh-dkms: run 'make deps-deb'." >&2; exit 1; }
	@rm -rf $(O)/deb && mkdir -p $(O)/deb/shunt && cp -r $(DEB_SOURCES) $(O)/deb/shunt
	@cd $(O)/deb/shunt && env -u O -u MAKEFLAGS -u MAKELEVEL dpkg-buildpackage --build=binary --no-sign
	@rm -rf $(O)/deb/shunt && ls $(O)/deb/*.deb
