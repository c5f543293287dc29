// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A rank under Open MPI's mpiexec that takes the steps named on its command line. */
#include <dlfcn.h>
#include <shunt/job.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/support.h"

#define MAX_JOBS 4

static struct shunt_worker *worker;
static struct shunt_job *jobs[MAX_JOBS];
static int nr_jobs;

/* By name, so that the build needs no MPI. */
static void *mpi(const char *name)
{
	void *library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL), *symbol;

	require(library);
	symbol = dlsym(library, name);
	require(symbol);
	return symbol;
}

static void compare_with_mpi(struct shunt_job *job)
{
	void *world = mpi("ompi_mpi_comm_world");
	int rank = -1, size = -1;

	require(!((int (*)(void *, int *))mpi("MPI_Comm_rank"))(world, &rank));
	require(!((int (*)(void *, int *))mpi("MPI_Comm_size"))(world, &size));
	require(!((int (*)(void *))mpi("MPI_Barrier"))(world));
	require(rank == shunt_job_rank(job) && size == shunt_job_size(job));
}

static void join(void)
{
	struct shunt_request *sending, *receiving;
	struct shunt_status status;
	struct shunt_peer *peer;
	struct shunt_job *job;
	int rank, from = -1;

	require(nr_jobs < MAX_JOBS && !shunt_job_join(worker, NULL, TEST_TIMEOUT_MS, &job));
	rank = shunt_job_rank(job);
	require(shunt_job_size(job) > 1);
	require(!shunt_job_peer(job, (rank + 1) % shunt_job_size(job), &peer));
	require(!shunt_tag_send(peer, &rank, sizeof(rank), 0, NULL, &sending));
	require(!shunt_tag_recv(worker, SHUNT_ANY_PEER, &from, sizeof(from), 0, SHUNT_MASK_ANY,
				NULL, &receiving));
	require(!shunt_wait(&receiving, TEST_TIMEOUT_MS, &status));
	require(!shunt_wait(&sending, TEST_TIMEOUT_MS, NULL));
	require(shunt_job_rank_of(job, status.peer) == from);
	jobs[nr_jobs++] = job;
}

static void fail_to_join(const char *name, int timeout_ms)
{
	struct shunt_job *job;

	require(shunt_job_join(worker, &(struct shunt_job_attr){ .name = name }, timeout_ms, &job));
	printf("%s\n", shunt_last_error());
	fflush(stdout);
}

/* The child's exit handlers must leave the parent's link to the launcher alone. */
static void fork_and_exit(void)
{
	int status = 1;

	if (!fork())
		exit(0);
	require(wait(&status) > 0 && !status);
}

static void take(const char *step)
{
	if (!strcmp(step, "join"))
		join();
	else if (!strcmp(step, "leave"))
		require(nr_jobs && !shunt_job_leave(jobs[--nr_jobs], TEST_TIMEOUT_MS));
	else if (!strcmp(step, "time-out"))
		fail_to_join("", 300);
	else if (!strcmp(step, "join-another"))
		fail_to_join(getenv("PMIX_RANK"), TEST_TIMEOUT_MS);
	else if (!strcmp(step, "fork"))
		fork_and_exit();
	else if (!strcmp(step, "mpi-init"))
		require(!((int (*)(int *, char ***))mpi("MPI_Init"))(NULL, NULL));
	else if (!strcmp(step, "mpi-compare"))
		compare_with_mpi(jobs[0]);
	else
		require(!strcmp(step, "mpi-finalize") && !((int (*)(void))mpi("MPI_Finalize"))());
}

int main(int argc, char **argv)
{
	struct shunt_context *context;

	require(!shunt_context_create(NULL, &context));
	require(!shunt_worker_create(context, NULL, &worker));
	for (int i = 1; i < argc; i++)
		take(argv[i]);
	shunt_context_destroy(context);
	return 0;
}
