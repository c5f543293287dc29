// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One-sided transfers between processes that run at once, sleep, stop and die. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rma/fixture.h"

#define WORD sizeof(uint64_t)
#define RANKS 8
#define SOME_BYTES (300 * TEST_KIB)
#define A_WHILE_MS 50
#define PROMISED_MS 1000
#define FILLED 0x77

static bool shared;

static void on_both(void (*test)(void))
{
	for (int i = 0; i < 2; i++) {
		shared = i;
		test();
	}
}

static uint64_t change(struct shunt_remote *remote, uint64_t offset, enum shunt_atomic_op op,
		       uint64_t operand, uint64_t compare)
{
	struct shunt_request *request;
	uint64_t old;

	require(!shunt_atomic(remote, offset, op, operand, compare, &old, &request));
	require(!finish(request));
	return old;
}

/* Rank 0 has the window, and counts through its peer for itself. */
static void count_together(struct rank *rank)
{
	enum {
		ADDED,
		TICKETS,
		TICKET_SUM,
		SWAPPED,
		TOGGLED,
		FINISHED,
		WORDS
	};
	uint64_t count = test_count(400, 50000), tickets = 0, all = RANKS * count;
	struct shunt_signal finished = { sizeof(finished), SHUNT_SIGNAL_ADD, NULL, FINISHED * WORD,
					 1 };
	struct end *end = &rank->end;
	struct target target = {};
	struct shunt_remote *remote;

	if (!rank->number) {
		target = target_open(end, WORDS * WORD, shared, 0);
		memset(target.bytes, 0, target.length);
	}
	for (int i = 1; i < RANKS && !rank->number; i++) {
		end->peer = rank->peers[i];
		require(!finish(start_send(end, &target.key, sizeof(target.key), 0)));
	}
	end->peer = rank->peers[0];
	require(!rank->number || !finish(start_recv(end, &target.key, sizeof(target.key), 0)));
	remote = remote_of(end, &target.key);
	for (uint64_t i = 0, guess = 0, seen; i < count; i++) {
		for (int j = 0; j < 10; j++)
			require(!shunt_atomic(remote, ADDED * WORD, SHUNT_ATOMIC_ADD, 3, 0, NULL,
					      NULL));
		require(!shunt_atomic(remote, TOGGLED * WORD, SHUNT_ATOMIC_XOR,
				      (i ^ (i + 1)) << 4 * rank->number, 0, NULL, NULL));
		tickets += change(remote, TICKETS * WORD, SHUNT_ATOMIC_ADD, 1, 0);
		while (i % 10 == 0 &&
		       (seen = change(remote, SWAPPED * WORD, SHUNT_ATOMIC_COMPARE_SWAP, guess + 1,
				      guess)) != guess)
			guess = seen;
	}
	require(!shunt_atomic(remote, TICKET_SUM * WORD, SHUNT_ATOMIC_ADD, tickets, 0, NULL, NULL));
	require(!shunt_atomic(remote, TOGGLED * WORD, SHUNT_ATOMIC_XOR, count << 4 * rank->number,
			      0, NULL, NULL));
	require(!shunt_rma_fence(end->peer));
	require(!shunt_put_signal(remote, 0, NULL, 0, &finished, NULL, NULL) && !flush_peer(end));
	if (rank->number)
		return;
	require(!shunt_signal_wait(end->worker, target_word(&target, FINISHED * WORD), RANKS,
				   10 * TEST_TIMEOUT_MS));
	require(!memcmp(target.bytes,
			(uint64_t[]){ 30 * all, all, all * (all - 1) / 2,
				      RANKS * ((count + 9) / 10), 0, RANKS },
			target.length));
	for (int i = 1; i < RANKS; i++)
		while (!shunt_peer_status(rank->peers[i]))
			shunt_worker_wait(end->worker, 10);
	require(!shunt_window_destroy(target.window, TEST_TIMEOUT_MS));
	target_free(end, &target);
}

static void run_counting_ranks(void)
{
	run_ranks(RANKS, count_together);
}

static void atomics_from_8_processes_sum_exactly(void **state)
{
	on_both(run_counting_ranks);
}

static size_t length_of_round(uint64_t round)
{
	return (size_t[]){ 8, 200, 20000, SOME_BYTES }[round % 4];
}

