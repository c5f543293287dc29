# SPDX-License-Identifier: MIT OR GPL-2.0-only
# These run in a guest, as root.

$(O)/tests/rxe-port: $(call objects,tests/verbs/fixture.c)
$(O)/tests/rxe-tools: $(call objects,tests/tools/program.c tests/tools/pingpong.c) | $(TOOLS)
