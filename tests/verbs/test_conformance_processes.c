// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Conformance between processes: sleeping peers, dying peers, and fork(). */
#include <signal.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "verbs/fixture.h"

#define HALF (BUFFER_BYTES / 2)
#define DEATH_NOTICE_MS 1000
#define ADDERS 2

/* Waits as an event loop would, with no spinning. */
static struct shunt_wc sleep_for_wc(int epoll, struct shunt_cq *cq)
{
	struct epoll_event event;
	struct shunt_wc wc;
	int result;

	while (!(result = shunt_cq_poll(cq, &wc, 1))) {
		result = shunt_cq_arm(cq);
		require(result == -EBUSY ||
			(!result && epoll_wait(epoll, &event, 1, TEST_TIMEOUT_MS) == 1));
	}
	require(result == 1 && wc.status == SHUNT_WC_SUCCESS);
	return wc;
}

static int epoll_of(struct shunt_cq *cq)
{
	struct epoll_event event = { .events = EPOLLIN };
	int epoll = epoll_create1(EPOLL_CLOEXEC);

	require(!epoll_ctl(epoll, EPOLL_CTL_ADD, shunt_cq_fd(cq), &event));
	return epoll;
}

/* Receives are posted late, and every 100th message is longer than a device holds in flight. */
static void ping_pong(int socket, void *serves)
{
	uint64_t sizes = 1, delays = serves ? 2 : 3;
	int sent, received;
	struct end end;

	end_open_across(&end, socket);
	sent = epoll_of(end.send_cq);
	received = epoll_of(end.recv_cq);
	for (size_t round = 0; round < test_count(6000, 200000); round++) {
		size_t size = test_random(&sizes) % (round % 100 ? 200 : BUFFER_BYTES);

		if (!(test_random(&delays) % 16))
			test_sleep_us(test_random(&delays) % 50);
		if (round % 2 == !!serves) {
			pattern_fill(end.buffer.bytes, size, round);
			post_send(&end, round, 0, size);
			require(sleep_for_wc(sent, end.send_cq).id == round);
		} else {
			post_recv(&end, round, 0, BUFFER_BYTES);
			require(sleep_for_wc(received, end.recv_cq).length == size);
			require(pattern_matches(end.buffer.bytes, size, round));
		}
	}
	close(sent);
	close(received);
	end_close(&end);
}

static void peers_that_sleep_in_epoll_miss_no_event(void **state)
{
	struct child child = child_start(ping_pong, NULL);

	ping_pong(child.socket, &child);
	assert_ok(child_finish(&child));
}

/* Streams sends, writes and reads at a peer that does the same. */
static void exchange(int socket, void *arg)
{
	enum {
		SLOTS = 8,
		SLOT = BUFFER_BYTES / SLOTS / 4
	};
	enum {
		OUT = 0,
		IN = SLOTS * SLOT,
		WRITTEN = 2 * IN,
		READ_BACK = 3 * IN
	};
	struct end end;

	end_open_across(&end, socket);
	for (uint64_t round = 0; round < test_count(100, 2000); round++) {
		size_t size = 1 + round * 7919 % SLOT;

		for (size_t at = 0; at < IN; at += SLOT) {
			struct target target = { end.remote.address + WRITTEN + at,
						 end.remote.rkey };

			pattern_fill(end.buffer.bytes + OUT + at, size, round + at);
			post(end.qp, SHUNT_WR_WRITE, 0, region_sge(&end.buffer, OUT + at, size),
			     target);
			post_send(&end, 1, OUT + at, size);
			post(end.qp, SHUNT_WR_READ, 2,
			     region_sge(&end.buffer, READ_BACK + at, size), target);
		}
		for (size_t at = 0; at < IN; at += SLOT) {
			post_recv(&end, at, IN + at, SLOT);
			require(expect_received(&end, at).length == size);
			require(pattern_matches(end.buffer.bytes + IN + at, size, round + at));
		}
		for (size_t at = 0; at < IN; at += SLOT) {
			for (int id = 0; id < 3; id++)
				expect_sent(&end, id);
			require(pattern_matches(end.buffer.bytes + READ_BACK + at, size,
						round + at));
		}
	}
	/* The peer's last read may still need us. */
	post_recv(&end, 0, 0, 0);
	post_send(&end, 0, 0, 0);
	expect_received(&end, 0);
	expect_sent(&end, 0);
	require(meet(socket));
	end_close(&end);
}

