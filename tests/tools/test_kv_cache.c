// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The KV cache example, which checks every byte itself. */
#include "tools/program.h"

static struct program program;

static void assert_verified(const char *where)
{
	assert_says(program.out, "the decoder has restarted");
	assert_says(program.out, "verified 4 sequences of 512 blocks");
	assert_says(program.out, where);
}

static void moves_host_memory_to_a_decoder_that_restarts(void **state)
{
	program_run(&program, 0, "CUDA_VISIBLE_DEVICES= SHUNT_PLUGINS=shm examples/kv_cache");
	assert_verified("in host memory, over shm");
	program_run(&program, 0, "CUDA_VISIBLE_DEVICES= SHUNT_PLUGINS=tcp examples/kv_cache");
	assert_verified("in host memory, over tcp");
}

static void moves_gpu_memory_to_a_decoder_that_restarts(void **state)
{
	program_run(&program, 0, WITH_GPUS "SHUNT_PLUGINS=shm SHUNT_STRICT=on examples/kv_cache",
		    build_folder());
	assert_verified("in GPU memory, over shm");
	program_run(&program, 0, WITH_GPUS "SHUNT_PLUGINS=tcp examples/kv_cache", build_folder());
	assert_verified("in GPU memory, over tcp");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(moves_host_memory_to_a_decoder_that_restarts),
		cmocka_unit_test(moves_gpu_memory_to_a_decoder_that_restarts),
	};

	return run_selected_tests(tests, argc, argv);
}
