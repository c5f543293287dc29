// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a snapshot says of workers, peers and operations. Here a process looks at itself. */
#include <pthread.h>
#include <shunt/am.h>
#include <shunt/batch.h>
#include <shunt/job.h>
#include <unistd.h>

#include "observe/snapshots.h"

#define HANDLER 7

static _Alignas(uint64_t) char out[LONG_BYTES], in[LONG_BYTES];

static void exchange(struct pair *pair, void *to, const void *from, size_t length)
{
	struct shunt_request *receiving = start_recv(&pair->b, to, length, 1);
	struct shunt_request *sending = start_send(&pair->a, from, length, 1);

	assert_ok(pair_wait(pair, &receiving, NULL));
	assert_ok(pair_wait(pair, &sending, NULL));
}

static void assert_traffic(const char *kind, enum shunt_protocol protocol, uint64_t count,
			   uint64_t bytes)
{
	assert_int_equal(seen_traffic(kind, protocol).count, count);
	assert_int_equal(seen_traffic(kind, protocol).bytes, bytes);
}

static void names_peers_and_their_devices(void **state)
{
	look_at(getpid());
	for (int i = 0; i < 2; i++) {
		struct shunt_stat_peer peer = seen_peer(i);

		assert_ok(peer.status);
		assert_int_equal(peer.worker, seen_worker(i).worker);
		assert_int_equal(peer.id, seen_worker(1 - i).id);
		assert_int_equal(peer.pid, getpid());
		assert_int_equal(peer.rank, -1);
		assert_string_equal(peer.plugin, "shm");
		assert_string_equal(peer.device, "shm0");
	}
}

static int gather_alone(void *arg, const void *own, void *all, size_t length, int timeout_ms)
{
	memcpy(all, own, length);
	return 0;
}

static void names_a_peers_rank(void **state)
{
	struct shunt_job_attr attr = { .size = sizeof(attr),
				       .allgather = gather_alone,
				       .ranks = 1 };
	struct shunt_job *job;
	struct end end;

	end_open(&end, NULL);
	assert_ok(shunt_job_join(end.worker, &attr, TEST_TIMEOUT_MS, &job));
	assert_ok(shunt_job_peer(job, 0, &end.peer));
	look_at(getpid());
	assert_int_equal(seen_peer(0).rank, 0);
	assert_ok(shunt_job_leave(job, TEST_TIMEOUT_MS));
	end_close(&end);
}

static void counts_traffic_by_protocol(void **state)
{
	struct pair *pair = *state;
	void *shared = buffer_new(&pair->a, LONG_BYTES, true);

	for (int i = 0; i < 100; i++)
		exchange(pair, in, out, 8);
	exchange(pair, in, out, EAGER_BYTES);
	exchange(pair, in, out, LONG_BYTES);
	exchange(pair, in, shared, LONG_BYTES);
	exchange(pair, in, shared, LONG_BYTES);
	look_at(getpid());
	for (int i = 0; i < 2; i++) {
		const char *kind = i ? "send" : "receive";

		assert_traffic(kind, SHUNT_PROTOCOL_EAGER, 101, 800 + EAGER_BYTES);
		assert_traffic(kind, SHUNT_PROTOCOL_STREAM, 1, LONG_BYTES);
		assert_traffic(kind, SHUNT_PROTOCOL_MAPPED, 2, 2 * LONG_BYTES);
		assert_int_equal(seen_worker(i).pending + seen_worker(i).uncollected, 0);
	}
}

static void shows_a_mismatch_of_tags(void **state)
{
	struct pair *pair = *state;
	struct shunt_request *receiving = start_recv(&pair->b, in, 8, 5);

	for (int tag = 6; tag < 9; tag++)
		assert_null(start_send(&pair->a, out, 8, tag));
	pair_settle(pair);
	look_at(getpid());
	assert_int_equal(seen_operation(0).tag, 5);
	assert_int_equal(seen_operation(0).peer, seen_peer(1).peer);
	assert_string_equal(seen_operation(0).waits_for, "a matching message");
	assert_int_equal(seen_peer(1).pending, 1);
	assert_int_equal(seen_peer(1).unexpected_messages, 3);
	assert_int_equal(seen_peer(1).oldest_unexpected_tag, 6);

	assert_ok(finish(start_recv(&pair->b, in, 8, 6)));
	assert_ok(shunt_cancel(receiving));
	look_at(getpid());
	assert_int_equal(seen_peer(1).oldest_unexpected_tag, 7);
	assert_int_equal(seen_worker(1).unexpected_messages, 2);
	assert_int_equal(seen_worker(1).pending, 0);
	assert_int_equal(seen_worker(1).uncollected, 1);
}

