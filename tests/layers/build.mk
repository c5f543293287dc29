# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The direction of includes, and of symbols in libshunt, which alone links many layers together.

CI_CHECKS += check-layers

.PHONY: check-layers
check-layers: $(call objects,$(LIB_SOURCES))
	@tests/layers/check.py $(O)/obj $^
