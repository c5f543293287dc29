// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What loop promises beyond the verbs contract, between processes of two different users. */
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "guest/endpoint.h"

#define MESSAGES 100000
#define WINDOW 256
#define TARGET_BYTES (256 * TEST_KIB)

struct grant {
	uint64_t address;
	uint64_t rkey;
};

static struct endpoint join(int socket, size_t buffer_bytes)
{
	struct endpoint end = endpoint_open("loop", buffer_bytes);

	endpoint_connect(&end, socket);
	return end;
}

static void post_receive(struct endpoint *end, uint64_t number)
{
	struct shunt_sge sge = { end->buffer + number % WINDOW * 8, 8, shunt_mr_lkey(end->mr) };
	struct shunt_recv_wr wr = { .id = number, .sges = &sge, .nr_sges = 1 };

	require(!shunt_post_recv(end->qp, &wr, NULL));
}

static void receive_counted(int socket, void *arg)
{
	int counter = syscall_counter_open();
	struct endpoint end;
	struct shunt_wc wc;
	uint64_t calls;

	become_ordinary_user();
	end = join(socket, PAGE);
	for (uint64_t number = 0; number < WINDOW; number++)
		post_receive(&end, number);
	syscalls_since(counter);
	for (uint64_t number = 0; number < MESSAGES; number++) {
		while (!shunt_cq_poll(end.cq, &wc, 1))
			;
		require(!wc.status && ((uint64_t *)end.buffer)[number % WINDOW] == number);
		post_receive(&end, number + WINDOW);
	}
	calls = syscalls_since(counter);
	/* The last acknowledgements go out on these polls. */
	while (!is_readable(socket, 0))
		shunt_cq_poll(end.cq, &wc, 1);
	require(tell(socket, &calls, sizeof(calls)));
}

static void test_polling_peers_make_no_system_call(void **state)
{
	struct child child = child_start(receive_counted, NULL);
	struct endpoint end = join(child.socket, PAGE);
	uint64_t sent = 0, done = 0, ours, theirs;
	struct shunt_sge sge = { &sent, sizeof(sent), 0 };
	struct shunt_send_wr wr = { .sges = &sge, .nr_sges = 1, .flags = SHUNT_SEND_INLINE };
	int counter = syscall_counter_open();
	struct shunt_wc wc;

	while (done < MESSAGES) {
		while (sent < MESSAGES && sent - done < WINDOW) {
			assert_ok(shunt_post_send(end.qp, &wr, NULL));
			sent++;
		}
		while (shunt_cq_poll(end.cq, &wc, 1) == 1) {
			assert_ok(wc.status);
			done++;
		}
	}
	ours = syscalls_since(counter);
	assert_true(tell(child.socket, "", 1) && hear(child.socket, &theirs, sizeof(theirs)));
	print_message("%d messages: %llu system calls by the sender, %llu by the receiver\n",
		      MESSAGES, (unsigned long long)ours, (unsigned long long)theirs);
	assert_int_equal(ours + theirs, 0);
	assert_int_equal(child_finish(&child), 0);
	endpoint_close(&end);
	close(counter);
}

static struct shunt_mr *grant(struct endpoint *end, int socket, uint8_t *bytes, size_t length,
			      uint32_t access)
{
	struct grant granted = { .address = (uintptr_t)bytes };
	struct shunt_mr *mr = NULL;

	assert_ok(shunt_mr_register(end->pd, bytes, length, access, &mr));
	granted.rkey = shunt_mr_rkey(mr);
	assert_true(tell(socket, &granted, sizeof(granted)));
	return mr;
}

static struct endpoint join_and_await_grant(int socket, struct grant *granted)
{
	struct endpoint end;

	become_ordinary_user();
	end = join(socket, TARGET_BYTES + 1);
	memset(end.buffer, 2, TARGET_BYTES + 1);
	require(hear(socket, granted, sizeof(*granted)));
	return end;
}

struct mistake {
	uint32_t opcode;
	uint32_t withheld;
	uint64_t length;
	uint64_t key_error;
};

static void make_mistake(int socket, void *arg)
{
	const struct mistake *mistake = arg;
	struct grant granted;
	struct endpoint end = join_and_await_grant(socket, &granted);

	require(!endpoint_post(&end, mistake->opcode, mistake->length, granted.address,
			       granted.rkey ^ mistake->key_error));
	require(endpoint_wait(&end) == SHUNT_WC_REMOTE_ACCESS);
	require(bytes_all_equal(end.buffer, TARGET_BYTES + 1, 2));
}

/* The target makes no call meanwhile: only the kernel can have refused. */
static void test_mistakes_complete_in_error_and_change_no_byte(void **state)
{
	static struct mistake mistakes[] = {
		{ SHUNT_WR_WRITE, 0, 8, 1 },
		{ SHUNT_WR_READ, 0, 8, 1ull << 63 },
		{ SHUNT_WR_FETCH_ADD, 0, 8, 1ull << 32 },
		{ SHUNT_WR_WRITE, 0, TARGET_BYTES + 1, 0 },
		{ SHUNT_WR_READ, 0, TARGET_BYTES + 1, 0 },
		{ SHUNT_WR_WRITE, SHUNT_ACCESS_REMOTE_WRITE, 8, 0 },
		{ SHUNT_WR_READ, SHUNT_ACCESS_REMOTE_READ, 8, 0 },
		{ SHUNT_WR_FETCH_ADD, SHUNT_ACCESS_REMOTE_ATOMIC, 8, 0 },
	};
	uint8_t *target = pages_filled(TARGET_BYTES + PAGE, 1);

	for (size_t i = 0; i < sizeof(mistakes) / sizeof(*mistakes); i++) {
		struct child child = child_start(make_mistake, &mistakes[i]);
		struct endpoint end = join(child.socket, PAGE);
		struct shunt_mr *mr = grant(&end, child.socket, target + 8, TARGET_BYTES,
					    ALL_ACCESS & ~mistakes[i].withheld);

		assert_int_equal(child_finish(&child), 0);
		assert_true(bytes_all_equal(target, TARGET_BYTES + PAGE, 1));
		assert_ok(shunt_mr_deregister(mr));
		endpoint_close(&end);
	}
}

