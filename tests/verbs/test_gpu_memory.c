// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Registering the memory of a GPU driver, here its test double. */
#include "gpu/driver.h"
#include "verbs/fixture.h"

static void gpu_memory_is_refused_by_a_device_that_cannot_reach_it(void **state)
{
	static const enum buffer_kind kinds[] = { BUFFER_CUDA_MALLOC, BUFFER_VMM, BUFFER_MANAGED };
	struct pair *pair = *state;

	if (tested->memory_kinds & (1u << SHUNT_MEMORY_DEVICE | 1u << SHUNT_MEMORY_MANAGED)) {
		print_message("The device registers GPU memory, which needs a real GPU.\n");
		skip();
	}
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct buffer buffer = buffer_create(NULL, kinds[i], CHUNK_BYTES);
		struct shunt_mr *mr = NULL;

		assert_result(shunt_mr_register(pair->a.pd, buffer.at + 8, 64, ALL_ACCESS, &mr),
			      -EOPNOTSUPP);
		assert_error_names("GPU memory");
		assert_error_names(tested->name);
		assert_null(mr);
		buffer_destroy(&buffer);
	}
}

static void pinned_host_memory_is_registered_and_used(void **state)
{
	struct buffer buffer = buffer_create(NULL, BUFFER_PINNED, 4 * TEST_KIB);
	struct pair *pair = *state;
	struct shunt_mr *mr;

	assert_ok(shunt_mr_register(pair->b.pd, buffer.at, buffer.length, ALL_ACCESS, &mr));
	pattern_fill(pair->a.buffer.bytes, buffer.length, 1);
	post(pair->a.qp, SHUNT_WR_WRITE, 0, region_sge(&pair->a.buffer, 0, buffer.length),
	     (struct target){ (uintptr_t)buffer.at, shunt_mr_rkey(mr) });
	expect_sent(&pair->a, 0);
	assert_true(pattern_matches(buffer.at, buffer.length, 1));
	assert_ok(shunt_mr_deregister(mr));
	buffer_destroy(&buffer);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(gpu_memory_is_refused_by_a_device_that_cannot_reach_it),
		pair_test(pinned_host_memory_is_registered_and_used),
	};

	require(driver_load());
	gpu_select(0);
	return run_on_each_device(tests, argc, argv);
}
