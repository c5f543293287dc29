// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Missing outputs, unknown flags and reserved fields, in the calls that need no GPU. */
#include <shunt/am.h>
#include <shunt/batch.h>
#include <shunt/channel.h>
#include <shunt/job.h>
#include <shunt/stat.h>
#include <shunt/topo.h>
#include <shunt/trace.h>
#include <shunt/verbs.h>

#include "arguments/refused.h"
#include "transport/fixture.h"

static void a_context_refuses_bad_attributes(void **state)
{
	struct shunt_context_attr flags = { .flags = UNKNOWN_FLAG }, reserved = { .reserved = 1 };
	struct shunt_context_attr folder = { .socket_dir = "relative" }, ports = { .ports = "9-8" };
	struct shunt_context *context = NULL;
	struct shunt_worker *worker;

	assert_refused(shunt_context_create(NULL, NULL), "place for the new context");
	assert_refused(shunt_context_create(&flags, &context), "0x40000000");
	assert_refused(shunt_context_create(&reserved, &context), "reserved");
	assert_refused(shunt_context_create(&folder, &context), "absolute path");
	assert_refused(shunt_context_create(&ports, &context), "SHUNT_PORTS is '9-8'");
	assert_null(context);
	assert_refused(shunt_worker_create(NULL, NULL, &worker), "context is NULL");
}

static void the_transport_refuses_missing_outputs(void **state)
{
	struct shunt_alloc_attr reserved = { .reserved = 1 },
				kind = { .memory = SHUNT_MEMORY_MANAGED };
	struct pair *pair = *state;
	struct end *end = &pair->a;
	void *buffer = NULL;
	char byte;

	assert_refused(shunt_alloc(end->context, 1, NULL, NULL), "place for the new buffer");
	assert_refused(shunt_alloc(end->context, 1, &reserved, &buffer), "reserved");
	assert_refused(shunt_alloc(end->context, 1, &kind, &buffer), "kind 3");
	assert_null(buffer);
	assert_refused(shunt_context_topo(end->context, NULL), "place for the topology");
	assert_refused(shunt_worker_create(end->context, NULL, NULL), "place for the new worker");
	assert_refused(shunt_worker_address(end->worker, NULL), "address to fill");
	assert_refused(shunt_connect(end->worker, &pair->b.address, SHUNT_ADDRESS_BYTES, NULL),
		       "place for the new peer");
	assert_refused(shunt_connect_host(end->worker, "127.0.0.1:1", NULL, 0, NULL),
		       "place for the new peer");
	assert_refused(shunt_am_fetch_then(NULL, &byte, 1, NULL, NULL, NULL), "is NULL");

	/* The message that such a receive would have taken is not lost. */
	send_pattern(&pair->b, 1, 5);
	pair_settle(pair);
	assert_refused(
		shunt_tag_recv(end->worker, end->peer, &byte, 1, 5, SHUNT_MASK_EXACT, NULL, NULL),
		"place for the new request");
	recv_pattern(end, 1, 5);
}

static struct shunt_remote *open_window(struct end *target, struct shunt_peer *peer, void *memory,
					size_t length)
{
	struct shunt_window *window;
	struct shunt_remote *remote;
	struct shunt_key key;

	assert_refused(shunt_window_create(target->worker, memory, length, NULL, NULL),
		       "place for the new window");
	assert_ok(shunt_window_create(target->worker, memory, length, NULL, &window));
	assert_refused(shunt_window_key(window, NULL), "key to fill");
	assert_ok(shunt_window_key(window, &key));
	assert_refused(shunt_remote_open(peer, &key, sizeof(key), NULL),
		       "place for the new remote");
	assert_ok(shunt_remote_open(peer, &key, sizeof(key), &remote));
	return remote;
}

static void refused_one_sided_calls_write_nothing(void **state)
{
	static uint64_t memory[2], ones[2] = { 1, 1 };
	struct pair *pair = *state;
	struct end *end = &pair->a;
	struct shunt_remote *far = open_window(&pair->b, end->peer, memory, sizeof(memory));
	struct shunt_remote *own = open_window(end, end_dial(end, &end->address), memory, 8);
	struct shunt_signal signal = { .remote = own, .value = 1 };
	struct shunt_batch batch = { .reserved = 1, .count = 1 };

	assert_refused(shunt_put_signal(far, 0, ones, 8, &signal, NULL, NULL), "same peer");
	assert_refused(shunt_put_batch(far, 0, ones, sizeof(ones), &batch, NULL, NULL), "reserved");
	assert_refused(shunt_signal_wait(end->worker, (uint64_t *)((char *)memory + 4), 1, 0),
		       "not aligned");
	pair_settle(pair);
	assert_true(bytes_all_equal(memory, sizeof(memory), 0));
}

