# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Tests on made-up hosts. They need namespaces and ip(8), so `check` leaves them out.

net_OBJECTS := $(call objects,tests/transport/fixture.c tests/rails/traffic.c \
	tests/tools/json.c tests/tools/program.c)
net_NEEDS := $(TOOLS)
$(eval $(call suite,net))
$(O)/tests/net-job: $(call objects,tests/job/fixture.c tests/job/store_double.c)
$(O)/tests/net-nccl: $(call objects,tests/nccl/harness.c tests/topo/machine.c) | $(NCCL_PLUGIN)
$(O)/tests/net-topology: $(call objects,tests/topo/machine.c tests/gpu/driver.c) | $(CUDA_DOUBLE)

CI_PACKAGES += iproute2
CI_CHECKS += check-net
# All but the programs that choose their own network.
SUITES_BETWEEN_HOSTS = $(filter $(O)/tests/verbs-conformance%,$(verbs_TESTS)) \
	$(call quick,$(filter-out %-idle %-lookup %-memlock %-nic,$(transport_TESTS)))

.PHONY: check-net
check-net: all $(net_TESTS) $$(SUITES_BETWEEN_HOSTS) $$(OVER_RAILS)
	@tests/run $(TEST_LIMIT) $(net_TESTS) SHUNT_TEST_HOSTS=1 SHUNT_PLUGINS=tcp \
		$(SUITES_BETWEEN_HOSTS) SHUNT_TEST_HOSTS=2 SHUNT_PLUGINS=tcp SHUNT_TEST_LONG= $(OVER_RAILS)
