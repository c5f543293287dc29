// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Shortages while a job is joined and left, and in PORTS1. */
#include <shunt/ports1.h>

#include "shortage/end.h"
#include "shortage/hooks.h"
#include "shortage/job.h"

#define MANY 100

static void job_from_variables(void)
{
	job_by_variables();
	be_in_job(NULL);
}

static int nr_actions;

void ports1_RemoteActionHandler(OwnerContext asker, int type, LocalAddress *buffer, int length)
{
	require(pattern_matches(buffer, length, type));
	__atomic_fetch_add(&nr_actions, 1, __ATOMIC_RELEASE);
}

static void abandon_ports1(void *unused)
{
	ports1_SetTimeout(0);
	ports1_Finalize();
	error_text = shunt_last_error;
}

/* A context passes even if what the other began has failed: only that one hears of it. */
static void pass_barrier(void)
{
	once(ports1_Barrier());
	meet_other_rank(NULL);
}

static void store_and_fetch(char *local)
{
	GlobalPointer own, theirs;
	int handles[MANY];
	void *shared;

	twice((shared = ports1_SharedMalloc(LONG_BYTES)) ? 0 : -ENOMEM);
	own = ports1_toGlobalPointer(shared);
	twice(ports1_Isend(&own, sizeof(own), !rank, 0, &handles[0]));
	once(ports1_Recv(&theirs, sizeof(theirs), !rank, 0, NULL));
	once(ports1_Wait(&handles[0]));
	pattern_fill(local, LONG_BYTES, rank);
	twice(ports1_StoreStart(theirs, local, LONG_BYTES, NULL));
	pass_barrier();
	require(pattern_matches(shared, LONG_BYTES, !rank));
	memset(local, 0, LONG_BYTES);
	for (int i = 0; i < MANY; i++, theirs.P = (char *)theirs.P + SHORT_BYTES)
		twice(ports1_FetchStart(local + i * SHORT_BYTES, theirs, SHORT_BYTES, &handles[i]));
	for (int i = 0; i < MANY; i++)
		once(ports1_Wait(&handles[i]));
	require(pattern_matches(local, MANY * SHORT_BYTES, rank));
	once(ports1_Barrier());
	twice(ports1_SharedFree(shared));
}

static void ask_for_actions(char *local)
{
	OwnerContext other = ports1_ContextOf(!rank);
	int handle;

	pattern_fill(local, LONG_BYTES, 5);
	twice(ports1_RemoteAction(other, 5, local, SHORT_BYTES, NULL));
	twice(ports1_RemoteAction(other, 5, local, LONG_BYTES, NULL));
	twice(ports1_RemoteAction(other, 5, local, LONG_BYTES, &handle));
	once(ports1_Wait(&handle));
	pass_barrier();
	require(__atomic_load_n(&nr_actions, __ATOMIC_ACQUIRE) == 3);
}

static void ports1(void)
{
	static char local[LONG_BYTES];

	job_by_variables();
	nr_actions = 0;
	error_text = ports1_LastError;
	ports1_SetTimeout(PATIENCE_MS);
	defer(abandon_ports1, NULL);
	shortage_begins();
	other_rank_may_never_come();
	once(ports1_Init());
	store_and_fetch(local);
	ask_for_actions(local);
	once(ports1_Finalize());
}

int main(int argc, char **argv)
{
	static struct scenario scenarios[] = {
		PAIR_ON("shm", connecting, EFFORT_ELSEWHERE),
		PAIR_ON("shm", job_from_allgather, EFFORT_USUAL),
		PAIR_ON("tcp", job_from_allgather, EFFORT_NONE),
		PAIR_ON("shm", job_from_variables, EFFORT_USUAL),
		PAIR_ON("shm", ports1, EFFORT_USUAL),
		PAIR_ON("tcp", ports1, EFFORT_NONE),
	};

	library_hook("lib/libshunt-ports1.so.1");
	return scenarios_run(scenarios, ARRAY_SIZE(scenarios), argc, argv);
}
