// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Telling launchers apart, jobs of one, and bad input. */
#include <stdio.h>

#include "job/fixture.h"

#define MASTER "MASTER_ADDR=127.0.0.1 MASTER_PORT=ours "

static struct rank self = { .size = 1 };
static int port;

static int open_worker(void **state)
{
	forget_launchers(state);
	rank_open(&self);
	return 0;
}

static int close_worker(void **state)
{
	shunt_context_destroy(self.context);
	return 0;
}

/* Takes NAME=VALUE words. The context is new, because it reads some settings at its creation. */
static int join_with(const char *variables, struct shunt_job **job)
{
	char words[256], *rest = words;

	forget_launchers(NULL);
	snprintf(words, sizeof(words), "%s", variables);
	while (rest && *rest) {
		char *name = strsep(&rest, "="), *value = strsep(&rest, " ");

		if (!strcmp(value, "ours"))
			set_number(name, port);
		else
			setenv(name, value, 1);
	}
	shunt_context_destroy(self.context);
	rank_open(&self);
	return shunt_job_join(self.worker, NULL, TEST_TIMEOUT_MS, job);
}

static void a_process_on_its_own_is_a_job_of_one(void **state)
{
	static const char *const alone[] = {
		"",
		"RANK=0 WORLD_SIZE=1",
		MASTER,
		"PMI_RANK=0 PMI_SIZE=1",
		"SLURM_NTASKS=8 SLURM_PROCID=0",
		"SLURM_STEP_NUM_TASKS=1",
		"TORCHELASTIC_RUN_ID=x RANK=0 WORLD_SIZE=1 PMIX_NAMESPACE=x SLURM_STEP_NUM_TASKS=2",
	};
	struct shunt_job *job;

	for (size_t i = 0; i < sizeof(alone) / sizeof(alone[0]); i++) {
		assert_ok(join_with(alone[i], &job));
		pass_token(&self, job, 1000);
		assert_ok(shunt_job_leave(job, 0));
	}
}

static void the_variable_at_fault_is_named(void **state)
{
	static const struct {
		const char *variables;
		int error;
		const char *words;
	} cases[] = {
		{ "PMI_RANK=1 PMI_SIZE=4", -EOPNOTSUPP, "PMI_SIZE is '4'" },
		{ "PMI_FD=9", -EOPNOTSUPP, "PMI_FD" },
		{ "PMI_SIZE=4 RANK=0 WORLD_SIZE=1", -EOPNOTSUPP, "PMI_SIZE" },
		{ "SLURM_STEP_NUM_TASKS=2", -EOPNOTSUPP, "srun --mpi=pmix" },
		{ "OMPI_COMM_WORLD_SIZE=2", -EOPNOTSUPP, "OMPI_COMM_WORLD_SIZE" },
		{ "PALS_RANKID=0", -EOPNOTSUPP, "PALS_RANKID" },
		{ "PMIX_RANK=0", -EINVAL, "PMIX_NAMESPACE" },
		{ "TORCHELASTIC_RUN_ID=x", -EINVAL, "WORLD_SIZE is not set" },
		{ "RANK=0", -EINVAL, "WORLD_SIZE is not set" },
		{ "WORLD_SIZE=2", -EINVAL, "RANK is not set" },
		{ "RANK=0 WORLD_SIZE=0", -EINVAL, "WORLD_SIZE is '0'" },
		{ "RANK=0 WORLD_SIZE=99999999999999999999", -EINVAL, "WORLD_SIZE is '9999" },
		{ "RANK=2 WORLD_SIZE=2", -EINVAL, "RANK is '2'; it must be a number from 0 to 1" },
		{ "RANK=-1 WORLD_SIZE=2", -EINVAL, "RANK is '-1'" },
		{ "RANK=1x WORLD_SIZE=2", -EINVAL, "RANK is '1x'" },
		{ "RANK=1 WORLD_SIZE=2 MASTER_PORT=1", -EINVAL, "MASTER_ADDR is not set" },
		{ "RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1", -EINVAL, "MASTER_PORT is not set" },
		{ MASTER "RANK=1 WORLD_SIZE=2 MASTER_PORT=65536", -EINVAL,
		  "MASTER_PORT is '65536'" },
		{ MASTER "RANK=1 WORLD_SIZE=2 TORCHELASTIC_USE_AGENT_STORE=perhaps", -EINVAL,
		  "TORCHELASTIC_USE_AGENT_STORE" },
		{ MASTER "RANK=1 WORLD_SIZE=2 SHUNT_SECRET_FILE=/nonexistent/secret", -ENOENT,
		  "/nonexistent/secret" },
	};
	struct shunt_job *job = NULL;

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		assert_result(join_with(cases[i].variables, &job), cases[i].error);
		assert_error_names(cases[i].words);
		assert_null(job);
	}
}

