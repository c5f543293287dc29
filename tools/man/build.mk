# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The man pages, in $(O)/man. Those of calls come from the headers, and those of tools from --help.

MAN_HEADERS := $(filter-out %/broker.h %/plugin.h,$(sort $(wildcard include/shunt/*.h))) \
	include/shunt/device.cuh $(if $(HAS_MPI),include/mpi-acx.h) kernel/include/shunt/driver.h
# Tools that were built for another machine cannot tell their options.
IS_NATIVE := $(filter $(shell uname -m)-%,$(shell $(CC) -dumpmachine))
TOOL_PAGES := $(if $(IS_NATIVE),$(TOOL_NAMES:%=$(O)/man/man1/shunt_%.1))
MAN_DATE = $(shell sed -n 's/^ -- .*>  ..., \(.* [0-9]\{4\}\) .*/\1/p' debian/changelog | head -n 1)
MAN_AWK = awk -v version=$(VERSION) -v date="$$(date -d '$(MAN_DATE)' +%F)" -f tools/man/roff.awk

$(O)/man/man7/shunt.7: $(MAN_HEADERS) tools/man/calls.awk tools/man/roff.awk
	$(call quiet,MAN) rm -rf $(O)/man/man[39] && mkdir -p $(O)/man/man3 $(O)/man/man9 && \
		$(MAN_AWK) -v out=$(O)/man -v tools='$(TOOL_NAMES)' -f tools/man/calls.awk $(MAN_HEADERS)

$(O)/man/man1/%.1: $(O)/bin/% tools/man/tool.awk tools/man/roff.awk
	$(call quiet,MAN) LD_LIBRARY_PATH=$(O)/lib $< --help | \
		$(MAN_AWK) -v name=$* -v page=$@ -f tools/man/tool.awk

.PHONY: man
man: $(O)/man/man7/shunt.7 $(TOOL_PAGES)
	@:

all: man
