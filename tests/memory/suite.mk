# SPDX-License-Identifier: MIT OR GPL-2.0-only
# libshunt does not export lib/memory, so its tests link the objects.

MEMORY_OBJECTS := $(call objects,$(wildcard lib/memory/*.c lib/util/*.c))
memory_OBJECTS := $(MEMORY_OBJECTS)
