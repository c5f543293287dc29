// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The ring and its QPs, between threads, so that ThreadSanitizer can judge the barriers. */
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

#include "hca/common/ring_qp.h"
#include "support/unit.h"

#define SMALL_RING (64 * KIB)
#define LARGE_RING (512 * KIB)

/* What a plug-in would supply. */
struct side {
	struct ring_set set;
	struct ring_qp qp;
	struct side *other;
	int bell;
	sem_t wake_up;
	void *area;
};

struct sides {
	struct side producer, consumer;
	size_t count;
	/* If not 0, the producer narrows its ring whenever it can, and sends nothing longer. */
	uint32_t narrow_length;
};

static void ring_bell(struct ring_qp *qp)
{
	struct side *other = container_of(qp, struct side, qp)->other;

	__atomic_store_n(&other->bell, 1, __ATOMIC_SEQ_CST);
	sem_post(&other->wake_up);
}

static void open_sides(struct sides *sides, size_t bytes)
{
	struct side *both[] = { &sides->producer, &sides->consumer };

	for (int i = 0; i < 2; i++) {
		*both[i] = (struct side){ .other = both[!i] };
		both[i]->area = aligned_alloc(4096, RING_CONTROL_BYTES + bytes);
		require(both[i]->area);
		memset(both[i]->area, 0, RING_CONTROL_BYTES + bytes);
		sem_init(&both[i]->wake_up, 0, 0);
		ring_set_init(&both[i]->set, ring_bell);
		ring_qp_init(&both[i]->qp, &both[i]->set, bytes);
	}
	for (int i = 0; i < 2; i++)
		ring_qp_start(&both[i]->qp, both[i]->area, both[!i]->area, 2 * i - 1);
}

static void close_sides(struct sides *sides)
{
	ring_qp_destroy(&sides->producer.qp);
	ring_qp_destroy(&sides->consumer.qp);
	free(sides->producer.area);
	free(sides->consumer.area);
}

static int poll_side(struct side *side)
{
	struct shunt_hca_qp *ready;

	if (__atomic_exchange_n(&side->bell, 0, __ATOMIC_SEQ_CST))
		ring_qp_wake(&side->qp);
	return ring_set_poll(&side->set, &ready, 1);
}

/* Sleeps as soon as it can, so that a missed bell is a timeout. */
static void await_news(struct side *side)
{
	struct timespec deadline;

	if (poll_side(side) || ring_set_arm(&side->set))
		return;
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += TEST_TIMEOUT_MS / 1000;
	require(!sem_timedwait(&side->wake_up, &deadline));
}

/* Runs of short messages, and runs of all lengths. */
static uint32_t length_of(uint64_t number, uint32_t longest)
{
	uint64_t seed = number, dice = test_random(&seed);

	if (number / 2000 % 3)
		return dice % 57;
	return dice % 16 ? dice / 16 % 300 : dice / 16 % (longest + 1);
}

static void ignore_widening(struct ring_qp *qp)
{
}

/* As shm does after a pause. */
static void narrow(struct side *side)
{
	struct ring_producer *ring = &side->qp.tx;
	struct ring_span live;

	side->set.widened = ignore_widening;
	ring->long_at = 0;
	if (!ring_narrow(ring, &live))
		return;
	if (live.start < live.end) {
		memset(ring->data, 0, live.start);
		memset(ring->data + live.end, 0, ring->mask + 1 - live.end);
	} else {
		memset(ring->data + live.end, 0, live.start - live.end);
	}
}

static void *produce(void *arg)
{
	struct sides *sides = arg;
	struct shunt_hca_qp *qp = &sides->producer.qp.base;

	for (uint64_t number = 0; number < sides->count; number++) {
		uint32_t length = length_of(number, sides->narrow_length ?: qp->max_message);
		void *room;

		if (sides->narrow_length && !sides->producer.qp.tx.is_narrow && !(number % 64))
			narrow(&sides->producer);
		while (!(room = ring_qp_reserve(qp, length)))
			await_news(&sides->producer);
		pattern_fill(room, length, number);
		ring_qp_commit(qp, length);
	}
	return NULL;
}

static void stream(size_t bytes, size_t count, uint32_t narrow_length)
{
	struct sides sides = { .count = count, .narrow_length = narrow_length };
	struct shunt_hca_qp *qp = &sides.consumer.qp.base;
	pthread_t producer;

	open_sides(&sides, bytes);
	assert_ok(pthread_create(&producer, NULL, produce, &sides));
	for (uint64_t number = 0; number < sides.count; number++) {
		const void *message;
		uint32_t length;

		while (!(message = ring_qp_peek(qp, &length)))
			await_news(&sides.consumer);
		require(length == length_of(number, narrow_length ?: qp->max_message));
		require(pattern_matches(message, length, number));
		ring_qp_release(qp);
	}
	assert_ok(pthread_join(producer, NULL));
	close_sides(&sides);
}

static void messages_of_all_lengths_arrive_whole_and_in_order(void **state)
{
	for (size_t bytes = SMALL_RING; bytes <= LARGE_RING; bytes *= 8)
		stream(bytes, test_count(200000, 10000000), 0);
}

static void narrowing_and_widening_lose_no_message(void **state)
{
	stream(LARGE_RING, test_count(50000, 5000000), RING_NARROW_BYTES + KIB);
}

/* Fills each line of a message with the header that the line will have a lap later. */
static void forge_headers(const struct ring_producer *ring, uint64_t *payload, uint32_t length)
{
	for (uint64_t at = CACHE_LINE; at + RING_HEADER_BYTES <= length + RING_HEADER_BYTES;
	     at += CACHE_LINE)
		payload[at / sizeof(uint64_t) - 1] =
			ring_stamp(ring->head + at + ring->mask + 1) | 8;
}

