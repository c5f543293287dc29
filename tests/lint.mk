# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The linters. Those for kernel code are in kernel/build.mk.

SOURCE_FOLDERS := $(wildcard .ci examples include kernel lib tests tools)
FORMATTED_FILES = $(shell find $(SOURCE_FOLDERS) -regex '.*\.\(c\|h\|cu\|cuh\)')
# Kernel code is in kernel/, or in a folder called driver.
USER_C_FILES = $(shell find $(filter-out kernel,$(SOURCE_FOLDERS)) -name driver -prune -o \
	-name '*.c' -print)
# $(call scripts,PATTERN): the files whose #! line matches.
scripts = $(shell find $(SOURCE_FOLDERS) -type f -exec \
	awk '/^\x23!.*$(1)$$/ { print FILENAME } { nextfile }' {} +)

LINTS := lint-format lint-scripts lint-kernel lint-tidy

.PHONY: format lint $(LINTS)

lint:
	+@$(SIDE_BY_SIDE) $(LINTS)

format:
	@clang-format -i $(FORMATTED_FILES)

lint-format:
	@clang-format --dry-run --Werror $(FORMATTED_FILES)

lint-scripts:
	@shellcheck --external-sources $(call scripts,sh)
	@pyflakes3 $(shell find $(SOURCE_FOLDERS) -name '*.py')

lint-tidy:
	+@$(SIDE_BY_SIDE) -s $(USER_C_FILES:%.c=$(O)/obj/%.tidy)

TIDY_CPPFLAGS = $(SHUNT_CPPFLAGS) -Ilib -Itests -Itools $(CPPFLAGS)
# The analyser's steps for one function: a third of its default, to keep CI short.
TIDY_STEPS ?= 75000

# Marks a file as clean until it, or a header, changes.
# Without carets, clang-tidy does not count aloud the warnings that it hid in system headers.
$(O)/obj/%.tidy: %.c .clang-tidy
	@mkdir -p $(@D) && $(CC) $(TIDY_CPPFLAGS) -MM -MP -MT $@ -MF $@.d $<
	@clang-tidy --quiet $< -- -std=gnu11 -fno-caret-diagnostics $(TIDY_CPPFLAGS) \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS)
	@touch $@
