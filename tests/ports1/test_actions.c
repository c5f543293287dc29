// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Remote actions, and what their handler may do. */
#include <semaphore.h>

#include "ports1/contexts.h"

#define LONG_BYTES (2 * TEST_MIB + 3)
/* More than may be pending at one context. */
#define NR_FLOODED 3000
#define NR_HOPS 50

enum {
	CHECK_PATTERN,
	COUNT_IN_ORDER,
	FETCH_AND_ANSWER,
	HOP,
	TRY_TO_DEADLOCK,
	BLOCK,
	IGNORE
};

static int nr_handled, next_from[MAX_CONTEXTS];
static sem_t unblocked;

static OwnerContext next_context(void)
{
	return ports1_ContextOf((rank + 1) % size);
}

static void fetch_and_answer(OwnerContext asker, const GlobalPointer *argument)
{
	char *copy = ports1_LocalMalloc(LONG_BYTES);
	int handle, matches;

	require(ports1_SameContext(asker, argument->O));
	ok(ports1_FetchStart(copy, *argument, LONG_BYTES, &handle) ?: ports1_Wait(&handle));
	matches = pattern_matches(copy, LONG_BYTES, ports1_RankOf(asker));
	ok(ports1_Send(&matches, sizeof(matches), ports1_RankOf(asker), 0));
	ports1_LocalFree(copy);
}

static int kept_handle;

static void try_to_deadlock(void)
{
	expect(ports1_Barrier(), -EDEADLK, "inside the handler");
	expect(ports1_Finalize(), -EDEADLK, "inside the handler");
	ok(ports1_RemoteAction(ports1_ContextOf(rank), CHECK_PATTERN, NULL, 0, &kept_handle));
	expect(ports1_Wait(&kept_handle), -EDEADLK, "a wait for an action");
	require(kept_handle && !ports1_Probe(&kept_handle));
}

void ports1_RemoteActionHandler(OwnerContext asker, int type, LocalAddress *buffer, int length)
{
	int from = ports1_RankOf(asker), *number = buffer;

	require((uintptr_t)buffer % 16 == 0);
	if (type == CHECK_PATTERN)
		require(pattern_matches(buffer, length, from + length));
	else if (type == COUNT_IN_ORDER)
		require(*number == next_from[from]++);
	else if (type == FETCH_AND_ANSWER)
		fetch_and_answer(asker, buffer);
	else if (type == HOP && --*number)
		ok(ports1_RemoteAction(next_context(), HOP, number, length, NULL));
	else if (type == TRY_TO_DEADLOCK)
		try_to_deadlock();
	else if (type == BLOCK)
		require(!sem_wait(&unblocked));
	__atomic_fetch_add(&nr_handled, 1, __ATOMIC_RELEASE);
}

static int handled(void)
{
	return __atomic_load_n(&nr_handled, __ATOMIC_ACQUIRE);
}

static void the_handler_gets_the_asker_and_a_copy(void)
{
	static const int lengths[] = { 0, 1, 8176, 8177, 100000, LONG_BYTES };
	static char buffer[LONG_BYTES];
	int count = 0, handle;

	for (size_t i = 0; i < sizeof(lengths) / sizeof(lengths[0]); i++, count += 2) {
		pattern_fill(buffer, lengths[i], rank + lengths[i]);
		ok(ports1_RemoteAction(next_context(), CHECK_PATTERN, buffer, lengths[i], &handle));
		require(handle);
		ok(ports1_Wait(&handle));
		ok(ports1_RemoteAction(next_context(), CHECK_PATTERN, buffer, lengths[i], NULL));
		memset(buffer, 0, lengths[i]);
	}
	ok(ports1_Barrier());
	require(handled() == count);
}

/* Long ones are fetched, and must not be overtaken meanwhile. */
static void each_askers_actions_run_in_order(void)
{
	static int buffer[50000];

	for (buffer[0] = 0; buffer[0] < NR_FLOODED; buffer[0]++)
		ok(ports1_RemoteAction(ports1_ContextOf(0), COUNT_IN_ORDER, buffer,
				       buffer[0] % 50 ? sizeof(int) : sizeof(buffer), NULL));
	ok(ports1_Barrier());
	require(handled() == (rank ? 0 : size * NR_FLOODED));
}

static void a_handler_fetches_an_argument_passed_by_reference(void)
{
	GlobalPointer argument = ports1_toGlobalPointer(ports1_SharedMalloc(LONG_BYTES));
	int matches = 0;

	require(argument.P);
	pattern_fill(argument.P, LONG_BYTES, rank);
	ok(ports1_RemoteAction(next_context(), FETCH_AND_ANSWER, &argument, sizeof(argument),
			       NULL));
	ok(ports1_Recv(&matches, sizeof(matches), (rank + 1) % size, 0, NULL));
	require(matches);
}

/* Each fetch asks the owner, whose copy of a long action is on its way to the asker meanwhile. */
static void ask_owners_during_long_actions(void)
{
	static char buffer[16 * TEST_MIB];
	const GlobalPointer nowhere = { buffer, next_context() };
	char byte;

	for (int round = 1; round <= 4; round++) {
		ok(ports1_RemoteAction(next_context(), IGNORE, buffer, sizeof(buffer), NULL));
		do
			expect(ports1_FetchStart(&byte, nowhere, 1, NULL), -EFAULT,
			       "is not memory");
		while (handled() < round);
	}
}

