// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What one user cannot take from the others: pins, leftover bytes, and the port's thread. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kverbs/raw/raw.h"
#include "util/compiler.h"

#define MEMLOCK_PAGES 16
#define LEFTOVER 0xa5
#define FLOODING_CONTEXTS 4

static int try_register(struct raw *raw, const uint8_t *bytes, size_t length, uint32_t *handle)
{
	struct shunt_broker_object mr = { .kind = SHUNT_OBJECT_MR, .pd = raw->parents.pd };
	struct shunt_kverbs_mr_in in = { (uintptr_t)bytes, length, SHUNT_KVERBS_LOCAL_WRITE, 0 };

	return broker_ops.create(raw->broker, &mr, BLOB(in), NULL, handle);
}

/* Each process also pins the page of its raw_open(). */
static void pin_under_the_limit(int socket, void *is_second)
{
	const struct rlimit limit = { MEMLOCK_PAGES * PAGE, MEMLOCK_PAGES * PAGE };
	uint8_t *pages = pages_filled(MEMLOCK_PAGES * PAGE, 1);
	uint32_t handle;
	struct raw raw;

	require(!setrlimit(RLIMIT_MEMLOCK, &limit));
	become_ordinary_user();
	raw_open(&raw);
	if (!is_second) {
		require(!try_register(&raw, pages, 10 * PAGE, &handle));
		require(meet(socket) && meet(socket));
		return;
	}
	require(try_register(&raw, pages + 1, 4 * PAGE, &handle) == -ENOMEM);
	require(strstr(shunt_last_error(), "48 KiB are in use by this user, and 20 KiB more"));
	for (int i = 0; i < 2; i++) {
		require(!try_register(&raw, pages, 4 * PAGE, &handle));
		require(!broker_ops.destroy(raw.broker, handle));
	}
}

static void more_processes_win_a_user_no_more_pins(void **state)
{
	struct child first = child_start(pin_under_the_limit, NULL), second;

	assert_true(meet(first.socket));
	second = child_start(pin_under_the_limit, &first);
	assert_int_equal(child_finish(&second), 0);
	assert_true(meet(first.socket));
	assert_int_equal(child_finish(&first), 0);
}

static void expect_only_listed_entries(const struct shunt_kverbs_port *port)
{
	for (int i = 0; i < port->nr_gids; i++)
		assert_int_equal(port->gids[i].reserved, 0);
	assert_true(bytes_all_equal(&port->gids[port->nr_gids],
				    (SHUNT_KVERBS_MAX_GIDS - port->nr_gids) * sizeof(port->gids[0]),
				    0));
	assert_true(bytes_all_equal(&port->pkeys[port->nr_pkeys],
				    (SHUNT_KVERBS_MAX_PKEYS - port->nr_pkeys) * sizeof(uint16_t),
				    0));
}

static void fresh_queues_and_blobs_hold_no_leftovers(void **state)
{
	struct raw_queue qp;
	struct raw raw;

	for (int round = 0; round < 2; round++) {
		/* The pages that are freed last are the next to be given out. */
		munmap(pages_filled(TEST_MIB, LEFTOVER), TEST_MIB);
		raw_open(&raw);
		qp = raw_qp_to_self(&raw, 0);
		raw.bells->alive = raw.bells->asleep = 0;
		assert_true(bytes_all_equal(raw.bells, raw.described.bells.length, 0));
		assert_true(bytes_all_equal(raw.cq, raw.cq_layout.area.length, 0));
		assert_true(bytes_all_equal(qp.shared, qp.layout.area.length, 0));
		assert_int_equal(raw.described.limits.reserved | raw.cq_layout.ring.reserved |
					 qp.layout.sends.reserved | qp.layout.recvs.reserved,
				 0);
		expect_only_listed_entries(&raw.described.port);

		memset(qp.shared, LEFTOVER, qp.layout.area.length);
		raw_queue_destroy(&qp);
		raw_close(&raw);
	}
}

struct slow_registration {
	struct raw *raw;
	uint8_t *page;
	bool has_returned;
};

static void *register_slowly(void *arg)
{
	struct slow_registration *slow = arg;
	uint32_t handle;

	try_register(slow->raw, slow->page, PAGE, &handle);
	store_release(&slow->has_returned, true);
	return NULL;
}

static void mark_everything(struct raw *raw)
{
	memset(raw->bells->marks, 0xff, sizeof(raw->bells->marks));
	store_release(&raw->bells->summary, UINT64_MAX);
	require(!broker_ops.doorbell(raw->broker, SHUNT_CONTEXT_HANDLE, 0));
}

/* Full queues that can never drain, a control call that is stuck, and no end of false marks. */
static void obstruct(int socket, void *arg)
{
	static struct raw raws[FLOODING_CONTEXTS];
	struct slow_registration slow = { raws, pages_filled(PAGE, 0), false };
	int faults = hold_faults(slow.page, PAGE);
	pthread_t thread;

	become_ordinary_user();
	for (int i = 0; i < FLOODING_CONTEXTS; i++) {
		struct raw_queue qp;

		raw_open(&raws[i]);
		qp = raw_qp_to_self(&raws[i], 0);
		for (int entry = 0; entry < RAW_DEPTH; entry++)
			raw_add_send(&qp, (struct raw_send){ .head.opcode = SHUNT_KVERBS_SEND });
	}
	require(!pthread_create(&thread, NULL, register_slowly, &slow));
	/* Linux 6.1 fails a pin that would wait for a userfaultfd. */
	require(eventually(is_readable(faults, 0) || load_acquire(&slow.has_returned)));
	require(meet(socket));
	do {
		for (int i = 0; i < FLOODING_CONTEXTS; i++)
			mark_everything(&raws[i]);
	} while (!is_readable(socket, 1));
}

static void a_user_who_floods_and_blocks_holds_nobody_up(void **state)
{
	struct child child = child_start(obstruct, NULL);
	struct raw_queue qp;
	struct raw raw;

	assert_true(meet(child.socket));
	raw_open(&raw);
	qp = raw_qp_to_self(&raw, 0);
	for (int i = 0; i < 2 * RAW_DEPTH; i++) {
		raw_add_send(&qp, (struct raw_send){ .head = { .opcode = SHUNT_KVERBS_WRITE,
							       .flags = SHUNT_KVERBS_SIGNALED } });
		raw_tell(&qp);
		assert_int_equal(raw_next_wc(&raw).status, 0);
	}
	raw_queue_destroy(&qp);
	raw_close(&raw);
	assert_true(tell(child.socket, "", 1));
	assert_int_equal(child_finish(&child), 0);
}

static void false_marks_keep_the_thread_awake_only_for_a_while(void **state)
{
	struct raw raw;

	raw_open(&raw);
	mark_everything(&raw);
	assert_true(eventually(!READ_ONCE(raw.bells->summary)));
	assert_true(eventually(READ_ONCE(raw.bells->asleep)));
	raw_close(&raw);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(more_processes_win_a_user_no_more_pins),
		cmocka_unit_test(fresh_queues_and_blobs_hold_no_leftovers),
		cmocka_unit_test(a_user_who_floods_and_blocks_holds_nobody_up),
		cmocka_unit_test(false_marks_keep_the_thread_awake_only_for_a_while),
	};

	return run_guest_tests(tests, argc, argv);
}
