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

.PHONY: format lint lint-format lint-scripts lint-tidy

lint:
	@for part in format scripts tidy kernel; do \
		echo "== lint-$$part"; $(MAKE) lint-$$part || exit; done

format:
	@clang-format -i $(FORMATTED_FILES)

lint-format:
	@clang-format --dry-run --Werror $(FORMATTED_FILES)

lint-scripts:
	@shellcheck --external-sources $(call scripts,sh)
	@pyflakes3 $(shell find $(SOURCE_FOLDERS) -name '*.py')

# Without carets, it does not count aloud the warnings that it hid in system headers.
lint-tidy:
	@printf '%s\n' $(USER_C_FILES) | xargs -P "$$(nproc)" -I {} clang-tidy --quiet {} -- \
		-std=gnu11 -fno-caret-diagnostics $(SHUNT_CPPFLAGS) -Ilib -Itests -Itools $(CPPFLAGS)