/* So many take more than one segment of the arena. */
static void keeps_the_oldest_of_many(void **state)
{
	struct shunt_snapshot_attr attr = { sizeof(attr), 2 };
	struct shunt_stat_operation first = { .size = sizeof(first) }, second = first;
	struct pair *pair = *state;
	struct shunt_snapshot *snapshot;
	struct shunt_request *reused = start_recv(&pair->b, in, 8, 0);
	const size_t count = test_count(20000, 1000000);

	start_recv(&pair->b, in, 8, 1);
	test_sleep_us(50000);
	pair_settle(pair);
	assert_ok(shunt_cancel(reused));
	assert_result(finish(reused), -ECANCELED);
	start_recv(&pair->b, in, 8, 2);
	test_sleep_us(50000);
	pair_settle(pair);
	for (size_t i = 2; i < count; i++)
		start_recv(&pair->b, in, 8, 3);
	assert_ok(shunt_snapshot_create(getpid(), &attr, &snapshot));
	assert_ok(shunt_snapshot_operation(snapshot, 0, &first));
	assert_ok(shunt_snapshot_operation(snapshot, 1, &second));
	assert_result(shunt_snapshot_operation(snapshot, 2, &second), -ENOENT);
	shunt_snapshot_destroy(snapshot);
	assert_int_equal(first.tag, 1);
	assert_int_equal(second.tag, 2);
	assert_true(first.age_ns >= 80000000 && first.age_ns > second.age_ns);
	look_at(getpid());
	assert_int_equal(seen_worker(1).pending, count);
	assert_int_equal(seen_operation(count - 1).tag, 3);
}

static void shows_backpressure(void **state)
{
	struct shunt_context_attr attr = { .size = sizeof(attr),
					   .unexpected_bytes = 64 * TEST_KIB };
	struct pair pair;

	count_warnings();
	pair_open(&pair, &attr);
	for (int i = 0; i < 300; i++) {
		start_send(&pair.a, out, 8, i);
		pair_settle(&pair);
	}
	look_at(getpid());
	assert_contains(seen_operation_of("send").waits_for, "SHUNT_UNEXPECTED_BYTES");
	assert_int_equal(seen_fallback("backpressure").count,
			 end_stats(&pair.a).backpressure_stalls);
	assert_int_equal(seen_fallback("backpressure").peer, seen_peer(0).peer);
	pair_close(&pair);
}

static void shows_a_read_from_a_stalled_sender(void **state)
{
	struct pair *pair = *state;

	start_send(&pair->a, out, LONG_BYTES, 1);
	assert_ok(finish(start_recv(&pair->b, in, LONG_BYTES, 1)));
	look_at(getpid());
	assert_int_equal(seen_fallback("stalled-sender").count, 1);
	assert_contains(seen_fallback("stalled-sender").why, "no progress");
}

static void tells_why_a_peer_is_gone_until_it_is_closed(void **state)
{
	struct pair *pair = *state;
	struct shunt_stat_peer peer = { .size = sizeof(peer) };
	struct shunt_snapshot *snapshot;

	end_close(&pair->a);
	assert_result(pair_await_change(pair, pair->b.peer, 0), -ENOTCONN);
	look_at(getpid());
	assert_result(seen_peer(0).status, -ENOTCONN);
	assert_contains(seen_peer(0).why, "closed");
	assert_ok(shunt_peer_close(pair->b.peer, 0));
	assert_ok(shunt_snapshot_create(getpid(), NULL, &snapshot));
	assert_result(shunt_snapshot_peer(snapshot, 0, &peer), -ENOENT);
	shunt_snapshot_destroy(snapshot);
}

static void look_and_fetch(void *fetching, const struct shunt_am *message)
{
	look_at(getpid());
	assert_int_equal(seen_worker(1).handler, HANDLER);
	if (!message->payload)
		assert_ok(shunt_am_fetch(message, in, sizeof(in), NULL, fetching));
}

