# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The direction of includes.

CI_CHECKS += check-layers

.PHONY: check-layers
check-layers:
	@tests/layers/check.py
