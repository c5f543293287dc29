# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The user-space suites. tests/SUITE/test_NAME.c becomes $(O)/tests/SUITE-NAME, linked with
# tests/support and with the suite's other C files.

SUITES := hca verbs memory transport tools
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

$(foreach name,$(SUITES),$(eval $(call suite,$(name))))
TESTS := $(foreach name,$(SUITES),$($(name)_TESTS))

.PHONY: tests
tests: $(TESTS)
