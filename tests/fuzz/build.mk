# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The fuzzer: one program with all the targets, and with the library's own objects.

FUZZ := $(O)/fuzz
FUZZ_CC ?= clang
FUZZ_SECONDS ?= 600
# All if empty.
FUZZ_TARGETS ?=

# See rig/world.h.
WORLD_CALLS := bind clock_gettime close connect epoll_wait getaddrinfo getrandom getsockname \
	listen madvise mmap munmap nanosleep poll ppoll pthread_cond_wait pthread_create pthread_join \
	pthread_mutex_lock sched_yield sem_clockwait sem_wait send sendmsg syscall timerfd_create \
	timerfd_settime
FUZZ_SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
# Optimising would double the build, which is most of check-fuzz, and hide functions from its check.
FUZZ_CFLAGS = -std=gnu11 -pthread -fPIC -fno-strict-aliasing -g1 $(FUZZ_SANITIZERS) \
	$(FUZZ_COUNTERS) $(FUZZ_RENAMES) $(FUZZ_EXTRA)
FUZZ_COUNTERS := -fsanitize=fuzzer-no-link
FUZZ_RENAMES := $(foreach name,$(WORLD_CALLS),-D$(name)=world_$(name))

fuzz_objects = $(patsubst %.c,$(O)/obj/fuzz/%.o,$(1))
# Parts that parse nothing, and that the fuzzer gains nothing by following.
FUZZ_UNWATCHED := $(wildcard lib/broker/*.c lib/memory/cuda_*.c lib/util/trace*.c lib/verbs/loader.c \
	lib/verbs/plugin_file.c lib/util/siphash.c lib/job/pmix.c)
FUZZ_SOURCES := $(wildcard tests/fuzz/*.c tests/fuzz/rig/*.c) \
	$(filter-out $(FUZZ_UNWATCHED),$(LIB_SOURCES))
FUZZ_PLUGINS := $(patsubst %,$(FUZZ)/shunt/shunt-%.so,cable shm tcp)
FUZZ_ADAPTERS := $(FUZZ)/libnccl.so $(FUZZ)/libports1.so
FUZZ_HELPERS := $(call objects,tests/gpu/driver.c tests/topo/machine.c) $(SUPPORT_OBJECTS)

$(O)/obj/fuzz/tests/%.o: FUZZ_COUNTERS :=
$(O)/obj/fuzz/tests/%.o: FUZZ_EXTRA := -Itests -Wall $(if $(WERROR),-Werror)
$(O)/obj/fuzz/tests/fuzz/rig/world_%.o: FUZZ_RENAMES :=
$(O)/obj/fuzz/lib/%.o: FUZZ_EXTRA := -fvisibility=hidden

$(O)/obj/fuzz/%.o: %.c
	$(call quiet,CC) $(FUZZ_CC) -D_GNU_SOURCE -Iinclude -Ilib $(FUZZ_CFLAGS) -MMD -MP -c $< -o $@

# They find the sanitizers and the world in the program. Unloading would take their counters away.
FUZZ_SHARED = $(FUZZ_CC) -shared -Wl,-z,nodelete,-soname,$(@F) $^ -o $@

$(FUZZ)/shunt/shunt-cable.so: $(call fuzz_objects,tests/fuzz/cable/plugin.c)
$(FUZZ)/shunt/shunt-shm.so: $(call fuzz_objects,$(wildcard lib/hca/shm/*.c) $(RING_SOURCES))
$(FUZZ)/shunt/shunt-tcp.so: $(call fuzz_objects,$(wildcard lib/hca/tcp/*.c) lib/util/copy.c)
$(FUZZ)/libnccl.so: $(call fuzz_objects,$(wildcard lib/adapters/nccl/*.c))
$(FUZZ)/libports1.so: $(call fuzz_objects,$(wildcard lib/adapters/ports1/*.c))
$(FUZZ_PLUGINS) $(FUZZ_ADAPTERS): $(FUZZ)/%.so:
	$(call quiet,LINK) $(FUZZ_SHARED)

$(FUZZ)/fuzzer: $(call fuzz_objects,$(FUZZ_SOURCES)) $(call objects,$(FUZZ_UNWATCHED)) \
		$(FUZZ_HELPERS) $(FUZZ_ADAPTERS) lib/channel/image.S | $(FUZZ_PLUGINS) $$(CUDA_DOUBLE)
	$(call quiet,LINK) $(FUZZ_CC) $(FUZZ_SANITIZERS) -fsanitize=fuzzer -rdynamic \
		-Wl,--wrap=seal_close,-rpath,'$$ORIGIN' $^ -lcmocka -ldl -o $@

CI_CHECKS += check-fuzz
CI_PACKAGES += clang libclang-rt-dev llvm

.PHONY: check-fuzz fuzz
check-fuzz: $(FUZZ)/fuzzer
	@$(FIXED_ADDRESSES) tests/fuzz/run $(FUZZ) check $(FUZZ_TARGETS)

fuzz: $(FUZZ)/fuzzer
	@$(FIXED_ADDRESSES) tests/fuzz/run $(FUZZ) $(FUZZ_SECONDS) $(FUZZ_TARGETS)
