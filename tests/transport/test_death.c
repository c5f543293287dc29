// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Peers that die, and processes that fork. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "transport/fixture.h"

#define PROMISED_MS 1000
#define VICTIM_BYTES (16 * TEST_MIB)
#define BURST 300
/* More than a NIC can still take once its queue has seemed full. */
#define MAX_DOOMED 80

enum moment {
	WHILE_CONNECTING,
	DURING_EAGER_SENDS,
	BEFORE_THE_MATCH,
	DURING_A_STREAM,
	DURING_A_MAPPED_COPY,
	NR_MOMENTS,
};

static void echo(int socket, void *arg)
{
	struct end end;

	end_join(&end, socket, NULL);
	recv_pattern(&end, LONG_BYTES, 1);
	send_pattern(&end, LONG_BYTES, 2);
	end_close(&end);
}

static void victim(int socket, void *arg)
{
	enum moment moment = *(enum moment *)arg;
	struct shunt_request *recv;
	struct end end;

	if (moment == WHILE_CONNECTING) {
		end_open(&end, NULL);
		require(tell(socket, &end.address, sizeof(end.address)));
	} else {
		end_join(&end, socket, NULL);
	}
	if (moment >= DURING_A_STREAM) {
		recv = start_recv(&end,
				  buffer_new(&end, VICTIM_BYTES, moment == DURING_A_MAPPED_COPY),
				  VICTIM_BYTES, 1);
		while (shunt_progress(end.worker) == 0)
			;
		require(recv);
	}
	pause();
}

struct killing {
	pid_t pid;
	uint64_t at_ms;
};

/* Late enough that a waiting survivor is asleep. */
static void *kill_soon(void *arg)
{
	struct killing *killing = arg;

	test_sleep_us(30000);
	killing->at_ms = test_now_ms();
	kill(killing->pid, SIGKILL);
	return NULL;
}

static int post_doomed(struct end *end, enum moment moment, char *buffer,
		       struct shunt_request **requests)
{
	int count = 0;

	requests[count++] = start_recv(end, buffer, 8, 9);
	if (moment != DURING_EAGER_SENDS) {
		requests[count++] = start_send(end, buffer, VICTIM_BYTES, 1);
		return count;
	}
	/* Until the queue to the peer is full, and stays so while a kernel grows its buffers. */
	do
		requests[count] = start_send(end, buffer, 1000, 1);
	while (!shunt_wait(&requests[count], 300, NULL));
	count++;
	while (count < MAX_DOOMED)
		if ((requests[count] = start_send(end, buffer, 1000, 1)))
			count++;
	return count;
}

static void join_victim(struct end *end, struct child *doomed, enum moment moment)
{
	struct shunt_address address;

	if (moment != WHILE_CONNECTING) {
		end_join(end, doomed->socket, NULL);
		return;
	}
	end_open(end, NULL);
	assert_true(hear(doomed->socket, &address, sizeof(address)));
	end->peer = end_dial(end, &address);
}

static void bystander(int socket, void *arg)
{
	struct shunt_address address;
	struct end end;

	require(hear(socket, &address, sizeof(address)));
	end_open(&end, NULL);
	end.peer = end_dial(&end, &address);
	send_pattern(&end, LONG_BYTES, 5);
	end_close(&end);
}

/* A NIC goes on while its process stands still, and may finish what that has begun. */
static bool may_succeed(enum moment moment, int index, bool is_nic)
{
	if (!is_nic || !index)
		return false;
	return moment == DURING_EAGER_SENDS ? index < MAX_DOOMED - 1 : moment >= DURING_A_STREAM;
}

/* The victim's sockets close one by one, and meanwhile the queue may move to another rail. */
static bool may_drain(struct end *end, enum moment moment)
{
	struct shunt_path path = { .size = sizeof(path) };

	if (moment != DURING_EAGER_SENDS)
		return false;
	assert_ok(shunt_path_query(end->peer, &path, sizeof(path), &path));
	return path.nr_rails > 1;
}

