// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* MPIX_Init() and MPIX_Finalize(): the settings, and a hub over MPI_COMM_WORLD. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "acx.h"

/* Ranks may be this far apart at MPIX_Init(), and are told early what it waits for. */
#define ARRIVAL_S 600
#define ARRIVAL_HINT_S 10
#define ARRIVAL_POLL_US 200
/* These two begin once all ranks are there. */
#define HUB_CREATE_MS 120000
#define HUB_DESTROY_MS 10000

#define DEFAULT_TRANSFERS 32768
#define MAX_TRANSFERS 1000000

struct runtime runtime = { .rank = -1 };

/* Whether this rank has said how its start went. Each does so once. */
static bool has_voted;
/* Of an attribute of MPI_COMM_SELF, whose deletion is the first thing that MPI_Finalize() does. */
static int exit_key = MPI_KEYVAL_INVALID;

enum carrier carrier_from_setting(void)
{
	const char *text = getenv(USE_MPI_SETTING);

	if (!text || !*text || !strcmp(text, "0"))
		return CARRIER_SHUNT;
	if (!strcmp(text, "1"))
		return CARRIER_MPI;
	return !strcmp(text, "local") ? CARRIER_MPI_LOCAL : CARRIER_INVALID;
}

int enter(const char *call)
{
	current_call = call;
	return runtime.hub ? MPI_SUCCESS :
			     fail(MPI_ERR_OTHER, "called before MPIX_Init or after MPIX_Finalize");
}

struct shunt_hub *mpiacx_hub(void)
{
	return runtime.hub;
}

static int read_settings(struct shunt_hub_attr *attr)
{
	const char *flags = getenv("MPIACX_NFLAGS"), *timeout = getenv("SHUNT_CHANNEL_TIMEOUT");
	long long count;
	char *end;

	/* The hub refuses all but a count of seconds, and "never". */
	runtime.timeout_s =
		timeout && *timeout ? strtol(timeout, NULL, 10) : SHUNT_HUB_TIMEOUT_MS / 1000;
	if (runtime.carrier == CARRIER_INVALID)
		return fail(MPI_ERR_ARG, USE_MPI_SETTING " is \"%s\"; it must be 0, 1 or local",
			    getenv(USE_MPI_SETTING));
	if (getenv("MPIACX_DISABLE_MEMOPS"))
		attr->flags |= SHUNT_HUB_NO_MEMOPS;
	if (!flags)
		return MPI_SUCCESS;
	count = strtoll(flags, &end, 10);
	if (*end || count <= 0)
		return fail(MPI_ERR_ARG, "MPIACX_NFLAGS is \"%s\"; it must be a count above 0",
			    flags);
	if (count > DEFAULT_TRANSFERS)
		attr->max_transfers = count < MAX_TRANSFERS ? count : MAX_TRANSFERS;
	return MPI_SUCCESS;
}

static int check_mpi(void)
{
	int is_initialised, is_finalised, level, has_bound, *bound;

	MPI_Initialized(&is_initialised);
	MPI_Finalized(&is_finalised);
	if (!is_initialised || is_finalised)
		return fail(MPI_ERR_OTHER, "called before MPI_Init_thread or after MPI_Finalize");
	MPI_Comm_rank(MPI_COMM_WORLD, &runtime.rank);
	MPI_Query_thread(&level);
	if (level < MPI_THREAD_MULTIPLE)
		return fail(MPI_ERR_OTHER, "it needs MPI_Init_thread with MPI_THREAD_MULTIPLE");
	MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &bound, &has_bound);
	runtime.max_tag = has_bound ? *bound : INT32_MAX;
	return MPI_SUCCESS;
}

/* In MPI-ACX this call is local, so a program may not have every rank make it. */
static int meet_all_ranks(void)
{
	double began = MPI_Wtime();
	MPI_Request duplication;
	int is_done = 0;
	bool has_hinted = false;

	if (MPI_Comm_idup(MPI_COMM_WORLD, &runtime.world, &duplication))
		return fail(MPI_ERR_OTHER, "cannot duplicate MPI_COMM_WORLD");
	while (!MPI_Test(&duplication, &is_done, MPI_STATUS_IGNORE) && !is_done) {
		double waited = MPI_Wtime() - began;

		if (waited > (has_hinted ? ARRIVAL_S : ARRIVAL_HINT_S)) {
			report("has waited %.0f s for the other ranks; if some never "
			       "call it, set " USE_MPI_SETTING "=local",
			       waited);
			if (has_hinted)
				break;
			has_hinted = true;
		}
		usleep(ARRIVAL_POLL_US);
	}
	return is_done ? MPI_SUCCESS : MPI_ERR_OTHER;
}

