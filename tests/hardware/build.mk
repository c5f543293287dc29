# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The suites on the user's own NIC.

.PHONY: check-hw check-hw-report

HARDWARE_TESTS = $(CONFORMANCE) $(ON_RXE:%=$(O)/tests/transport-%) $(rma_TESTS)

check-hw:
	@$(if $(HAS_IBV),,echo "check-hw needs libibverbs-dev; try 'make deps'." >&2; exit 2)
	@$(if $(NIC),$(MAKE) $(JOBS) all $(HARDWARE_TESTS) $(if $(filter model0,$(NIC)),$(CONNECTX)))
	@tests/hardware/run $(O) '$(NIC)' $(TEST_LIMIT) $(HARDWARE_TESTS)

# Keeps the script working, with one short program on the model.
CI_CHECKS += $(if $(BUILDS_MLX5),check-hw-report)
check-hw-report: all $(O)/tests/verbs-conformance_events $$(CONNECTX)
	@tests/hardware/run $(O) model0 $(TEST_LIMIT) $(O)/tests/verbs-conformance_events
	@grep -q "passed the mlx5 plug-in's self-test" $(O)/hardware-report.txt
