// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The kernel's thread: that it sleeps, that a doorbell wakes it, and that users take turns. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "kverbs/raw/raw.h"
#include "util/compiler.h"

#define QUIET_US 300000
#define CROWD 8
#define LONG_BACKLOG 16384

/* How long the thread of rxe0 has run, in nanoseconds. */
static long long thread_time(void)
{
	static char path[PATH_MAX];

	for (int pid = 2; !*path; pid++) {
		assert_true(pid < getpid());
		snprintf(path, sizeof(path), "/proc/%d/comm", pid);
		if (file_number(path, "kverbs/rxe0") < 0)
			*path = 0;
		else
			snprintf(path, sizeof(path), "/proc/%d/schedstat", pid);
	}
	return file_number(path, "");
}

static void write_once(struct raw_queue *qp)
{
	raw_add_send(qp, (struct raw_send){ .head = { .opcode = SHUNT_KVERBS_WRITE,
						      .flags = SHUNT_KVERBS_SIGNALED } });
	raw_tell(qp);
	assert_int_equal(raw_next_wc(qp->raw).status, 0);
}

static void an_idle_thread_uses_no_cpu_until_the_doorbell(void **state)
{
	struct raw_queue qp;
	long long before;
	struct raw raw;

	raw_open(&raw);
	qp = raw_qp_to_self(&raw, 0);
	raw_add_recv(&qp, (struct shunt_kverbs_recv){ .count = 1 }, raw_sge(&raw, 0, PAGE));
	write_once(&qp);
	assert_true(eventually(READ_ONCE(raw.bells->asleep)));
	/* It says so a moment before it sleeps. */
	do {
		before = thread_time();
		test_sleep_us(QUIET_US / 10);
	} while (thread_time() != before);
	test_sleep_us(QUIET_US);
	assert_true(before > 0);
	assert_int_equal(thread_time(), before);

	write_once(&qp);
	assert_true(eventually(thread_time() > before));
	raw_queue_destroy(&qp);
	raw_close(&raw);
}

/* Receives keep only the thread busy, and the fault of the last shows when it has got there. */
static struct raw_queue pile_up(struct raw *raw, uid_t user, uint32_t count)
{
	const struct shunt_kverbs_queue_in in = { .recv_depth = count, .recv_sge = 1 };
	struct raw_queue srq;

	assert_ok(setresuid(user, -1, -1));
	raw_open(raw);
	assert_ok(setresuid(0, -1, -1));
	srq = raw_queue_create(raw, SHUNT_OBJECT_SRQ, in);
	for (uint32_t tag = 1; tag <= count; tag++)
		raw_add_recv(&srq, (struct shunt_kverbs_recv){ tag, 1 }, raw_sge(raw, 0, PAGE));
	return srq;
}

static bool any_is_done(const struct raw_queue *queues)
{
	for (int i = 0; i < CROWD; i++)
		if (READ_ONCE(queues[i].shared->fault))
			return true;
	return false;
}

/* If contexts took turns, the crowd's would be done with three quarters of the loner's work left.
 */
static void more_contexts_win_a_user_no_larger_share(void **state)
{
	static struct raw contexts[CROWD + 1];
	struct raw_queue queues[CROWD + 1], *loner = &queues[CROWD];

	for (int i = 0; i < CROWD; i++)
		queues[i] = pile_up(&contexts[i], 1001, LONG_BACKLOG / 4);
	*loner = pile_up(&contexts[CROWD], 1002, LONG_BACKLOG);
	for (int i = CROWD; i >= 0; i--)
		raw_tell(&queues[i]);
	assert_true(eventually(any_is_done(queues)));
	assert_int_equal(READ_ONCE(loner->shared->fault), SHUNT_KVERBS_FAULT_MALFORMED);
	for (int i = 0; i <= CROWD; i++) {
		assert_true(eventually(READ_ONCE(queues[i].shared->fault)));
		raw_queue_destroy(&queues[i]);
		raw_close(&contexts[i]);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_idle_thread_uses_no_cpu_until_the_doorbell),
		cmocka_unit_test(more_contexts_win_a_user_no_larger_share),
	};

	return run_guest_tests(tests, argc, argv);
}
