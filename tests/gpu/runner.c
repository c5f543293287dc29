// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Runs GPU tests in fresh processes, and prints TAP. */
#include "gpu/runner.h"

#include <fnmatch.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "connectx/controls.h"
#include "gpu/driver.h"
#include "support/hosts.h"
#include "transport/pins.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum gpu_state {
	GPU_READY,
	GPU_ABSENT = 77,
	GPU_UNDER_MPS
};

struct job {
	const struct gpu_test *test;
	int rank;
	int ends[2];
};

const char *gpu_test_network = "";
bool gpu_test_under_mps;

void gpu_test_check_leaks(void)
{
#ifdef __SANITIZE_ADDRESS__
	require(driver_is_real || !__lsan_do_recoverable_leak_check());
#endif
}

static void choose_network(void)
{
	if (!strcmp(gpu_test_network, "fakenic"))
		fakenic_choose();
	else if (gpu_test_network[0])
		require(!setenv("SHUNT_PLUGINS", gpu_test_network, 1) &&
			!setenv("SHUNT_NICS", connectx() ? CONNECTX_DEVICE ",lo" : "lo", 1));
}

static void run_rank(int socket, void *arg)
{
	const struct job *job = arg;

	alarm(TEST_TIMEOUT_MS / 1000);
	close(job->ends[!job->rank]);
	require(driver_load());
	require(!connectx() || !setenv("SHUNT_RDMA", "fallback=0", 0));
	choose_network();
	job->test->body(job->rank, job->ends[job->rank]);
	if (!(job->test->flags & TEST_CONTAINERS))
		gpu_test_check_leaks();
}

static bool run_test(const struct gpu_test *test)
{
	int count = test->flags & TEST_PAIR ? 2 : 1;
	struct job job = { .test = test };
	struct child ranks[2];
	bool passed = true;

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, job.ends));
	for (job.rank = 0; job.rank < count; job.rank++)
		ranks[job.rank] = child_start(run_rank, &job);
	close(job.ends[0]);
	close(job.ends[1]);
	for (int rank = 0; rank < count; rank++) {
		int expected = rank == 1 && test->flags & TEST_KILLS ? 128 + SIGKILL : 0;
		int status = child_finish(&ranks[rank]);

		if (status != expected) {
			printf("# rank %d ended with status %d\n", rank, status);
			passed = false;
		}
	}
	return passed;
}

static void look_for_gpu(int socket, void *unused)
{
	struct shunt_gpu_info info = { .size = sizeof(info) };
	int under_mps = 0;

	if (shunt_gpu_query(0, &info)) {
		printf("1..0 # SKIP %s\n", shunt_last_error());
		fflush(NULL);
		_exit(GPU_ABSENT);
	}
	require(driver_load());
	cu.cuDeviceGetAttribute(&under_mps, CUDA_DEVICE_UNDER_MPS, 0);
	if (under_mps || getenv("CUDA_MPS_PIPE_DIRECTORY"))
		_exit(GPU_UNDER_MPS);
}

static void try_unsharing(int socket, void *unused)
{
	_exit(!unshare_somehow(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNET));
}

static bool may_make_containers(void)
{
	struct child scout = child_start(try_unsharing, NULL);

	return !child_finish(&scout);
}

static const char *reason_to_skip(const struct gpu_test *test, int state)
{
	if (driver_is_real && test->flags & TEST_DOUBLE_ONLY)
		return "it needs the test double of libcuda";
	if (!driver_is_real && test->flags & TEST_REAL_ONLY)
		return "it needs a GPU; run `make check-gpu`";
	if (state == GPU_UNDER_MPS && test->flags & TEST_KILLS)
		return "killing an MPS client can disturb the others";
	if (test->flags & TEST_CONTAINERS && !may_make_containers())
		return "this user may not make namespaces";
	return NULL;
}

struct tally {
	const char *pattern;
	int state, number, failures;
};

static void run_and_report(struct tally *tally, const struct gpu_test *test, const char *network)
{
	const char *skip = reason_to_skip(test, tally->state);
	uint64_t start = test_now_ms();
	char name[128];
	bool passed;

	snprintf(name, sizeof(name), "%s%s%s", test->name, network[0] ? "@" : "", network);
	if (fnmatch(tally->pattern, name, 0))
		return;
	gpu_test_network = network;
	passed = skip || run_test(test);
	tally->failures += !passed;
	printf("%s %d - %s", passed ? "ok" : "not ok", ++tally->number, name);
	if (skip)
		printf(" # SKIP %s\n", skip);
	else
		printf(" (%llu ms)\n", (unsigned long long)(test_now_ms() - start));
}

/* With the model preloaded: the tests for networks or, in a program that marks none, all. */
static void run_on_connectx(struct tally *tally, const struct gpu_test *tests, size_t count)
{
	static const char *const plugins[] = { "ibverbs", "mlx5" };
	unsigned int wanted = 0;

	for (size_t i = 0; i < count; i++)
		wanted |= tests[i].flags & TEST_ON_NETWORKS;
	for (size_t i = 0; i < count; i++)
		for (size_t j = 0; j < 2 && (tests[i].flags & wanted) == wanted; j++)
			run_and_report(tally, &tests[i], plugins[j]);
}

static void run_on_host(struct tally *tally, const struct gpu_test *tests, size_t count)
{
	for (const struct gpu_test *test = tests; test < tests + count; test++) {
		run_and_report(tally, test, "");
		if (!(test->flags & TEST_ON_NETWORKS))
			continue;
		run_and_report(tally, test, "tcp");
		if (!driver_is_real && !(test->flags & TEST_REAL_ONLY))
			run_and_report(tally, test, "fakenic");
	}
}

int gpu_tests_run(const struct gpu_test *tests, size_t count, int argc, char **argv)
{
	struct tally tally = { .state = GPU_READY };

	driver_is_real = argc > 1 && !strcmp(argv[1], "--real");
	tally.pattern = argc > 1 + driver_is_real ? argv[1 + driver_is_real] : "*";
	if (driver_is_real) {
		struct child scout = child_start(look_for_gpu, NULL);

		tally.state = child_finish(&scout);
		if (tally.state != GPU_READY && tally.state != GPU_UNDER_MPS)
			return tally.state != GPU_ABSENT;
		gpu_test_under_mps = tally.state == GPU_UNDER_MPS;
	} else {
		unsetenv("CUDA_VISIBLE_DEVICES");
	}
	(connectx() ? run_on_connectx : run_on_host)(&tally, tests, count);
	printf("1..%d\n", tally.number);
	return tally.failures || !tally.number;
}
