/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Jobs: workers that a launcher has started together, known by their ranks.
 *
 * A job belongs to the thread that has its worker, or is shared as that is. Leave it once nothing
 * else uses it, and before you destroy the worker.
 */
#ifndef SHUNT_JOB_H
#define SHUNT_JOB_H

#include <shunt/shunt.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_job;

/*
 * Puts each rank's `length` bytes into every rank's `all`, in the order of ranks. Returns 0 or a
 * negative errno, within the timeout if it can. The bytes hold secrets: see struct shunt_address.
 */
typedef int (*shunt_allgather_fn)(void *arg, const void *own, void *all, size_t length,
				  int timeout_ms);

struct shunt_job_attr {
	uint32_t size;
	uint32_t reserved;
	/* Tells apart the jobs of one launch. Needed only if threads join several at once. */
	const char *name;
	/*
	 * Guards what goes through MASTER_PORT. By default SHUNT_SECRET_FILE, if that is set. If
	 * rank 0 has to listen there beyond loopback, every rank needs one, or SHUNT_SECRET_NONE.
	 */
	const struct shunt_secret_attr *secret;
	/* If set, it is used in place of a launcher, with the rank and number of ranks below. */
	shunt_allgather_fn allgather;
	void *allgather_arg;
	int32_t rank;
	int32_t ranks;
};

/*
 * Joins the job that a launcher has started. Every rank calls this, and it returns once all have,
 * making progress on the worker meanwhile. The ranks come from `allgather`, torchrun's variables or
 * PMIx. With no launcher the job has one rank; with one that Shunt cannot use, the result is
 * -EOPNOTSUPP. No peer is connected yet.
 */
SHUNT_API int shunt_job_join(struct shunt_worker *worker, const struct shunt_job_attr *attr,
			     int timeout_ms, struct shunt_job **job);

/*
 * Leaves a job. Makes progress until every rank has called this, so that none is gone when a slower
 * one first connects to it. Fails with -ETIMEDOUT, or -ECONNRESET if a rank has died or given up,
 * and names the ranks. Frees the job whatever the result. Its peers stay open: they are the
 * worker's.
 */
SHUNT_API int shunt_job_leave(struct shunt_job *job, int timeout_ms);

/* Returns the caller's rank, from 0, or the number of ranks. */
SHUNT_API int shunt_job_rank(const struct shunt_job *job);
SHUNT_API int shunt_job_size(const struct shunt_job *job);

/*
 * Returns a rank's host. Hosts are told apart by name, and numbered from 0 in order of their lowest
 * ranks.
 */
SHUNT_API int shunt_job_host(const struct shunt_job *job, int rank);

/*
 * Gives the peer of any rank, the caller's too. The first call does as shunt_connect(), and later
 * ones give the same handle until it is closed.
 */
SHUNT_API int shunt_job_peer(struct shunt_job *job, int rank, struct shunt_peer **peer);

/* Returns the rank of a peer, such as a status names; -ENOENT if it is not in the job. */
SHUNT_API int shunt_job_rank_of(const struct shunt_job *job, const struct shunt_peer *peer);

#ifdef __cplusplus
}
#endif

#endif