/* Each checks the data the moment that it sees the signal. */
static void signal_in_turns(int socket, int rank)
{
	struct target data, flag;
	struct shunt_remote *remotes[2];
	struct end end;
	char *local;

	end_join(&end, socket, NULL);
	data = target_open(&end, SOME_BYTES, shared, 0);
	flag = target_open(&end, WORD, shared != rank, 0);
	*target_word(&flag, 0) = 0;
	local = buffer_new(&end, SOME_BYTES, rank);
	tell_key(socket, &data);
	tell_key(socket, &flag);
	for (int i = 0; i < 2; i++)
		remotes[i] = hear_remote(&end, socket);
	for (uint64_t round = 1; round <= test_count(200, 20000); round++) {
		bool adds = round / 4 & 1;
		struct shunt_signal signal = { sizeof(signal), adds ? SHUNT_SIGNAL_ADD : 0,
					       remotes[1], 0, adds ? 1 : round };
		size_t length = length_of_round(round);

		for (int turn = 0; turn < 2; turn++) {
			if (turn == rank) {
				require(!flush_peer(&end));
				pattern_fill(local, length, round);
				require(!shunt_put_signal(remotes[0], 0, local, length, &signal,
							  NULL, NULL));
				continue;
			}
			require(!shunt_signal_wait(end.worker, target_word(&flag, 0), round,
						   TEST_TIMEOUT_MS));
			require(pattern_matches(data.bytes, length, round));
		}
	}
	require(!flush_peer(&end));
	meet_busily(&end, socket);
	buffer_free(&end, local, rank);
	require(!shunt_window_destroy(data.window, TEST_TIMEOUT_MS));
	require(!shunt_window_destroy(flag.window, TEST_TIMEOUT_MS));
	target_free(&end, &data);
	target_free(&end, &flag);
	end_close(&end);
}

static void signal_second(int socket, void *arg)
{
	signal_in_turns(socket, 1);
}

static void signal_first(void)
{
	struct child child = child_start(signal_second, NULL);

	signal_in_turns(child.socket, 0);
	assert_ok(child_finish(&child));
}

static void a_signal_never_overtakes_its_data(void **state)
{
	on_both(signal_first);
}

enum habit {
	/* Its window is older than the connection. */
	OPENS_FIRST,
	CONNECTS_FIRST,
	HAS_A_THREAD,
	NR_HABITS,
};

/* It is in read() from when it has told its key, and runs only while it is told to. */
static void sleeper(int socket, void *arg)
{
	enum habit habit = *(enum habit *)arg;
	struct shunt_worker_attr attr = { sizeof(attr), .flags = SHUNT_WORKER_PROGRESS_THREAD };
	struct shunt_address theirs;
	struct target target = {};
	struct end end;
	char order;

	end_open(&end, NULL);
	if (habit == HAS_A_THREAD)
		require(!shunt_worker_create(end.context, &attr, &end.worker) &&
			!shunt_worker_address(end.worker, &end.address));
	if (habit != CONNECTS_FIRST)
		target = target_open(&end, SOME_BYTES, shared, 0);
	require(tell(socket, &end.address, sizeof(theirs)) &&
		hear(socket, &theirs, sizeof(theirs)));
	end.peer = end_dial(&end, &theirs);
	while (shunt_peer_status(end.peer) == -EINPROGRESS)
		shunt_worker_wait(end.worker, 10);
	require(meet(socket));
	if (habit == CONNECTS_FIRST)
		target = target_open(&end, SOME_BYTES, shared, 0);
	tell_key(socket, &target);
	while (hear(socket, &order, 1) && order)
		meet_busily(&end, socket);
	end_close(&end);
	if (!shared)
		free(target.bytes - MARGIN_BYTES);
}

struct sleeping {
	struct child child;
	struct end end;
	struct shunt_remote *remote;
	/* What the target is said to be needed for. */
	uint32_t needs;
};

static struct sleeping start_sleeper(enum habit habit)
{
	struct sleeping target = { .child = child_start(sleeper, &habit) };

	end_join(&target.end, target.child.socket, NULL);
	target.remote = hear_remote(&target.end, target.child.socket);
	target.needs = habit == HAS_A_THREAD ? 0 : remote_info(target.remote).flags;
	return target;
}

static void end_sleeper(struct sleeping *target)
{
	assert_true(tell(target->child.socket, "", 1));
	assert_ok(child_finish(&target->child));
	end_close(&target->end);
}

