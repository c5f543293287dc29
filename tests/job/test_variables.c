// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Jobs that start from torchrun's variables, with a double of its store and with none. */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "job/fixture.h"
#include "job/store_double.h"

#define NR_SILENT_STRAYS 200

static const uint64_t first_token = 1000, second_token = 2000;

/* The reservation keeps the system from giving the port to anybody else. */
static int port, reservation;
static struct child store;

static int with_free_port(void **state)
{
	forget_launchers(state);
	port = 0;
	reservation = bind_loopback(&port);
	store.pid = 0;
	setenv("MASTER_ADDR", "127.0.0.1", 1);
	set_number("MASTER_PORT", port);
	return 0;
}

static int with_agent(void **state)
{
	with_free_port(state);
	store = store_double_start(port);
	setenv("TORCHELASTIC_USE_AGENT_STORE", "True", 1);
	setenv("TORCHELASTIC_RUN_ID", "none", 1);
	return 0;
}

static int release_port(void **state)
{
	if (store.pid)
		child_kill(&store);
	return close(reservation);
}

static void take_place(const struct rank *self)
{
	set_number("RANK", self->rank);
	set_number("WORLD_SIZE", self->size);
}

static int try_join(struct rank *self, int timeout_ms, struct shunt_job **job)
{
	take_place(self);
	return shunt_job_join(self->worker, NULL, timeout_ms, job);
}

static void be_in_ring(struct rank *self)
{
	struct shunt_job *job;

	require(!try_join(self, TEST_TIMEOUT_MS, &job));
	pass_token(self, job, *(const uint64_t *)self->arg);
	require(!shunt_job_leave(job, TEST_TIMEOUT_MS));
}

struct failure {
	int timeout_ms, error;
	const char *words;
};

static void fail_to_join(struct rank *self)
{
	const struct failure *failure = self->arg;
	struct shunt_job *job;

	require(try_join(self, failure->timeout_ms, &job) == failure->error);
	require(error_says(failure->words));
}

/* How far a short wait gets depends on the machine's load, so it grows until the error says it. */
static void time_out_saying(struct rank *self)
{
	struct shunt_job *job;
	int timeout_ms = SHORT_MS / 2;

	do {
		timeout_ms *= 2;
		require(timeout_ms < TEST_TIMEOUT_MS);
		require(try_join(self, timeout_ms, &job) == -ETIMEDOUT);
	} while (!error_says(self->arg));
}

static void run_one(rank_fn *body, int rank, int size, const void *arg)
{
	struct child child = rank_start(body, rank, size, arg);

	assert_int_equal(child_finish(&child), 0);
}

static void jobs_follow_each_other(void **state)
{
	ranks_run(5, be_in_ring, &first_token);
	setenv("MASTER_ADDR", "localhost", 1);
	ranks_run(3, be_in_ring, &second_token);
}

static void rank_0_may_come_last(void **state)
{
	struct child children[3];

	for (int rank = 2; rank >= 0; rank--) {
		children[rank] = rank_start(be_in_ring, rank, 3, &first_token);
		test_sleep_us(30000);
	}
	ranks_finish(children, 3);
}

/* The old round lacks just rank 2, and that is the first to come back. */
static void a_restart_ignores_what_the_last_try_left(void **state)
{
	struct child old = rank_start(be_in_ring, 1, 3, &second_token);

	run_one(time_out_saying, 0, 3, "for rank 2 to join");
	child_kill(&old);
	rank_0_may_come_last(state);
}

static void time_out_and_try_again(struct rank *self)
{
	struct rank impatient = *self;

	impatient.arg = "for rank 2 to join";
	time_out_saying(&impatient);
	require(meet(self->socket) && meet(self->socket));
	be_in_ring(self);
}

static void a_rank_that_timed_out_may_try_again(void **state)
{
	struct child children[3] = { rank_start(be_in_ring, 0, 3, &first_token),
				     rank_start(time_out_and_try_again, 1, 3, &first_token) };
	size_t bytes;

	assert_true(meet(children[1].socket));
	bytes = store_double_bytes(&store);
	assert_true(meet(children[1].socket));
	while (store_double_bytes(&store) == bytes)
		test_sleep_us(1000);
	children[2] = rank_start(be_in_ring, 2, 3, &first_token);
	ranks_finish(children, 3);
}

static void two_jobs_on_one_port_do_not_mix(void **state)
{
	struct child first[3], second[3];

	for (int rank = 0; rank < 3; rank++) {
		setenv("TORCHELASTIC_RUN_ID", "first", 1);
		first[rank] = rank_start(be_in_ring, rank, 3, &first_token);
		setenv("TORCHELASTIC_RUN_ID", "second", 1);
		second[2 - rank] = rank_start(be_in_ring, 2 - rank, 3, &second_token);
	}
	ranks_finish(first, 3);
	ranks_finish(second, 3);
}

