// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The proxy's thread, and host threads that wait.
 *
 * A GPU cannot wake a thread, so the proxy polls. It spins for a while after it has had work, and
 * then naps for a small part of the time that it has been idle. Where it shares its core with a
 * thread that never yields, as one in cudaStreamSynchronize() does not, it only naps.
 */
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "channel/transfer.h"
#include "util/thread.h"

#define TICK_NS (5 * NS_PER_MS)
#define YIELD_AFTER_NS (30 * NS_PER_US)
#define NAP_AFTER_NS (2 * NS_PER_MS)
#define NAP_SHARE 32
#define SHORTEST_NAP_NS (10 * NS_PER_US)
#define LONGEST_NAP_NS NS_PER_MS
/* A nap that is longer than this is worth a system call to cut short. */
#define DOZE_NS (100 * NS_PER_US)
/* A yield that takes this long has gone to a greedy thread. */
#define YIELD_GREEDY_NS (300 * NS_PER_US)
#define NO_YIELD_NS (200 * NS_PER_MS)

void hub_lock(struct shunt_hub *hub)
{
	__atomic_add_fetch(&hub->nr_lock_waiters, 1, __ATOMIC_RELAXED);
	for (int i = 0; pthread_mutex_trylock(&hub->lock); i++) {
		if (i == 256) {
			pthread_mutex_lock(&hub->lock);
			break;
		}
		cpu_relax();
	}
	__atomic_sub_fetch(&hub->nr_lock_waiters, 1, __ATOMIC_RELAXED);
}

void hub_unlock(struct shunt_hub *hub)
{
	pthread_mutex_unlock(&hub->lock);
}

static void tick(struct shunt_hub *hub, uint64_t now)
{
	hub->next_tick = now + TICK_NS;
	members_check(hub);
	watch_transfers(hub, now);
	places_reap(hub);
	host_link_tick(hub, now);
	/* A mapped rank's puts may be waiting in cells, which the host cannot see. */
	if (READ_ONCE(hub->nr_segments[SEGMENT_TAKES_CELLS]))
		courier_call(hub);
}

bool proxy_work(struct shunt_hub *hub)
{
	struct shunt_transfer *transfer, *next;
	uint64_t now = clock_coarse_ns();
	bool worked = triggers_read(hub);

	worked |= shunt_progress(hub->worker) > 0;
	list_for_each_entry_safe(transfer, next, &hub->running, run.node)
		worked |= run_work(transfer);
	worked |= host_link_work(hub);
	if (now >= hub->next_tick)
		tick(hub, now);
	return worked;
}

/* Spins or yields and returns 0, or returns how long to nap. */
static uint64_t rest(struct pace *pace, uint64_t now)
{
	uint64_t idle = now - pace->busy_at;
	bool is_crowded = now < pace->no_yield_until;

	if (idle >= NAP_AFTER_NS || is_crowded)
		return min_u64(max_u64(idle / NAP_SHARE, SHORTEST_NAP_NS), LONGEST_NAP_NS);
	if (idle < YIELD_AFTER_NS) {
		cpu_relax();
		return 0;
	}
	sched_yield();
	if (clock_ns() - now > YIELD_GREEDY_NS)
		pace->no_yield_until = now + NO_YIELD_NS;
	return 0;
}

int hub_wait(struct shunt_hub *hub, int (*done)(void *arg), void *arg, uint64_t deadline)
{
	struct pace pace = { .busy_at = clock_ns() };

	for (;;) {
		struct timespec nap = {};
		bool worked;
		uint64_t now;
		int result;

		hub_lock(hub);
		worked = proxy_work(hub);
		result = done(arg);
		hub_unlock(hub);
		if (result != -EINPROGRESS)
			return result;
		now = clock_ns();
		if (now >= deadline)
			return result;
		if (worked)
			pace.busy_at = now;
		nap.tv_nsec = rest(&pace, now);
		if (nap.tv_nsec)
			nanosleep(&nap, NULL);
	}
}

