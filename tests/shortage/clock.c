// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Stand-ins for the clock, and for the calls that sleep. */
#include "shortage/clock.h"

#include <poll.h>
#include <sys/epoll.h>
#include <time.h>

#include "shortage/hooks.h"
#include "support/support.h"
#include "util/compiler.h"

#define NAP_MS 5

static __thread const bool *may_skip;
static __thread bool has_skipped;
static time_t skipped_s;

void clock_may_skip(const bool *when)
{
	may_skip = when;
	has_skipped = false;
}

bool clock_has_skipped(void)
{
	may_skip = NULL;
	return has_skipped;
}

static int stand_in_clock_gettime(clockid_t clock, struct timespec *now)
{
	int result = clock_gettime(clock, now);

	if (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE)
		now->tv_sec += READ_ONCE(skipped_s);
	return result;
}

/* Shunt takes an early return for a spurious wake-up. */
static int shorten(int timeout_ms)
{
	return may_skip && (timeout_ms < 0 || timeout_ms > NAP_MS) ? NAP_MS : timeout_ms;
}

static bool is_hopeless(int timeout_ms)
{
	return timeout_ms && may_skip && !has_skipped && READ_ONCE(*may_skip);
}

static int after_sleep(int nr_ready, bool was_hopeless)
{
	if (!nr_ready && was_hopeless) {
		WRITE_ONCE(skipped_s, skipped_s + TEST_TIMEOUT_MS / 1000);
		has_skipped = true;
	}
	return nr_ready;
}

static int stand_in_poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	bool was_hopeless = is_hopeless(timeout_ms);

	return after_sleep(poll(fds, count, shorten(timeout_ms)), was_hopeless);
}

static int stand_in_epoll_wait(int epoll, struct epoll_event *events, int count, int timeout_ms)
{
	bool was_hopeless = is_hopeless(timeout_ms);

	return after_sleep(epoll_wait(epoll, events, count, shorten(timeout_ms)), was_hopeless);
}

const struct hook clock_hooks[] = { HOOK(clock_gettime) HOOK(poll) HOOK(epoll_wait){} };
