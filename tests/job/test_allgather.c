// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Jobs that start from the caller's all-gather: their peers, and their end. */
#include <shunt/am.h>
#include <unistd.h>

#include "job/fixture.h"

static uint32_t nr_peers(struct rank *self)
{
	struct shunt_worker_stats stats = {};

	require(!shunt_worker_query(self->worker, &stats));
	return stats.peers;
}

static void be_in_ring(struct rank *self)
{
	struct shunt_job *job = gathered_join(self);

	require(nr_peers(self) <= 1);
	pass_token(self, job, 1000);
	require(nr_peers(self) <= 2);
	require(!shunt_job_leave(job, TEST_TIMEOUT_MS));
}

/* The largest is deep enough for the ranks' meetings to go through a middle rank. */
static void ranks_connect_only_to_those_they_use(void **state)
{
	static const int sizes[] = { 1, 2, 20 };
	struct child children[MAX_RANKS];

	/* The all-gather takes the place of any launcher. */
	setenv("PMI_SIZE", "7", 1);
	for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
		gathered_start(children, sizes[i], be_in_ring);
		ranks_finish(children, sizes[i]);
	}
	unsetenv("PMI_SIZE");
}

static void be_slow_or_idle(struct rank *self)
{
	struct shunt_job *job = gathered_join(self);
	struct shunt_request *request;
	struct shunt_peer *peer;
	char byte = 0;

	if (self->rank != self->size - 1) {
		/* A job's own messages must not match this. */
		require(!shunt_tag_recv(self->worker, SHUNT_ANY_PEER, &byte, 1, 0, SHUNT_MASK_ANY,
					NULL, &request));
		require(!shunt_job_leave(job, TEST_TIMEOUT_MS));
		require(!shunt_wait(&request, TEST_TIMEOUT_MS, NULL) && byte == 'x');
		return;
	}
	test_sleep_us(SHORT_MS * 1000);
	for (int rank = 0; rank < self->rank; rank++) {
		require(!shunt_job_peer(job, rank, &peer));
		require(!shunt_tag_send(peer, "x", 1, 5, NULL, &request));
		require(!shunt_wait(&request, TEST_TIMEOUT_MS, NULL));
	}
	require(!shunt_job_leave(job, TEST_TIMEOUT_MS));
}

static void no_rank_is_gone_before_the_slowest_connects(void **state)
{
	struct child children[19];

	gathered_start(children, 19, be_slow_or_idle);
	ranks_finish(children, 19);
}

static void be_late_or_impatient(struct rank *self)
{
	struct shunt_job *job = gathered_join(self);

	if (self->rank == 1) {
		require(meet(self->socket));
		require(shunt_job_leave(job, TEST_TIMEOUT_MS) == -ECONNRESET);
	} else if (self->rank == 2) {
		require(meet(self->socket));
		require(shunt_job_leave(job, SHORT_MS) == -ECONNRESET);
	} else {
		require(shunt_job_leave(job, SHORT_MS) == -ETIMEDOUT);
		require(error_says("200 ms for ranks 1 and 2 to leave"));
		return;
	}
	require(error_says("rank 0 died or gave up while waiting for rank"));
}

static void a_timeout_names_those_that_have_not_left(void **state)
{
	struct child children[3];

	gathered_start(children, 3, be_late_or_impatient);
	assert_int_equal(child_finish(&children[0]), 0);
	assert_true(meet(children[1].socket));
	assert_true(meet(children[2].socket));
	ranks_finish(children + 1, 2);
}

static void be_survivor_or_victim(struct rank *self)
{
	struct shunt_job *job = gathered_join(self);

	require(meet(self->socket));
	if (self->rank == self->size - 1)
		pause();
	require(shunt_job_leave(job, TEST_TIMEOUT_MS) == -ECONNRESET);
	require(error_says("rank 18 did not leave the job"));
}