static void mixed_work_flows_both_ways_at_once(void **state)
{
	struct child child = child_start(exchange, NULL);

	exchange(child.socket, NULL);
	assert_ok(child_finish(&child));
}

static void add_ones(int socket, void *arg)
{
	uint64_t count = test_count(2000, 200000), last = 0;
	struct target counter;
	struct end end;

	end_open_across(&end, socket);
	require(hear(socket, &counter, sizeof(counter)));
	for (uint64_t i = 0; i < count; i++) {
		post(end.qp, SHUNT_WR_FETCH_ADD, i, region_sge(&end.buffer, 0, 8), counter);
		expect_sent(&end, i);
		require(*(uint64_t *)end.buffer.bytes >= last);
		last = *(uint64_t *)end.buffer.bytes + 1;
	}
	post_send(&end, 0, 0, 0);
	expect_sent(&end, 0);
}

/* Opens an end across `socket` that pins next to nothing. */
static void open_small(struct end *end, int socket)
{
	end_open_across(end, socket);
	region_destroy(&end->buffer);
	end->buffer = region_create(end, 1, 0);
}

static void atomics_from_several_processes_sum_exactly(void **state)
{
	static uint64_t sum;
	struct child children[ADDERS];
	struct shunt_mr *mrs[ADDERS];
	struct end ends[ADDERS];
	struct shunt_wc wc;

	if (!(tested->caps & SHUNT_CAP_ATOMICS)) {
		print_message("The device has no atomics.\n");
		skip();
	}
	sum = 0;
	for (int i = 0; i < ADDERS; i++) {
		struct target counter = { .address = (uintptr_t)&sum };

		children[i] = child_start(add_ones, NULL);
		open_small(&ends[i], children[i].socket);
		post_recv(&ends[i], 0, 0, 0);
		assert_ok(shunt_mr_register(ends[i].pd, &sum, 8, ALL_ACCESS, &mrs[i]));
		counter.rkey = shunt_mr_rkey(mrs[i]);
		assert_true(tell(children[i].socket, &counter, sizeof(counter)));
	}
	for (int done = 0, i = 0; done < ADDERS; i = (i + 1) % ADDERS) {
		if (shunt_cq_wait(ends[i].recv_cq, &wc, 1, 1) == -ETIMEDOUT)
			continue;
		assert_int_equal(wc.status, SHUNT_WC_SUCCESS);
		done++;
	}
	assert_int_equal(sum, ADDERS * test_count(2000, 200000));
	for (int i = 0; i < ADDERS; i++) {
		assert_ok(child_finish(&children[i]));
		assert_ok(shunt_mr_deregister(mrs[i]));
		end_close(&ends[i]);
	}
}

static void send_and_exit(int socket, void *arg)
{
	struct end end;

	end_open_across(&end, socket);
	pattern_fill(end.buffer.bytes, BUFFER_BYTES, 1);
	post_send(&end, 0, 0, BUFFER_BYTES);
	expect_sent(&end, 0);
}

static void a_send_that_completed_outlives_its_sender(void **state)
{
	struct child child = child_start(send_and_exit, NULL);
	struct shunt_wc wc;
	struct end end;

	end_open_across(&end, child.socket);
	post_recv(&end, 1, 0, BUFFER_BYTES);
	/* Makes progress, but leaves the receive's completion where it is. */
	post_send(&end, 2, 0, 0);
	wc = next_wc(&end, end.send_cq);
	assert_int_equal(wc.status, SHUNT_WC_PEER_GONE);
	assert_ok(child_finish(&child));
	assert_int_equal(expect_received(&end, 1).length, BUFFER_BYTES);
	assert_true(pattern_matches(end.buffer.bytes, BUFFER_BYTES, 1));
	end_close(&end);
}

