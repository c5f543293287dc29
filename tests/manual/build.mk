# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The docs and the man pages, checked against the code.

CI_CHECKS += check-manual
CI_PACKAGES += groff-base

.PHONY: check-manual
check-manual: man $(LIBSHUNT) $(LIBPORTS1)
	@tests/manual/pages.py $(O)
	@tests/manual/examples.py $(O) $(filter -I%,$(shell $(MPICC) -show 2>/dev/null))
