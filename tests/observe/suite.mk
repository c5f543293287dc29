# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The trace and shunt_stat, tested with the transport's fixture and the tools' readers.

observe_OBJECTS := $(call objects,tests/transport/fixture.c tests/tools/json.c tests/tools/program.c)
observe_NEEDS := $(O)/bin/shunt_stat
