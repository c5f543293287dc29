// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Aborts, deaths and misuse: each is an error with a reason, and never a hang. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nccl/harness.h"

#define NR_IN_FLIGHT 8
#define MAX_UNACCEPTED 64

static void require_failure(nccl_result result, nccl_result expected, const char *reason)
{
	require(result == expected && was_logged(NCCL_LEVEL_WARN, reason));
}

/* In NCCL's order, the buffers go before their connections. */
static void abort_with_work_in_flight(void)
{
	void *session = plugin_start();
	struct link bystander = link_open(session, 0), bystander2 = link_open(session, 0);

	for (int round = 0; round < 6; round++) {
		struct link link = link_open(session, 0);
		struct memory from = memory_create(link.sender, SLICE_BYTES);
		struct memory to = memory_create(link.receiver, SLICE_BYTES);

		for (int i = 0; i < NR_IN_FLIGHT; i++) {
			require(round % 3 == 1 ||
				try_send(&from, 0, i % 2 ? SLICE_BYTES : SHORT_BYTES));
			require(round % 3 == 2 || try_receive(&to, 0, SLICE_BYTES));
		}
		memory_destroy(round % 2 ? &from : &to, SLICE_BYTES);
		memory_destroy(round % 2 ? &to : &from, SLICE_BYTES);
		link_close(&link);
		link_carry(&bystander, SLICE_BYTES);
		link_carry(&bystander2, SHORT_BYTES);
	}
	link_close(&bystander);
	link_close(&bystander2);
	plugin_stop(session);
	require(!warnings_logged());
}

static void closing_a_sender_fails_only_what_it_never_sent(void)
{
	void *session = plugin_start();
	struct link link = link_open(session, 0);
	struct memory from = memory_create(link.sender, SLICE_BYTES);
	struct memory to = memory_create(link.receiver, SLICE_BYTES);
	int length;

	pattern_fill(from.bytes, SHORT_BYTES, 1);
	require(!await_request(try_send(&from, 0, SHORT_BYTES), NULL));
	require(try_send(&from, 0, SLICE_BYTES) && try_send(&from, 0, 1));
	require(!calls->close_sender(link.sender));
	require(!await_request(try_receive(&to, 0, SLICE_BYTES), &length) && length == SHORT_BYTES);
	require(pattern_matches(to.bytes, SHORT_BYTES, 1));
	/* The short message behind it must not pass for the long one. */
	require_failure(await_request(try_receive(&to, 0, SLICE_BYTES), NULL), NCCL_REMOTE_ERROR,
			"has closed the connection");
	require(!calls->close_receiver(link.receiver));
	plugin_stop(session);
}

static void closing_a_receiver_fails_its_sender(void)
{
	void *session = plugin_start(), *send;
	struct link link = link_open(session, 0);
	struct memory from = memory_create(link.sender, SLICE_BYTES);

	send = try_send(&from, 0, SLICE_BYTES);
	require(!calls->close_receiver(link.receiver));
	require_failure(await_request(send, NULL), NCCL_REMOTE_ERROR, "has closed the connection");
	require(await_request(try_send(&from, 0, SHORT_BYTES), NULL) == NCCL_REMOTE_ERROR);
	require(!calls->close_sender(link.sender));
	plugin_stop(session);
}

static void connect_and_wait(int socket, void *arg)
{
	void *session = plugin_start();

	receiver_open(session, 0, socket);
	sender_open(session, 0, socket);
	require(meet(socket));
	pause();
}

static void a_rank_that_is_killed_fails_both_neighbours(void)
{
	struct child rank = child_start(connect_and_wait, NULL);
	void *session = plugin_start(), *send, *receive;
	void *sender = sender_open(session, 0, rank.socket);
	struct link link = { sender, receiver_open(session, 0, rank.socket) };
	struct memory from = memory_create(link.sender, SLICE_BYTES);
	struct memory to = memory_create(link.receiver, SLICE_BYTES);

	require(meet(rank.socket));
	send = try_send(&from, 0, SLICE_BYTES);
	receive = try_receive(&to, 0, SLICE_BYTES);
	child_kill(&rank);
	require_failure(await_request(receive, NULL), NCCL_REMOTE_ERROR, "a receive on");
	require_failure(await_request(send, NULL), NCCL_REMOTE_ERROR, "a send on");
	require(was_logged(NCCL_LEVEL_WARN, "died"));
	link_close(&link);
	plugin_stop(session);
}

static void an_abort_does_not_wait_for_a_stopped_rank(void)
{
	struct child rank = child_start(connect_and_wait, NULL);
	void *session = plugin_start();
	void *sender = sender_open(session, 0, rank.socket);
	struct link link = { sender, receiver_open(session, 0, rank.socket) };
	struct memory from = memory_create(link.sender, SLICE_BYTES);

	require(meet(rank.socket) && !kill(rank.pid, SIGSTOP));
	require(waitpid(rank.pid, NULL, WUNTRACED) == rank.pid);
	require(try_send(&from, 0, SLICE_BYTES) && try_send(&from, 0, SLICE_BYTES));
	memory_destroy(&from, SLICE_BYTES);
	require(was_logged(NCCL_LEVEL_WARN, "does not answer"));
	child_kill(&rank);
	link_close(&link);
	plugin_stop(session);
}