/* The operation has been posted. It needs the target if, and only if, that was said. */
static void complete_as_told(struct sleeping *target, uint32_t need)
{
	struct shunt_request *flush;

	assert_ok(shunt_rma_flush(target->end.worker, target->end.peer, &flush));
	if (!(target->needs & need)) {
		assert_ok(finish(flush));
		return;
	}
	assert_result(shunt_wait(&flush, A_WHILE_MS, NULL), -ETIMEDOUT);
	assert_error_names("the target to make progress");
	assert_true(tell(target->child.socket, "w", 1));
	assert_ok(finish(flush));
	assert_true(meet(target->child.socket));
}

static void use_sleeper(struct sleeping *target)
{
	struct shunt_signal signal = { .size = sizeof(signal), .value = 40 };
	char *local = buffer_new(&target->end, SOME_BYTES, false);
	uint64_t old = 0;

	pattern_fill(local, SOME_BYTES - WORD, 1);
	assert_ok(shunt_put_signal(target->remote, WORD, local, SOME_BYTES - WORD, &signal, NULL,
				   NULL));
	complete_as_told(target, SHUNT_REMOTE_PUTS_NEED_PROGRESS);
	assert_ok(shunt_atomic(target->remote, 0, SHUNT_ATOMIC_ADD, 2, 0, &old, NULL));
	complete_as_told(target, SHUNT_REMOTE_ATOMICS_NEED_PROGRESS);
	assert_ok(shunt_get(target->remote, 0, local, SOME_BYTES, NULL, NULL));
	complete_as_told(target, SHUNT_REMOTE_GETS_NEED_PROGRESS);
	assert_true(old == 40 && *(uint64_t *)local == 42);
	assert_true(pattern_matches(local + WORD, SOME_BYTES - WORD, 1));
	free(local);
}

static void use_each_sleeper(void)
{
	for (enum habit habit = 0; habit < NR_HABITS; habit++) {
		struct sleeping target = start_sleeper(habit);

		if (shared && device_has_cap(SHUNT_CAP_SAME_HOST) && !device_has_rdma())
			assert_int_equal(target.needs, 0);
		use_sleeper(&target);
		end_sleeper(&target);
	}
}

static void a_sleeping_target_is_reached_or_said_to_be_needed(void **state)
{
	on_both(use_each_sleeper);
}

static void use_sleeper_in_a_sandbox(int socket, void *arg)
{
	count_warnings();
	forbid_system_call(SYS_membarrier);
	/* The model of a NIC is made of this call. */
	if (!device_has_rdma())
		forbid_system_call(SYS_process_vm_readv);
	on_both(use_each_sleeper);
}

static void a_sandbox_changes_what_is_said_and_no_result(void **state)
{
	run_in_child(use_sleeper_in_a_sandbox, NULL);
}

static void await_stop(const struct child *child)
{
	int status;

	assert_int_equal(waitpid(child->pid, &status, WUNTRACED), child->pid);
	assert_true(WIFSTOPPED(status));
}

static int wait_briefly(struct shunt_request **request)
{
	return shunt_wait(request, A_WHILE_MS, NULL);
}

static void cancel_with_stopped_target(void)
{
	struct sleeping target = start_sleeper(CONNECTS_FIRST);
	char *local = buffer_new(&target.end, 2 * SOME_BYTES, false), *source = local + SOME_BYTES;
	struct shunt_request *get, *put, *queued;
	/* Over several rails of RDMA it is only the signals that do. */
	bool puts_wait = target.needs & SHUNT_REMOTE_PUTS_NEED_PROGRESS &&
			 remote_info(target.remote).protocol != SHUNT_PROTOCOL_DIRECT;
	int result;

	assert_true(tell(target.child.socket, "w", 1));
	kill(target.child.pid, SIGSTOP);
	await_stop(&target.child);
	assert_ok(shunt_get(target.remote, 0, local, SOME_BYTES, NULL, &get));
	if (target.needs & SHUNT_REMOTE_GETS_NEED_PROGRESS)
		assert_result(wait_briefly(&get), -ETIMEDOUT);
	assert_ok(shunt_cancel(get));
	result = finish(get);
	assert_true(result == -ECANCELED || (!result && !get));
	memset(local, FILLED, SOME_BYTES);

	/* What has been sent may still land, so the put waits. What has not, never does. */
	assert_ok(shunt_put(target.remote, 0, source, WORD, NULL, &put));
	assert_ok(shunt_get(target.remote, 0, source + WORD, 1, NULL, NULL));
	assert_ok(shunt_rma_fence(target.end.peer));
	assert_ok(shunt_put(target.remote, WORD, source, WORD, NULL, &queued));
	if (puts_wait) {
		assert_ok(shunt_cancel(put));
		assert_result(wait_briefly(&put), -ETIMEDOUT);
		assert_result(wait_briefly(&queued), -ETIMEDOUT);
		assert_error_names("before a fence");
		assert_ok(shunt_cancel(queued));
		assert_result(shunt_test(&queued, NULL), -ECANCELED);
	}
	kill(target.child.pid, SIGCONT);
	assert_ok(finish(put));
	assert_ok(finish(queued));
	assert_ok(shunt_get(target.remote, 0, source, 2 * WORD, NULL, NULL));
	assert_ok(flush_peer(&target.end));
	assert_true(bytes_all_equal(source, WORD, 0));
	assert_true(bytes_all_equal(source + WORD, WORD, puts_wait ? UNTOUCHED : 0));
	assert_true(bytes_all_equal(local, SOME_BYTES, FILLED));
	assert_true(meet(target.child.socket));
	free(local);
	end_sleeper(&target);
}