static void verbs_refuse_missing_handles_and_outputs(void **state)
{
	struct shunt_device_attr flags = { .flags = UNKNOWN_FLAG };
	struct shunt_ib_address ib = { .size = sizeof(ib) };
	struct shunt_device *device;
	struct shunt_pd *pd;

	assert_refused(shunt_device_list_create(NULL, NULL), "place for the device list");
	assert_refused(shunt_device_list_skipped(NULL, 0, NULL, NULL), "list is NULL");
	assert_refused(shunt_device_open(NULL, NULL, NULL, NULL), "place for the device");
	assert_refused(shunt_device_open(NULL, NULL, &flags, &device), "0x40000000");
	assert_refused(shunt_ib_address_read(NULL, &ib), "NULL");
	assert_refused(shunt_ib_address_build(&ib, NULL), "place for the address");

	assert_ok(shunt_device_open(NULL, NULL, NULL, &device));
	assert_refused(shunt_pd_create(device, NULL), "place for the PD");
	assert_refused(shunt_cq_create(device, NULL, NULL), "place for the CQ");
	assert_ok(shunt_pd_create(device, &pd));
	assert_refused(shunt_mr_register(pd, &ib, sizeof(ib), 0, NULL), "place for the MR");
	assert_refused(shunt_srq_create(pd, NULL, NULL), "place for the SRQ");
	assert_refused(shunt_qp_create(pd, NULL, NULL), "place for the QP");
	/* These would be busy if any of that had been made. */
	assert_ok(shunt_pd_destroy(pd));
	assert_ok(shunt_device_close(device));
}

static void topologies_and_traces_refuse_bad_attributes(void **state)
{
	struct shunt_topo_attr flags = { .flags = UNKNOWN_FLAG };
	struct shunt_topo_attr offline = { .flags = SHUNT_TOPO_OFFLINE };
	struct shunt_trace_attr trace = { .flags = UNKNOWN_FLAG, .buffer_bytes = TEST_MIB };
	struct shunt_topo *topo;

	assert_refused(shunt_topo_create(NULL, NULL), "place for the new topology");
	assert_refused(shunt_topo_create(&flags, &topo), "0x40000000");
	assert_refused(shunt_topo_create(&offline, &topo), "needs a file");
	assert_refused(shunt_topo_nearest(NULL, NULL), "topology is NULL");
	assert_refused(shunt_topo_write(NULL, SHUNT_TOPO_JSON, stdout), "is NULL");
	assert_refused(shunt_trace_open("/dev/null", &trace), "0x40000000");
	trace.flags = 0;
	assert_refused(shunt_trace_open("/dev/null", &trace), "regular file");
}

static void destroying_null_does_nothing(void **state)
{
	shunt_channel_close(NULL);
	shunt_context_destroy(NULL);
	shunt_device_list_destroy(NULL);
	shunt_layout_destroy(NULL);
	shunt_remote_close(NULL);
	shunt_snapshot_destroy(NULL);
	shunt_topo_destroy(NULL);
	shunt_transfer_destroy(NULL);
	shunt_worker_destroy(NULL);
	assert_ok(shunt_cq_destroy(NULL));
	assert_ok(shunt_device_close(NULL));
	assert_ok(shunt_hub_destroy(NULL, 0));
	assert_ok(shunt_job_leave(NULL, 0));
	assert_ok(shunt_mr_deregister(NULL));
	assert_ok(shunt_pd_destroy(NULL));
	assert_ok(shunt_peer_close(NULL, 0));
	assert_ok(shunt_qp_destroy(NULL));
	assert_ok(shunt_segment_destroy(NULL, 0));
	assert_ok(shunt_srq_destroy(NULL));
	assert_ok(shunt_window_destroy(NULL, 0));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_context_refuses_bad_attributes),
		pair_test(the_transport_refuses_missing_outputs),
		pair_test(refused_one_sided_calls_write_nothing),
		cmocka_unit_test(verbs_refuse_missing_handles_and_outputs),
		cmocka_unit_test(topologies_and_traces_refuse_bad_attributes),
		cmocka_unit_test(destroying_null_does_nothing),
	};

	return run_selected_tests(tests, argc, argv);
}
