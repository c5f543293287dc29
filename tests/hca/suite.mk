# SPDX-License-Identifier: MIT OR GPL-2.0-only
hca_OBJECTS := $(call objects,$(RING_SOURCES))