static void nothing_lands_after_a_cancel(void **state)
{
	on_both(cancel_with_stopped_target);
}

static char *trap;

static void stop_at_trap(int signal)
{
	raise(SIGSTOP);
	mprotect(trap, getpagesize(), PROT_READ);
}

static size_t stalled_bytes(void)
{
	return test_in_guest() ? 2 * TEST_MIB : 20 * TEST_MIB;
}

/* It stops in the middle of a put: where the CPU copies, inside the copy itself. */
static void stopping_writer(int socket, void *arg)
{
	size_t length = stalled_bytes();
	char *source = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct shunt_remote *remote;
	struct end end;
	int result;

	end_join(&end, socket, NULL);
	remote = hear_remote(&end, socket);
	require(!shunt_put(remote, 0, source, WORD, NULL, NULL) && !flush_peer(&end));
	if (device_has_cap(SHUNT_CAP_PEERS_MAY_MAP)) {
		trap = source + length / 2 + getpagesize();
		require(!sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = stop_at_trap },
				   NULL));
		require(!mprotect(trap, getpagesize(), PROT_NONE));
	}
	result = shunt_put(remote, 0, source, length, NULL, NULL);
	if (!trap)
		raise(SIGSTOP);
	result = result ?: flush_peer(&end);
	while (!result)
		result = shunt_put(remote, 0, source, length, NULL, NULL) ?: flush_peer(&end);
	/* The model of a NIC stops with its process, and so uses the key long after it was posted.
	 */
	require(result == -ESTALE || device_has_rdma());
	require(meet(socket));
	end_close(&end);
}

static void destroy_with_stopped_writer(bool writer_dies)
{
	struct child child = child_start(stopping_writer, NULL);
	struct target target;
	struct end end;
	int status = 0;

	end_join(&end, child.socket, NULL);
	target = target_open(&end, stalled_bytes(), shared, 0);
	tell_key(child.socket, &target);
	while (!waitpid(child.pid, &status, WUNTRACED | WNOHANG))
		shunt_worker_wait(end.worker, 1);
	assert_true(WIFSTOPPED(status));
	if (shared && device_has_cap(SHUNT_CAP_PEERS_MAY_MAP)) {
		assert_result(shunt_window_destroy(target.window, A_WHILE_MS), -EBUSY);
		assert_error_names("in the middle of an access");
		if (writer_dies)
			assert_result(shunt_peer_close(end.peer, 0), -EBUSY);
		kill(child.pid, writer_dies ? SIGKILL : SIGCONT);
	}
	assert_ok(shunt_window_destroy(target.window, TEST_TIMEOUT_MS));
	memset(target.bytes, FILLED, target.length);
	if (writer_dies) {
		child_kill(&child);
	} else {
		kill(child.pid, SIGCONT);
		meet_busily(&end, child.socket);
		assert_ok(child_finish(&child));
	}
	assert_true(bytes_all_equal(target.bytes, target.length, FILLED));
	target_free(&end, &target);
	end_close(&end);
}

static void destroy_with_resuming_writer(void)
{
	destroy_with_stopped_writer(false);
}

static void nothing_lands_after_a_window_is_destroyed(void **state)
{
	on_both(destroy_with_resuming_writer);
	destroy_with_stopped_writer(true);
}

static void racing_writer(int socket, void *arg)
{
	struct end end;
	char more;

	end_join(&end, socket, NULL);
	while (hear(socket, &more, 1) && more) {
		struct shunt_remote *remote = hear_remote(&end, socket);
		int result = 0;

		for (uint64_t i = 1; !result; i++)
			result = shunt_put(remote, 0, &i, WORD, NULL, NULL) ?: flush_peer(&end);
		require(result == -ESTALE);
		shunt_remote_close(remote);
		meet_busily(&end, socket);
	}
	end_close(&end);
}

