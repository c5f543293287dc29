# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Rails between two guests. Booting those is too slow for any but a long run.

$(O)/tests/rails-between-guests: $(call objects,tests/rails/guests/two_ends.c) $(rails_OBJECTS) \
		$(SUPPORT_OBJECTS) $(LIBSHUNT)
	$(call quiet,LINK) $(LINK) $(filter %.o,$^) $(LINK_LIBSHUNT) -lcmocka -ldl -o $@

guest-programs: $(O)/tests/rails-between-guests

VM_CHECKS += $(if $(SHUNT_TEST_LONG),check-vm-rails)
.PHONY: check-vm-rails

check-vm-rails: $(O)/tests/rails-between-guests modules-6.12
	@O=$(O) SHUNT_PLUGINS=ibverbs SHUNT_NICS=d0,d1 tests/vm/run --twins --two-cables \
		--timeout 600 -- $<