/* Starts a long send, leaves a child that outlives it if asked to, and stops making calls. */
static void stall(int socket, void *leaves_child)
{
	struct end end;
	char nothing;

	end_open_across(&end, socket);
	post_send(&end, 0, 0, BUFFER_BYTES);
	if (leaves_child && !fork()) {
		/* Ends when the test closes its end of the socket. */
		hear(socket, &nothing, 1);
		_exit(0);
	}
	require(tell(socket, "", 1));
	pause();
}

static void check_death(bool sleeps, bool leaves_child)
{
	struct child child = child_start(stall, leaves_child ? &child : NULL);
	struct shunt_wc wc;
	uint64_t killed_at;
	struct end end;
	char ready;

	end_open_across(&end, child.socket);
	assert_true(hear(child.socket, &ready, 1));
	post_send(&end, 1, 0, HALF);
	post(end.qp, SHUNT_WR_READ, 2, region_sge(&end.buffer, 0, 8), end.remote);
	post_recv(&end, 3, 0, BUFFER_BYTES);
	post_recv(&end, 4, 0, 8);
	assert_true(stays_empty(&end, end.send_cq));

	killed_at = test_now_ms();
	assert_ok(kill(child.pid, SIGKILL));
	while (!sleeps && !shunt_cq_poll(end.send_cq, &wc, 1))
		assert_true(test_now_ms() - killed_at < TEST_TIMEOUT_MS);
	if (sleeps)
		wc = next_wc(&end, end.send_cq);
	assert_true(test_in_guest() || tested->caps & SHUNT_CAP_SILENT_DEATH ||
		    test_now_ms() - killed_at < DEATH_NOTICE_MS);
	assert_true(wc.id == 1 && wc.status == SHUNT_WC_PEER_GONE);
	expect_wc(&end, end.send_cq, 2, SHUNT_WC_FLUSHED);
	/* Hardware may have finished the peer's send without it. */
	assert_int_equal(next_wc(&end, end.recv_cq).id, 3);
	expect_wc(&end, end.recv_cq, 4, SHUNT_WC_FLUSHED);
	assert_result(shunt_qp_status(end.qp), -ECONNRESET);
	assert_true(stays_empty(&end, end.send_cq) && stays_empty(&end, end.recv_cq));
	assert_result(child_finish(&child), 128 + SIGKILL);
	end_close(&end);
}

static void a_peer_s_death_fails_each_request_once_while_we_poll(void **state)
{
	check_death(false, false);
}

static void a_peer_s_death_fails_each_request_once_while_we_sleep(void **state)
{
	check_death(true, false);
}

static void a_peer_s_child_does_not_hide_its_death(void **state)
{
	check_death(true, true);
}

static void idle(int socket, void *arg)
{
	struct end end;

	end_open_across(&end, socket);
	pause();
}

static void rdma_to_a_dead_peer_fails(void **state)
{
	struct child child = child_start(idle, NULL);
	struct end end;

	end_open_across(&end, child.socket);
	child_kill(&child);
	post(end.qp, SHUNT_WR_WRITE, 1, region_sge(&end.buffer, 0, 8), end.remote);
	expect_wc(&end, end.send_cq, 1, SHUNT_WC_PEER_GONE);
	assert_result(shunt_qp_status(end.qp), -ECONNRESET);
	end_close(&end);
}

#define HALF_PAGE 2048

struct inheritance {
	struct end *end;
	char *page;
};

