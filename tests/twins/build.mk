# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The suites between two guests: $(O)/twins/SUITE-NAME is that program, with twins/SUITE.c in the
# way of its calls. twin.h tells how it works.

TWIN_TESTS := $(addprefix $(O)/twins/verbs-conformance_,rdma send \
		$(if $(SHUNT_TEST_LONG),errors events processes)) \
	$(addprefix $(O)/twins/transport-,$(if $(SHUNT_TEST_LONG),$(ON_RXE),transfers death matching))
TWIN_KERNEL := 6.12

# $(call twins,SUITE)
define twins
$(O)/twins/$(1)-%: $(O)/obj/tests/$(1)/test_%.o $$($(1)_OBJECTS) $(SUPPORT_OBJECTS) \
		$(call objects,$(patsubst %,tests/twins/%.c,twin cases $(1))) $(LIBSHUNT)
	$$(call quiet,LINK) $$(LINK) $$(filter %.o,$$^) $$(LINK_LIBSHUNT) -lcmocka -ldl -o $$@ \
		$$$$(nm $$(filter $(O)/obj/tests/twins/%,$$^) | sed -n 's/.* T __wrap_/-Wl,--wrap=/p')
endef

$(foreach name,verbs transport,$(eval $(call twins,$(name))))

VM_CHECKS += check-vm-twins
.PHONY: check-vm-twins

guest-programs: $(TWIN_TESTS)

# $(call run_twins,FIRST GUEST'S PLUG-IN,SECOND'S)
# Either guest may be kept from a core for a while, so a request has longer than in one guest.
# The full counts would take hours.
run_twins = O=$(O) SHUNT_TEST_NICS=d0 SHUNT_RDMA=timeout=16 \
	SHUNT_TEST_LONG= SHUNT_TEST_SLOW_CASES=$(SHUNT_TEST_LONG) \
	tests/vm/run --kernel $(TWIN_KERNEL) --twins --user --timeout $(VM_LIMIT) -- \
	'plugins=(- $(1) $(2)); SHUNT_PLUGINS=$${plugins[SHUNT_TEST_TWIN]} TEST_JOBS=3 \
	nice tests/run $(VM_TEST_LIMIT) $(TWIN_TESTS)'

check-vm-twins: $(TWIN_TESTS) modules-$(TWIN_KERNEL)
	@$(call run_twins,ibverbs,ibverbs)