static void every_rank_learns_who_died(void **state)
{
	struct child children[19];

	gathered_start(children, 19, be_survivor_or_victim);
	for (int rank = 0; rank < 19; rank++)
		assert_true(meet(children[rank].socket));
	child_kill(&children[18]);
	ranks_finish(children, 18);
}

static uint32_t worker_flags;

struct in_handler {
	struct shunt_job *job;
	int rank, leaving;
};

static void use_job(void *arg, const struct shunt_am *message)
{
	struct in_handler *seen = arg;

	seen->rank = shunt_job_rank_of(seen->job, message->peer);
	seen->leaving = shunt_job_leave(seen->job, 0);
}

/* Rank 0 is already leaving when rank 1 needs it. */
static void be_on_shared_worker(struct rank *self)
{
	const struct shunt_worker_attr attr = { .flags = worker_flags };
	struct in_handler seen = {};
	struct shunt_request *request;
	struct shunt_peer *peer;

	require(!shunt_worker_create(self->context, &attr, &self->worker));
	seen.job = gathered_join(self);
	require(!shunt_am_set_handler(self->worker, 0, use_job, &seen));
	pass_token(self, seen.job, 1000);
	if (self->rank) {
		test_sleep_us(20000);
		require(!shunt_job_peer(seen.job, 0, &peer));
		require(!shunt_am_send(peer, 0, NULL, 0, NULL, 0, NULL, NULL));
		require(!shunt_am_flush(peer, &request));
		require(!shunt_wait(&request, TEST_TIMEOUT_MS, NULL));
	}
	require(!shunt_job_leave(seen.job, TEST_TIMEOUT_MS));
	shunt_worker_destroy(self->worker);
	require(self->rank || (seen.rank == 1 && seen.leaving == -EDEADLK));
}

static void a_job_serves_every_kind_of_worker_and_its_handlers(void **state)
{
	static const uint32_t kinds[] = { 0, SHUNT_WORKER_SHARED, SHUNT_WORKER_PROGRESS_THREAD };
	struct child children[2];

	for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); i++) {
		worker_flags = kinds[i];
		gathered_start(children, 2, be_on_shared_worker);
		ranks_finish(children, 2);
	}
}

static int gather_wrongly(void *arg, const void *own, void *all, size_t length, int timeout_ms)
{
	int result = *(int *)arg;

	if (result == 2)
		memset(all, 0, 2 * length);
	if (result == 3)
		memcpy((char *)all + length, own, length);
	return result < 2 ? result : 0;
}

static void a_broken_allgather_is_reported(void **state)
{
	static const struct {
		int behaviour, error;
		const char *words;
	} cases[] = {
		{ -ETIMEDOUT, -ETIMEDOUT, "allgather failed" }, { 1, -EIO, "returning 1" },
		{ 0, -EINVAL, "place of rank 1 of 2" },		{ 2, -EINVAL, "rank 0's bytes" },
		{ 3, -EINVAL, "the bytes of rank 0" },
	};
	struct shunt_job *job = NULL;
	struct rank self;

	rank_open(&self);
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		int behaviour = cases[i].behaviour;
		struct shunt_job_attr attr = { .allgather = gather_wrongly,
					       .allgather_arg = &behaviour,
					       .ranks = 2 };

		assert_result(shunt_job_join(self.worker, &attr, SHORT_MS, &job), cases[i].error);
		assert_error_names(cases[i].words);
		assert_null(job);
	}
	shunt_context_destroy(self.context);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ranks_connect_only_to_those_they_use),
		cmocka_unit_test(no_rank_is_gone_before_the_slowest_connects),
		cmocka_unit_test(a_timeout_names_those_that_have_not_left),
		cmocka_unit_test(every_rank_learns_who_died),
		cmocka_unit_test(a_job_serves_every_kind_of_worker_and_its_handlers),
		cmocka_unit_test(a_broken_allgather_is_reported),
	};

	return run_selected_tests(tests, argc, argv);
}
