// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Contexts, messages, handles and barriers, in a program that defines no handler. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ports1/contexts.h"

#define NR_MESSAGES 300
#define NR_BARRIERS 50

static int nr_nodes = 1;
/* Shared by the children. */
static int *nr_arrived;

/* Stands in for libc's. */
SHUNT_API int gethostname(char *name, size_t len)
{
	snprintf(name, len, "node%d", rank % nr_nodes);
	return 0;
}

static void check_contexts(void)
{
	GlobalPointer pointer = ports1_toGlobalPointer(&pointer);

	require(ports1_toLocalPointer(pointer) == &pointer);
	for (int other = 0; other < size; other++) {
		OwnerContext context = ports1_ContextOf(other);

		require(context.nodenumber == other % 2 && context.contextnumber == other / 2);
		require(ports1_RankOf(context) == other);
		require(ports1_SameContext(context, pointer.O) == (other == rank));
	}
	expect(ports1_ContextOf(size).nodenumber, -1, "no rank 5");
	expect(ports1_RankOf((OwnerContext){ 1, 2 }), -EINVAL, "no context 2 on node 1");
	expect(ports1_RankOf((OwnerContext){ -1, -1 }), -EINVAL, "no node -1");
}

static void contexts_are_numbered_within_their_nodes(void **state)
{
	nr_nodes = 2;
	contexts_run(5, check_contexts);
	nr_nodes = 1;
}

static void messages_match_by_source_and_tag(void)
{
	int next = (rank + 1) % size, previous = (rank + size - 1) % size, handle, result;
	ports1_Status status = {};
	char text[8] = "";

	ok(ports1_Irecv(text, sizeof(text), PORTS1_ANY_SOURCE, 3, &status, &handle));
	require(!ports1_Probe(&handle) && !ports1_Iprobe(PORTS1_ANY_SOURCE, PORTS1_ANY_TAG, NULL));
	ok(ports1_Barrier());
	ok(ports1_Send("one", 4, next, 1) ?: ports1_Send("much too long", 14, next, INT32_MAX));
	ok(ports1_Send("three", 6, next, 3) ?: ports1_Wait(&handle));
	require(!strcmp(text, "three") && status.source == previous && status.tag == 3);
	require(status.length == 6);

	while (!(result = ports1_Iprobe(previous, INT32_MAX, &status)))
		test_sleep_us(100);
	require(result == 1 && status.tag == INT32_MAX && status.length == 14);
	ok(ports1_Recv(text, sizeof(text), previous, PORTS1_ANY_TAG, &status));
	require(!strcmp(text, "one") && status.tag == 1 && status.length == 4);
	expect(ports1_Recv(text, 4, previous, PORTS1_ANY_TAG, &status), -EMSGSIZE, "14");
	require(!memcmp(text, "much", 4) && status.length == 14);
}

/* The short ones are more than the receiver will hold unmatched. */
static void check_backlog(void)
{
	static char out[TEST_MIB], in[TEST_MIB];
	int handles[NR_MESSAGES];

	pattern_fill(out, sizeof(out), rank);
	for (int i = 0; i < NR_MESSAGES; i++)
		ok(ports1_Isend(out, i % 100 ? 4000 : sizeof(out), !rank, i, &handles[i]));
	ok(ports1_Barrier());
	for (int i = 0; i < NR_MESSAGES; i++) {
		ports1_Status status;

		ok(ports1_Recv(in, sizeof(in), !rank, PORTS1_ANY_TAG, &status));
		require(status.tag == i && pattern_matches(in, status.length, !rank));
	}
	for (int i = 0; i < NR_MESSAGES; i++)
		ok(ports1_Wait(&handles[i]));
}

static void a_backlog_keeps_its_order_and_holds_up_no_barrier(void **state)
{
	setenv("SHUNT_UNEXPECTED_BYTES", "256K", 1);
	contexts_run(2, check_backlog);
	unsetenv("SHUNT_UNEXPECTED_BYTES");
}

static void no_context_passes_a_barrier_early(void)
{
	for (int i = 0; i < NR_BARRIERS; i++) {
		test_sleep_us(i % size == rank ? 1000 : 0);
		__atomic_fetch_add(&nr_arrived[i], 1, __ATOMIC_RELAXED);
		ok(ports1_Barrier());
		require(__atomic_load_n(&nr_arrived[i], __ATOMIC_RELAXED) == size);
	}
}

static void a_receive_that_timed_out_loses_nothing(void)
{
	char first = 0, second = 0;
	int handle;

	ports1_SetTimeout(SHORT_MS);
	expect(ports1_Recv(&first, 1, 0, 7, NULL), -ETIMEDOUT, "200 ms");
	ok(ports1_Irecv(&second, 1, 0, 7, NULL, &handle));
	expect(ports1_Wait(&handle), -ETIMEDOUT, "200 ms");
	ports1_SetTimeout(SHUNT_FOREVER);
	ok(ports1_Send("x", 1, 0, 7) ?: ports1_Wait(&handle));
	require(!first && second == 'x');
}

