# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The programs link to the model ConnectX ahead of libc, so they never meet a real device.

mlx5_NEEDS := $(O)/tests/connectx/libconnectx.so
mlx5_LIBS := -rdynamic -L$(O)/tests/connectx -Wl,-rpath,'$$ORIGIN/../tests/connectx' \
	-Wl,--push-state,--no-as-needed -lconnectx -Wl,--pop-state -lmlx5 -libverbs

$(O)/bench/send_cost: $(call objects,tests/mlx5/cost/send_cost.c tests/mlx5/rig.c) \
		$(SUPPORT_OBJECTS) $(LIBSHUNT) | $(mlx5_NEEDS)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(mlx5_LIBS) $(LINK_LIBSHUNT) -ldl -o $@

tests: $(O)/bench/send_cost
BENCH_NEEDS += $(O)/bench/send_cost
