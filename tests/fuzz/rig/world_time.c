// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The world's clock, its timers and its sleeps. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "fuzz/rig/target.h"
#include "fuzz/rig/world.h"
#include "util/clock.h"

#define READING_NS NS_PER_US
/* A thread that reads the clock this often, and sends nothing, is spinning until some deadline. */
#define SPINNING_READINGS 1000
#define SPINNING_READING_NS NS_PER_MS
#define COARSE_NS NS_PER_MS
#define SHORTEST_NAP_NS (20 * NS_PER_US)
#define MOST_DOUBLINGS 16
#define MAX_NAPS 200000

void (*world_await_outsiders)(void);

static uint64_t now, next_ring = NEVER;
static unsigned int nr_naps, nr_idle_naps, nr_idle_readings;

/* Each is an eventfd. */
static struct {
	/* 0 unless it is set. */
	uint64_t rings_at;
	bool has_rung;
} timers[WORLD_MAX_FDS];

void world_restart_time(void)
{
	now = (now / NS_PER_S + 100) * NS_PER_S;
	nr_naps = 0;
	world_note_activity();
}

void world_pass_time(uint64_t ns)
{
	now += ns;
	if (now < next_ring)
		return;
	next_ring = NEVER;
	for (int fd = 0; fd < WORLD_MAX_FDS; fd++) {
		if (timers[fd].rings_at > now) {
			next_ring = min_u64(next_ring, timers[fd].rings_at);
		} else if (timers[fd].rings_at) {
			timers[fd].rings_at = 0;
			timers[fd].has_rung = !eventfd_write(fd, 1);
		}
	}
}

void world_note_activity(void)
{
	nr_idle_naps = nr_idle_readings = 0;
}

void world_nap(void)
{
	unsigned int idle_rounds = nr_idle_naps++ / world_count_threads();

	expect(++nr_naps < MAX_NAPS, "a wait never ends");
	if (world_await_outsiders)
		world_await_outsiders();
	world_take_turns();
	world_flush();
	world_pass_time(SHORTEST_NAP_NS << min_u64(idle_rounds, MOST_DOUBLINGS));
}

static uint64_t ns_of(const struct timespec *time)
{
	return time->tv_sec * NS_PER_S + time->tv_nsec;
}

int world_clock_gettime(clockid_t clock, struct timespec *time)
{
	uint64_t reading = clock == CLOCK_MONOTONIC_COARSE ? now - now % COARSE_NS : now;

	*time = (struct timespec){ reading / NS_PER_S, reading % NS_PER_S };
	world_pass_time(++nr_idle_readings < SPINNING_READINGS ? READING_NS : SPINNING_READING_NS);
	return 0;
}

int world_timerfd_create(int clock, int flags)
{
	return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

int world_timerfd_settime(int fd, int flags, const struct itimerspec *when, struct itimerspec *old)
{
	uint64_t at = ns_of(&when->it_value);
	eventfd_t rings;

	expect(fd >= 0 && fd < WORLD_MAX_FDS, "a timer is no descriptor");
	if (timers[fd].has_rung)
		eventfd_read(fd, &rings);
	timers[fd].has_rung = false;
	timers[fd].rings_at = !at || flags & TFD_TIMER_ABSTIME ? at : now + at;
	if (at)
		next_ring = min_u64(next_ring, timers[fd].rings_at);
	return 0;
}

void world_forget_timer(int fd)
{
	timers[fd].rings_at = 0;
	timers[fd].has_rung = false;
}

int world_sched_yield(void)
{
	world_nap();
	return 0;
}

int world_nanosleep(const struct timespec *time, struct timespec *left)
{
	for (uint64_t deadline = now + ns_of(time); now < deadline;)
		world_nap();
	return 0;
}

static int poll_until(struct pollfd *fds, nfds_t count, uint64_t deadline)
{
	int found;

	while (!(found = poll(fds, count, 0)) && now < deadline)
		world_nap();
	return found;
}

int world_poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	return poll_until(fds, count, deadline_after(now, timeout_ms));
}

int world_ppoll(struct pollfd *fds, nfds_t count, const struct timespec *time, const sigset_t *mask)
{
	return poll_until(fds, count, time ? now + ns_of(time) : NEVER);
}

int world_epoll_wait(int epoll, struct epoll_event *events, int max, int timeout_ms)
{
	uint64_t deadline = deadline_after(now, timeout_ms);
	int found;

	while (!(found = epoll_wait(epoll, events, max, 0)) && now < deadline)
		world_nap();
	return found;
}
