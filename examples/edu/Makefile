# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Builds the edu driver and plug-in against an installed Shunt. See docs/broker.md.

PREFIX ?= /usr/local
KDIR ?= /lib/modules/$(shell uname -r)/build
# The Module.symvers that Shunt's 'make modules' wrote for the same kernel.
SHUNT_SYMVERS ?=
CFLAGS ?= -O2 -g -Wall

.PHONY: all driver clean
all: driver shunt-edu.so

driver:
	$(if $(wildcard $(SHUNT_SYMVERS)),,$(error set SHUNT_SYMVERS to shunt.ko's Module.symvers))
	$(MAKE) -C $(KDIR) M=$(CURDIR)/driver KCPPFLAGS=-I$(PREFIX)/include/shunt-kernel \
		KBUILD_EXTRA_SYMBOLS=$(SHUNT_SYMVERS) modules

shunt-edu.so: plugin/edu.c driver/edu_abi.h
	$(CC) $(CFLAGS) -I$(PREFIX)/include -shared -fPIC -fvisibility=hidden -Wl,-z,defs $< -o $@

clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR)/driver clean
	rm -f shunt-edu.so
