# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Beside the suite: jobs under real launchers, and over network namespaces.

JOB_STEPS := $(O)/tests/job_steps
# Debian keeps <pmix.h> off the usual path.
PMIX_CPPFLAGS := $(addprefix -isystem ,$(wildcard /usr/lib/*/pmix2/include))

$(addprefix $(O)/obj/tests/job/pmix/api_matches,.o .tidy): SHUNT_CPPFLAGS += $(PMIX_CPPFLAGS)

$(JOB_STEPS): $(O)/obj/tests/job/pmix/steps.o $(SUPPORT_OBJECTS) $(LIBSHUNT)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(LINK_LIBSHUNT) -ldl -o $@

CI_CHECKS += check-jobs
CI_PACKAGES += iproute2 libpmix-dev openmpi-bin
GPU_SCRIPTS += tests/job/torchrun.sh

.PHONY: check-jobs check-torchrun
check-jobs check-torchrun check-gpu: export SHUNT_TEST_BUILD = $(O)
check-jobs check-torchrun check-gpu: $(O)/examples/alltoall

check-jobs: $(JOB_STEPS) $(O)/examples/hash_table $(O)/obj/tests/job/pmix/api_matches.o
	@tests/run $(TEST_LIMIT) tests/job/mpiexec.sh tests/job/namespaces.sh tests/ports1/mpiexec.sh

check-torchrun:
	@tests/job/torchrun.sh
