# SPDX-License-Identifier: MIT OR GPL-2.0-only
# These run in a guest, as root.

teardown_OBJECTS := $(call objects,tests/guest/guest.c tests/guest/endpoint.c)
