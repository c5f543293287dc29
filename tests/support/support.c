// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What test programs share, with or without cmocka: scales, patterns and child processes. */
#include "support/support.h"

#include <errno.h>
#include <grp.h>
#include <shunt/base.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "support/hosts.h"

#define NOBODY 65534
#define GUEST_MAX_BYTES (test_briefly(test_is_long() ? 32 : 9, 2) * TEST_MIB)
#define GOLDEN_RATIO 0x9e3779b97f4a7c15ull

static unsigned int nr_children;

static bool switched_on(const char *name)
{
	const char *value = getenv(name);

	return value && !strcmp(value, "1");
}

bool test_is_long(void)
{
	return switched_on("SHUNT_TEST_LONG");
}

bool test_in_guest(void)
{
	return switched_on("SHUNT_TEST_GUEST");
}

bool test_device_is_slow(void)
{
	return test_in_guest() || switched_on("SHUNT_TEST_SLOW_DEVICE");
}

size_t test_briefly(size_t otherwise, size_t brief)
{
	return switched_on("SHUNT_TEST_BRIEF") ? brief : otherwise;
}

size_t test_count(size_t usual, size_t full)
{
	size_t count = test_is_long() && !switched_on("SHUNT_TEST_USUAL_COUNTS") ? full : usual;
	size_t divisor = test_briefly(test_device_is_slow() ? 20 : 1, 200);

	return (count + divisor - 1) / divisor;
}

size_t test_size(size_t usual, size_t full)
{
	size_t size = test_is_long() ? full : usual;

	return test_in_guest() && size > GUEST_MAX_BYTES ? GUEST_MAX_BYTES : size;
}

uint64_t test_now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000ull + now.tv_nsec / 1000000;
}

void test_sleep_us(uint64_t microseconds)
{
	struct timespec left = { microseconds / 1000000, microseconds % 1000000 * 1000 };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

static uint64_t scramble(uint64_t value)
{
	value *= GOLDEN_RATIO;
	value ^= value >> 29;
	value *= GOLDEN_RATIO;
	return value ^ value >> 32;
}

uint64_t test_random(uint64_t *state)
{
	return scramble(++*state);
}

static uint64_t pattern_word(uint64_t seed, size_t offset)
{
	return scramble(offset + (seed + 1) * GOLDEN_RATIO);
}

void pattern_fill(void *buffer, size_t length, uint64_t seed)
{
	size_t at = 0;
	uint64_t word;

	for (; at + sizeof(word) <= length; at += sizeof(word)) {
		word = pattern_word(seed, at);
		memcpy((char *)buffer + at, &word, sizeof(word));
	}
	word = pattern_word(seed, at);
	if (at < length)
		memcpy((char *)buffer + at, &word, length - at);
}

bool pattern_matches(const void *buffer, size_t length, uint64_t seed)
{
	for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
		uint64_t expected = pattern_word(seed, at), found = expected;

		if (length - at >= sizeof(found))
			memcpy(&found, (const char *)buffer + at, sizeof(found));
		else
			memcpy(&found, (const char *)buffer + at, length - at);
		if (found != expected) {
			fprintf(stderr, "the word at %zu of %zu is %#llx, not %#llx\n", at, length,
				(unsigned long long)found, (unsigned long long)expected);
			return false;
		}
	}
	return true;
}

bool bytes_all_equal(const void *buffer, size_t length, uint8_t value)
{
	const uint8_t *bytes = buffer;

	return !length || (bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1));
}

void require_failed(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: process %d required `%s`; the last error was: %s\n", file, line,
		getpid(), condition, shunt_last_error());
	_exit(1);
}

struct child child_start(void (*body)(int socket, void *arg), void *arg)
{
	static const int caught_by_cmocka[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS };
	struct child child;
	int ends[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
	fflush(NULL);
	child.pid = fork();
	require(child.pid >= 0);
	if (!child.pid) {
		for (size_t i = 0; i < sizeof(caught_by_cmocka) / sizeof(int); i++)
			signal(caught_by_cmocka[i], SIG_DFL);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(ends[0]);
		hosts_place_child(nr_children);
		nr_children = 0;
		body(ends[1], arg);
		fflush(NULL);
		_exit(0);
	}
	nr_children++;
	close(ends[1]);
	child.socket = ends[0];
	return child;
}

int child_finish(struct child *child)
{
	uint64_t deadline = test_now_ms() + 10 * TEST_TIMEOUT_MS;
	int status = 0;

	while (!waitpid(child->pid, &status, WNOHANG)) {
		if (test_now_ms() > deadline)
			kill(child->pid, SIGKILL);
		test_sleep_us(500);
	}
	nr_children--;
	close(child->socket);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void child_kill(struct child *child)
{
	kill(child->pid, SIGKILL);
	child_finish(child);
}

bool tell(int socket, const void *data, size_t length)
{
	return send(socket, data, length, MSG_NOSIGNAL) == (ssize_t)length;
}

bool hear(int socket, void *data, size_t length)
{
	return recv(socket, data, length, MSG_WAITALL) == (ssize_t)length;
}

bool meet(int socket)
{
	char token = 0;

	return tell(socket, &token, 1) && hear(socket, &token, 1);
}

void become_ordinary_user(void)
{
	/* The root of a user namespace that may not even do this is one already. */
	if (geteuid() || setgroups(0, NULL))
		return;
	require(!setgid(NOBODY) && !setuid(NOBODY));
	/* Changing user has cleared both. */
	prctl(PR_SET_DUMPABLE, 1);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
}