/* So that no rank waits for one that has given up, or that has other settings. */
static int vote(bool has_failed)
{
	int own[] = { has_failed ? runtime.rank : -1, runtime.carrier, -(int)runtime.carrier },
	    most[3];

	has_voted = true;
	MPI_Allreduce(own, most, 3, MPI_INT, MPI_MAX, runtime.world);
	if (has_failed)
		return MPI_ERR_OTHER;
	if (most[0] >= 0)
		return fail(MPI_ERR_OTHER, "it failed on rank %d", most[0]);
	if (most[1] != -most[2])
		return fail(MPI_ERR_OTHER, "the ranks differ in " USE_MPI_SETTING);
	return MPI_SUCCESS;
}

static int gather(void *unused, const void *own, void *all, size_t length, int timeout_ms)
{
	if (runtime.world == MPI_COMM_NULL) {
		memcpy(all, own, length);
		return 0;
	}
	if (!has_voted && vote(false))
		return -ECANCELED;
	return MPI_Allgather(own, length, MPI_BYTE, all, length, MPI_BYTE, runtime.world) ? -EIO :
											    0;
}

static int create_hub(void)
{
	struct shunt_job_attr job = { .size = sizeof(job), .allgather = gather, .ranks = 1 };
	struct shunt_hub_attr attr = { .size = sizeof(attr), .job = &job };
	int error = read_settings(&attr);

	if (runtime.world != MPI_COMM_NULL) {
		job.rank = runtime.rank;
		MPI_Comm_size(runtime.world, &job.ranks);
	}
	if (!error)
		error = load_libshunt();
	if (!error)
		error = gpu_open();
	if (!error)
		error = check_shunt(shunt.context_create(NULL, &runtime.context));
	if (!error)
		error = check_shunt(
			shunt.hub_create(runtime.context, &attr, HUB_CREATE_MS, &runtime.hub));
	if (error && !has_voted && runtime.world != MPI_COMM_NULL)
		vote(true);
	return error;
}

static void close_all(void)
{
	runtime.hub = NULL;
	if (runtime.context)
		shunt.context_destroy(runtime.context);
	runtime.context = NULL;
	gpu_close();
	if (runtime.world != MPI_COMM_NULL)
		MPI_Comm_free(&runtime.world);
}

/* Our threads call MPI, so they must end before it does. */
static int finalize_if_forgotten(MPI_Comm comm, int key, void *value, void *unused)
{
	if (runtime.hub)
		MPIX_Finalize();
	return MPI_SUCCESS;
}

int MPIX_Init(void)
{
	struct communicator *world;
	int error;

	current_call = __func__;
	if (runtime.hub)
		return fail(MPI_ERR_OTHER, "called twice");
	error = check_mpi();
	if (error)
		return error;
	/* Attached at one point on all ranks, so that they count the same duplicates. */
	world = communicator_get(MPI_COMM_WORLD);
	if (!world)
		return fail(MPI_ERR_NO_MEM, "out of memory");
	communicator_put(world);

	runtime.carrier = carrier_from_setting();
	runtime.world = MPI_COMM_NULL;
	has_voted = false;
	error = runtime.carrier == CARRIER_MPI_LOCAL ? MPI_SUCCESS : meet_all_ranks();
	if (error)
		return error;
	error = create_hub();
	if (error) {
		close_all();
		return error;
	}
	if (runtime.carrier == CARRIER_SHUNT)
		watcher_start();
	if (exit_key == MPI_KEYVAL_INVALID) {
		MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finalize_if_forgotten, &exit_key,
				       NULL);
		MPI_Comm_set_attr(MPI_COMM_SELF, exit_key, NULL);
	}
	return MPI_SUCCESS;
}

int MPIX_Finalize(void)
{
	int unreported, error = enter(__func__);

	if (error)
		return error;
	/* A rank may be early by any time, while only a stray transfer holds up what follows. */
	if (runtime.world != MPI_COMM_NULL)
		MPI_Barrier(runtime.world);
	if (runtime.carrier == CARRIER_SHUNT)
		watcher_stop();
	routes_forget();
	unreported = shunt.hub_status(runtime.hub, SHUNT_ANY_RANK);
	if (unreported)
		report("a request has failed: %s", describe_result(unreported));
	error = check_shunt(shunt.hub_destroy(runtime.hub, HUB_DESTROY_MS));
	close_all();
	return unreported ? class_of_errno(unreported) : error;
}
