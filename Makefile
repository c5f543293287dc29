# SPDX-License-Identifier: MIT OR GPL-2.0-only
# `make help` lists the targets. Each folder's rules are in its build.mk.

MAKEFLAGS += --no-print-directory

# These change what the other goals find, so they finish before the others are even read.
FIRST_GOALS := $(filter clean deps deps-all deps-deb,$(MAKECMDGOALS))
LATER_GOALS := $(filter-out $(FIRST_GOALS),$(MAKECMDGOALS))

ifneq ($(and $(FIRST_GOALS),$(LATER_GOALS)),)

.PHONY: $(MAKECMDGOALS) in-turn
$(sort $(MAKECMDGOALS)): in-turn
	@:
in-turn:
	@$(MAKE) -j1 $(FIRST_GOALS)
	@$(MAKE) $(LATER_GOALS)

else

O ?= build
PREFIX ?= /usr/local
# Below PREFIX.
LIBDIR ?= lib
# Empty leaves run paths out, for a LIBDIR that the system searches.
RPATH ?= 1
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
# For a make that compiles much: every core, unless the caller has chosen with -j.
JOBS = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
# Makes its goals at once, shows each one's output when it ends, and goes on past a failure.
SIDE_BY_SIDE = $(MAKE) $(JOBS) --keep-going --output-sync=recurse

VERSION := $(shell sed -n 's/^.define SHUNT_VERSION_[A-Z]* //p' include/shunt/base.h | paste -sd.)
PUBLIC_HEADERS := $(shell find include -name '*.h')
DEVICE_HEADERS := $(shell find include -name '*.cuh')

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:
.PHONY: all always clean deps deps-all deps-deb help

$(O)/obj/%.o: %.c
	$(call quiet,CC) $(COMPILE) -c $< -o $@

include lib/build.mk $(wildcard lib/adapters/*/build.mk)
include tools/build.mk tools/man/build.mk tools/install/build.mk examples/build.mk
include tests/build.mk kernel/build.mk tests/vm/build.mk
-include $(filter-out tests/vm/build.mk,$(wildcard tests/*/build.mk))
include tests/lint.mk

all:
	@echo "Built Shunt in $(O), with the plug-ins: $(PLUGIN_NAMES). CUDA is found at run time."
	@$(if $(HAS_IBV),,echo "Left out: the ibverbs plug-in; it needs libibverbs-dev 35 or later.")
	@$(if $(BUILDS_MLX5),,echo "Left out: the mlx5 plug-in; it needs mlx5dv.h, and x86-64 or arm64.")
	@$(if $(HAS_HWLOC),,echo "Left out: choosing NICs by topology; it needs libhwloc-dev 2.1 or later.")
	@$(if $(HAVE_NVCC),,echo "Left out: the kernel behind channels; it needs nvcc, from CUDA 12 on.")
	@$(if $(HAS_MPI),,echo "Left out: libmpi-acx; it needs Open MPI or MPICH (MPICC=$(MPICC)).")
	@echo "Left out: the kernel modules, which only loop and kverbs need (make modules)."

PACKAGES := gcc libc6-dev libcmocka-dev libhwloc-dev libibverbs-dev linux-libc-dev make
CI_PACKAGES += clang-format clang-tidy g++ pyflakes3 python3 shellcheck util-linux

deps:
	@tools/install-packages $(PACKAGES)

deps-all:
	@tools/install-packages $(sort $(PACKAGES) $(CI_PACKAGES) $(VM_PACKAGES))

deps-deb:
	@tools/install-packages $(PACKAGES) build-essential debhelper dh-dkms

clean:
	rm -rf $(O)

define HELP
Getting started
  deps        install what demo and check need (apt; by sudo if not root)
  all         build the library, the plug-ins, the tools and the examples (the default)
  demo        list the devices, verify a transfer, and measure latency and bandwidth
  check       run the user-space tests: no root, QEMU or CUDA
  clean       remove $(O)
Installing
  install     copy libraries, headers, tools and manual to $$DESTDIR$$PREFIX ($(PREFIX)); uninstall
  deb         build Debian packages in $(O)/deb; deps-deb installs what that needs
  modules     build the kernel modules, for the headers in KDIR
  install-dkms   have DKMS build and install them for each kernel; uninstall-dkms
More tests
  deps-all    install what check-all, check-long and lint need
  check-all   $(CI_CHECKS) and check-vm
  check-vm    $(VM_CHECKS)
  check-long  check-long-host and check-long-vm: check and check-vm at full counts and sizes
  fuzz        fuzz the parsers for FUZZ_SECONDS ($(FUZZ_SECONDS)) of CPU time
  check-debug-kernel   the guests' tests under KASAN, lockdep and kmemleak, after deps-debug-kernel
  soak        run 8 ranks with random kills for SOAK_SECONDS ($(SOAK_SECONDS)), and watch their memory
  check-gpu   run the GPU tests, on a real GPU
  check-hw    test the RDMA port NIC=NAME, and write a report to send
  check-nccl-gpu   run PyTorch over the NCCL plug-in, as check-gpu does
  check-torchrun   run jobs under the torchrun on PATH, as check-gpu does
  coverage    measure which lines of lib/ the suites run; it fails under $(COVERAGE_MINIMUM)%
  lint        lint-format, lint-tidy, lint-scripts and lint-kernel
  ci          check-all and lint, side by side
  format      apply clang-format
Speed
  bench       compare with ucx_perftest on host memory; UCX=FOLDER names an installed UCX
  bench-gpu   likewise on GPU memory, under a private MPS daemon
Variables: O (output folder), V=1, WERROR=1, SANITIZE=address, SUITES="hca verbs", CC, CFLAGS,
  MPICC, LIBDIR=lib64, RPATH=
endef

help:
	@:$(info $(HELP))

-include $(shell find $(O)/obj -name '*.d' 2>/dev/null)

endif