static void old_payload_never_passes_for_a_message(void **state)
{
	for (size_t bytes = SMALL_RING; bytes <= LARGE_RING; bytes *= 8) {
		struct sides sides;
		struct shunt_hca_qp *tx = &sides.producer.qp.base, *rx = &sides.consumer.qp.base;

		open_sides(&sides, bytes);
		for (uint64_t number = 0; number < 50000; number++) {
			uint32_t length = length_of(number, tx->max_message), found;
			uint64_t *room = ring_qp_reserve(tx, length);

			require(room);
			forge_headers(&sides.producer.qp.tx, room, length);
			/* A reservation that lapses leaves its bytes behind too. */
			if (number % 7) {
				ring_qp_commit(tx, length);
				require(ring_qp_peek(rx, &found) && found == length);
				ring_qp_release(rx);
			}
			assert_null(ring_qp_peek(rx, &found));
		}
		close_sides(&sides);
	}
}

static void old_payload_in_lines_that_a_narrow_lap_skipped_is_no_message(void **state)
{
	struct sides sides;
	struct shunt_hca_qp *tx = &sides.producer.qp.base, *rx = &sides.consumer.qp.base;
	struct ring_producer *ring = &sides.producer.qp.tx;
	uint32_t found;
	uint64_t *room;

	open_sides(&sides, LARGE_RING);
	narrow(&sides.producer);
	/* The first lap leaves a header of the third, at 20 KiB. */
	assert_present(room = ring_qp_reserve(tx, 30 * KIB));
	room[20 * KIB / sizeof(*room) - 1] = ring_stamp(2 * LARGE_RING + 20 * KIB) | 8;
	ring_qp_commit(tx, 30 * KIB);
	while (ring->head < 2 * LARGE_RING + 24 * KIB) {
		if (ring_qp_peek(rx, &found))
			ring_qp_release(rx);
		assert_null(ring_qp_peek(rx, &found));
		if (ring->head < 2 * LARGE_RING && (ring->head & ring->mask) >= 16 * KIB) {
			assert_null(ring_qp_reserve(tx, 32 * KIB));
		} else {
			assert_present(ring_qp_reserve(tx, 8));
			ring_qp_commit(tx, 8);
		}
	}
	close_sides(&sides);
}

static void short_messages_leave_most_of_the_ring_untouched(void **state)
{
	const size_t touched = RING_CONTROL_BYTES + RING_HOT_BYTES + RING_LONG_RECORD + CACHE_LINE;
	struct sides sides;
	uint32_t length;

	open_sides(&sides, LARGE_RING);
	for (uint32_t number = 0; number < 20000; number++) {
		void *room = ring_qp_reserve(&sides.producer.qp.base, number % 8192);

		require(room);
		memset(room, 1, number % 8192);
		ring_qp_commit(&sides.producer.qp.base, number % 8192);
		require(ring_qp_peek(&sides.consumer.qp.base, &length));
		ring_qp_release(&sides.consumer.qp.base);
	}
	assert_true(bytes_all_equal((char *)sides.producer.area + touched,
				    RING_CONTROL_BYTES + LARGE_RING - touched, 0));
	close_sides(&sides);
}

static void forged_lengths_never_lead_outside_the_ring(void **state)
{
	uint64_t seed = 0;
	int broken = 0;

	for (int round = 0; round < 2000; round++) {
		struct sides sides;
		struct ring_consumer *rx = &sides.consumer.qp.rx;
		const char *message;
		uint32_t length;

		open_sides(&sides, SMALL_RING);
		do {
			*ring_line(rx->data, rx->mask, rx->tail) =
				ring_stamp(rx->tail) | test_random(&seed) % 17000;
			message = ring_qp_peek(&sides.consumer.qp.base, &length);
			require(!message || message + length <= rx->data + SMALL_RING);
			ring_qp_release(&sides.consumer.qp.base);
		} while (message);
		broken += sides.consumer.qp.base.status == -EPROTO;
		close_sides(&sides);
	}
	assert_int_equal(broken, 2000);
}

static void end_is_told_after_the_last_message(void **state)
{
	struct sides sides;
	struct side *consumer = &sides.consumer;
	uint32_t length;

	open_sides(&sides, SMALL_RING);
	assert_present(ring_qp_reserve(&sides.producer.qp.base, 0));
	ring_qp_commit(&sides.producer.qp.base, 0);
	assert_false(ring_qp_abandoned(&consumer->qp.base));
	ring_qp_end(&consumer->qp, -ECONNRESET);
	assert_true(ring_qp_abandoned(&consumer->qp.base));
	assert_result(poll_side(consumer), 1);
	assert_ok(consumer->qp.base.status);
	assert_present(ring_qp_peek(&consumer->qp.base, &length));
	ring_qp_release(&consumer->qp.base);
	assert_result(poll_side(consumer), 1);
	assert_result(consumer->qp.base.status, -ECONNRESET);
	assert_result(poll_side(consumer), 0);
	close_sides(&sides);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(messages_of_all_lengths_arrive_whole_and_in_order),
		cmocka_unit_test(narrowing_and_widening_lose_no_message),
		cmocka_unit_test(old_payload_in_lines_that_a_narrow_lap_skipped_is_no_message),
		cmocka_unit_test(old_payload_never_passes_for_a_message),
		cmocka_unit_test(short_messages_leave_most_of_the_ring_untouched),
		cmocka_unit_test(forged_lengths_never_lead_outside_the_ring),
		cmocka_unit_test(end_is_told_after_the_last_message),
	};

	return run_selected_tests(tests, argc, argv);
}
