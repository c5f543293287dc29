// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Waiting: spinning, yielding and sleeping.
 *
 * A wait polls for a few microseconds, then yields between polls, in case the peer wants this
 * very core, and then sleeps. A yield to a thread that does not yield back costs a whole time
 * slice, so after one such the worker sleeps instead for a while.
 */
#include <sched.h>

#include "transport/observe.h"
#include "transport/threads.h"

/* Polls between two looks at the clock. */
#define SPIN_POLLS 64
#define YIELD_AFTER_NS (4 * NS_PER_US)
#define SLEEP_AFTER_NS (100 * NS_PER_US)
/* A yield that takes this long has run another thread, and this long, a greedy one. */
#define YIELD_SWITCHED_NS (2 * NS_PER_US)
#define YIELD_GREEDY_NS (500 * NS_PER_US)
#define NO_YIELD_NS (50 * NS_PER_MS)
/* Sleeps of a worker that must poll double from the first of these to the second. */
#define SHORTEST_NAP_NS (25 * NS_PER_US)
#define LONGEST_NAP_NS (800 * NS_PER_US)

/* Returns 0 if all further work will make the descriptor readable, or else -EBUSY. */
static int arm(struct shunt_worker *worker)
{
	struct wait_habits *habits = &worker->habits;

	worker->must_poll = worker->nr_watching;
	if (worker_poll(worker)) {
		habits->nap_ns = 0;
		return -EBUSY;
	}
	for (int i = 0; i < worker->nr_polled; i++)
		if (worker->polled[i]->ops->arm(worker->polled[i]->hca))
			return -EBUSY;
	if (worker->must_poll)
		habits->nap_ns = min_u64(2 * habits->nap_ns ?: SHORTEST_NAP_NS, LONGEST_NAP_NS);
	else
		habits->nap_ns = 0;
	poller_set_timer(&worker->poller,
			 habits->nap_ns ?: listener_longest_sleep_ns(&worker->listener));
	return 0;
}

static int arm_shared(struct shunt_worker *worker)
{
	int error = 0;

	if (!sharing_is_driven(worker->sharing)) {
		worker_handle_events(worker);
		error = arm(worker);
	}
	return sharing_watch(worker->sharing) ?: error;
}

int shunt_worker_arm(struct shunt_worker *worker)
{
	guard_worker(worker);
	int error = worker_check_may_wait(worker);

	if (error)
		return error;
	if (worker->sharing)
		return arm_shared(worker);
	worker_handle_events(worker);
	error = worker->has_news ? -EBUSY : arm(worker);
	if (worker->has_news)
		error = -EBUSY;
	worker->has_news = false;
	return error;
}

static void yield(struct shunt_worker *worker, uint64_t now)
{
	struct wait_habits *habits = &worker->habits;
	uint64_t took;

	if (worker->sharing)
		sharing_yield(worker->sharing);
	else
		sched_yield();
	took = clock_ns() - now;
	habits->shares_core = took > YIELD_SWITCHED_NS;
	if (took > YIELD_GREEDY_NS)
		habits->no_yield_until = now + took + NO_YIELD_NS;
}

struct wait {
	bool (*done)(void *arg);
	void *arg;
	uint64_t deadline;
};

static void sleep_for_work(struct shunt_worker *worker, const struct wait *wait, uint64_t now)
{
	struct sharing *sharing = worker->sharing;
	int timeout_ms = deadline_timeout_ms(now, wait->deadline);
	bool follows = sharing && sharing_has_leader(sharing);

	if (!follows && arm(worker))
		return;
	observe_sleep_begin();
	if (follows)
		sharing_follow(sharing, wait->done, wait->arg, wait->deadline);
	else if (sharing)
		sharing_lead(sharing, timeout_ms);
	else
		poller_run(&worker->poller, timeout_ms);
	observe_sleep_end(worker);
}