static void survive(enum moment moment, bool sleeps)
{
	struct child doomed = child_start(victim, &moment), third = child_start(bystander, NULL);
	struct killing killing = { doomed.pid, 0 };
	struct shunt_request *requests[MAX_DOOMED], *request;
	bool shared = moment == DURING_A_MAPPED_COPY;
	bool is_nic = device_has_cap(SHUNT_CAP_SILENT_DEATH);
	/* A dial over TCP tries again, and then finds nobody. */
	int expected =
		moment == WHILE_CONNECTING && test_spans_hosts() ? -ECONNREFUSED : -ECONNRESET;
	pthread_t killer;
	struct end end;
	char *buffer;
	bool drains;
	int count;

	join_victim(&end, &doomed, moment);
	buffer = buffer_new(&end, VICTIM_BYTES, shared);
	count = post_doomed(&end, moment, buffer, requests);
	drains = may_drain(&end, moment);
	assert_true(tell(third.socket, &end.address, sizeof(end.address)));
	assert_ok(pthread_create(&killer, NULL, kill_soon, &killing));
	for (int i = 0; i < count; i++) {
		int result =
			sleeps ? shunt_wait(&requests[i], TEST_TIMEOUT_MS, NULL) : -EINPROGRESS;

		while (result == -EINPROGRESS)
			result = shunt_test(&requests[i], NULL);
		if (result || !(may_succeed(moment, i, is_nic) || (drains && i)))
			assert_result(result, expected);
		assert_null(requests[i]);
	}
	assert_ok(pthread_join(killer, NULL));
	/* A guest's clock runs on while its emulator waits for a core. */
	assert_in_range(test_now_ms() - killing.at_ms, 0, PROMISED_MS * (test_in_guest() ? 20 : 1));

	assert_result(shunt_tag_send(end.peer, buffer, 8, 1, NULL, &request), expected);
	assert_int_equal(end_stats(&end).peer_failures, 1);
	assert_ok(shunt_peer_close(end.peer, SHUNT_FOREVER));
	end.peer = SHUNT_ANY_PEER;
	recv_pattern(&end, LONG_BYTES, 5);
	assert_ok(child_finish(&third));
	assert_result(child_finish(&doomed), 128 + SIGKILL);
	buffer_free(&end, buffer, shared);
	end_close(&end);
}

static void death_fails_each_operation_and_spares_other_peers(void **state)
{
	for (size_t round = 0; round < test_count(1, 20); round++)
		for (int moment = 0; moment < NR_MOMENTS; moment++)
			for (int sleeps = 0; sleeps < 2; sleeps++)
				survive(moment, sleeps);
}

static void announce_and_pause(int socket, void *arg)
{
	static char buffer[LONG_BYTES];
	struct end end;

	end_join(&end, socket, NULL);
	send_pattern(&end, 8, 1);
	require(start_send(&end, buffer, sizeof(buffer), 1));
	send_pattern(&end, 9, 1);
	require(meet(socket));
	pause();
}

static void dead_sender_leaves_what_it_sent_and_an_error_for_the_rest(void **state)
{
	struct child sender = child_start(announce_and_pause, NULL);
	static char buffer[LONG_BYTES];
	struct end end;

	end_join(&end, sender.socket, NULL);
	assert_true(meet(sender.socket));
	for (int i = 0; i < 20; i++)
		let_the_device_work();
	child_kill(&sender);
	while (!shunt_peer_status(end.peer))
		assert_ok(shunt_worker_wait(end.worker, TEST_TIMEOUT_MS));
	recv_pattern(&end, 8, 1);
	assert_result(finish(start_recv(&end, buffer, sizeof(buffer), 1)), -ECONNRESET);
	assert_error_names("died");
	recv_pattern(&end, 9, 1);
	assert_result(shunt_tag_probe(end.worker, end.peer, 0, SHUNT_MASK_ANY, NULL), -ECONNRESET);
	end_close(&end);
}

static void take_a_burst_and_pause(int socket, void *arg)
{
	struct end end;

	end_join(&end, socket, NULL);
	for (int i = 0; i < BURST; i++)
		recv_pattern(&end, 8, 1);
	pause();
}

