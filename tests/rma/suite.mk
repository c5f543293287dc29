# SPDX-License-Identifier: MIT OR GPL-2.0-only
# One-sided transfers, on every plug-in.

rma_OBJECTS := $(call objects,tests/transport/fixture.c tests/transport/pins.c lib/util/siphash.c)
rma_NEEDS := $(FAKENIC)

RERUNS += rma_tcp rma_fakenic
rerun_rma_tcp = SHUNT_PLUGINS=tcp $(rma_TESTS)
rerun_rma_fakenic = $(ON_FAKENIC) $(rma_TESTS)
