# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The build without libibverbs, and without libmlx5: an empty header hides the installed one.

CI_CHECKS += check-without-ibverbs
.PHONY: check-without-ibverbs

# All is built by then, so the inner make only reports.
check-without-ibverbs: all
	@mkdir -p $(O)/no-ibverbs/infiniband && : >$(O)/no-ibverbs/infiniband/verbs.h
	@$(MAKE) -s all CPPFLAGS=-I$(O)/no-ibverbs >$(O)/no-ibverbs/report
	@! grep 'plug-ins:.* ibverbs' $(O)/no-ibverbs/report
	@grep '^Left out: the ibverbs plug-in' $(O)/no-ibverbs/report
	@mkdir -p $(O)/no-mlx5/infiniband && : >$(O)/no-mlx5/infiniband/mlx5dv.h
	@$(COMPILE) -Ilib -I$(O)/no-mlx5 -DWITHOUT_MLX5 -c lib/hca/common/ibv/cqe_data.c \
		-o $(O)/no-mlx5/cqe_data.o
	@$(MAKE) -s all CPPFLAGS=-I$(O)/no-mlx5 >$(O)/no-mlx5/report
	@grep 'plug-ins:.* ibverbs' $(O)/no-mlx5/report | grep -vw mlx5
	@grep '^Left out: the mlx5 plug-in' $(O)/no-mlx5/report