static void write_until_refused(int socket, void *arg)
{
	struct grant granted;
	struct endpoint end = join_and_await_grant(socket, &granted);
	uint32_t status;

	do {
		require(!endpoint_post(&end, SHUNT_WR_WRITE, TARGET_BYTES, granted.address,
				       granted.rkey));
		status = endpoint_wait(&end);
	} while (!status);
	require(tell(socket, &status, sizeof(status)));
	endpoint_close(&end);
}

static struct shunt_mr *await_writes(struct endpoint *end, int socket, volatile uint8_t *target)
{
	struct shunt_mr *mr = grant(end, socket, (uint8_t *)target, TARGET_BYTES, ALL_ACCESS);

	assert_true(eventually(target[TARGET_BYTES - 1] == 2));
	return mr;
}

static void test_nothing_lands_after_deregistration_or_abort(void **state)
{
	uint8_t *target = pages_filled(TARGET_BYTES, 1);

	for (size_t round = 0; round < test_count(400, 10000); round++) {
		struct child child = child_start(write_until_refused, NULL);
		struct endpoint end = join(child.socket, PAGE);
		struct shunt_mr *mr = await_writes(&end, child.socket, target);
		bool aborts = round % 2;
		uint32_t status;

		assert_ok(aborts ? shunt_qp_abort(end.qp) : shunt_mr_deregister(mr));
		memset(target, 3, TARGET_BYTES);
		assert_true(hear(child.socket, &status, sizeof(status)));
		assert_int_equal(status, aborts ? SHUNT_WC_PEER_GONE : SHUNT_WC_REMOTE_ACCESS);
		assert_int_equal(child_finish(&child), 0);
		assert_true(bytes_all_equal(target, TARGET_BYTES, 3));
		assert_ok(shunt_mr_deregister(aborts ? mr : NULL));
		endpoint_close(&end);
	}
}

static void register_without_memlock(int socket, void *arg)
{
	const struct rlimit nothing = { 0, 0 };
	struct endpoint end;
	struct shunt_mr *mr;

	require(!setrlimit(RLIMIT_MEMLOCK, &nothing));
	become_ordinary_user();
	end = join(socket, PAGE);
	require(shunt_mr_register(end.pd, end.buffer, PAGE, ALL_ACCESS, &mr) == -ENOMEM);
	require(strstr(shunt_last_error(),
		       "RLIMIT_MEMLOCK is 0 KiB, 0 KiB are in use by this user, and 4 KiB"));
	require(!endpoint_post(&end, SHUNT_WR_SEND, 8, 0, 0) && !endpoint_wait(&end));
}

static void test_only_remote_access_needs_memlock(void **state)
{
	struct child child = child_start(register_without_memlock, NULL);
	struct endpoint end = join(child.socket, PAGE);

	post_receive(&end, 0);
	assert_ok(endpoint_wait(&end));
	assert_true(eventually(shunt_qp_status(end.qp) == -ECONNRESET));
	assert_int_equal(child_finish(&child), 0);
	endpoint_close(&end);
}

static void test_removal_under_traffic_fails_work_and_wakes_sleepers(void **state)
{
	long long baseline = pinned_pages();
	struct child child = child_start(write_until_refused, NULL);
	struct endpoint end = join(child.socket, PAGE);
	struct shunt_mr *mr = await_writes(&end, child.socket, pages_filled(TARGET_BYTES, 1));
	struct shunt_device *device;
	uint32_t status;

	post_receive(&end, 0);
	assert_true(eventually(!shunt_cq_arm(end.cq)));
	assert_true(module_unload("shunt_loop"));

	assert_true(is_readable(shunt_cq_fd(end.cq), 0));
	assert_int_not_equal(endpoint_wait(&end), SHUNT_WC_SUCCESS);
	assert_true(hear(child.socket, &status, sizeof(status)));
	assert_int_equal(child_finish(&child), 0);
	assert_int_equal(pinned_pages(), baseline);
	assert_true(eventually(!shunt_cq_arm(end.cq)));
	assert_false(is_readable(shunt_cq_fd(end.cq), 0));
	assert_result(first_device_open("loop", &device), -ENODEV);

	assert_true(module_load("shunt_loop.ko"));
	assert_ok(shunt_mr_deregister(mr));
	endpoint_close(&end);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_polling_peers_make_no_system_call),
		cmocka_unit_test(test_mistakes_complete_in_error_and_change_no_byte),
		cmocka_unit_test(test_nothing_lands_after_deregistration_or_abort),
		cmocka_unit_test(test_only_remote_access_needs_memlock),
		cmocka_unit_test(test_removal_under_traffic_fails_work_and_wakes_sleepers),
	};

	return run_guest_tests(tests, argc, argv);
}
