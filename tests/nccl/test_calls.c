// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Connections and messages, when all goes well. */
#include <pthread.h>

#include "nccl/harness.h"

#define NR_LINKS 48
#define NR_STEPS 8
#define STEP_BYTES (64 * TEST_KIB)

static void messages_of_any_length_report_it(void)
{
	static const size_t lengths[] = {
		0, 1, 8, 33, 8192, 8193, STEP_BYTES, SLICE_BYTES + 1, 4 * SLICE_BYTES
	};
	void *session = plugin_start();
	struct link link = link_open(session, 0);

	for (size_t i = 0; i < sizeof(lengths) / sizeof(lengths[0]); i++)
		link_carry(&link, lengths[i]);
	if (test_is_long())
		link_carry(&link, 1024 * TEST_MIB);
	link_close(&link);
	plugin_stop(session);
	require(!warnings_logged());
}

static void a_full_queue_says_to_try_again(void)
{
	void *session = plugin_start(), *sends[NCCL_MAX_REQUESTS], *receives[NCCL_MAX_REQUESTS];
	struct link link = link_open(session, 0);
	struct memory from = memory_create(link.sender, NCCL_MAX_REQUESTS * STEP_BYTES);
	struct memory to = memory_create(link.receiver, NCCL_MAX_REQUESTS * STEP_BYTES);

	for (int round = 0; round < 3; round++) {
		/* Long ones, which the short must not overtake. */
		for (int i = 0; i < NCCL_MAX_REQUESTS; i++) {
			pattern_fill(from.bytes + i * STEP_BYTES, STEP_BYTES, round + i);
			require((sends[i] = try_send(&from, i * STEP_BYTES,
						     i % 3 ? i : (int)STEP_BYTES)));
		}
		for (int i = 0; i < NCCL_MAX_REQUESTS; i++)
			require((receives[i] = try_receive(&to, i * STEP_BYTES, STEP_BYTES)));
		require(!try_send(&from, 0, 1) && !try_receive(&to, 0, 1));
		for (int n = 0; n < NCCL_MAX_REQUESTS; n++) {
			int length, i = round % 2 ? NCCL_MAX_REQUESTS - 1 - n : n;

			require(!await_request(receives[i], &length) &&
				!await_request(sends[i], NULL));
			require(length == (i % 3 ? i : (int)STEP_BYTES));
			require(pattern_matches(to.bytes + i * STEP_BYTES, length, round + i));
		}
	}
	link_close(&link);
	plugin_stop(session);
}

static void a_message_past_the_limit_is_refused(void)
{
	void *session = plugin_start(), *request;
	struct link link = link_open(session, 0);
	struct memory from = memory_create(link.sender, 1);

	require(calls->send(link.sender, from.bytes, 1ull << 31, 0, from.region, NULL, &request) ==
		NCCL_INVALID_ARGUMENT);
	require(!request && was_logged(NCCL_LEVEL_WARN, "the limit is 2147483647"));
	memory_destroy(&from, 1);
	link_carry(&link, 8);
	link_close(&link);
	plugin_stop(session);
}

/* Connections share a worker, and so the room for unmatched messages: here, for 4096. */
static void a_sender_that_runs_ahead_holds_up_no_other(void)
{
	void *session = (setenv("SHUNT_UNEXPECTED_BYTES", "1048576", 1), plugin_start()), *send;
	struct link links[3] = { link_open(session, 0), link_open(session, 0),
				 link_open(session, 0) };
	struct memory from = memory_create(links[0].sender, sizeof(int));
	struct memory to = memory_create(links[0].receiver, sizeof(int));
	int nr_sent = 0, is_done;

	do {
		uint64_t give_up_at = test_now_ms() + 50;

		*(int *)from.bytes = nr_sent++;
		send = try_send(&from, 0, sizeof(int));
		do
			require(!calls->test(send, &is_done, NULL));
		while (!is_done && test_now_ms() < give_up_at);
	} while (is_done);
	/* With two lanes, this is the one that shares the first's. */
	link_carry(&links[2], SHORT_BYTES);
	for (int i = 0; i < nr_sent; i++)
		require(!await_request(try_receive(&to, 0, sizeof(int)), NULL) &&
			*(int *)to.bytes == i);
	require(!await_request(send, NULL));
	for (int i = 0; i < 3; i++)
		link_close(&links[i]);
	plugin_stop(session);
}

