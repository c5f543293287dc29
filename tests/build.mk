# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The user-space suites. tests/SUITE/test_NAME.c becomes $(O)/tests/SUITE-NAME, linked with
# tests/support and with the suite's other C files.

CMOCKA_SUITES := hca verbs memory transport tools
SUPPORT_OBJECTS := $(call objects,$(wildcard tests/support/*.c))

$(O)/obj/tests/%.o: SHUNT_CPPFLAGS += -Itests -Ilib

# $(call suite,SUITE) sets SUITE_TESTS. A suite adds SUITE_OBJECTS and SUITE_NEEDS, which are
# built but not linked, in tests/SUITE/suite.mk.
define suite
-include tests/$(1)/suite.mk
$(1)_TESTS := $$(patsubst tests/$(1)/test_%.c,$(O)/tests/$(1)-%,$$(wildcard tests/$(1)/test_*.c))
$(1)_OBJECTS += $$(call objects,$$(filter-out tests/$(1)/test_%,$$(wildcard tests/$(1)/*.c)))
$$($(1)_TESTS): $(O)/tests/$(1)-%: $(O)/obj/tests/$(1)/test_%.o $$($(1)_OBJECTS) \
		$(SUPPORT_OBJECTS) $(LIBSHUNT) | $$($(1)_NEEDS)
	$$(call quiet,LINK) $$(LINK) $$(filter %.o,$$^) $$(LINK_LIBSHUNT) -lcmocka -ldl -o $$@
endef

$(foreach name,$(CMOCKA_SUITES),$(eval $(call suite,$(name))))
TESTS := $(foreach name,$(CMOCKA_SUITES),$($(name)_TESTS))

.PHONY: tests
tests: $(TESTS)

# Seconds that one program may take.
TEST_LIMIT ?= 300
# The suites that `check` runs; all if empty.
SUITES :=
CHOSEN_TESTS = $(filter $(or $(addsuffix -%,$(addprefix $(O)/tests/,$(SUITES))),%),$(TESTS))

.PHONY: check check-all check-asan check-headers check-long check-tsan check-werror chosen-tests

chosen-tests: $$(CHOSEN_TESTS)
	@:

check:
	@$(MAKE) $(JOBS) all chosen-tests
	@tests/run $(TEST_LIMIT) $(CHOSEN_TESTS)

check-long:
	@SHUNT_TEST_LONG=1 $(MAKE) check TEST_LIMIT=3600
	@SHUNT_TEST_LONG=1 $(MAKE) check-vm

# One after the other even with -j, so that each has the machine, and the screen, to itself.
check-all:
	@for part in werror headers asan tsan vm; do \
		echo "== check-$$part"; $(MAKE) check-$$part || exit; done

check-werror:
	@$(MAKE) $(JOBS) O=$(O)/werror WERROR=1 all tests gpu-tests

check-headers:
	@for header in $(PUBLIC_HEADERS:include/%=%); do \
		for compiler in '$(CC) -xc -std=c11' '$(CXX) -xc++ -std=c++11'; do \
			echo "#include <$$header>" | $$compiler -Iinclude -Wall -Wextra -Wpedantic \
				-Werror -fsyntax-only - || exit; \
		done; \
	done
	@echo "Each of the $(words $(PUBLIC_HEADERS)) public headers compiles alone, as C and as C++."

# Older sanitizers crash at start-up, now and then, on kernels that randomise more address bits.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

check-asan:
	@UBSAN_OPTIONS=print_stacktrace=1 $(FIXED_ADDRESSES) $(MAKE) check O=$(O)/asan \
		SANITIZE=address,undefined

check-tsan:
	@TSAN_OPTIONS=halt_on_error=1 $(FIXED_ADDRESSES) $(MAKE) check O=$(O)/tsan \
		SANITIZE=thread SUITES=hca
