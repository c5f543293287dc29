/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Runs GPU tests, on the test double of libcuda or with --real on a GPU, and prints TAP. Each
 * test gets fresh processes, since a driver that has started does not survive fork().
 */
#ifndef TESTS_GPU_RUNNER_H
#define TESTS_GPU_RUNNER_H

#include <errno.h>
#include <shunt/shunt.h>
#include <string.h>

#include "support/support.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Two processes run the body, joined by `socket`. */
#define TEST_PAIR (1u << 0)
/* It needs several GPUs, or the double's controls. */
#define TEST_DOUBLE_ONLY (1u << 1)
/* It needs more memory than the double may take. */
#define TEST_REAL_ONLY (1u << 2)
/* Rank 1 ends by SIGKILL, which under MPS can take other clients with it. List these last. */
#define TEST_KILLS (1u << 3)
/* It makes namespaces, and its last process is in another one. */
#define TEST_CONTAINERS (1u << 4)
/* It runs again as NAME@tcp and, on the double, as NAME@fakenic: a model of a GPUDirect NIC. */
#define TEST_ON_NETWORKS (1u << 5)

/* The plug-in of such a run, and otherwise "". */
extern const char *gpu_test_network;
extern bool gpu_test_under_mps;

/* For a process that a test has forked, before it ends. */
void gpu_test_check_leaks(void);

struct gpu_test {
	const char *name;
	void (*body)(int rank, int socket);
	unsigned int flags;
};

/* clang-format off */
#define GPU_TEST(body, flags) { #body, body, flags }
/* clang-format on */

/*
 * Arguments: [--real] [PATTERN]. With the model ConnectX loaded, tests run only as NAME@ibverbs and
 * NAME@mlx5: those that are TEST_ON_NETWORKS, or all if none is.
 */
int gpu_tests_run(const struct gpu_test *tests, size_t count, int argc, char **argv);

#define require_error(call, error, words) \
	require((call) == (error) && strstr(shunt_last_error(), words))

#ifdef __cplusplus
}
#endif

#endif