static void shows_active_messages(void **state)
{
	struct shunt_request *sending, *fetching, *flushing;
	struct pair *pair = *state;

	count_warnings();
	assert_ok(shunt_am_set_handler(pair->b.worker, HANDLER, look_and_fetch, &fetching));
	assert_ok(shunt_am_send(pair->a.peer, HANDLER, NULL, 0, out, 24, NULL, NULL));
	assert_ok(shunt_am_send(pair->a.peer, HANDLER, NULL, 0, out, LONG_BYTES, NULL, &sending));
	assert_ok(shunt_am_flush(pair->a.peer, &flushing));
	look_at(getpid());
	assert_int_equal(seen_operation_of("am-send").flags, SHUNT_STAT_HAS_HANDLER);
	assert_int_equal(seen_operation_of("am-send").handler, HANDLER);
	assert_contains(seen_operation_of("am-send").waits_for, "handlers");
	assert_contains(seen_operation_of("am-flush").waits_for, "handlers");

	assert_ok(pair_wait(pair, &sending, NULL));
	assert_ok(pair_wait(pair, &fetching, NULL));
	assert_ok(pair_wait(pair, &flushing, NULL));
	assert_ok(shunt_am_send(pair->a.peer, HANDLER + 1, NULL, 0, NULL, 0, NULL, NULL));
	pair_settle(pair);
	look_at(getpid());
	assert_int_equal(seen_worker(1).handler, -1);
	assert_traffic("am-send", SHUNT_PROTOCOL_EAGER, 2, 24);
	assert_traffic("am-send", SHUNT_PROTOCOL_STREAM, 1, LONG_BYTES);
	assert_traffic("am-receive", SHUNT_PROTOCOL_EAGER, 3, 24);
	assert_traffic("am-fetch", SHUNT_PROTOCOL_STREAM, 1, LONG_BYTES);
	assert_contains(seen_fallback("no-handler").why, "handler 8");
}

static void counts_one_sided_operations_through_a_mapping(void **state)
{
	struct pair *pair = *state;
	struct shunt_remote *remote =
		reach(pair, buffer_new(&pair->b, LONG_BYTES, true), LONG_BYTES);
	struct shunt_signal signal = { .size = sizeof(signal), .value = 1 };
	struct shunt_batch batch = { .size = sizeof(batch), .count = 3 };
	struct shunt_layout *layout;
	struct shunt_request *request;

	assert_ok(shunt_layout_create_strided(16, &(struct shunt_stride){ 3, 64 }, 1, &layout));
	batch.remote.layout = layout;
	assert_ok(shunt_put_batch(remote, 0, out, 48, &batch, NULL, NULL));
	assert_ok(shunt_put(remote, 8, out, 24, NULL, NULL));
	assert_ok(shunt_put(remote, 0, out, LONG_BYTES, NULL, NULL));
	assert_ok(shunt_get(remote, 8, in, 40, NULL, NULL));
	assert_ok(shunt_put_signal(remote, 8, out, 56, &signal, NULL, NULL));
	assert_ok(shunt_atomic(remote, 0, SHUNT_ATOMIC_ADD, 1, 0, NULL, NULL));
	assert_ok(shunt_rma_flush(pair->a.worker, pair->a.peer, &request));
	assert_ok(pair_wait(pair, &request, NULL));
	look_at(getpid());
	assert_traffic("put", SHUNT_PROTOCOL_MAPPED, 2, 24 + LONG_BYTES);
	assert_traffic("get", SHUNT_PROTOCOL_MAPPED, 1, 40);
	assert_traffic("put-signal", SHUNT_PROTOCOL_MAPPED, 1, 56);
	assert_traffic("atomic", SHUNT_PROTOCOL_MAPPED, 1, 8);
	assert_traffic("put-batch", SHUNT_PROTOCOL_MAPPED, 1, 48);
	shunt_layout_destroy(layout);
}

static void *await_request(void *request)
{
	require(!finish(request));
	return NULL;
}

static bool atomic_is_awaited(void)
{
	return seen_operation_of("atomic").flags & SHUNT_STAT_AWAITED;
}

