# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The model ConnectX, which is preloaded under the real libibverbs and libmlx5.

CONNECTX := $(O)/tests/connectx/libconnectx.so
# $(call on_connectx,PLUGINS): the settings that put a program on the model.
on_connectx = LD_PRELOAD=$(abspath $(CONNECTX)) SHUNT_NICS=model0,lo SHUNT_PLUGINS=$(1) \
	SHUNT_RDMA=fallback=0 SHUNT_TEST_SLOW_DEVICE=1
# For a program in $(O)/tests that never runs without it. Ahead of libc is as good as preloaded.
LINK_CONNECTX = -L$(dir $(CONNECTX)) -Wl,-rpath,'$$ORIGIN/connectx' \
	-Wl,--push-state,--no-as-needed -lconnectx -Wl,--pop-state

# It is loaded into programs that have no sanitizer too, and its dlsym() needs a tail call.
$(O)/obj/tests/connectx/model/%.o $(CONNECTX): override CFLAGS += -O2 -fno-sanitize=all

$(CONNECTX): $(call objects,$(wildcard tests/connectx/model/*.c)) tests/connectx/make-sysfs
	$(call quiet,LINK) $(LINK) -shared -Wl,-z,defs $(filter %.o,$^) -ldl -o $@
	@tests/connectx/make-sysfs $(@D)

.PHONY: check-connectx
# Outside the condition, since `deps-all` may be about to install libmlx5.
CI_PACKAGES += ibverbs-utils iproute2 perftest

ifeq ($(BUILDS_MLX5),)

check-connectx:
	@echo "Skipped the tests on the model ConnectX: this build has no mlx5 plug-in."

else

connectx_NEEDS := $(CONNECTX)
connectx_LIBS = $(LINK_CONNECTX) -lmlx5 -libverbs
$(eval $(call suite,connectx))
$(O)/tests/connectx-tools: $(call objects,tests/tools/program.c tests/tools/pingpong.c) | $(TOOLS)

# That one needs a namespace and Debian's programs.
TESTS += $(filter-out %-tools,$(connectx_TESTS))
tests: $(connectx_TESTS)

# The others choose a plug-in by themselves.
ALL_ON_CONNECTX = $(filter $(O)/tests/verbs-conformance%,$(verbs_TESTS)) $(rma_TESTS) \
	$(filter-out %-idle %-nic,$(transport_TESTS))
# Even in a long run: the model would need minutes for each of the longest messages.
briefly_on_connectx = $(call on_connectx,$(1)) SHUNT_TEST_LONG=0
# $(call some_on_connectx,NAMES): those programs, or all in a long run.
some_on_connectx = $(if $(SHUNT_TEST_LONG),$(ALL_ON_CONNECTX),$(1:%=$(O)/tests/%))
# Those named cuda-* need a real GPU.
LONG_GPU_ON_CONNECTX = $(if $(SHUNT_TEST_LONG), \
	$(filter $(O)/tests/gpu-%,$(sort $(GPU_ON_CONNECTX) $(GPU_ON_CONNECTX_IF_LONG))))

RERUNS += connectx
rerun_connectx = $(call on_connectx,mlx5) $(O)/tests/verbs-conformance_errors
$(O)/tests/verbs-conformance_errors: | $(CONNECTX)

CI_CHECKS += check-connectx

check-connectx: all $(CONNECTX) $(O)/tests/connectx-tools $$(ALL_ON_CONNECTX) \
		$$(LONG_GPU_ON_CONNECTX)
	@tests/run $(TEST_LIMIT) $(O)/tests/connectx-tools \
		$(call briefly_on_connectx,mlx5) $(call some_on_connectx,verbs-conformance_events \
			verbs-conformance_processes verbs-conformance_rdma verbs-conformance_send \
			transport-death transport-transfers) \
		$(call briefly_on_connectx,ibverbs) CONNECTX_LINK=ethernet \
			$(call some_on_connectx,verbs-conformance_errors transport-memlock) \
		$(call briefly_on_connectx,ibverbs) SHUNT_TEST_MIXED=1 MLX5_CQE_SIZE=128 \
			$(call some_on_connectx,verbs-conformance_rdma transport-matching) \
		$(call briefly_on_connectx,mlx5) $(LONG_GPU_ON_CONNECTX)

endif