static void be_early_or_late(void)
{
	if (rank) {
		require(meet(to_test));
		/* Rank 0 did come to the first. */
		expect(ports1_Barrier() ?: ports1_Barrier(), -ECONNRESET, "rank 0 did not pass");
		expect(ports1_Finalize(), -EPIPE, "out of step");
		return;
	}
	ports1_SetTimeout(SHORT_MS);
	expect(ports1_Finalize(), -ETIMEDOUT, "200 ms for rank 1 to reach the barrier");
}

static void a_barrier_names_who_is_late(void **state)
{
	struct child children[2];

	contexts_start(children, 2, be_early_or_late);
	assert_int_equal(child_finish(&children[0]), 0);
	assert_true(meet(children[1].socket));
	contexts_finish(children + 1, 1);
}

static void an_action_with_no_handler_is_an_error(void)
{
	static char buffer[100000];
	OwnerContext other = ports1_ContextOf(!rank);
	int handle;

	ok(ports1_RemoteAction(other, 0, buffer, sizeof(buffer), &handle));
	expect(ports1_Wait(&handle), -ENOENT, "defines no ports1_RemoteActionHandler");
	ok(ports1_RemoteAction(other, 0, NULL, 0, NULL));
	expect(ports1_Barrier(), -ENOENT, "defines no ports1_RemoteActionHandler");
	ok(ports1_Barrier());
	if (rank)
		return;
	ok(ports1_RemoteAction(other, 0, NULL, 0, NULL));
	expect(ports1_Finalize(), -ENOENT, "rank 1's program");
}

static void bad_messages_and_handles_are_refused(void)
{
	int handle, stale, never[] = { -1, 12345, INT32_MAX };

	expect(ports1_Send("", 1, 1, 0), -EINVAL, "no rank 1");
	expect(ports1_Send("", 1, 0, PORTS1_ANY_TAG), -EINVAL, "negative");
	expect(ports1_Recv(NULL, 0, -2, 0, NULL), -EINVAL, "no rank -2");
	expect(ports1_Iprobe(0, -2, NULL), -EINVAL, "negative");
	expect(ports1_Isend("", 1, 0, 0, NULL), -EINVAL, "handle");
	expect(ports1_Wait(NULL), -EINVAL, "NULL");
	for (size_t i = 0; i < sizeof(never) / sizeof(never[0]); i++)
		expect(ports1_Probe(&never[i]), -EBADF, "no handle");
	/* Enough for the handles' counts to wrap. */
	for (int i = 0; i < 5000; i++) {
		ok(ports1_Irecv(NULL, 0, 0, 0, NULL, &handle));
		if (i)
			expect(ports1_Wait(&stale), -EBADF, "has completed");
		stale = handle;
		ok(ports1_Send(NULL, 0, 0, 0) ?: ports1_Wait(&handle));
	}
}

static void check_not_running(int socket, void *arg)
{
	int handle = 1;

	expect(ports1_Rank(), -EINVAL, "ports1_Init()");
	expect(ports1_Send(NULL, 0, 0, 0), -EINVAL, "ports1_Init()");
	expect(ports1_Wait(&handle), -EINVAL, "ports1_Init()");
	expect(ports1_Barrier(), -EINVAL, "ports1_Init()");
	expect(ports1_Finalize(), -EINVAL, "ports1_Init()");
	expect(!ports1_SharedMalloc(1), true, "ports1_Init()");
}

static void it_runs_between_init_and_finalize_and_again(void)
{
	struct child child = child_start(check_not_running, NULL);

	require(!child_finish(&child));
	expect(ports1_Init(), -EALREADY, "already");
	ok(ports1_Finalize());
	check_not_running(-1, NULL);
	setenv("RANK", "many", 1);
	expect(ports1_Init(), -EINVAL, "RANK is 'many'");
	setenv("RANK", rank ? "1" : "0", 1);
	ok(ports1_Init() ?: ports1_Barrier());
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(contexts_are_numbered_within_their_nodes),
		in_contexts(1, messages_match_by_source_and_tag),
		in_contexts(3, messages_match_by_source_and_tag),
		cmocka_unit_test(a_backlog_keeps_its_order_and_holds_up_no_barrier),
		in_contexts(5, no_context_passes_a_barrier_early),
		in_contexts(1, a_receive_that_timed_out_loses_nothing),
		cmocka_unit_test(a_barrier_names_who_is_late),
		in_contexts(2, an_action_with_no_handler_is_an_error),
		in_contexts(1, bad_messages_and_handles_are_refused),
		in_contexts(2, it_runs_between_init_and_finalize_and_again),
	};

	nr_arrived = mmap(NULL, NR_BARRIERS * sizeof(int), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	return run_selected_tests(tests, argc, argv);
}
