// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loop driver without its plug-in, so that the kernel's own checks are all there is. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest/raw/loop.h"
#include "util/compiler.h"

#define LINKED (SHUNT_LOOP_QP_ALIVE | SHUNT_LOOP_QP_LINKED)

static const struct shunt_broker_ops *const ops = &broker_ops;

static bool take_mark(struct end *end)
{
	bool marked =
		end->cq->summary == 1 << SLOT / 64 && end->cq->marks[SLOT / 64] == 1 << SLOT % 64;

	end->cq->summary = end->cq->marks[SLOT / 64] = 0;
	return marked;
}

static void test_linking_takes_both_ends_consent(void **state)
{
	struct end a = end_open(), b = end_open(), uninvited = end_open();
	uint8_t *page = pages_filled(PAGE, 1);
	struct region region = registered(&a, page, PAGE, ALL_RIGHTS);
	struct shunt_loop_address near_miss = a.layout.address;

	near_miss.words[1] ^= 1;
	assert_result(end_name(&uninvited, near_miss), -ECONNREFUSED);
	assert_ok(end_name(&uninvited, a.layout.address));
	assert_result(transfer(&uninvited, SHUNT_LOOP_READ, page, 1, region, 0), -ECONNRESET);
	assert_ok(ops->doorbell(uninvited.broker, uninvited.qp, SHUNT_LOOP_WAKE_PEER));
	assert_false(take_mark(&a));

	assert_ok(end_name(&a, b.layout.address));
	assert_int_equal(a.queue->state, SHUNT_LOOP_QP_ALIVE);
	assert_result(end_name(&a, uninvited.layout.address), -EISCONN);
	assert_ok(end_name(&b, a.layout.address));
	assert_true(a.queue->state == LINKED && b.queue->state == LINKED);
	assert_true(take_mark(&a) && take_mark(&b) && take_mark(&uninvited));

	assert_int_equal(uninvited.queue->state, SHUNT_LOOP_QP_ALIVE | SHUNT_LOOP_QP_ABANDONED);
	assert_ok(ops->ci_data_out(uninvited.broker, uninvited.qp, BLOB(uninvited.layout)));
	assert_int_equal(uninvited.layout.receive_ring.length, 0);
	end_close(&a);
	end_close(&b);
	end_close(&uninvited);
}

static void test_a_ring_outlives_its_writer(void **state)
{
	struct end a, b;
	uint8_t *ring;

	link_ends(&a, &b);
	assert_true(take_mark(&b));
	ring = end_map(&a, a.layout.send_ring);
	pattern_fill(ring, SHUNT_LOOP_RING_BYTES, 1);
	munmap(ring, SHUNT_LOOP_RING_BYTES);
	end_close(&a);

	assert_true(take_mark(&b));
	assert_int_equal(b.queue->state, LINKED | SHUNT_LOOP_QP_ABANDONED);
	assert_ok(ops->ci_data_out(b.broker, b.qp, BLOB(b.layout)));
	ring = end_map(&b, b.layout.receive_ring);
	assert_true(pattern_matches(ring, SHUNT_LOOP_RING_BYTES, 1));
	munmap(ring, SHUNT_LOOP_RING_BYTES);
	end_close(&b);
}

static void test_keys_ranges_and_rights_are_byte_exact(void **state)
{
	const size_t start = 104, length = 40 * PAGE + 4, whole = 42 * PAGE;
	uint8_t *target = pages_filled(whole, 1), *local = pages_filled(whole, 2);
	struct region region, wrong;
	struct end a, b, elsewhere;

	link_ends(&a, &b);
	region = registered(&b, target + start, length, ALL_RIGHTS);
	for (int opcode = SHUNT_LOOP_READ; opcode <= SHUNT_LOOP_WRITE; opcode++) {
		assert_result(transfer(&a, opcode, local, length + 1, region, 0), -EACCES);
		assert_result(transfer(&a, opcode, local, length, region, 1), -EACCES);
		assert_result(transfer(&a, opcode, local, 1, region, -1), -EACCES);
		assert_result(transfer(&a, opcode, local, 1, region, length), -EACCES);
		assert_result(transfer(&a, opcode, local, (1ull << 32) + 1, region, 0), -EACCES);
		assert_result(transfer(&a, opcode, local, 2, region, -1 - (intptr_t)region.bytes),
			      -EACCES);
	}
	assert_result(transfer(&a, SHUNT_LOOP_FETCH_ADD, NULL, 0, region, length - 4), -EACCES);
	assert_result(transfer(&a, SHUNT_LOOP_FETCH_ADD, NULL, 0, region, 4), -EINVAL);

	for (int opcode = SHUNT_LOOP_READ; opcode <= SHUNT_LOOP_COMPARE_SWAP; opcode++) {
		static const uint32_t needs[] = { SHUNT_LOOP_REMOTE_READ, SHUNT_LOOP_REMOTE_WRITE,
						  SHUNT_LOOP_REMOTE_ATOMIC,
						  SHUNT_LOOP_REMOTE_ATOMIC };

		wrong = registered(&b, target, PAGE, ALL_RIGHTS & ~needs[opcode]);
		assert_result(transfer(&a, opcode, local, 8, wrong, 0), -EACCES);
		wrong = region;
		wrong.key ^= 1ull << (opcode * 21);
		assert_result(transfer(&a, opcode, local, 8, wrong, 0), -EACCES);
	}
	/* A good key, of another PD of the peer's own context. */
	elsewhere = b;
	assert_ok(ops->create(b.broker, &(struct shunt_broker_object){ .kind = SHUNT_OBJECT_PD },
			      NULL, NULL, &elsewhere.parents.pd));
	wrong = registered(&elsewhere, target, PAGE, ALL_RIGHTS);
	assert_result(transfer(&a, SHUNT_LOOP_WRITE, local, 8, wrong, 0), -EACCES);
	assert_true(bytes_all_equal(target, whole, 1) && bytes_all_equal(local, whole, 2));

	assert_ok(transfer(&a, SHUNT_LOOP_WRITE, local, length, region, 0));
	assert_true(bytes_all_equal(target, start, 1) && bytes_all_equal(region.bytes, length, 2));
	assert_true(bytes_all_equal(region.bytes + length, whole - start - length, 1));
	end_close(&a);
	end_close(&b);
}