static void rest(struct shunt_worker *worker, const struct wait *wait, uint64_t idle_ns,
		 uint64_t now)
{
	struct wait_habits *habits = &worker->habits;

	if (idle_ns < YIELD_AFTER_NS && !habits->shares_core)
		return;
	if (idle_ns < SLEEP_AFTER_NS && now >= habits->no_yield_until)
		yield(worker, now);
	else if (idle_ns >= YIELD_AFTER_NS)
		sleep_for_work(worker, wait, now);
}

/* Polls until there is work, or for a microsecond or so. */
static __force_inline bool spin(struct shunt_worker *worker)
{
	for (int i = 0; i < SPIN_POLLS; i++)
		if (worker_poll(worker))
			return true;
	return false;
}

static bool poll_and_rest(struct shunt_worker *worker, bool (*done)(void *arg), void *arg,
			  int timeout_ms)
{
	uint64_t now = clock_ns(), idle_since = now;
	struct wait wait = { done, arg, deadline_after(now, timeout_ms) };

	while (now < wait.deadline) {
		bool worked = spin(worker);

		if (worker->sharing)
			sharing_step_aside(worker->sharing);
		if (done(arg))
			return true;
		now = clock_ns();
		if (worked) {
			idle_since = now;
			worker->habits.nap_ns = 0;
		} else {
			rest(worker, &wait, now - idle_since, now);
			if (done(arg))
				return true;
		}
		/* Steady traffic must not hide connections and deaths from a long wait. */
		worker_tick(worker);
	}
	/* What came during the last sleep is in time. */
	worker_poll(worker);
	return done(arg);
}

static __noinline bool keep_waiting(struct shunt_worker *worker, bool (*done)(void *arg), void *arg,
				    int timeout_ms)
{
	bool is_done;

	observe_wait_begin(worker);
	if (worker->sharing)
		sharing_begin_wait(worker->sharing);
	is_done = poll_and_rest(worker, done, arg, timeout_ms);
	if (worker->sharing)
		sharing_end_wait(worker->sharing);
	observe_wait_end(worker, is_done);
	return is_done;
}

bool worker_wait_until(struct shunt_worker *worker, bool (*done)(void *arg), void *arg,
		       int timeout_ms)
{
	if (done(arg))
		return true;
	if (worker->am.running)
		return false;
	worker_tick(worker);
	return keep_waiting(worker, done, arg, timeout_ms);
}

bool worker_watch_until(struct shunt_worker *worker, bool (*done)(void *arg), void *arg,
			int timeout_ms)
{
	bool is_done;

	/*
	 * What ended the last watch was no work, and left the naps long. Two ends that answer each
	 * other would then each oversleep enough to put the other to sleep.
	 */
	worker->habits.nap_ns = 0;
	worker->nr_watching++;
	is_done = worker_wait_until(worker, done, arg, timeout_ms);
	worker->nr_watching--;
	return is_done;
}

static bool has_news(void *worker)
{
	return ((struct shunt_worker *)worker)->has_news;
}

static __noinline int await_news(struct shunt_worker *worker, int timeout_ms)
{
	guard_worker(worker);
	int error = worker_check_may_wait(worker);

	if (error)
		return error;
	if (worker->sharing ? !sharing_await_news(worker->sharing, timeout_ms) :
			      !worker_wait_until(worker, has_news, worker, timeout_ms))
		return fail(-ETIMEDOUT, "nothing happened on the worker for %d ms", timeout_ms);
	worker->has_news = false;
	return 0;
}

int shunt_worker_wait(struct shunt_worker *worker, int timeout_ms)
{
	/* Most waits for an active message end here, as those for a request do in wait_pending().
	 */
	if (worker_is_usable(worker) && !worker->has_news && !worker->am.running && timeout_ms &&
	    !worker->habits.shares_core) {
		worker_tick(worker);
		if (spin(worker) && worker->has_news) {
			worker->has_news = false;
			return 0;
		}
	}
	return await_news(worker, timeout_ms);
}

static bool is_done(void *request)
{
	return ((struct shunt_request *)request)->state == REQUEST_DONE;
}

