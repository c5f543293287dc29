# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Whole scenarios, in which each call that takes a resource fails in turn.

shortage_OBJECTS := $(call objects,tests/gpu/driver.c tests/job/fixture.c)
shortage_NEEDS := $(FAKENIC)
$(eval $(call suite,shortage))

$(O)/tests/shortage-gpu: | $(CUDA_DOUBLE)
$(O)/tests/shortage-jobs: | $(LIBPORTS1)
$(O)/tests/shortage-jobs: private LINK_LIBSHUNT := -lshunt-ports1 $(LINK_LIBSHUNT)
$(O)/tests/shortage-looking: $(call objects,tests/topo/machine.c)
$(O)/obj/tests/shortage/test_looking.o: SHUNT_CPPFLAGS += $(if $(HAS_HWLOC),,-DWITHOUT_HWLOC)
$(O)/tests/shortage-nccl: | $(NCCL_PLUGIN)

ifneq ($(BUILDS_MLX5),)
shortage_TESTS += $(O)/tests/shortage-nic
$(O)/tests/shortage-nic: $(call objects,$(wildcard tests/shortage/nic/*.c)) $(shortage_OBJECTS) \
		$(SUPPORT_OBJECTS) $(LIBSHUNT) | $(FAKENIC) $(CONNECTX)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(LINK_CONNECTX) $(LINK_LIBSHUNT) -libverbs \
		-lcmocka -ldl -o $@
endif

TESTS += $(shortage_TESTS)
tests: $(shortage_TESTS)
