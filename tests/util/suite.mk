# SPDX-License-Identifier: MIT OR GPL-2.0-only
util_OBJECTS := $(call objects,lib/util/lock.c lib/util/siphash.c)
