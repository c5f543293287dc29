# SPDX-License-Identifier: MIT OR GPL-2.0-only
kfuzz_OBJECTS := $(call objects,tests/guest/guest.c tests/guest/endpoint.c)
