// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Cases that run under a cap on their memory. */
#include "limits/cap.h"

#include <stdio.h>

/* What a sanitizer's malloc() has handed out, and has not had back. */
size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

static size_t most_allocated = SIZE_MAX;

static size_t allocated_bytes(void)
{
	return __sanitizer_get_current_allocated_bytes() + status_bytes("RssShmem");
}

void cap_memory(size_t bytes)
{
	if (IS_SANITIZED) {
		most_allocated = allocated_bytes() + bytes;
		return;
	}
	/* Even reading the size takes memory. */
	lift_limit(RLIMIT_AS);
	set_limit(RLIMIT_AS, status_bytes("VmSize") + bytes);
}

static void check_cap(void)
{
	require(!IS_SANITIZED || allocated_bytes() <= most_allocated);
}

static void cap_and_run(int socket, void *body)
{
	count_warnings();
	cap_memory(CAP_BYTES);
	((void (*)(void))body)();
	check_cap();
}

void run_capped(void **state)
{
	run_in_child(cap_and_run, *state);
}

void check_refusal(int result, int expected, const char *const *words, const char *file, int line)
{
	char condition[64];

	snprintf(condition, sizeof(condition), "error %d, not %d", expected, result);
	if (result != expected)
		require_failed(condition, file, line);
	for (; *words; words++)
		if (!strstr(shunt_last_error(), *words))
			require_failed(*words, file, line);
	check_cap();
}

static void pass_pattern(struct pair *pair, struct end *from, struct end *to, size_t length)
{
	static char out[4 * EAGER_BYTES], in[sizeof(out)];
	static uint64_t seed;
	struct shunt_request *sending, *receiving;

	pattern_fill(out, length, ++seed);
	receiving = start_recv(to, in, length, UINT64_MAX);
	sending = start_send(from, out, length, UINT64_MAX);
	require(!pair_wait(pair, &receiving, NULL) && !pair_wait(pair, &sending, NULL));
	require(pattern_matches(in, length, seed));
}

void require_traffic(struct pair *pair)
{
	for (size_t length = 8; length <= 4 * EAGER_BYTES; length *= 64) {
		pass_pattern(pair, &pair->a, &pair->b, length);
		pass_pattern(pair, &pair->b, &pair->a, length);
	}
}
