# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The build without libibverbs: an empty header hides the installed one.

CI_CHECKS += check-without-ibverbs
.PHONY: check-without-ibverbs

# All is built by then, so the inner make only reports.
check-without-ibverbs: all
	@mkdir -p $(O)/no-ibverbs/infiniband && : >$(O)/no-ibverbs/infiniband/verbs.h
	@$(MAKE) -s all CPPFLAGS=-I$(O)/no-ibverbs >$(O)/no-ibverbs/report
	@! grep 'plug-ins:.* ibverbs' $(O)/no-ibverbs/report
	@grep '^Left out: the ibverbs plug-in' $(O)/no-ibverbs/report
