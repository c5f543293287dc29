# SPDX-License-Identifier: MIT OR GPL-2.0-only
# These drive the loop driver without its plug-in, on a copy of the broker's client.

$(addprefix $(O)/tests/guest-,greed loop_driver secrets stalls): \
	$(call objects,tests/guest/raw/loop.c $(wildcard lib/broker/*.c lib/util/*.c))
