// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The model under plain libmlx5: what it does that Shunt's plug-ins never ask for. */
#include <dirent.h>
#include <poll.h>

#include "connectx/loop.h"

static struct loop loop;

static bool is_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) == 1;
}

static void take_notification(void)
{
	struct ibv_cq *cq;
	void *unused;

	assert_true(is_readable(loop.channel->fd, TEST_TIMEOUT_MS));
	assert_ok(ibv_get_cq_event(loop.channel, &cq, &unused));
	assert_ptr_equal(cq, loop.cq);
	ibv_ack_cq_events(cq, 1);
}

static void take_event(enum ibv_event_type type)
{
	struct ibv_async_event event;

	assert_true(is_readable(loop.context->async_fd, TEST_TIMEOUT_MS));
	assert_ok(ibv_get_async_event(loop.context, &event));
	assert_int_equal(event.event_type, type);
	ibv_ack_async_event(&event);
}

static void exchange(uint32_t length, unsigned int flags)
{
	loop_recv(&loop, length);
	loop_post(&loop, IBV_WR_SEND, length, flags);
	assert_int_equal(loop_expect(&loop, IBV_WC_SUCCESS).byte_len, length);
	loop_expect(&loop, IBV_WC_SUCCESS);
}

static void short_data_travels_in_the_cqe_and_not_to_the_buffer(void **state)
{
	for (uint32_t cqe_bytes = 64; cqe_bytes <= 128; cqe_bytes *= 2) {
		loop_open(&loop, (struct loop_attr){ .cqe_bytes = cqe_bytes });
		for (uint32_t length = 31; length <= 65; length++) {
			uint64_t before = connectx()->scattered_cqes;
			bool fits = length <= cqe_bytes / 2;

			memset(loop.bytes + LANDING, 0, length);
			assert_ok(ibv_req_notify_cq(loop.cq, 0));
			loop_recv(&loop, length);
			loop_post(&loop, IBV_WR_SEND, length, 0);
			take_notification();
			assert_int_equal(bytes_all_equal(loop.bytes + LANDING, length, 0), fits);
			loop_expect(&loop, IBV_WC_SUCCESS);
			loop_expect(&loop, IBV_WC_SUCCESS);
			assert_true(pattern_matches(loop.bytes + LANDING, length, 1));
			assert_int_equal(connectx()->scattered_cqes - before, fits);
			/* rdma-core 44 and 50 take a read's data from the wrong half of a long CQE.
			 */
			if (cqe_bytes == 128)
				continue;

			memset(loop.bytes, 0, length);
			loop_post(&loop, IBV_WR_RDMA_READ, length, 0);
			assert_int_equal(loop_expect(&loop, IBV_WC_SUCCESS).byte_len, length);
			assert_true(pattern_matches(loop.bytes, length, 1));
			assert_int_equal(connectx()->scattered_cqes - before, 2 * fits);
		}
		loop_close(&loop);
	}
}

static void blueflame_copies_are_compared_with_or_without_a_thread_domain(void **state)
{
	for (int has_domain = 0; has_domain < 2; has_domain++) {
		uint64_t before = connectx()->blueflame_copies_checked;

		loop_open(&loop, (struct loop_attr){ .has_thread_domain = has_domain });
		/* Of one to three blocks, so some wrap. */
		for (uint32_t length = 1; length <= 128; length++) {
			pattern_fill(loop.bytes, length, length);
			exchange(length, IBV_SEND_INLINE);
			assert_true(pattern_matches(loop.bytes + LANDING, length, length));
		}
		loop_close(&loop);
		assert_in_range(connectx()->blueflame_copies_checked - before, 120, 128);
	}
}

