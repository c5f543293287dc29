/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the guest's tests share: modules, kernel settings and counters. They run as root. */
#ifndef TESTS_GUEST_H
#define TESTS_GUEST_H

#include "support/unit.h"

#define PAGE ((size_t)4096)

/* Runs the tests, but never outside a guest: they load modules and change kernel settings. */
#define run_guest_tests(tests, argc, argv) (require_guest(), run_selected_tests(tests, argc, argv))
void require_guest(void);

/* Polls until the condition holds, and tells whether it did in time. */
#define eventually(condition)                                               \
	({                                                                  \
		uint64_t deadline_ = test_now_ms() + TEST_TIMEOUT_MS;       \
		bool held_;                                                 \
		while (!(held_ = (condition)) && test_now_ms() < deadline_) \
			test_sleep_us(2000);                                \
		held_;                                                      \
	})

/* `file` is relative to the folder of built modules. One that is loaded already counts. */
bool module_load(const char *file);
bool edu_load(void);
bool module_unload(const char *name);

bool file_write(const char *path, const char *text);
/* The number that follows `label` in the file, or -1. */
long long file_number(const char *path, const char *label);

/* Sets one of the broker's limits, and returns what it was. */
long long quota_set(const char *name, long long value);

/* In the whole system. */
long long pinned_pages(void);

/* The kernel's count of this thread's system calls, from its tracepoint. */
int syscall_counter_open(void);
/* Those made since the last look, not counting the look itself. */
uint64_t syscalls_since(int counter);

bool is_readable(int fd, int timeout_ms);

/* Private, touched pages, each byte set to `value`. */
uint8_t *pages_filled(size_t length, uint8_t value);
/* For root: a fault on these pages makes the descriptor readable, and lasts until it is closed. */
int hold_faults(uint8_t *pages, size_t length);

#endif
