// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * That no byte from the broker or from loop is a leftover. Debian's kernels clear every page that
 * they give out, so only the debug kernel would show a page that the modules had not cleared.
 */
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "guest/raw/loop.h"

#define LEFTOVER 0xa5
#define ROUNDS 4

struct mappings {
	struct end end;
	uint8_t *send_ring, *receive_ring;
	size_t ring_bytes;
};

/* Linked to itself, with all of it mapped. */
static struct mappings map_everything(void)
{
	struct mappings all = { .end = end_open() };
	struct end *end = &all.end;

	require(!end_name(end, end->layout.address));
	require(!broker_ops.ci_data_out(end->broker, end->qp, BLOB(end->layout)));
	all.send_ring = end_map(end, end->layout.send_ring);
	all.receive_ring = end_map(end, end->layout.receive_ring);
	all.ring_bytes = end->layout.send_ring.length;
	return all;
}

/* The pages that are freed last are the next to be given out. */
static void soil_and_free(struct mappings *all)
{
	memset(all->end.cq, LEFTOVER, PAGE);
	memset(all->end.queue, LEFTOVER, PAGE);
	memset(all->send_ring, LEFTOVER, all->ring_bytes);
	munmap(all->send_ring, all->ring_bytes);
	munmap(all->receive_ring, all->ring_bytes);
	end_close(&all->end);
	munmap(pages_filled(TEST_MIB, LEFTOVER), TEST_MIB);
}

static void test_fresh_mappings_hold_only_what_the_abi_says(void **state)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct mappings all = map_everything();
		struct shunt_loop_cq *cq = all.end.cq;

		cq->alive = cq->summary = cq->marks[SLOT / 64] = all.end.queue->state = 0;
		assert_true(bytes_all_equal(cq, PAGE, 0));
		assert_true(bytes_all_equal(all.end.queue, PAGE, 0));
		assert_true(bytes_all_equal(all.receive_ring, all.ring_bytes, 0));
		soil_and_free(&all);
	}
}

static void test_revoked_mappings_hold_zeros_or_their_own_bytes(void **state)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct mappings all = map_everything(), other = map_everything();

		pattern_fill(all.send_ring, all.ring_bytes, round);
		assert_ok(broker_ops.destroy(all.end.broker, all.end.qp));
		soil_and_free(&other);
		assert_true(bytes_all_equal(all.end.queue, PAGE, 0));
		assert_true(pattern_matches(all.send_ring, all.ring_bytes, round));
		assert_true(pattern_matches(all.receive_ring, all.ring_bytes, round));
		soil_and_free(&all);
	}
}

static void assert_padded_with_zeros(const char *text, size_t room)
{
	size_t length = strnlen(text, room);

	assert_true(length < room && bytes_all_equal(text + length, room - length, 0));
}

static void test_names_and_reasons_are_padded_with_zeros(void **state)
{
	char why[SHUNT_ABI_WHY_MAX];
	struct shunt_abi_call call = { .kind = SHUNT_OBJECT_CONTEXT, .why = (uintptr_t)why };
	int fd = broker_dial(SHUNT_BROKER_ABI);
	struct shunt_abi_hca hca;

	memset(&hca, LEFTOVER, sizeof(hca));
	hca.id = 0;
	assert_ok(ioctl(fd, SHUNT_IOC_NEXT_HCA, &hca));
	assert_padded_with_zeros(hca.name, sizeof(hca.name));
	assert_padded_with_zeros(hca.driver, sizeof(hca.driver));
	assert_padded_with_zeros(hca.bus_id, sizeof(hca.bus_id));
	assert_padded_with_zeros(hca.unusable, sizeof(hca.unusable));

	/* A long reason, and then a short one. */
	assert_true(ioctl(fd, SHUNT_IOC_CREATE, &call) && errno == ENODEV);
	assert_true(ioctl(fd, SHUNT_IOC_DESTROY, &call) && errno == ENOENT);
	assert_padded_with_zeros(why, sizeof(why));
	close(fd);
}

/* The input and the output share a buffer in the kernel. */
static void test_an_output_blob_ends_with_the_drivers_own_bytes(void **state)
{
	uint8_t in[SHUNT_BLOB_MAX], out[SHUNT_BLOB_MAX];
	struct end end = end_open();
	struct shunt_abi_call call = { .handle = end.qp,
				       .in = { (uintptr_t)in, sizeof(in), 0 },
				       .out = { (uintptr_t)out, sizeof(out), 0 } };

	memset(in, LEFTOVER, sizeof(in));
	memset(out, 1, sizeof(out));
	assert_ok(ioctl(broker_ops.event_fd(end.broker), SHUNT_IOC_DATA_OUT, &call));
	assert_int_equal(call.out.length, sizeof(end.layout));
	assert_memory_equal(out, &end.layout, sizeof(end.layout));
	assert_true(bytes_all_equal(&end.layout.receive_ring, sizeof(struct shunt_loop_area), 0));
	assert_true(bytes_all_equal(out + call.out.length, sizeof(out) - call.out.length, 1));
	end_close(&end);
}

static void test_a_refused_atomic_returns_no_value(void **state)
{
	uint8_t *page = pages_filled(PAGE, LEFTOVER);
	struct region region;
	struct end a, b;

	link_ends(&a, &b);
	region = registered(&b, page, PAGE, SHUNT_LOOP_REMOTE_WRITE);
	a.cq->old_value = 1;
	assert_result(transfer(&a, SHUNT_LOOP_COMPARE_SWAP, NULL, 0, region, 0), -EACCES);
	assert_int_equal(a.cq->old_value, 0);
	end_close(&a);
	end_close(&b);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_fresh_mappings_hold_only_what_the_abi_says),
		cmocka_unit_test(test_revoked_mappings_hold_zeros_or_their_own_bytes),
		cmocka_unit_test(test_names_and_reasons_are_padded_with_zeros),
		cmocka_unit_test(test_an_output_blob_ends_with_the_drivers_own_bytes),
		cmocka_unit_test(test_a_refused_atomic_returns_no_value),
	};

	return run_guest_tests(tests, argc, argv);
}