static void retries_run_out_and_the_rest_is_flushed(void **state)
{
	uint64_t naks = connectx()->rnr_naks;

	loop_open(&loop, (struct loop_attr){ .rnr_retry = 3 });
	loop_post(&loop, IBV_WR_SEND, 8, 0);
	loop_post(&loop, IBV_WR_RDMA_WRITE, 8, 0);
	loop_expect(&loop, IBV_WC_RNR_RETRY_EXC_ERR);
	loop_expect(&loop, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(connectx()->rnr_naks - naks, 4);
	assert_true(bytes_all_equal(loop.bytes + LANDING, 8, 0));
	loop_recv(&loop, 8);
	loop_expect(&loop, IBV_WC_WR_FLUSH_ERR);
	loop_close(&loop);

	loop_open(&loop, (struct loop_attr){ .psn_error = 1 });
	loop_post(&loop, IBV_WR_RDMA_WRITE, 8, 0);
	loop_expect(&loop, IBV_WC_RETRY_EXC_ERR);
	loop_close(&loop);
}

static void an_arming_gives_one_event_and_needs_the_last_one_read(void **state)
{
	loop_open(&loop, (struct loop_attr){});
	/* The sequence number has two bits. */
	for (int round = 0; round < 6; round++) {
		assert_ok(ibv_req_notify_cq(loop.cq, 1));
		exchange(100, 0);
		assert_false(is_readable(loop.channel->fd, 0));
		exchange(100, IBV_SEND_SOLICITED);
		assert_true(is_readable(loop.channel->fd, TEST_TIMEOUT_MS));
		assert_ok(ibv_req_notify_cq(loop.cq, 0));
		exchange(100, 0);
		take_notification();
		exchange(100, 0);
		assert_false(is_readable(loop.channel->fd, 0));
	}
	/* Destroying the CQ would wait for ever if it counted an event that was never read. */
	assert_ok(ibv_req_notify_cq(loop.cq, 0));
	exchange(100, 0);
	loop_close(&loop);
}

static void failures_raise_asynchronous_events(void **state)
{
	loop_open(&loop, (struct loop_attr){});
	connectx()->raise(IBV_EVENT_PORT_ERR);
	take_event(IBV_EVENT_PORT_ERR);
	loop_post(&loop, IBV_WR_RDMA_WRITE, LANDING + 1, 0);
	take_event(IBV_EVENT_QP_ACCESS_ERR);
	loop_close(&loop);

	connectx()->expects_overrun = true;
	loop_open(&loop, (struct loop_attr){ .cq_depth = 3 });
	for (int i = 0; i < 5; i++)
		loop_post(&loop, IBV_WR_RDMA_WRITE, 8, 0);
	take_event(IBV_EVENT_CQ_ERR);
	take_event(IBV_EVENT_QP_FATAL);
	loop_close(&loop);
	connectx()->expects_overrun = false;
}

static void the_kernel_s_rules_hold(void **state)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };

	loop_open(&loop, (struct loop_attr){});
	assert_result(ibv_dealloc_pd(loop.pd), EBUSY);
	assert_result(ibv_destroy_cq(loop.cq), EBUSY);
	assert_null(ibv_reg_mr(loop.pd, loop.bytes, 8, IBV_ACCESS_REMOTE_WRITE));
	assert_result(ibv_modify_qp(loop.qp, &attr, IBV_QP_STATE), EINVAL);
	attr.qp_state = IBV_QPS_RESET;
	assert_ok(ibv_modify_qp(loop.qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_INIT;
	assert_result(ibv_modify_qp(loop.qp, &attr, IBV_QP_STATE | IBV_QP_PORT), EINVAL);
	loop_close(&loop);
}

static void a_passive_model_only_writes_the_cqes_that_it_is_given(void **state)
{
	connectx()->passive = true;
	loop_open(&loop, (struct loop_attr){});
	loop_recv(&loop, 8);
	loop_post(&loop, IBV_WR_SEND, 8, 0);
	assert_int_equal(connectx()->threads, 0);
	assert_int_equal(be32toh(loop.rings.record[MLX5_SND_DBR]), 1);
	connectx()->complete(loop.qp->qp_num,
			     &(struct connectx_cqe){ .opcode = MLX5_CQE_RESP_SEND_IMM,
						     .imm = 7,
						     .length = 6,
						     .scattered = "given" });
	assert_int_equal(loop_expect(&loop, IBV_WC_SUCCESS).imm_data, 7);
	assert_string_equal(loop.bytes + LANDING, "given");
	loop_close(&loop);
	connectx()->passive = false;
}

static int count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	assert_present(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void closing_the_device_leaves_nothing(void **state)
{
	int before = count_descriptors();

	loop_open(&loop, (struct loop_attr){});
	exchange(100, 0);
	assert_int_equal(connectx()->threads, 1);
	loop_close(&loop);
	assert_int_equal(count_descriptors(), before);
	assert_int_equal(connectx()->threads + connectx()->pinned_bytes, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(short_data_travels_in_the_cqe_and_not_to_the_buffer),
		cmocka_unit_test(blueflame_copies_are_compared_with_or_without_a_thread_domain),
		cmocka_unit_test(retries_run_out_and_the_rest_is_flushed),
		cmocka_unit_test(an_arming_gives_one_event_and_needs_the_last_one_read),
		cmocka_unit_test(failures_raise_asynchronous_events),
		cmocka_unit_test(the_kernel_s_rules_hold),
		cmocka_unit_test(a_passive_model_only_writes_the_cqes_that_it_is_given),
		cmocka_unit_test(closing_the_device_leaves_nothing),
	};

	return run_selected_tests(tests, argc, argv);
}
