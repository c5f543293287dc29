// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The two ranks as a job. */
#include "shortage/job.h"

#include <unistd.h>

#include "job/fixture.h"
#include "shortage/end.h"

static int gather(void *unused, const void *own, void *all, size_t length, int timeout_ms)
{
	memcpy((char *)all + rank * length, own, length);
	return try_swap(NULL, own, (char *)all + !rank * length, length) ? 0 : -ECONNRESET;
}

struct shunt_job_attr job_by_allgather(void)
{
	return (struct shunt_job_attr){
		.size = sizeof(struct shunt_job_attr), .allgather = gather, .rank = rank, .ranks = 2
	};
}

static void release_port(void *fd)
{
	close((intptr_t)fd);
}

void job_by_variables(void)
{
	int port = 0, theirs;

	forget_launchers(NULL);
	defer(release_port, (void *)(intptr_t)bind_loopback(&port));
	swap(NULL, &port, &theirs, sizeof(port));
	require(!setenv("MASTER_ADDR", "127.0.0.1", 1));
	set_number("MASTER_PORT", rank ? theirs : port);
	set_number("RANK", rank);
	set_number("WORLD_SIZE", 2);
}

static struct shunt_job *job;

static void abandon_job(void *unused)
{
	if (job)
		shunt_job_leave(job, 0);
	job = NULL;
}

void be_in_job(const struct shunt_job_attr *attr)
{
	struct shunt_job *joined;

	end_open(0);
	shortage_begins();
	defer(abandon_job, NULL);
	other_rank_may_never_come();
	once(shunt_job_join(end.worker, attr, PATIENCE_MS, &job));
	twice(shunt_job_peer(job, !rank, &end.peer));
	trade_patterns(SHORT_BYTES, false);
	joined = job;
	job = NULL;
	once(shunt_job_leave(joined, PATIENCE_MS));
}

void job_from_allgather(void)
{
	struct shunt_job_attr attr = job_by_allgather();

	be_in_job(&attr);
}