static void use_inheritance(int socket, void *arg)
{
	struct inheritance *inherited = arg;
	struct end *end = inherited->end, own;
	struct shunt_send_wr wr = { 0 };
	struct shunt_mr *mr;
	struct shunt_wc wc;

	require(pattern_matches(inherited->page, HALF_PAGE, 1));
	require(pattern_matches(inherited->page + HALF_PAGE, HALF_PAGE, 2));
	memset(inherited->page, 0, 2 * (size_t)HALF_PAGE);
	memset(end->buffer.bytes, 0, BUFFER_BYTES);

	require(shunt_post_send(end->qp, &wr, NULL) == -ECHILD);
	require(strstr(shunt_last_error(), "fork"));
	require(shunt_cq_wait(end->recv_cq, &wc, 1, 0) == -ECHILD);
	require(shunt_mr_register(end->pd, &wc, 1, 0, &mr) == -ECHILD);
	require(shunt_qp_abort(end->qp) == -ECHILD && shunt_qp_destroy(end->qp) == -ECHILD);
	require(shunt_mr_deregister(end->buffer.mr) == -ECHILD);
	require(shunt_cq_destroy(end->recv_cq) == -ECHILD && shunt_pd_destroy(end->pd) == -ECHILD);
	require(shunt_device_close(end->device) == -ECHILD);

	require(meet(socket));
	require(bytes_all_equal(inherited->page, 2 * (size_t)HALF_PAGE, 0));
	require(!shunt_device_open(NULL, tested->name, NULL, &own.device));
	require(!shunt_device_close(own.device));
}

static void fork_in_mid_transfer_disturbs_neither_process(void **state)
{
	static char page[2 * HALF_PAGE] __aligned(2 * HALF_PAGE);
	struct pair *pair = *state;
	struct end *a = &pair->a, *b = &pair->b;
	struct inheritance inherited = { b, page };
	struct child child;
	struct shunt_mr *mr;

	pattern_fill(page, HALF_PAGE, 1);
	pattern_fill(page + HALF_PAGE, HALF_PAGE, 2);
	assert_ok(shunt_mr_register(b->pd, page, HALF_PAGE, ALL_ACCESS, &mr));
	pattern_fill(a->buffer.bytes, BUFFER_BYTES, 3);
	post_recv(b, 1, 0, BUFFER_BYTES);
	post_send(a, 1, 0, BUFFER_BYTES);
	assert_ok(shunt_qp_status(b->qp));

	child = child_start(use_inheritance, &inherited);
	/* A device that pins must still reach our page after we have written beside it. */
	pattern_fill(page + HALF_PAGE, HALF_PAGE, 4);
	post(a->qp, SHUNT_WR_WRITE, 2, region_sge(&a->buffer, 0, HALF_PAGE),
	     (struct target){ (uintptr_t)page, shunt_mr_rkey(mr) });
	expect_sent(a, 1);
	expect_sent(a, 2);
	expect_received(b, 1);
	assert_true(meet(child.socket));
	assert_ok(child_finish(&child));
	assert_true(pattern_matches(b->buffer.bytes, BUFFER_BYTES, 3));
	assert_true(pattern_matches(page, HALF_PAGE, 3));
	assert_true(pattern_matches(page + HALF_PAGE, HALF_PAGE, 4));

	post_recv(b, 3, 0, 8);
	post_send(a, 3, 0, 8);
	expect_sent(a, 3);
	assert_ok(shunt_mr_deregister(mr));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(peers_that_sleep_in_epoll_miss_no_event),
		cmocka_unit_test(mixed_work_flows_both_ways_at_once),
		cmocka_unit_test(atomics_from_several_processes_sum_exactly),
		cmocka_unit_test(a_send_that_completed_outlives_its_sender),
		cmocka_unit_test(a_peer_s_death_fails_each_request_once_while_we_poll),
		cmocka_unit_test(a_peer_s_death_fails_each_request_once_while_we_sleep),
		cmocka_unit_test(a_peer_s_child_does_not_hide_its_death),
		cmocka_unit_test(rdma_to_a_dead_peer_fails),
		pair_test(fork_in_mid_transfer_disturbs_neither_process),
	};

	return run_on_each_device(tests, argc, argv);
}