static void test_malformed_requests_change_nothing(void **state)
{
	uint8_t *target = pages_filled(PAGE, 1), *local = pages_filled(2 * PAGE, 2);
	struct shunt_loop_qp_in past_the_end = { .slot = SHUNT_LOOP_CQ_SLOTS };
	struct region region;
	struct end a, b;
	uint32_t handle;

	link_ends(&a, &b);
	region = registered(&b, target, PAGE, ALL_RIGHTS);
	assert_result(transfer(&a, 99, local, PAGE, region, 0), -EINVAL);
	a.queue->request.opcode = SHUNT_LOOP_WRITE;
	a.queue->request.nr_pieces = SHUNT_LOOP_MAX_PIECES + 1;
	assert_result(end_execute(&a), -EINVAL);
	/* The first piece fits, but the whole does not. */
	a.queue->request.nr_pieces = 2;
	a.queue->pieces[1] = (struct shunt_loop_piece){ (uintptr_t)local, 1 };
	assert_result(end_execute(&a), -EACCES);
	a.queue->pieces[1].length = -PAGE;
	assert_result(end_execute(&a), -EACCES);

	assert_ok(mprotect(local + PAGE, PAGE, PROT_NONE));
	assert_result(transfer(&a, SHUNT_LOOP_WRITE, local + PAGE, 8, region, 0), -EFAULT);
	assert_result(transfer(&a, SHUNT_LOOP_READ, local + PAGE, 8, region, 0), -EFAULT);
	assert_result(transfer(&a, SHUNT_LOOP_WRITE, (void *)-PAGE, 8, region, 0), -EFAULT);
	assert_true(bytes_all_equal(target, PAGE, 1));

	assert_result(ops->doorbell(a.broker, a.qp, 99), -EINVAL);
	assert_result(ops->doorbell(a.broker, a.parents.pd, SHUNT_LOOP_EXECUTE), -EINVAL);
	assert_result(ops->create(a.broker, &a.parents, BLOB(past_the_end), NULL, &handle),
		      -EINVAL);
	end_close(&a);
	end_close(&b);
}

static void test_only_suitable_memory_is_pinned(void **state)
{
	long long baseline = pinned_pages();
	uint8_t *pages = pages_filled(3 * PAGE, 1), byte = 0;
	struct region region;
	struct end a, b;

	link_ends(&a, &b);
	assert_ok(mprotect(pages + 2 * PAGE, PAGE, PROT_READ));
	assert_result(try_register(&b, pages, 3 * PAGE, ALL_RIGHTS, &region), -EFAULT);
	assert_error_names("writable");
	assert_result(try_register(&b, pages, UINT64_MAX, ALL_RIGHTS, &region), -EFAULT);
	assert_result(try_register(&b, pages, PAGE, 8, &region), -EINVAL);
	assert_int_equal(pinned_pages(), baseline);

	/* A page that was untouched when registered must still show later writes. */
	assert_ok(madvise(pages, PAGE, MADV_DONTNEED));
	region = registered(&b, pages, 3 * PAGE, SHUNT_LOOP_REMOTE_READ);
	assert_int_equal(pinned_pages(), baseline + 3);
	pages[0] = 7;
	assert_ok(transfer(&a, SHUNT_LOOP_READ, &byte, 1, region, 0));
	assert_int_equal(byte, 7);
	end_close(&a);
	end_close(&b);
	assert_int_equal(pinned_pages(), baseline);
}

