// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A lane: a worker, who drives it, and its thread.
 *
 * The thread does one of three things. While long messages flow it polls, and NCCL's threads only
 * hand it transfers. While they call, it keeps out of their way. Otherwise it sleeps on the worker,
 * so that peers are answered even when NCCL has nothing to ask.
 */
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "net.h"

/* After the last long message. */
#define HELP_US 2000
/* Between looks at whether NCCL still calls. */
#define ABSENCE_MS 4

struct start {
	struct lane *lane;
	sem_t has_ended;
	nccl_result result;
};

static uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000ull + now.tv_nsec / 1000;
}

void lane_enter(struct lane *lane)
{
	lane->nr_waiting++;
	pthread_mutex_lock(&lane->lock);
	lane->nr_waiting--;
}

bool lane_try_enter(struct lane *lane)
{
	return !lane->is_helping && !lane->nr_waiting && !pthread_mutex_trylock(&lane->lock);
}

void lane_leave(struct lane *lane)
{
	bool was_armed = lane->is_armed;

	lane->is_armed = false;
	atomic_store_explicit(&lane->calls, lane->calls + 1, memory_order_relaxed);
	pthread_mutex_unlock(&lane->lock);
	if (was_armed)
		eventfd_write(lane->kick_fd, 1);
}

void lane_ask_for_help(struct lane *lane)
{
	/* A thread that has just stopped helping looks at `wants_help` before it sleeps. */
	if (!atomic_exchange(&lane->wants_help, true) && !lane->is_helping)
		eventfd_write(lane->kick_fd, 1);
}

static void help(struct lane *lane)
{
	uint64_t asked_at = now_us();

	lane->is_helping = true;
	do {
		bool worked = false;

		if (!lane->nr_waiting && !pthread_mutex_trylock(&lane->lock)) {
			worked = transfers_drive(lane);
			pthread_mutex_unlock(&lane->lock);
		}
		if (lane->wants_help) {
			lane->wants_help = false;
			asked_at = now_us();
		} else if (!worked) {
			sched_yield();
		}
	} while (now_us() - asked_at < HELP_US && !lane->is_stopping);
	lane->is_helping = false;
}

/* `fd` may be -1. */
static void sleep_on(struct lane *lane, int fd, int timeout_ms)
{
	struct pollfd fds[] = { { lane->kick_fd, POLLIN, 0 }, { fd, POLLIN, 0 } };
	eventfd_t kicks;

	if (poll(fds, 2, timeout_ms) > 0 && fds[0].revents)
		eventfd_read(lane->kick_fd, &kicks);
}

static void stand_in(struct lane *lane)
{
	struct transfer *none = NULL;
	bool may_sleep;

	pthread_mutex_lock(&lane->lock);
	transfers_drive(lane);
	may_sleep = lane->is_armed = !shunt_worker_arm(lane->worker);
	pthread_mutex_unlock(&lane->lock);
	/* As a write, it pairs with the push in submit(): we see that, or its caller our unlock. */
	if (may_sleep && atomic_compare_exchange_strong(&lane->submitted, &none, NULL))
		sleep_on(lane, shunt_worker_fd(lane->worker), -1);
	else if (lane->nr_waiting)
		sched_yield();
}

static nccl_result create_worker(struct lane *lane)
{
	struct shunt_worker_attr attr = { .size = sizeof(attr) };
	const struct device *device = lane->device;
	int error;

	attr.nic_group = device->nic_group[0] ? device->nic_group : NULL;
	error = shunt_worker_create(device->context, &attr, &lane->worker);
	error = error ?: shunt_worker_address(lane->worker, &lane->address);
	error = error ?: connections_listen_for_peers(lane);
	return error ? fail(error, "cannot open %s: %s", device->name, shunt_last_error()) :
		       NCCL_OK;
}

static void *run(void *arg)
{
	struct start *start = arg;
	struct lane *lane = start->lane;
	unsigned int calls_seen = 0;

	pthread_setname_np(pthread_self(), "shunt-nccl");
	/* In a thread with a CUDA context, this would wait for the GPU's running kernels. */
	start->result = create_worker(lane);
	lane->is_stopping = start->result;
	sem_post(&start->has_ended);
	while (!lane->is_stopping) {
		if (lane->wants_help) {
			help(lane);
		} else if (calls_seen != lane->calls) {
			calls_seen = lane->calls;
			sleep_on(lane, -1, ABSENCE_MS);
		} else {
			stand_in(lane);
		}
	}
	return NULL;
}

/* It is born with every signal blocked, so that it takes none of the program's. */
static nccl_result start_thread(struct lane *lane)
{
	struct start start = { .lane = lane };
	sigset_t all, old;
	int error;

	sem_init(&start.has_ended, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	error = pthread_create(&lane->thread, NULL, run, &start);
	while (!error && sem_wait(&start.has_ended))
		;
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (error)
		return fail(-error, "cannot start a thread: %s", strerror(error));
	if (start.result)
		pthread_join(lane->thread, NULL);
	return start.result;
}

static void free_lane(struct lane *lane)
{
	shunt_worker_destroy(lane->worker);
	for (struct contact *contact = LIST_FIRST(&lane->contacts), *next; contact;
	     contact = next) {
		next = LIST_NEXT(contact, in_lane);
		free(contact);
	}
	if (lane->kick_fd >= 0)
		close(lane->kick_fd);
	pthread_mutex_destroy(&lane->lock);
	free(lane);
}

nccl_result lane_create(struct device *device, struct lane **created)
{
	struct lane *lane = calloc(1, sizeof(*lane));
	nccl_result result;

	if (!lane)
		return fail(-ENOMEM, "no memory to open %s", device->name);
	lane->device = device;
	pthread_mutex_init(&lane->lock, NULL);
	TAILQ_INIT(&lane->connections);
	TAILQ_INIT(&lane->pending);
	lane->kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	result = lane->kick_fd < 0 ? fail(-EMFILE, "cannot create an eventfd: %m") :
				     start_thread(lane);
	if (result)
		free_lane(lane);
	else
		*created = lane;
	return result;
}

void lane_destroy(struct lane *lane)
{
	lane->is_stopping = true;
	eventfd_write(lane->kick_fd, 1);
	pthread_join(lane->thread, NULL);
	free_lane(lane);
}
