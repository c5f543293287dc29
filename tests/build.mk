# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The user-space suites. tests/SUITE/test_NAME.c becomes $(O)/tests/SUITE-NAME, linked with
# tests/support and with the suite's other C files.

CMOCKA_SUITES := util formats hca verbs memory transport rma rails tcp job ports1 nccl tools observe
CMOCKA_SUITES += limits $(if $(HAS_IBV),rdma)
CMOCKA_SUITES += $(if $(HAS_HWLOC),topo) $(if $(BUILDS_MLX5),mlx5)
SUPPORT_OBJECTS := $(call objects,$(wildcard tests/support/*.c))

$(O)/obj/tests/%.o: SHUNT_CPPFLAGS += -Itests -Ilib

# $(call suite,SUITE) sets SUITE_TESTS. A suite adds SUITE_OBJECTS, SUITE_LIBS and SUITE_NEEDS,
# which are built but not linked, in tests/SUITE/suite.mk.
define suite
-include tests/$(1)/suite.mk
$(1)_TESTS := $$(patsubst tests/$(1)/test_%.c,$(O)/tests/$(1)-%,$$(wildcard tests/$(1)/test_*.c))
$(1)_OBJECTS += $$(call objects,$$(filter-out tests/$(1)/test_%,$$(wildcard tests/$(1)/*.c)))
$$($(1)_TESTS): $(O)/tests/$(1)-%: $(O)/obj/tests/$(1)/test_%.o $$($(1)_OBJECTS) \
		$(SUPPORT_OBJECTS) $(LIBSHUNT) | $$($(1)_NEEDS)
	$$(call quiet,LINK) $$(LINK) $$(filter %.o,$$^) $$($(1)_LIBS) $$(LINK_LIBSHUNT) -lcmocka -ldl -o $$@
endef

$(foreach name,$(CMOCKA_SUITES),$(eval $(call suite,$(name))))
TESTS := $(foreach name,$(CMOCKA_SUITES),$($(name)_TESTS))

.PHONY: tests
tests: $(TESTS)

# $(call quick,PROGRAMS) leaves out those that take longest, except in a long run.
SLOW_TESTS := $(addprefix %/transport-,connect flow hostile sandbox sleep) %/rma-processes
quick = $(if $(SHUNT_TEST_LONG),$(1),$(filter-out $(SLOW_TESTS),$(1)))

# Seconds that one program may take.
TEST_LIMIT ?= 300
# The suites, or single programs, that `check` runs; all if empty.
SUITES :=
CHOSEN_PATTERNS = $(or $(foreach name,$(SUITES),$(O)/tests/$(name) $(O)/tests/$(name)-%),%)
CHOSEN_TESTS = $(filter $(CHOSEN_PATTERNS),$(TESTS))
# For each NAME in RERUNS, `check` also runs rerun_NAME: SETTING=VALUE words, then programs.
CHOSEN_RERUNS = $(foreach name,$(RERUNS),$(if $(filter $(CHOSEN_TESTS),$(rerun_$(name))), \
	$(filter-out $(filter-out $(CHOSEN_TESTS),$(TESTS)),$(rerun_$(name)))))

# What check-all runs beside the guests. They share one make, so each names what it needs built
# in $(O) as prerequisites.
CI_CHECKS += check-asan check-tsan check-werror check-headers

.PHONY: check check-all check-asan check-headers check-long check-long-host check-long-vm \
	check-tsan check-werror chosen-tests ci

chosen-tests: $$(CHOSEN_TESTS)
	@:

check:
	@$(MAKE) $(JOBS) $(if $(SUITES),,all) chosen-tests
	@tests/run $(TEST_LIMIT) $(CHOSEN_TESTS) \
		$(if $(SANITIZE),$(call quick,$(CHOSEN_RERUNS)),$(CHOSEN_RERUNS))

check-all:
	+@$(SIDE_BY_SIDE) $(VM_CHECKS) $(CI_CHECKS)

ci:
	+@$(SIDE_BY_SIDE) $(VM_CHECKS) $(CI_CHECKS) $(LINTS)

check-long:
	@$(MAKE) check-long-host
	@$(MAKE) check-long-vm

check-long-host:
	@SHUNT_TEST_LONG=1 $(MAKE) check TEST_LIMIT=3600
	@SHUNT_TEST_LONG=1 $(MAKE) $(JOBS) check-mpix TEST_LIMIT=1800
	@SHUNT_TEST_LONG=1 SHUNT_TEST_USUAL_COUNTS=1 $(MAKE) $(JOBS) check-net TEST_LIMIT=1800
	@SHUNT_TEST_LONG=1 $(MAKE) $(JOBS) check-connectx

check-long-vm:
	@SHUNT_TEST_LONG=1 $(MAKE) check-vm

# With WERROR=1 the ordinary build is the strict one already.
check-werror: $(if $(WERROR),all tests gpu-tests guest-programs)
	$(if $(WERROR),,@$(MAKE) $(JOBS) O=$(O)/werror WERROR=1 check-werror)

# check-mpix compiles the one that needs an MPI.
STANDALONE_HEADERS := $(filter-out %/mpi-acx.h,$(PUBLIC_HEADERS))

check-headers:
	@for header in $(STANDALONE_HEADERS:include/%=%); do \
		for compiler in '$(CC) -xc -std=c11' '$(CXX) -xc++ -std=c++11'; do \
			echo "#include <$$header>" | $$compiler -Iinclude -Wall -Wextra -Wpedantic \
				-Werror -fsyntax-only - || exit; \
		done; \
	done
	@echo "Each of the $(words $(STANDALONE_HEADERS)) headers compiles alone, as C and as C++."

# Older sanitizers crash at start-up, now and then, on kernels that randomise more address bits.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

# The reports need only line numbers, and this compiles sooner.
SANITIZED_CHECK = $(FIXED_ADDRESSES) $(MAKE) -s check CFLAGS='-O1 -g1'

# The leak checker misjudges, and crashes on, a dlopen'd library's thread-local block that happens
# to start 16 bytes into a page.
check-asan:
	+@ASAN_OPTIONS=intercept_tls_get_addr=0 UBSAN_OPTIONS=print_stacktrace=1 \
		$(SANITIZED_CHECK) O=$(O)/asan SANITIZE=address,undefined

check-tsan:
	+@TSAN_OPTIONS=halt_on_error=1 $(SANITIZED_CHECK) O=$(O)/tsan SANITIZE=thread \
		SUITES='hca transport-threads nccl-calls'