static int never_called(void *arg, const void *own, void *all, size_t length, int timeout_ms)
{
	fail();
	return 0;
}

static void bad_attributes_are_refused(void **state)
{
	char long_name[66] = "";
	const struct {
		struct shunt_job_attr attr;
		const char *words;
	} cases[] = {
		{ { .size = 4 }, "size field" },
		{ { .reserved = 1 }, "reserved" },
		{ { .name = long_name }, "longer than 64" },
		{ { .ranks = 2 }, "allgather" },
		{ { .allgather = never_called }, "ranks is 0" },
		{ { .allgather = never_called, .rank = 2, .ranks = 2 }, "rank is 2" },
		{ { .allgather = never_called, .rank = -1, .ranks = 2 }, "rank is -1" },
	};
	struct shunt_job *job;

	memset(long_name, 'n', sizeof(long_name) - 1);
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		assert_result(shunt_job_join(self.worker, &cases[i].attr, 0, &job), -EINVAL);
		assert_error_names(cases[i].words);
	}
	assert_result(shunt_job_join(NULL, NULL, 0, &job), -EINVAL);
	assert_result(shunt_job_join(self.worker, NULL, 0, NULL), -EINVAL);
}

static void use_inherited(int socket, void *job)
{
	require(shunt_job_rank(job) == -ECHILD && shunt_job_leave(job, 0) == -ECHILD);
}

static void bad_handles_are_refused(void **state)
{
	struct shunt_peer *peer, *outsider;
	struct shunt_address address;
	struct shunt_worker *other;
	struct shunt_job *job;
	struct child child;

	assert_ok(shunt_job_join(self.worker, NULL, 0, &job));
	assert_result(shunt_job_rank(NULL), -EINVAL);
	assert_result(shunt_job_size(NULL), -EINVAL);
	assert_ok(shunt_job_leave(NULL, 0));
	assert_result(shunt_job_rank_of(job, NULL), -EINVAL);
	assert_result(shunt_job_peer(job, 0, NULL), -EINVAL);
	assert_result(shunt_job_peer(job, -1, &peer), -EINVAL);
	assert_result(shunt_job_peer(job, 1, &peer), -EINVAL);
	assert_error_names("no rank 1");
	assert_result(shunt_job_host(job, 1), -EINVAL);
	assert_result(shunt_job_host(job, 0), 0);

	assert_ok(shunt_worker_create(self.context, NULL, &other));
	assert_ok(shunt_worker_address(other, &address));
	assert_ok(shunt_connect(self.worker, &address, sizeof(address), &outsider));
	assert_result(shunt_job_rank_of(job, outsider), -ENOENT);

	child = child_start(use_inherited, job);
	assert_int_equal(child_finish(&child), 0);
	assert_ok(shunt_job_leave(job, 0));
}

static void a_closed_peer_is_connected_anew(void **state)
{
	struct shunt_peer *peer;
	struct shunt_job *job;

	assert_ok(shunt_job_join(self.worker, NULL, 0, &job));
	assert_ok(shunt_job_peer(job, 0, &peer));
	assert_ok(shunt_peer_close(peer, TEST_TIMEOUT_MS));
	assert_result(shunt_job_rank_of(job, peer), -EBADF);
	pass_token(&self, job, 1000);
	assert_ok(shunt_job_leave(job, 0));
}

#define with_worker(test) cmocka_unit_test_setup_teardown(test, open_worker, close_worker)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		with_worker(a_process_on_its_own_is_a_job_of_one),
		with_worker(the_variable_at_fault_is_named),
		with_worker(bad_attributes_are_refused),
		with_worker(bad_handles_are_refused),
		with_worker(a_closed_peer_is_connected_anew),
	};

	bind_loopback(&port);
	return run_selected_tests(tests, argc, argv);
}