void proxy_rouse(struct shunt_hub *hub)
{
	if (!READ_ONCE(hub->proxy_is_wanted))
		WRITE_ONCE(hub->proxy_is_wanted, true);
	if (READ_ONCE(hub->proxy_dozes)) {
		WRITE_ONCE(hub->proxy_dozes, false);
		eventfd_write(hub->wake_fd, 1);
	}
}

static void nap(struct shunt_hub *hub, uint64_t ns)
{
	struct pollfd fds[] = { { hub->wake_fd, POLLIN, 0 },
				{ hub->worker->poller.fd, POLLIN, 0 } };
	const struct timespec time = { .tv_nsec = ns };
	eventfd_t wakes;
	int is_busy;

	hub_lock(hub);
	is_busy = shunt_worker_arm(hub->worker);
	hub_unlock(hub);
	if (is_busy)
		return;
	WRITE_ONCE(hub->proxy_dozes, ns > DOZE_NS);
	ppoll(fds, ARRAY_SIZE(fds), &time, NULL);
	WRITE_ONCE(hub->proxy_dozes, false);
	if (fds[0].revents)
		eventfd_read(hub->wake_fd, &wakes);
	if (fds[1].revents) {
		hub_lock(hub);
		worker_handle_events(hub->worker);
		hub_unlock(hub);
	}
}

/* From Linux 6.12 on, a thread with a short slice runs as soon as it wakes. */
static void ask_to_be_prompt(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr = {};

	prctl(PR_SET_TIMERSLACK, NS_PER_US);
	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime = 100 * NS_PER_US;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void *run_proxy(void *arg)
{
	struct shunt_hub *hub = arg;
	struct pace pace = {};

	pthread_setname_np(pthread_self(), "shunt-proxy");
	ask_to_be_prompt();
	while (!READ_ONCE(hub->is_stopping)) {
		bool worked = false, is_urgent;
		uint64_t now, nap_ns;

		/* A thread that wants the lock for a wait does our work too. */
		if (!READ_ONCE(hub->nr_lock_waiters) && !pthread_mutex_trylock(&hub->lock)) {
			worked = proxy_work(hub);
			hub_unlock(hub);
		}
		now = clock_ns();
		if (READ_ONCE(hub->proxy_is_wanted)) {
			WRITE_ONCE(hub->proxy_is_wanted, false);
			pace.busy_at = now;
		}
		if (worked) {
			pace.busy_at = now;
			continue;
		}
		is_urgent = READ_ONCE(hub->nr_urgent) ||
			    READ_ONCE(hub->nr_segments[SEGMENT_USES_PROXY]);
		nap_ns = rest(&pace, now);
		if (nap_ns)
			nap(hub, is_urgent || nap_ns < LONGEST_NAP_NS ? nap_ns : TICK_NS);
	}
	return NULL;
}

int proxy_start(struct shunt_hub *hub)
{
	int error;

	hub->wake_fd = fd_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (hub->wake_fd < 0)
		return fail(hub->wake_fd, "cannot create the proxy's descriptor: %s",
			    error_describe(hub->wake_fd));
	error = thread_start(&hub->proxy, run_proxy, hub, hub->proxy_cpu);
	hub->has_proxy = !error;
	if (error == -EINVAL && hub->proxy_cpu >= 0)
		return fail(
			error,
			"the proxy cannot run on CPU %d (SHUNT_PROXY_CPU), which is offline or outside this process's cpuset",
			hub->proxy_cpu);
	return error ? fail(error, "cannot start the proxy: %s", error_describe(error)) : 0;
}

void proxy_stop(struct shunt_hub *hub)
{
	if (hub->has_proxy) {
		WRITE_ONCE(hub->is_stopping, true);
		eventfd_write(hub->wake_fd, 1);
		pthread_join(hub->proxy, NULL);
	}
	fd_close(hub->wake_fd);
}
