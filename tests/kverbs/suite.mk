# SPDX-License-Identifier: MIT OR GPL-2.0-only
# These run in a guest, as root. The raw driver's tests sit on a copy of the broker's client.

RAW_KVERBS := $(call objects,tests/kverbs/raw/raw.c $(wildcard lib/broker/*.c lib/util/*.c))

kverbs_OBJECTS := $(call objects,tests/guest/guest.c)
$(addprefix $(O)/tests/,kverbs-budget kverbs-thread kverbs-traps kverbs-users \
	guest-kverbs_drivers): $(RAW_KVERBS)
$(O)/tests/kverbs-calls $(O)/tests/kverbs-devices: $(call objects,tests/verbs/fixture.c)