static void one_thread_opens_many_connections_at_once(void)
{
	static char handles[NR_LINKS][NCCL_HANDLE_BYTES];
	void *session = plugin_start(), *listeners[NR_LINKS];
	int descriptors = count_own("fd");
	struct link links[NR_LINKS] = {};
	struct memory to[NR_LINKS];
	void *receives[NR_LINKS];

	for (int i = 0; i < NR_LINKS; i++) {
		require(!plugin_listen(session, 0, handles[i], &listeners[i]));
		require(!calls->accept(listeners[i], &links[i].receiver, NULL) &&
			!links[i].receiver);
	}
	for (int missing = 1; missing; keep_trying()) {
		missing = 0;
		for (int i = NR_LINKS - 1; i >= 0; i--) {
			struct link *link = &links[i];

			require(link->sender ||
				!plugin_connect(session, 0, handles[i], &link->sender));
			require(link->receiver ||
				!calls->accept(listeners[i], &link->receiver, NULL));
			missing += !link->sender || !link->receiver;
		}
	}
	/* They share their workers. */
	require(count_own("fd") - descriptors < 2 * NR_LINKS);
	for (int i = 0; i < NR_LINKS; i++) {
		require(!calls->close_listener(listeners[i]));
		to[i] = memory_create(links[i].receiver, SHORT_BYTES);
		receives[i] = try_receive(&to[i], 0, SHORT_BYTES);
	}
	for (int i = NR_LINKS - 1; i >= 0; i--) {
		struct memory from = memory_create(links[i].sender, SHORT_BYTES);

		pattern_fill(from.bytes, SHORT_BYTES, i);
		require(!await_request(try_send(&from, 0, SHORT_BYTES), NULL));
		require(!await_request(receives[i], NULL));
		require(pattern_matches(to[i].bytes, SHORT_BYTES, i));
		link_close(&links[i]);
	}
	plugin_stop(session);
}

static void a_listener_accepts_any_number_or_none(void)
{
	void *session = plugin_start(), *listener, *unused;
	char handle[NCCL_HANDLE_BYTES];

	require(!plugin_listen(session, 0, handle, &unused));
	require(!plugin_listen(session, 0, handle, &listener) && !calls->close_listener(unused));
	for (int i = 0; i < 3; i++) {
		struct link link = {};

		/* Neither end needs the other's calls. */
		for (; !link.sender; keep_trying())
			require(!plugin_connect(session, 0, handle, &link.sender));
		require(!calls->accept(listener, &link.receiver, NULL) && link.receiver);
		link_carry(&link, SHORT_BYTES + i);
		link_close(&link);
	}
	require(!calls->close_listener(listener));
	plugin_stop(session);
}

static void a_buffer_may_be_registered_many_times(void)
{
	void *session = plugin_start(), *again, *elsewhere, *receive;
	struct link link = link_open(session, 0), other = link_open(session, 0);
	struct memory from = memory_create(link.sender, SLICE_BYTES);
	struct memory to = memory_create(link.receiver, SLICE_BYTES);

	require(!calls->register_memory(link.receiver, to.bytes, SLICE_BYTES, NCCL_MEMORY_HOST,
					&again));
	require(!calls->register_memory(other.receiver, to.bytes, SLICE_BYTES, NCCL_MEMORY_HOST,
					&elsewhere));
	receive = try_receive(&to, 0, SLICE_BYTES);
	require(!calls->deregister_memory(link.receiver, again));
	require(!calls->deregister_memory(other.receiver, elsewhere));
	link_close(&other);
	pattern_fill(from.bytes, SLICE_BYTES, 1);
	require(!await_request(try_send(&from, 0, SLICE_BYTES), NULL));
	require(!await_request(receive, NULL) && pattern_matches(to.bytes, SLICE_BYTES, 1));
	link_close(&link);
	plugin_stop(session);
}

/* A line of NCCL's LL protocol is two of these. */
static uint64_t flagged_word(uint32_t step, size_t index)
{
	return (uint64_t)step << 32 | (uint32_t)(step * 2654435761u + index);
}

