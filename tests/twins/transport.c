// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The transport's suite between two guests. */
#include <shunt/rma.h>

#include "transport/fixture.h"
#include "transport/request.h"
#include "twins/twin.h"

/* Rounds in which neither guest makes progress, after which nothing is under way. */
#define QUIET_ROUNDS 10

WRAP(end_close);
WRAP(of_twin);
WRAP(pair_await_change);
WRAP(pair_close);
WRAP(pair_open);
WRAP(pair_settle);
WRAP(pair_setup);
WRAP(pair_teardown);
WRAP(pair_wait);
WRAP(send_pattern);
WRAP(shunt_progress);
WRAP(shunt_window_key);
WRAP(shunt_worker_address);
WRAP(start_send);
WRAP(test_spans_hosts);
WRAP(twins_meet);
WRAP(twins_meet_serving);

/* Whether the test has waited on a pair since it last sent. */
static __thread bool may_be_checking;

bool twin_test_spans_hosts(void)
{
	return true;
}

/* A test that spins pauses after a millisecond or two. */
int twin_shunt_progress(struct shunt_worker *worker)
{
	static __thread uint64_t last_busy_ms;
	int count = real_shunt_progress(worker);

	if (!count && test_now_ms() - last_busy_ms < 2)
		return 0;
	if (!count)
		twin_pause();
	last_busy_ms = test_now_ms();
	return count;
}

int twin_shunt_worker_address(struct shunt_worker *worker, struct shunt_address *address)
{
	int error = real_shunt_worker_address(worker, address);

	twin_swap(address);
	return error;
}

int twin_shunt_window_key(struct shunt_window *window, struct shunt_key *key)
{
	int error = real_shunt_window_key(window, key);

	twin_swap(key);
	return error;
}

int64_t twin_of_twin(int64_t value)
{
	twin_swap(&value);
	return value;
}

void twin_twins_meet(void)
{
	twin_await();
	may_be_checking = false;
}

struct service {
	struct pair *pair;
	bool made_progress;
};

static void serve(void *arg)
{
	struct service *service = arg;
	struct shunt_worker *workers[] = { service->pair->a.worker, service->pair->b.worker };

	for (int i = 0; i < 2; i++)
		while (workers[i] && real_shunt_progress(workers[i]) > 0)
			service->made_progress = true;
}

/* The twin's wait needs the workers here. Returns whether they made progress meanwhile. */
static bool serve_twin(struct pair *pair, const char *step)
{
	struct service service = { pair, false };

	twin_exchange(step, NULL, 0, serve, &service);
	may_be_checking = true;
	return service.made_progress;
}

/* Neither goes on while the other still makes progress, and would take up its next message. */
static void finish_together(struct pair *pair, const char *step)
{
	serve_twin(pair, step);
	twin_await();
}

void twin_twins_meet_serving(struct pair *pair)
{
	finish_together(pair, __func__);
}

void twin_pair_open(struct pair *pair, const struct shunt_context_attr *attr)
{
	real_pair_open(pair, attr);
	finish_together(pair, __func__);
}

int twin_pair_setup(void **state)
{
	int result = real_pair_setup(state);

	finish_together(*state, __func__);
	return result;
}

/* These two take their result last, since progress may change the last error. */

int twin_pair_wait(struct pair *pair, struct shunt_request **request, struct shunt_status *status)
{
	uint64_t deadline = test_now_ms() + 5 * TEST_TIMEOUT_MS;

	while (*request && (*request)->state != REQUEST_DONE)
		pair_turn(pair, deadline);
	finish_together(pair, __func__);
	return real_pair_wait(pair, request, status);
}

int twin_pair_await_change(struct pair *pair, struct shunt_peer *peer, int from)
{
	real_pair_await_change(pair, peer, from);
	finish_together(pair, __func__);
	return shunt_peer_status(peer);
}

/* Each round crosses the cable behind whatever was sent before it. */
void twin_pair_settle(struct pair *pair)
{
	for (int quiet = 0; quiet < QUIET_ROUNDS;) {
		struct service own = { pair, serve_twin(pair, __func__) };
		bool twin_made_progress;

		twin_pause();
		serve(&own);
		twin_made_progress = own.made_progress;
		twin_swap(&twin_made_progress);
		quiet = own.made_progress || twin_made_progress ? 0 : quiet + 1;
	}
}

/* The twin may yet check that nothing has come. How many sends follow may differ between them. */
static void before_sending(void)
{
	if (may_be_checking)
		twin_twins_meet();
}

struct shunt_request *twin_start_send(struct end *end, const void *buffer, size_t length,
				      uint64_t tag)
{
	before_sending();
	return real_start_send(end, buffer, length, tag);
}

void twin_send_pattern(struct end *end, size_t length, uint64_t tag)
{
	before_sending();
	real_send_pattern(end, length, tag);
}

void twin_end_close(struct end *end)
{
	twin_twins_meet();
	real_end_close(end);
}

void twin_pair_close(struct pair *pair)
{
	twin_twins_meet();
	real_pair_close(pair);
}

int twin_pair_teardown(void **state)
{
	twin_twins_meet();
	return real_pair_teardown(state);
}
