# SPDX-License-Identifier: MIT OR GPL-2.0-only
# NCCL's network plug-in, which sees nothing of Shunt but its installed headers.

NCCL_PLUGIN := $(O)/lib/libnccl-net-shunt.so

$(O)/obj/lib/adapters/nccl/%.o: SHUNT_CPPFLAGS := $(SHUNT_CPPFLAGS)

# It stays loaded, because version 10 has no call that would end the threads of an aborted job.
$(NCCL_PLUGIN): $(call objects,$(wildcard lib/adapters/nccl/*.c)) $(LIBSHUNT)
	$(call quiet,LINK) $(LINK) -shared -Wl,-z,defs,-z,nodelete,-soname,$(@F) $(call rpath,) \
		$(filter %.o,$^) -L$(O)/lib -lshunt -ldl -o $@

all: $(NCCL_PLUGIN)
INSTALLED_LIBRARIES += $(NCCL_PLUGIN)
