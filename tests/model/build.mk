# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Random steps against a reference, on every plug-in; and the soak, which is made of such steps.

model_OBJECTS := $(call objects,tests/transport/pins.c tests/limits/usage.c)
model_NEEDS := $(FAKENIC)
$(eval $(call suite,model))
MODEL := $(O)/tests/model-random
$(O)/tests/model-handshake: $(call objects,tests/transport/fixture.c)

TESTS += $(model_TESTS)
tests: $(model_TESTS)

# Each plug-in has a seed of its own, unless one is asked for.
model_seed = SHUNT_MODEL_SEED=$(or $(SHUNT_MODEL_SEED),$(1))

RERUNS += model
rerun_model = SHUNT_PLUGINS=tcp $(call model_seed,2) $(MODEL) \
	$(ON_FAKENIC) $(call model_seed,3) $(MODEL) \
	$(ON_FAKENIC) FAKENIC_DEVICES=3 $(call model_seed,4) $(MODEL)

.PHONY: check-connectx-model soak

ifneq ($(BUILDS_MLX5),)
check-connectx: check-connectx-model

check-connectx-model: $(PLUGINS) $(CONNECTX) $(MODEL)
	@tests/run $(TEST_LIMIT) $(call on_connectx,mlx5) $(call model_seed,5) $(MODEL) \
		$(call on_connectx,ibverbs) CONNECTX_LINK=ethernet $(call model_seed,6) $(MODEL)
endif

guest-programs: $(MODEL)

model_in_guest = $(call model_seed,$(1)) tests/vm/as-user tests/run $(VM_TEST_LIMIT) $(MODEL)

GUEST_PARTS += model_on_loop
RXE_PARTS += model_on_rxe kverbs_model_on_rxe
guest_part_model_on_loop = SHUNT_PLUGINS=loop $(call model_in_guest,10)
guest_part_model_on_rxe = SHUNT_PLUGINS=ibverbs SHUNT_TEST_NICS=rxe0 $(call model_in_guest,13)
guest_part_kverbs_model_on_rxe = $(ON_KVERBS) $(call model_in_guest,9)

SOAK_SECONDS ?= 1200

# glibc counts what is in a thread's cache as in use, and that fills for a long time.
soak: $(O)/tests/model-soak
	@GLIBC_TUNABLES=glibc.malloc.tcache_count=0 SHUNT_NICS=lo SOAK_SECONDS=$(SOAK_SECONDS) $<
