/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Workers: one thread's ports, peers and requests. */
#ifndef TRANSPORT_WORKER_H
#define TRANSPORT_WORKER_H

#include <shunt/am.h>

#include "link/listener.h"
#include "transport/alarm.h"
#include "transport/match.h"
#include "util/clock.h"
#include "util/fork.h"

/* How the last waits went; see wait.c. */
struct wait_habits {
	uint64_t no_yield_until;
	uint64_t nap_ns;
	bool shares_core;
};

struct am_handler {
	shunt_am_fn function;
	void *arg;
};

struct shunt_worker {
	/* As `generation`, unless the worker is shared. */
	unsigned int plain_generation;
	int nr_polled;
	/* Something has happened that shunt_worker_arm() or _wait() has yet to tell. */
	bool has_news;
	/* Some work waits for what no descriptor signals, so sleep must be short. */
	bool must_poll;
	/* The coarse clock when descriptors were last looked at; 0 to look again at once. */
	uint64_t last_tick;
	/* Peers, and requests, with work to do. See enum request_state. */
	struct list_head busy, deferred, landing;
	struct {
		/* The message whose handler is running. Meanwhile the worker makes no progress. */
		struct delivery *running;
		/* See struct am_extra. */
		struct list_head finished;
	} am;
	/* Matching this much returns credit to the sender. */
	uint64_t credit_batch;
	/* A sender that has used more than this has no credit for another message. */
	uint64_t last_credit;
	struct request_pool requests;
	struct matcher matcher;
	/* The ports that have rails. */
	struct port *polled[MAX_PORTS];

	/* One for each of the context's devices. */
	struct port ports[MAX_PORTS];
	struct shunt_context *context;
	unsigned int generation;
	/* NULL for a plain worker; see threads.h. */
	struct sharing *sharing;
	struct poller poller;
	struct listener listener;
	struct alarm_clock alarms;
	/* Progress calls that still look at the descriptors, for a handshake's next step. */
	unsigned int eager_ticks;
	struct hash_table peers_by_id, departed_by_id;
	struct list_head peers, departed_peers, closed_peers;
	unsigned int nr_closed_peers;
	/* What peers have mapped of ours, in the order in which it is checked. */
	struct list_head exports;
	struct gpu_queue *gpu_queues;
	struct rma_worker *rma;
	struct worker_nearness *nearness;
	/* Calls of worker_watch_until() that are under way. */
	unsigned int nr_watching;
	bool was_warned_of_fallback, was_warned_of_kernels, was_warned_of_copying;
	struct wait_habits habits;
	struct shunt_worker_stats stats;
	struct list_head node;
	struct am_handler am_handlers[SHUNT_AM_HANDLERS];
	/* Holds the worker itself, its peers and its requests. */
	struct arena arena;
	struct worker_facts facts;
};

/* Whether a fast path may use it: it is neither NULL, inherited nor shared. */
static __force_inline bool worker_is_usable(const struct shunt_worker *worker)
{
	return likely(worker && worker->plain_generation == fork_generation);
}

/* Fails if the worker is NULL or inherited. */
static inline int worker_check(const struct shunt_worker *worker)
{
	if (!worker)
		return fail(-EINVAL, "the worker is NULL");
	return worker->generation == fork_generation ? 0 : fail_inherited();
}

/* The same, for a call that cannot end without progress. */
static inline int worker_check_may_wait(const struct shunt_worker *worker)
{
	int error = worker_check(worker);

	if (!error && worker->am.running)
		return fail(-EDEADLK,
			    "this call waits for the worker, and so a handler may not make it");
	return error;
}

/* Each rail holds its port. */
int worker_get_port(struct shunt_worker *worker, struct port *port);
void worker_put_port(struct shunt_worker *worker, struct port *port);

/* Handles connections, deaths and wake-ups. It takes system calls. */
void worker_handle_events(struct shunt_worker *worker);

/* Does so once a scheduler tick, so that a worker that never sleeps still notices them. */
static __force_inline void worker_tick(struct shunt_worker *worker)
{
	if (unlikely(clock_coarse_ns() != worker->last_tick))
		worker_handle_events(worker);
}

/* Whether a handshake's next step is due, and worth looking for more often than that. */
void worker_expect_events(struct shunt_worker *worker, bool expected);

/* Reads messages and does pending work, with no look at descriptors. Nonzero if there was any. */
int worker_poll(struct shunt_worker *worker);

/* Makes progress, and sleeps, until `done` or the timeout; in a handler, not at all. Returns
 * `done`. */
bool worker_wait_until(struct shunt_worker *worker, bool (*done)(void *arg), void *arg,
		       int timeout_ms);
/* The same, for a change in memory or in time, which wakes nobody. */
bool worker_watch_until(struct shunt_worker *worker, bool (*done)(void *arg), void *arg,
			int timeout_ms);

#endif
