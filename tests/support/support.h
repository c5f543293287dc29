/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What test programs share, with or without cmocka: scales, patterns and child processes. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TEST_KIB ((size_t)1024)
#define TEST_MIB (1024 * TEST_KIB)

/* Only a hang lasts this long. */
#define TEST_TIMEOUT_MS 60000

/* SHUNT_TEST_LONG=1 asks for full counts and sizes; SHUNT_TEST_GUEST=1 tells of emulation. */
bool test_is_long(void);
bool test_in_guest(void);
/* In a guest, or with SHUNT_TEST_SLOW_DEVICE=1, as on the model ConnectX. */
bool test_device_is_slow(void);

/* `brief` with SHUNT_TEST_BRIEF=1, which also cuts the next two to a 200th, and to 2 MiB. */
size_t test_briefly(size_t otherwise, size_t brief);

/* `usual`, or `full` in a long run without SHUNT_TEST_USUAL_COUNTS=1; a twentieth if slow. */
size_t test_count(size_t usual, size_t full);

/* `usual`, or `full` in a long run; in a guest at most 9 MiB, or 32 in a long run. */
size_t test_size(size_t usual, size_t full);

uint64_t test_now_ms(void);
void test_sleep_us(uint64_t microseconds);

/* The next number of a seeded sequence. */
uint64_t test_random(uint64_t *state);

/* Bytes that depend on the seed and on all 64 bits of their offset. */
void pattern_fill(void *buffer, size_t length, uint64_t seed);
/* Prints the first difference. */
bool pattern_matches(const void *buffer, size_t length, uint64_t seed);
bool bytes_all_equal(const void *buffer, size_t length, uint8_t value);

/* An assertion for child processes, where cmocka's would run on into the next test. */
#define require(condition) ((condition) ? (void)0 : require_failed(#condition, __FILE__, __LINE__))
void require_failed(const char *condition, const char *file, int line) __attribute__((noreturn));

struct child {
	pid_t pid;
	/* Joins parent and child, for tell() and hear(). */
	int socket;
};

/* Forks a process that runs `body` and exits with 0. It dies with its parent. */
struct child child_start(void (*body)(int socket, void *arg), void *arg);
/* Its exit status, or 128 + the signal. Kills it if it outlasts ten times TEST_TIMEOUT_MS. */
int child_finish(struct child *child);
/* SIGKILL, and child_finish(). */
void child_kill(struct child *child);

/* Whole, blocking transfers; false if the other end has gone. */
bool tell(int socket, const void *data, size_t length);
bool hear(int socket, void *data, size_t length);
/* Both ends wait for each other. */
bool meet(int socket);

/* In a child: gives up root, and the limits and checks that it would pass. */
void become_ordinary_user(void);

#ifdef __cplusplus
}
#endif

#endif