static void a_message_that_is_too_long_is_an_error(void)
{
	void *session = plugin_start();
	struct link link = link_open(session, 0);
	struct memory from = memory_create(link.sender, SLICE_BYTES);
	struct memory to = memory_create(link.receiver, SLICE_BYTES);

	for (size_t length = SHORT_BYTES; length < SLICE_BYTES; length *= 1000) {
		void *send;

		memset(from.bytes, 1, length);
		send = try_send(&from, 0, length);
		require_failure(await_request(try_receive(&to, 0, length - 8), NULL),
				NCCL_INVALID_USAGE, "40 bytes were sent where 32 were expected");
		require(!await_request(send, NULL) && bytes_all_equal(to.bytes + length - 8, 8, 0));
	}
	link_close(&link);
	plugin_stop(session);
}

static nccl_result connect_in_vain(void *session, void *handle)
{
	nccl_result result;
	void *sender;

	while (!(result = plugin_connect(session, 0, handle, &sender))) {
		require(!sender);
		keep_trying();
	}
	return result;
}

static void a_listener_holds_only_so_many_that_it_has_not_accepted(void)
{
	void *session = plugin_start(), *listener, *senders[MAX_UNACCEPTED] = {};
	char handle[NCCL_HANDLE_BYTES];

	require(!plugin_listen(session, 0, handle, &listener));
	for (int i = 0; i < MAX_UNACCEPTED; i++)
		for (; !senders[i]; keep_trying())
			require(!plugin_connect(session, 0, handle, &senders[i]));
	require_failure(connect_in_vain(session, handle), NCCL_REMOTE_ERROR, "or accepting");
	require(was_logged(NCCL_LEVEL_WARN, "64 already wait"));
	require(!was_logged(NCCL_LEVEL_WARN, "no memory"));
	for (int i = 0; i < MAX_UNACCEPTED; i++)
		require(!calls->close_sender(senders[i]));
	require(!calls->close_listener(listener));
	carry_and_stop(session);
}

static void a_handle_that_leads_nowhere_is_an_error(void)
{
	char handle[NCCL_HANDLE_BYTES] = "from another network", spare[NCCL_HANDLE_BYTES];
	void *session = plugin_start(), *listener, *other;

	require_failure(connect_in_vain(session, handle), NCCL_INVALID_ARGUMENT, "NCCL_NET_PLUGIN");
	require(!plugin_listen(session, 0, spare, &other));
	require(!plugin_listen(session, 0, handle, &listener) && !calls->close_listener(listener));
	require_failure(connect_in_vain(session, handle), NCCL_REMOTE_ERROR, "stopped listening");
	require(!calls->close_listener(other));
	require_failure(connect_in_vain(session, handle), NCCL_REMOTE_ERROR, "nobody listens");
	handle[20] ^= 1;
	require_failure(connect_in_vain(session, handle), NCCL_INVALID_ARGUMENT, "damaged");
	plugin_stop(session);
}

static void what_was_not_offered_is_refused(void)
{
	void *session = plugin_start(), *buffers[2] = {}, *result;
	struct link link = link_open(session, 0);
	struct nccl_properties_v10 properties;
	char handle[NCCL_HANDLE_BYTES];
	size_t lengths[2] = {};

	require_failure(plugin_describe(plugin_devices(), &properties), NCCL_INVALID_ARGUMENT,
			"no device");
	require(plugin_listen(session, -1, handle, &result) == NCCL_INVALID_ARGUMENT);
	require_failure(
		calls->receive(link.receiver, 2, buffers, lengths, NULL, buffers, buffers, &result),
		NCCL_INVALID_ARGUMENT, "2 buffers");
	require_failure(calls->send(link.sender, handle, 1ull << 31, 0, NULL, NULL, &result),
			NCCL_INVALID_ARGUMENT, "cannot send 2147483648 bytes");
	require_failure(calls->register_memory(link.sender, handle, 1, 4, &result),
			NCCL_INVALID_ARGUMENT, "memory of kind 4");
	link_carry(&link, SHORT_BYTES);
	link_close(&link);
	plugin_stop(session);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		nccl_test(abort_with_work_in_flight),
		nccl_test(closing_a_sender_fails_only_what_it_never_sent),
		nccl_test(closing_a_receiver_fails_its_sender),
		nccl_test(a_rank_that_is_killed_fails_both_neighbours),
		nccl_test(an_abort_does_not_wait_for_a_stopped_rank),
		nccl_test(a_message_that_is_too_long_is_an_error),
		nccl_test(a_handle_that_leads_nowhere_is_an_error),
		nccl_test(a_listener_holds_only_so_many_that_it_has_not_accepted),
		nccl_test(what_was_not_offered_is_refused),
	};

	return run_selected_tests(tests, argc, argv);
}