static void pin_under_limit(int socket, void *arg)
{
	const struct rlimit limit = { 16 * PAGE, 16 * PAGE };
	uint8_t *pages = pages_filled(16 * PAGE, 1);
	struct region first, second;
	struct end end;

	require(!setrlimit(RLIMIT_MEMLOCK, &limit));
	become_ordinary_user();
	end = end_open();
	if (arg) {
		require(try_register(&end, pages, 1, ALL_RIGHTS, &second) == -ENOMEM);
		return;
	}
	first = registered(&end, pages, 12 * PAGE, ALL_RIGHTS);
	require(file_number("/proc/self/status", "VmPin:") == 48);
	require(try_register(&end, pages + 1, 4 * PAGE, ALL_RIGHTS, &second) == -ENOMEM);
	require(strstr(shunt_last_error(),
		       "is 64 KiB, 48 KiB are in use by this user, and 20 KiB more"));
	require(!ops->destroy(end.broker, first.handle));
	registered(&end, pages, 16 * PAGE, ALL_RIGHTS);
	require(meet(socket) && meet(socket));
}

static void test_pins_count_against_the_users_memlock(void **state)
{
	struct child holder = child_start(pin_under_limit, NULL), sibling;

	assert_true(meet(holder.socket));
	sibling = child_start(pin_under_limit, &holder);
	assert_int_equal(child_finish(&sibling), 0);
	assert_true(meet(holder.socket));
	assert_int_equal(child_finish(&holder), 0);
}

static void idle(int socket, void *arg)
{
	meet(socket);
}

static void test_writes_reach_the_parent_after_fork(void **state)
{
	uint8_t *page = pages_filled(PAGE, 1), byte = 9;
	struct region region;
	struct child child;
	struct end a, b;

	link_ends(&a, &b);
	region = registered(&b, page, PAGE / 2, ALL_RIGHTS);
	child = child_start(idle, NULL);
	page[PAGE - 1] = 2;
	assert_ok(transfer(&a, SHUNT_LOOP_WRITE, &byte, 1, region, 0));
	assert_int_equal(page[0], 9);
	child_kill(&child);
	end_close(&a);
	end_close(&b);
}

struct slow_write {
	struct end *end;
	uint8_t *local;
	struct region region;
	int status;
};

static void *write_two_pages(void *arg)
{
	struct slow_write *write = arg;

	write->status =
		transfer(write->end, SHUNT_LOOP_WRITE, write->local, 2 * PAGE, write->region, 0);
	return NULL;
}

static void test_a_faulting_peer_cannot_stall_deregistration(void **state)
{
	uint8_t *target = pages_filled(2 * PAGE, 1);
	struct end a, b;
	struct slow_write write = { .end = &a, .local = pages_filled(2 * PAGE, 2) };
	int faults = hold_faults(write.local + PAGE, PAGE);
	pthread_t thread;

	link_ends(&a, &b);
	write.region = registered(&b, target, 2 * PAGE, ALL_RIGHTS);
	assert_ok(pthread_create(&thread, NULL, write_two_pages, &write));
	assert_true(is_readable(faults, TEST_TIMEOUT_MS));
	assert_true(bytes_all_equal(target, PAGE, 2));

	assert_result(ops->destroy(a.broker, a.qp), -EBUSY);
	assert_ok(ops->destroy(b.broker, write.region.handle));
	memset(target, 3, 2 * PAGE);
	close(faults);
	assert_ok(pthread_join(thread, NULL));
	assert_result(write.status, -EACCES);
	assert_true(bytes_all_equal(target, 2 * PAGE, 3));
	end_close(&a);
	end_close(&b);
}

static void leave_descriptor_with_child(int socket, void *arg)
{
	struct end end = link_over(socket);
	char token;

	registered(&end, pages_filled(PAGE, 1), PAGE, ALL_RIGHTS);
	/* The bare system call skips the library's own care for its descriptors. */
	if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) {
		meet(socket);
		hear(socket, &token, 1);
		tell(socket, &token, 1);
		_exit(0);
	}
	pause();
}

static void test_an_inherited_descriptor_does_not_hide_death(void **state)
{
	long long baseline = pinned_pages();
	struct child child = child_start(leave_descriptor_with_child, NULL);
	struct end end = link_over(child.socket);

	assert_true(meet(child.socket));
	assert_int_equal(end.queue->state, LINKED);
	kill(child.pid, SIGKILL);
	assert_true(eventually(READ_ONCE(end.queue->state) & SHUNT_LOOP_QP_ABANDONED));
	assert_true(eventually(pinned_pages() == baseline));
	/* The grandchild was there all along. */
	assert_true(meet(child.socket));
	child_finish(&child);
	end_close(&end);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_linking_takes_both_ends_consent),
		cmocka_unit_test(test_a_ring_outlives_its_writer),
		cmocka_unit_test(test_keys_ranges_and_rights_are_byte_exact),
		cmocka_unit_test(test_malformed_requests_change_nothing),
		cmocka_unit_test(test_only_suitable_memory_is_pinned),
		cmocka_unit_test(test_pins_count_against_the_users_memlock),
		cmocka_unit_test(test_writes_reach_the_parent_after_fork),
		cmocka_unit_test(test_a_faulting_peer_cannot_stall_deregistration),
		cmocka_unit_test(test_an_inherited_descriptor_does_not_hide_death),
	};

	return run_guest_tests(tests, argc, argv);
}