static void copies_at_their_limit_hold_up_no_fetch(void **state)
{
	setenv("SHUNT_UNEXPECTED_BYTES", "64K", 1);
	contexts_run(2, ask_owners_during_long_actions);
	unsetenv("SHUNT_UNEXPECTED_BYTES");
}

static void finalizing_waits_for_the_actions_of_actions(void)
{
	int hops = NR_HOPS * size;

	if (!rank)
		ok(ports1_RemoteAction(next_context(), HOP, &hops, sizeof(hops), NULL));
	ok(ports1_Finalize());
	require(handled() == NR_HOPS);
}

static void a_handler_cannot_wait_for_handlers(void)
{
	int handle;

	ok(ports1_RemoteAction(next_context(), TRY_TO_DEADLOCK, NULL, 0, &handle));
	ok(ports1_Wait(&handle) ?: ports1_Wait(&kept_handle));
	require(handled() == 2);
}

static void a_slow_handler_holds_its_asker_back(void)
{
	OwnerContext own = ports1_ContextOf(rank);
	int handle, copy, result, asked = 1;

	require(!sem_init(&unblocked, 0, 0));
	ok(ports1_RemoteAction(own, BLOCK, NULL, 0, &handle));
	copy = handle;
	ports1_SetTimeout(SHORT_MS);
	expect(ports1_Wait(&handle), -ETIMEDOUT, "200 ms for rank 0 to run an action");
	require(handle == copy && !ports1_Probe(&handle));
	while (!(result = ports1_RemoteAction(own, CHECK_PATTERN, NULL, 0, NULL)))
		require(++asked < NR_FLOODED);
	expect(result, -ETIMEDOUT, "to catch up");

	ports1_SetTimeout(TEST_TIMEOUT_MS);
	require(!sem_post(&unblocked));
	while (!(result = ports1_Probe(&handle)))
		test_sleep_us(100);
	require(result == 1 && handled() >= 1);
	ok(ports1_Barrier());
	require(handled() == asked);
}

/* Rank 1 gives a fetch no time at all, but one may yet beat its cancellation. */
static void the_targets_time_limit_is_not_taken_for_the_askers(void)
{
	static char buffer[16 * TEST_MIB];
	int handle, result = 0, done;

	if (rank) {
		ok(ports1_Irecv(&done, sizeof(done), 0, 0, NULL, &handle));
		ports1_SetTimeout(0);
		while (!(result = ports1_Probe(&handle)))
			test_sleep_us(1000);
		ports1_SetTimeout(TEST_TIMEOUT_MS);
		require(result == 1);
		return;
	}
	for (int tries = 0; tries < 1000 && !result; tries++) {
		ok(ports1_RemoteAction(next_context(), IGNORE, buffer, sizeof(buffer), &handle));
		result = ports1_Wait(&handle);
	}
	expect(result, -ETIME, "rank 1's time limit passed");
	require(!handle);
	ok(ports1_Send(&result, sizeof(result), 1, 0));
}

static void bad_actions_are_refused(void)
{
	expect(ports1_RemoteAction((OwnerContext){ 0, 1 }, 0, NULL, 0, NULL), -EINVAL,
	       "no context 1 on node 0");
	expect(ports1_RemoteAction(next_context(), 0, NULL, 4, NULL), -EINVAL, "NULL");
	expect(ports1_RemoteAction(next_context(), 0, "", -4, NULL), -EINVAL, "negative");
	ok(ports1_Barrier());
	require(!handled());
}

/* Rank 4 is killed in its handler. Some of the others have had nothing to do with it. */
static void ask_the_victim_or_not(void)
{
	int handle = 0;

	require(!sem_init(&unblocked, 0, 0));
	ok(ports1_Barrier());
	if (!rank)
		ok(ports1_RemoteAction(ports1_ContextOf(4), BLOCK, NULL, 0, &handle));
	require(meet(to_test) && meet(to_test));
	if (!rank)
		expect(ports1_Wait(&handle), -ECONNRESET, "rank 4 is gone");
	require(!handle);
	expect(ports1_Barrier(), -ECONNRESET, "rank 4 did not pass");
	expect(ports1_Barrier(), -EPIPE, "out of step");
	require(meet(to_test) && meet(to_test));
	expect(ports1_Finalize(), -EPIPE, "out of step");
}

static void meet_all(struct child *children, int count)
{
	for (int i = 0; i < count; i++)
		assert_true(meet(children[i].socket));
}

static void a_death_fails_actions_and_everyones_barrier(void **state)
{
	struct child children[5];

	contexts_start(children, 5, ask_the_victim_or_not);
	meet_all(children, 5);
	child_kill(&children[4]);
	for (int i = 0; i < 3; i++)
		meet_all(children, 4);
	contexts_finish(children, 4);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		in_contexts(1, the_handler_gets_the_asker_and_a_copy),
		in_contexts(3, the_handler_gets_the_asker_and_a_copy),
		in_contexts(3, each_askers_actions_run_in_order),
		in_contexts(2, a_handler_fetches_an_argument_passed_by_reference),
		cmocka_unit_test(copies_at_their_limit_hold_up_no_fetch),
		in_contexts(3, finalizing_waits_for_the_actions_of_actions),
		in_contexts(1, a_handler_cannot_wait_for_handlers),
		in_contexts(1, a_slow_handler_holds_its_asker_back),
		in_contexts(2, the_targets_time_limit_is_not_taken_for_the_askers),
		in_contexts(1, bad_actions_are_refused),
		cmocka_unit_test(a_death_fails_actions_and_everyones_barrier),
	};

	return run_selected_tests(tests, argc, argv);
}