/* Private memory takes the target's progress, and so far it makes none. */
static void shows_one_sided_operations_that_wait(void **state)
{
	struct pair *pair = *state;
	struct shunt_remote *remote = reach(pair, in, sizeof(in));
	struct shunt_request *adding, *flushing;
	pthread_t waiter;

	assert_ok(shunt_atomic(remote, 64, SHUNT_ATOMIC_ADD, 1, 0, NULL, &adding));
	assert_ok(shunt_rma_fence(pair->a.peer));
	assert_ok(shunt_put(remote, 128, out, 24, NULL, NULL));
	assert_ok(shunt_rma_flush(pair->a.worker, SHUNT_ANY_PEER, &flushing));
	assert_ok(pthread_create(&waiter, NULL, await_request, adding));
	look_until(getpid(), atomic_is_awaited);
	assert_int_equal(seen_worker(0).pending, 4);
	assert_int_equal(seen_peer(0).pending, 3);
	assert_int_equal(seen_operation_of("atomic").offset, 64);
	assert_contains(seen_operation_of("atomic").waits_for, "the target to make progress");
	assert_contains(seen_operation_of("fence").waits_for, "before a fence");
	assert_int_equal(seen_operation_of("put").flags, SHUNT_STAT_HAS_OFFSET);
	assert_int_equal(seen_operation_of("put").bytes, 24);
	assert_contains(seen_operation_of("put").waits_for, "earlier");
	assert_contains(seen_operation_of("flush").waits_for, "earlier");

	while (pthread_tryjoin_np(waiter, NULL))
		shunt_worker_wait(pair->b.worker, 1);
	assert_ok(pair_wait(pair, &flushing, NULL));
	look_at(getpid());
	assert_int_equal(seen_worker(0).pending + seen_worker(0).uncollected, 0);
	assert_traffic("atomic", SHUNT_PROTOCOL_STREAM, 1, 8);
	assert_traffic("served-word", SHUNT_PROTOCOL_STREAM, 1, 8);
}

static void shows_the_cause_before_what_it_holds_up(void **state)
{
	struct pair *pair = *state;
	struct shunt_remote *remote = reach(pair, in, sizeof(in));
	struct shunt_request *flushing;

	/* The later rounds reuse records, in another order. */
	for (int round = 0; round < 4; round++) {
		for (uint64_t i = 0; i < 20; i++) {
			assert_ok(shunt_put(remote, i, out, 1, NULL, NULL));
			assert_ok(shunt_rma_fence(pair->a.peer));
		}
		assert_ok(shunt_rma_flush(pair->a.worker, pair->a.peer, &flushing));
		look_at(getpid());
		assert_contains(seen_operation(0).waits_for, "the target to make progress");
		assert_ok(pair_wait(pair, &flushing, NULL));
	}
}

static uint64_t signal_word;

static void *await_signal(void *worker)
{
	require(!shunt_signal_wait(worker, &signal_word, 42, TEST_TIMEOUT_MS));
	return NULL;
}

static bool first_worker_waits(void)
{
	return seen_worker(0).flags & SHUNT_STAT_WAITING && seen_worker(0).pending;
}

static void shows_a_wait_for_a_signal(void **state)
{
	struct pair *pair = *state;
	pthread_t waiter;

	assert_ok(pthread_create(&waiter, NULL, await_signal, pair->a.worker));
	look_until(getpid(), first_worker_waits);
	__atomic_store_n(&signal_word, 42, __ATOMIC_RELEASE);
	assert_ok(pthread_join(waiter, NULL));
	assert_int_equal(seen_operation_of("signal-wait").flags,
			 SHUNT_STAT_AWAITED | SHUNT_STAT_HAS_VALUE);
	assert_int_equal(seen_operation_of("signal-wait").value, 42);
}

static void refuses_bad_arguments(void **state)
{
	struct shunt_stat_peer peer = { .size = sizeof(peer) };
	struct shunt_snapshot *snapshot;

	assert_result(shunt_snapshot_create(0, NULL, &snapshot), -EINVAL);
	assert_result(shunt_snapshot_create(getpid(), NULL, NULL), -EINVAL);
	assert_result(shunt_snapshot_peer(NULL, 0, &peer), -EINVAL);
	assert_ok(shunt_snapshot_create(getpid(), NULL, &snapshot));
	assert_result(shunt_snapshot_peer(snapshot, 0, NULL), -EINVAL);
	shunt_snapshot_destroy(snapshot);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(names_peers_and_their_devices),
		cmocka_unit_test(names_a_peers_rank),
		pair_test(counts_traffic_by_protocol),
		pair_test(shows_a_mismatch_of_tags),
		pair_test(keeps_the_oldest_of_many),
		cmocka_unit_test(shows_backpressure),
		pair_test(shows_a_read_from_a_stalled_sender),
		pair_test(tells_why_a_peer_is_gone_until_it_is_closed),
		pair_test(shows_active_messages),
		pair_test(counts_one_sided_operations_through_a_mapping),
		pair_test(shows_one_sided_operations_that_wait),
		pair_test(shows_the_cause_before_what_it_holds_up),
		pair_test(shows_a_wait_for_a_signal),
		pair_test(refuses_bad_arguments),
	};

	setenv("SHUNT_PLUGINS", "shm", 1);
	return run_selected_tests(tests, argc, argv);
}
