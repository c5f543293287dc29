# SPDX-License-Identifier: MIT OR GPL-2.0-only
util_OBJECTS := $(call objects,$(wildcard lib/util/*.c))
