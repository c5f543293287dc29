# SPDX-License-Identifier: MIT OR GPL-2.0-only
# `make coverage`: which lines of lib/ the suites run, by gcc's gcov, in a build of its own.

GCOV ?= gcov
COVERAGE_MINIMUM := 85
COVERED_CHECKS ?= check check-jobs check-mpix

# The double of the CUDA driver has the channels' kernel as C, so nvcc is not needed.
COVERAGE_MAKE = $(MAKE) O=$(O)/coverage COVERAGE=1 HAVE_NVCC=

.PHONY: coverage coverage-programs coverage-report

# The report comes even after a failure, which still fails this.
coverage:
	+@$(COVERAGE_MAKE) $(JOBS) coverage-programs
	@tests/coverage/counts.py reset $(O)/coverage
	+@failed=0; for check in $(COVERED_CHECKS); do \
		GCOV_ERROR_FILE=/dev/null $(COVERAGE_MAKE) $$check || failed=1; done; \
		$(MAKE) coverage-report && exit $$failed

coverage-report:
	@GCOV='$(GCOV)' tests/coverage/counts.py report $(O)/coverage $(COVERAGE_MINIMUM)

ifneq ($(COVERAGE),)

# gcov derives most counts from others, so one that a race has lost can make up a line that ran.
$(foreach folder,lib openmpi/lib mpich/lib,$(O)/obj/$(folder)/%.o) \
		$(O)/obj/tests/cuda_double/channel_kernel.o: \
	override CFLAGS += -Og -g1 --coverage -fprofile-update=atomic -w

COVERAGE_EXITS := $(O)/obj/tests/coverage/exits.o
override LDFLAGS += --coverage $(COVERAGE_EXITS) -Wl,--wrap=_exit,--exclude-libs=libgcov.a

# Every link needs that object. Both of topo's readers count, though a build has only one.
coverage-programs: $(COVERAGE_EXITS) $(O)/obj/lib/topo/no_hwloc.o
	+@$(MAKE) all tests

endif