static void be_in_two_jobs(struct rank *self)
{
	struct shunt_job *first, *second;
	struct rank twin = *self;

	rank_open(&twin);
	require(!try_join(self, TEST_TIMEOUT_MS, &first));
	require(!try_join(&twin, TEST_TIMEOUT_MS, &second));
	pass_token(&twin, second, second_token);
	pass_token(self, first, first_token);
	require(!shunt_job_leave(first, TEST_TIMEOUT_MS));
	require(!shunt_job_leave(second, TEST_TIMEOUT_MS));
	shunt_context_destroy(twin.context);
}

static void *join_by_name(void *arg)
{
	struct rank *self = arg;
	struct shunt_job_attr attr = { .name = self->arg };
	struct shunt_job *job;

	require(!shunt_job_join(self->worker, &attr, TEST_TIMEOUT_MS, &job));
	pass_token(self, job, attr.name[0] * first_token);
	require(!shunt_job_leave(job, TEST_TIMEOUT_MS));
	return NULL;
}

static void be_in_two_jobs_at_once(struct rank *self)
{
	struct rank twin = *self;
	pthread_t thread;

	rank_open(&twin);
	take_place(self);
	self->arg = self->rank % 2 ? "a" : "b";
	twin.arg = self->rank % 2 ? "b" : "a";
	require(!pthread_create(&thread, NULL, join_by_name, &twin));
	join_by_name(self);
	require(!pthread_join(thread, NULL));
	shunt_context_destroy(twin.context);
}

static void two_jobs_in_one_program_do_not_mix(void **state)
{
	ranks_run(3, be_in_two_jobs, NULL);
	ranks_run(3, be_in_two_jobs_at_once, NULL);
}

static void listen_after_joining(struct rank *self)
{
	struct shunt_job *job;

	require(!try_join(self, TEST_TIMEOUT_MS, &job));
	if (self->rank == self->size - 1)
		require(!listen(bind_loopback(&port), 1));
	require(!shunt_job_leave(job, TEST_TIMEOUT_MS));
}

static void the_port_is_free_once_any_rank_has_joined(void **state)
{
	ranks_run(4, listen_after_joining, NULL);
}

static void a_store_that_the_program_made_is_used_and_left_tidy(void **state)
{
	store = store_double_start(port);
	ranks_run(8, be_in_ring, &first_token);
	assert_in_range(store_double_bytes(&store), 1, 3 * SHUNT_ADDRESS_BYTES);
}

static void a_store_that_goes_away_is_replaced(void **state)
{
	struct child children[3];

	store = store_double_start(port);
	for (int rank = 0; rank < 2; rank++)
		children[rank] = rank_start(be_in_ring, rank, 3, &first_token);
	while (store_double_bytes(&store) < 6 * SHUNT_ADDRESS_BYTES)
		test_sleep_us(1000);
	child_kill(&store);
	store.pid = 0;
	children[2] = rank_start(be_in_ring, 2, 3, &first_token);
	ranks_finish(children, 3);
}

static void the_agents_port_is_never_taken(void **state)
{
	setenv("TORCHELASTIC_USE_AGENT_STORE", "True", 1);
	run_one(time_out_saying, 0, 2, "nobody listens there");
}

static void a_timeout_names_the_missing(void **state)
{
	struct child leader;

	run_one(time_out_saying, 1, 4, "for rank 0 to join the job at MASTER_ADDR 127.0.0.1");
	run_one(time_out_saying, 0, 12, "for ranks 1, 2, 3, 4, 5, 6, 7, 8 and 3 more to join");
	leader = rank_start(be_in_ring, 0, 4, &first_token);
	run_one(time_out_saying, 2, 4, "for ranks 1 and 3 to join");
	child_kill(&leader);
}

static void a_port_that_is_something_else_is_reported(void **state)
{
	assert_ok(listen(reservation, 64));
	run_one(time_out_saying, 0, 2, "does not answer");
}

static void disagreements_are_reported(void **state)
{
	const struct failure size = { TEST_TIMEOUT_MS, -EINVAL, "2 for rank 0, but 3 for rank 1" };
	const struct failure size_told = { TEST_TIMEOUT_MS, -ECONNABORTED, size.words };
	const struct failure twice = { TEST_TIMEOUT_MS, -EEXIST, "two processes have RANK 1" };
	const struct failure twice_told = { TEST_TIMEOUT_MS, -ECONNABORTED, twice.words };
	struct child children[3];

	children[0] = rank_start(fail_to_join, 0, 2, &size);
	children[1] = rank_start(fail_to_join, 1, 3, &size_told);
	ranks_finish(children, 2);
	children[0] = rank_start(fail_to_join, 0, 3, &twice);
	children[1] = rank_start(fail_to_join, 1, 3, &twice_told);
	children[2] = rank_start(fail_to_join, 1, 3, &twice_told);
	ranks_finish(children, 3);
}

