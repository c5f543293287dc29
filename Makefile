# SPDX-License-Identifier: MIT OR GPL-2.0-only
# `make help` lists the targets. Each folder's rules are in its build.mk.

O ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
# A list for -fsanitize=.
SANITIZE ?=
WERROR ?=

SHUNT_CPPFLAGS := -D_GNU_SOURCE -Iinclude
SHUNT_CFLAGS := -std=gnu11 -pthread -fPIC -fvisibility=hidden -fno-strict-aliasing \
	-Wall -Wextra -Wno-unused-parameter -Wmissing-prototypes -Wstrict-prototypes -Wshadow \
	$(if $(WERROR),-Werror) \
	$(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)

COMPILE = $(CC) $(SHUNT_CPPFLAGS) $(CPPFLAGS) $(SHUNT_CFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) $(SHUNT_CFLAGS) $(CFLAGS) $(LDFLAGS)

# $(call objects,SOURCES)
objects = $(patsubst %.c,$(O)/obj/%.o,$(1))
# V=1 shows whole commands.
quiet = $(if $(V),,@printf '  %-6s %s\n' $(1) $@;) mkdir -p $(@D);

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:
.PHONY: all clean

$(O)/obj/%.o: %.c
	$(call quiet,CC) $(COMPILE) -c $< -o $@

include lib/build.mk
-include tools/build.mk examples/build.mk tests/build.mk kernel/build.mk tests/vm/build.mk
-include tests/gpu/build.mk

clean:
	rm -rf $(O)

-include $(shell find $(O)/obj -name '*.d' 2>/dev/null)
