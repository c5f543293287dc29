// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One descriptor that stands for many, and for a timer. */
#include "link/poller.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "util/clock.h"
#include "util/fork.h"
#include "util/log.h"

void poller_set_timer(struct poller *poller, uint64_t ns)
{
	struct itimerspec when = { .it_value = { ns / NS_PER_S, ns % NS_PER_S } };

	if (ns || poller->timer_is_set)
		timerfd_settime(poller->timer, 0, &when, NULL);
	poller->timer_is_set = ns;
}

static void timer_expired(struct poller_watch *watch)
{
	poller_set_timer(container_of(watch, struct poller, timer_watch), 0);
}

int poller_init(struct poller *poller)
{
	*poller = (struct poller){ .timer = -1, .timer_watch = { timer_expired } };
	poller->fd = fd_open(epoll_create1(EPOLL_CLOEXEC));
	if (poller->fd < 0)
		return fail(poller->fd, "cannot create an epoll descriptor: %s",
			    error_describe(poller->fd));
	poller->timer = fd_open(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (poller->timer < 0)
		return fail(poller->timer, "cannot create a timer: %s",
			    error_describe(poller->timer));
	return poller_add(poller, poller->timer, &poller->timer_watch);
}

void poller_destroy(struct poller *poller)
{
	fd_close(poller->timer);
	fd_close(poller->fd);
}

static int add(struct poller *poller, int fd, uint32_t events, struct poller_watch *watch)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (epoll_ctl(poller->fd, EPOLL_CTL_ADD, fd, &event))
		return fail_errno("cannot add a descriptor to epoll");
	return 0;
}

int poller_add(struct poller *poller, int fd, struct poller_watch *watch)
{
	return add(poller, fd, EPOLLIN, watch);
}

int poller_add_writable(struct poller *poller, int fd, struct poller_watch *watch)
{
	return add(poller, fd, EPOLLOUT, watch);
}

void poller_set_edge(struct poller *poller, int fd, struct poller_watch *watch, bool on)
{
	struct epoll_event event = { .events = EPOLLIN | (on ? EPOLLET : 0), .data.ptr = watch };

	epoll_ctl(poller->fd, EPOLL_CTL_MOD, fd, &event);
}

void poller_remove(struct poller *poller, int fd)
{
	epoll_ctl(poller->fd, EPOLL_CTL_DEL, fd, NULL);
}

/* One event at a time, because a handler may free the watch that the next one names. */
bool poller_run(struct poller *poller, int timeout_ms)
{
	struct poller_watch *watch;
	struct epoll_event event;

	if (epoll_wait(poller->fd, &event, 1, timeout_ms) != 1)
		return false;
	watch = event.data.ptr;
	watch->readable(watch);
	return true;
}