static __noinline int collect_failure(struct shunt_request *request)
{
	int result = request->result;

	request_report(request);
	return result;
}

/* Hands a completed request's outcome to the user, and frees it. */
static __force_inline int collect(struct shunt_request **handle, struct shunt_status *status)
{
	struct shunt_request *request = *handle;
	struct shunt_peer *peer = request->peer;

	if (status)
		*status = (struct shunt_status){
			.peer = peer && peer->serial == request->peer_serial ? peer : NULL,
			.tag = request->tag,
			.length = request->length,
			.sent_length = request->sent_length,
			.protocol = request->protocol,
		};
	*handle = NULL;
	request_push(&request->worker->requests, request);
	return likely(!request->result) ? 0 : collect_failure(request);
}

/* Returns 0 for a pending request. */
static __force_inline int check_pending(const struct shunt_request *request)
{
	if (unlikely(request->state == REQUEST_FREE))
		return fail(-EINVAL, "this request has completed, and has been freed");
	return 0;
}

static __force_inline bool is_plain(const struct shunt_request *request)
{
	return likely(request->worker->plain_generation == fork_generation);
}

static __force_inline int collect_nothing(struct shunt_request **handle,
					  struct shunt_status *status)
{
	if (unlikely(!handle))
		return fail(-EINVAL, "the request's place is NULL");
	if (status)
		*status = (struct shunt_status){ .protocol = SHUNT_PROTOCOL_EAGER };
	return 0;
}

static __noinline int test_pending(struct shunt_request **handle, struct shunt_status *status)
{
	struct shunt_request *request = *handle;
	int error = check_pending(request);

	if (error)
		return error;
	worker_tick(request->worker);
	worker_poll(request->worker);
	return is_done(request) ? collect(handle, status) : -EINPROGRESS;
}

static __noinline int test_shared(struct shunt_request **handle, struct shunt_status *status)
{
	guard_worker((*handle)->worker);
	int error = worker_check((*handle)->worker);

	if (error)
		return error;
	return is_done(*handle) ? collect(handle, status) : test_pending(handle, status);
}

int shunt_test(struct shunt_request **handle, struct shunt_status *status)
{
	if (!handle || !*handle)
		return collect_nothing(handle, status);
	if (!is_plain(*handle))
		return test_shared(handle, status);
	return is_done(*handle) ? collect(handle, status) : test_pending(handle, status);
}

static bool await_request(struct shunt_request *request, int timeout_ms)
{
	bool in_time;

	request->is_awaited = true;
	in_time = keep_waiting(request->worker, is_done, request, timeout_ms);
	request->is_awaited = false;
	return in_time;
}

static __noinline int wait_pending(struct shunt_request **handle, int timeout_ms,
				   struct shunt_status *status)
{
	struct shunt_request *request = *handle;
	struct shunt_worker *worker = request->worker;
	int error = check_pending(request);

	if (unlikely(error || worker->am.running))
		return error ?: worker_check_may_wait(worker);
	worker_tick(worker);
	/* Most waits end here, with no look at the fine clock. */
	if (timeout_ms && !worker->habits.shares_core)
		spin(worker);
	if (is_done(request) || await_request(request, timeout_ms))
		return collect(handle, status);
	return request_timed_out(request, timeout_ms);
}

static __noinline int wait_shared(struct shunt_request **handle, int timeout_ms,
				  struct shunt_status *status)
{
	guard_worker((*handle)->worker);
	int error = worker_check((*handle)->worker);

	if (error)
		return error;
	return is_done(*handle) ? collect(handle, status) :
				  wait_pending(handle, timeout_ms, status);
}

int shunt_wait(struct shunt_request **handle, int timeout_ms, struct shunt_status *status)
{
	if (!handle || !*handle)
		return collect_nothing(handle, status);
	if (!is_plain(*handle))
		return wait_shared(handle, timeout_ms, status);
	return is_done(*handle) ? collect(handle, status) :
				  wait_pending(handle, timeout_ms, status);
}
