# SPDX-License-Identifier: MIT OR GPL-2.0-only
# These are no part of the library's interface, so the test has a copy of them.
formats_OBJECTS := $(call objects,$(addprefix lib/link/,address.c handshake.c interfaces.c) \
	lib/hca/common/ring.c lib/job/seal.c lib/transport/rma/key.c $(wildcard lib/util/*.c))