/* Returns the file's descriptor. */
static int set_secret(const char *secret)
{
	int fd = memfd_create("secret", 0);
	char path[64];

	assert_ok(fchmod(fd, 0600));
	assert_int_equal(write(fd, secret, strlen(secret)), strlen(secret));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	setenv("SHUNT_SECRET_FILE", path, 1);
	return fd;
}

static void only_those_with_the_secret_join(void **state)
{
	int right = set_secret("the secret of this job\n"), wrong;
	struct child children[2] = { rank_start(be_in_ring, 0, 2, &first_token) };

	wrong = set_secret("the secret of another job\n");
	run_one(time_out_saying, 1, 2, "another secret");
	unsetenv("SHUNT_SECRET_FILE");
	run_one(time_out_saying, 1, 2, "another secret");
	close(right);
	right = set_secret("the secret of this job\n");
	children[1] = rank_start(be_in_ring, 1, 2, &first_token);
	ranks_finish(children, 2);
	close(right);
	close(wrong);
}

static int dial_and_say(const void *bytes, size_t length)
{
	struct sockaddr_in address = loopback_at(port);
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	for (;;) {
		int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

		if (!connect(fd, (struct sockaddr *)&address, sizeof(address))) {
			assert_true(tell(fd, bytes, length));
			return fd;
		}
		close(fd);
		assert_true(test_now_ms() < deadline);
		test_sleep_us(1000);
	}
}

static void assert_dropped(int fd)
{
	char byte;

	assert_int_equal(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, TEST_TIMEOUT_MS), 1);
	assert_true(recv(fd, &byte, 1, 0) <= 0);
	close(fd);
}

static void be_in_ring_and_count_strays(struct rank *self)
{
	struct shunt_worker_stats stats = {};

	be_in_ring(self);
	require(!shunt_worker_query(self->worker, &stats));
	require(stats.rejected_connections == NR_SILENT_STRAYS + 4);
}

static void strays_are_dropped_and_delay_nobody(void **state)
{
	static const char request[] = "GET /metrics HTTP/1.1\r\n\r\n";
	static const char other_key[] = "\0\xce\xf7\x85\x3c\2\1\0\0\0\0\0\0\0k";
	const struct linger reset = { .l_onoff = 1 };
	struct child children[2] = { rank_start(be_in_ring_and_count_strays, 0, 2, &first_token) };
	int silent[NR_SILENT_STRAYS], half, fd;

	assert_dropped(dial_and_say(request, strlen(request)));
	assert_dropped(dial_and_say(other_key, sizeof(other_key)));
	fd = dial_and_say("", 0);
	assert_ok(setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)));
	close(fd);
	for (int i = 0; i < NR_SILENT_STRAYS; i++)
		silent[i] = dial_and_say("", 0);
	half = dial_and_say(other_key, 3);
	assert_dropped(silent[0]);

	children[1] = rank_start(be_in_ring, 1, 2, &first_token);
	ranks_finish(children, 2);
	assert_dropped(half);
	for (int i = 1; i < NR_SILENT_STRAYS; i++)
		assert_dropped(silent[i]);
}

#define unaided(test) cmocka_unit_test_setup_teardown(test, with_free_port, release_port)
#define under_agent(test)                                                     \
	{                                                                     \
#test "_under_an_agent", test, with_agent, release_port, NULL \
	}
#define both_ways(test) unaided(test), under_agent(test)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		both_ways(jobs_follow_each_other),
		both_ways(rank_0_may_come_last),
		both_ways(two_jobs_on_one_port_do_not_mix),
		both_ways(two_jobs_in_one_program_do_not_mix),
		both_ways(a_timeout_names_the_missing),
		both_ways(only_those_with_the_secret_join),
		under_agent(a_rank_that_timed_out_may_try_again),
		under_agent(disagreements_are_reported),
		under_agent(a_restart_ignores_what_the_last_try_left),
		unaided(the_port_is_free_once_any_rank_has_joined),
		unaided(a_store_that_the_program_made_is_used_and_left_tidy),
		unaided(a_store_that_goes_away_is_replaced),
		unaided(the_agents_port_is_never_taken),
		unaided(a_port_that_is_something_else_is_reported),
		unaided(strays_are_dropped_and_delay_nobody),
	};

	return run_selected_tests(tests, argc, argv);
}