static size_t words_in(uint32_t step)
{
	return (step % 2 ? STEP_BYTES : step % 64 * 16) / sizeof(uint64_t);
}

static void send_steps(int socket, void *nr_steps)
{
	void *session = plugin_start(), *sender = sender_open(session, 0, socket);
	struct memory from = memory_create(sender, STEP_BYTES);

	for (uint32_t step = 1; step <= *(size_t *)nr_steps; step++) {
		for (size_t i = 0; i < words_in(step); i++)
			((uint64_t *)from.bytes)[i] = flagged_word(step, i);
		require(!await_request(try_send(&from, 0, words_in(step) * sizeof(uint64_t)),
				       NULL));
	}
	require(!calls->close_sender(sender));
	plugin_stop(session);
}

struct kernel {
	const char *buffer;
	size_t nr_steps;
	_Atomic uint32_t consumed;
};

/* It takes a word as soon as its flag shows, with no word from the plug-in. */
__attribute__((no_sanitize("thread"))) static void *run_kernel(void *arg)
{
	struct kernel *kernel = arg;

	for (uint32_t step = 1; step <= kernel->nr_steps; kernel->consumed = step++) {
		const volatile uint64_t *words =
			(const uint64_t *)(kernel->buffer + step % NR_STEPS * STEP_BYTES);

		for (size_t i = 0; i < words_in(step); i++) {
			uint64_t word;

			while ((word = words[i]) >> 32 != step)
				keep_trying();
			require(word == flagged_word(step, i));
		}
	}
	return NULL;
}

static void a_kernel_may_poll_inside_the_buffer(void)
{
	struct kernel kernel = { .nr_steps = test_count(200, 100000) };
	struct child sender = child_start(send_steps, &kernel.nr_steps);
	void *session = plugin_start(), *receiver = receiver_open(session, 0, sender.socket);
	struct memory to = memory_create(receiver, NR_STEPS * STEP_BYTES);
	void *requests[NR_STEPS];
	uint32_t posted = 0;
	pthread_t thread;

	kernel.buffer = to.bytes;
	require(!pthread_create(&thread, NULL, run_kernel, &kernel));
	for (uint32_t done = 0; done < kernel.nr_steps; keep_trying()) {
		if (posted < kernel.nr_steps && posted < done + NR_STEPS &&
		    posted < kernel.consumed + NR_STEPS) {
			posted++;
			requests[posted % NR_STEPS] =
				try_receive(&to, posted % NR_STEPS * STEP_BYTES, STEP_BYTES);
		} else if (done < posted) {
			require(!await_request(requests[++done % NR_STEPS], NULL));
		}
	}
	require(!pthread_join(thread, NULL) && !child_finish(&sender));
	require(!calls->close_receiver(receiver));
	plugin_stop(session);
}

static void *open_carry_and_close(void *session)
{
	for (size_t round = test_count(4, 300); round; round--) {
		struct link link = link_open(session, 0);

		for (int i = 0; i < 4; i++)
			link_carry(&link, i % 2 ? 2 * STEP_BYTES : SHORT_BYTES);
		link_close(&link);
	}
	return NULL;
}

static void communicators_work_side_by_side(void)
{
	void *sessions[3] = { plugin_start() };
	pthread_t threads[3];

	for (int i = 1; i < 3; i++)
		require(!plugin_init(&sessions[i]));
	for (int i = 0; i < 3; i++)
		require(!pthread_create(&threads[i], NULL, open_carry_and_close, sessions[i]));
	for (int i = 0; i < 3; i++) {
		require(!pthread_join(threads[i], NULL));
		plugin_finalize(sessions[i]);
	}
	require(!warnings_logged());
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		nccl_test(messages_of_any_length_report_it),
		nccl_test(a_full_queue_says_to_try_again),
		nccl_test(a_message_past_the_limit_is_refused),
		nccl_test(a_sender_that_runs_ahead_holds_up_no_other),
		nccl_test(one_thread_opens_many_connections_at_once),
		nccl_test(a_listener_accepts_any_number_or_none),
		nccl_test(a_buffer_may_be_registered_many_times),
		nccl_test(a_kernel_may_poll_inside_the_buffer),
		nccl_test(communicators_work_side_by_side),
	};

	return run_selected_tests(tests, argc, argv);
}