static void program_that_only_sends_learns_of_the_death(void **state)
{
	struct child doomed = child_start(take_a_burst_and_pause, NULL);
	struct shunt_request *request;
	struct end end;
	int sends = 0;

	end_join(&end, doomed.socket, NULL);
	/* A burst, so that sends are on their quickest path. */
	for (int i = 0; i < BURST; i++)
		send_pattern(&end, 8, 1);
	child_kill(&doomed);
	do
		test_sleep_us(20000);
	while (!shunt_tag_send(end.peer, "", 1, 1, NULL, &request) && ++sends < 100);
	assert_in_range(sends, 0, 2);
	assert_error_names("died");
	end_close(&end);
}

enum child_fate {
	CHILD_EXITS,
	CHILD_EXECS,
	CHILD_OPENS_ITS_OWN
};

struct inheritance {
	struct end *end;
	struct shunt_request *send;
	char *buffer;
	enum child_fate fate;
};

static void use_inheritance(int socket, void *arg)
{
	struct inheritance *inherited = arg;
	struct shunt_request *request;
	struct pair own;

	require(pattern_matches(inherited->buffer, LONG_BYTES, 1));
	memset(inherited->buffer, 0, LONG_BYTES + 1);
	require(shunt_tag_send(inherited->end->peer, "", 1, 1, NULL, &request) == -ECHILD);
	require(shunt_test(&inherited->send, NULL) == -ECHILD);
	require(shunt_progress(inherited->end->worker) == -ECHILD);
	require(shunt_peer_close(inherited->end->peer, 0) == -ECHILD);
	shunt_context_destroy(inherited->end->context);
	if (inherited->fate == CHILD_EXECS)
		require(!execlp("true", "true", NULL));
	if (inherited->fate == CHILD_OPENS_ITS_OWN) {
		pair_open(&own, NULL);
		send_pattern(&own.a, 100, 1);
		recv_pattern(&own.b, 100, 1);
		pair_close(&own);
	}
}

static void fork_in_mid_transfer_disturbs_nobody(void **state)
{
	for (int fate = CHILD_EXITS; fate <= CHILD_OPENS_ITS_OWN; fate++) {
		struct child other = child_start(echo, NULL);
		struct end end;
		struct inheritance inherited = { &end, .fate = fate };

		end_join(&end, other.socket, NULL);
		/* Its last page holds a byte that is not sent. */
		inherited.buffer = buffer_new(&end, LONG_BYTES + 1, false);
		pattern_fill(inherited.buffer, LONG_BYTES, 1);
		inherited.send = start_send(&end, inherited.buffer, LONG_BYTES, 1);
		run_in_child(use_inheritance, &inherited);
		assert_ok(finish(inherited.send));
		recv_pattern(&end, LONG_BYTES, 2);
		assert_ok(child_finish(&other));
		free(inherited.buffer);
		end_close(&end);
	}
}

/* The grandchild lives until the test closes the socket. */
static void leave_a_child_behind(int socket, void *arg)
{
	struct end end;
	char nothing;

	end_join(&end, socket, NULL);
	if (!fork()) {
		require(meet(socket) && meet(socket));
		require(!hear(socket, &nothing, 1));
		_exit(0);
	}
	pause();
}

static void living_child_does_not_hide_its_parents_death(void **state)
{
	struct child parent = child_start(leave_a_child_behind, NULL);
	struct shunt_request *recv;
	struct end end;
	char byte;

	end_join(&end, parent.socket, NULL);
	recv = start_recv(&end, &byte, 1, 1);
	assert_true(meet(parent.socket));
	assert_ok(kill(parent.pid, SIGKILL));
	assert_result(shunt_wait(&recv, PROMISED_MS, NULL), -ECONNRESET);
	assert_true(meet(parent.socket));
	assert_result(child_finish(&parent), 128 + SIGKILL);
	end_close(&end);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(death_fails_each_operation_and_spares_other_peers),
		cmocka_unit_test(dead_sender_leaves_what_it_sent_and_an_error_for_the_rest),
		cmocka_unit_test(program_that_only_sends_learns_of_the_death),
		cmocka_unit_test(fork_in_mid_transfer_disturbs_nobody),
		cmocka_unit_test(living_child_does_not_hide_its_parents_death),
	};

	return run_selected_tests(tests, argc, argv);
}