static void race_with_writer(void)
{
	struct child child = child_start(racing_writer, NULL);
	struct end end;

	end_join(&end, child.socket, NULL);
	for (size_t i = test_count(40, 5000); i--;) {
		struct target target = target_open(&end, WORD, shared, 0);
		uint64_t *word = target_word(&target, 0);

		*word = 0;
		assert_true(tell(child.socket, "m", 1));
		tell_key(child.socket, &target);
		assert_ok(shunt_signal_wait(end.worker, word, 2, TEST_TIMEOUT_MS));
		assert_ok(shunt_window_destroy(target.window, TEST_TIMEOUT_MS));
		*word = 0;
		meet_busily(&end, child.socket);
		assert_int_equal(*word, 0);
		target_free(&end, &target);
	}
	assert_true(tell(child.socket, "", 1));
	assert_ok(child_finish(&child));
	end_close(&end);
}

static void a_window_is_taken_from_a_running_writer(void **state)
{
	on_both(race_with_writer);
}

static void put_to_dying_target(bool polls)
{
	struct sleeping third = start_sleeper(HAS_A_THREAD), doomed = start_sleeper(OPENS_FIRST);
	char *local = buffer_new(&doomed.end, SOME_BYTES, false);
	struct shunt_request *put, *atomic;
	uint64_t killed_at;
	int result = 0;

	assert_ok(shunt_put(doomed.remote, 0, local, SOME_BYTES, NULL, &put));
	assert_ok(shunt_atomic(doomed.remote, 0, SHUNT_ATOMIC_ADD, 1, 0, NULL, &atomic));
	child_kill(&doomed.child);
	killed_at = test_now_ms();
	if (doomed.needs & SHUNT_REMOTE_PUTS_NEED_PROGRESS && !polls)
		assert_result(shunt_wait(&put, TEST_TIMEOUT_MS, NULL), -ECONNRESET);
	/* A program that only puts is told too. */
	while (!result && test_now_ms() - killed_at < TEST_TIMEOUT_MS) {
		result = shunt_put(doomed.remote, 0, local, WORD, NULL, NULL);
		test_sleep_us(100);
	}
	assert_result(result, -ECONNRESET);
	if (atomic)
		assert_result(finish(atomic), -ECONNRESET);
	assert_int_not_equal(finish(put), -ETIMEDOUT);
	if (!test_in_guest())
		assert_in_range(test_now_ms() - killed_at, 0, PROMISED_MS);
	assert_int_not_equal(flush_peer(&doomed.end), -ETIMEDOUT);
	assert_ok(flush_peer(&doomed.end));
	free(local);
	end_close(&doomed.end);
	use_sleeper(&third);
	end_sleeper(&third);
}

static void put_to_dying_targets(void)
{
	put_to_dying_target(false);
	put_to_dying_target(true);
}

static void a_dead_target_fails_each_operation_once(void **state)
{
	on_both(put_to_dying_targets);
}

static void use_inherited(int socket, void *arg)
{
	struct link_up *link = arg;

	require(shunt_put(link->remote, 0, "child", 6, NULL, NULL) == -ECHILD);
	require(shunt_window_destroy(link->target.window, 0) == -ECHILD);
	shunt_remote_close(link->remote);
}

static void a_child_cannot_use_inherited_handles(void **state)
{
	struct link_up link = link_up(*state, WORD, test_is_shared(), 0);

	assert_ok(pair_put(&link, 0, "before", 7));
	run_in_child(use_inherited, &link);
	assert_string_equal(link.target.bytes, "before");
	assert_ok(pair_put(&link, 0, "after", 6));
	assert_string_equal(link.target.bytes, "after");
	link_down(&link);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(atomics_from_8_processes_sum_exactly),
		cmocka_unit_test(a_signal_never_overtakes_its_data),
		cmocka_unit_test(a_sleeping_target_is_reached_or_said_to_be_needed),
		cmocka_unit_test(a_sandbox_changes_what_is_said_and_no_result),
		cmocka_unit_test(nothing_lands_after_a_cancel),
		cmocka_unit_test(nothing_lands_after_a_window_is_destroyed),
		cmocka_unit_test(a_window_is_taken_from_a_running_writer),
		cmocka_unit_test(a_dead_target_fails_each_operation_once),
		on_both_memories(a_child_cannot_use_inherited_handles),
	};

	return run_selected_tests(tests, argc, argv);
}
