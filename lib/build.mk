# SPDX-License-Identifier: MIT OR GPL-2.0-only
# libshunt, and a plug-in for each folder under lib/hca.

SOVERSION := 1
SONAME := libshunt.so.$(SOVERSION)
LIBSHUNT := $(O)/lib/libshunt.so

RING_SOURCES := $(wildcard lib/hca/common/ring*.c)
# Only its headers are needed: the library is found at run time.
HAS_HWLOC := $(shell echo 'int probe = HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST;' | \
	$(CC) $(CPPFLAGS) -include hwloc.h -fsyntax-only -xc - 2>/dev/null && echo 1)
LIB_FOLDERS := util link broker memory verbs topo transport transport/bond transport/rma job channel
LIB_SOURCES := $(filter-out lib/topo/$(if $(HAS_HWLOC),no_)hwloc.c, \
	$(wildcard $(LIB_FOLDERS:%=lib/%/*.c))) \
	$(filter-out $(RING_SOURCES),$(wildcard lib/hca/common/*.c))

# The plug-ins that need libibverbs, with the calls of rdma-core 35.
IBV_PLUGINS := ibverbs mlx5
IB_SOURCES := $(wildcard lib/hca/common/ib/*.c)
IBV_SOURCES := $(IB_SOURCES) $(wildcard lib/hca/common/ibv/*.c)
HAS_IBV := $(shell echo 'void *probe = ibv_is_fork_initialized;' | \
	$(CC) $(CPPFLAGS) -include infiniband/verbs.h -fsyntax-only -xc - 2>/dev/null && echo 1)
HAS_MLX5 := $(if $(HAS_IBV),$(shell echo 'void *probe = mlx5dv_create_qp;' | \
	$(CC) $(CPPFLAGS) -include infiniband/mlx5dv.h -fsyntax-only -xc - 2>/dev/null && echo 1))
# The mlx5 plug-in has barriers for these machines.
BUILDS_MLX5 := $(if $(filter x86_64-% aarch64-%,$(shell $(CC) -dumpmachine)),$(HAS_MLX5))

PLUGIN_NAMES := $(filter-out common $(if $(HAS_IBV),,$(IBV_PLUGINS)) $(if $(BUILDS_MLX5),,mlx5), \
	$(notdir $(wildcard lib/hca/*)))
PLUGINS := $(PLUGIN_NAMES:%=$(O)/lib/shunt/shunt-%.so)

# $(call rpath,FOLDER), counted from the file that is linked.
rpath = $(if $(RPATH),-Wl$(COMMA)-rpath$(COMMA)'$$ORIGIN$(1)')
COMMA := ,
# For programs one folder below $(O) or PREFIX, so that they run with no environment set.
LINK_LIBSHUNT = -L$(O)/lib -lshunt $(foreach folder,$(sort lib $(LIBDIR)),$(call rpath,/../$(folder)))
NVCC_LINK_LIBSHUNT = -L$(O)/lib -lshunt -Xlinker '-rpath=$$ORIGIN/../lib'

$(O)/obj/lib/%.o: SHUNT_CPPFLAGS += -Ilib
$(O)/obj/lib/%.o: SHUNT_CFLAGS += -fno-plt -fno-semantic-interposition

include lib/channel/build.mk

# Changes only with the settings that shape run paths, and has everything linked again.
LAYOUT := $(O)/obj/layout
$(LAYOUT): always
	@mkdir -p $(@D) && [ "$$(cat $@ 2>/dev/null)" = '$(LIBDIR) $(RPATH)' ] || \
		echo '$(LIBDIR) $(RPATH)' >$@

$(O)/lib/$(SONAME): $(call objects,$(LIB_SOURCES)) $(KERNEL_OBJECT) lib/libshunt.map $(LAYOUT)
	$(call quiet,LINK) $(LINK) -shared -Wl,-soname,$(SONAME),--version-script=lib/libshunt.map \
		-Wl,-z,defs,-Bsymbolic-functions $(filter %.o,$^) -ldl -o $@

$(LIBSHUNT): $(O)/lib/$(SONAME) | $(PLUGINS)
	$(call quiet,LN) ln -sf $(SONAME) $@

$(O)/lib/shunt/shunt-%.so: $$(call objects,$$(wildcard lib/hca/$$*/*.c) $(RING_SOURCES))
	$(call quiet,LINK) $(LINK) -shared -Wl,-z,defs $^ $(PLUGIN_LIBS) -o $@

$(O)/lib/shunt/shunt-tcp.so: $(call objects,lib/util/copy.c)

# libibverbs cannot be unloaded cleanly: it keeps its devices and providers for ever.
$(IBV_PLUGINS:%=$(O)/lib/shunt/shunt-%.so): PLUGIN_LIBS := -libverbs -ldl -Wl,-z,nodelete
$(IBV_PLUGINS:%=$(O)/lib/shunt/shunt-%.so): $(call objects,$(IBV_SOURCES))
$(O)/lib/shunt/shunt-mlx5.so: PLUGIN_LIBS += -lmlx5
$(O)/obj/lib/hca/common/ibv/cqe_data.o: SHUNT_CPPFLAGS += $(if $(HAS_MLX5),,-DWITHOUT_MLX5)

$(O)/lib/shunt/shunt-kverbs.so: $(call objects,$(IB_SOURCES))

all: $(LIBSHUNT) $(PLUGINS)
