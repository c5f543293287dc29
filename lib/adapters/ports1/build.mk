# SPDX-License-Identifier: MIT OR GPL-2.0-only
# libshunt-ports1, which sees nothing of Shunt but its installed headers.

PORTS1_SONAME := libshunt-ports1.so.$(SOVERSION)
LIBPORTS1 := $(O)/lib/libshunt-ports1.so
PORTS1_MAP := lib/adapters/ports1/ports1.map

$(O)/obj/lib/adapters/ports1/%.o: SHUNT_CPPFLAGS := $(SHUNT_CPPFLAGS)

$(O)/lib/$(PORTS1_SONAME): $(call objects,$(wildcard lib/adapters/ports1/*.c)) $(PORTS1_MAP) \
		$(LIBSHUNT)
	$(call quiet,LINK) $(LINK) -shared -Wl,-soname,$(PORTS1_SONAME),--version-script=$(PORTS1_MAP) \
		-Wl,-z,defs $(call rpath,) $(filter %.o,$^) -L$(O)/lib -lshunt -o $@

$(LIBPORTS1): $(O)/lib/$(PORTS1_SONAME)
	$(call quiet,LN) ln -sf $(PORTS1_SONAME) $@

all: $(LIBPORTS1)
INSTALLED_LIBRARIES += $(O)/lib/$(PORTS1_SONAME) $(LIBPORTS1)
