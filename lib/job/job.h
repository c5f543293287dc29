/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A job's insides. A launcher only has to gather one card from each rank. The ranks then meet, as
 * they do again at the end, through workers of the job's own: that takes no tag from the user, and
 * no receive of the user's can match it.
 */
#ifndef JOB_JOB_H
#define JOB_JOB_H

#include <shunt/job.h>

#include "util/clock.h"
#include "util/hash.h"
#include "util/log.h"

#define JOB_MAX_RANKS (1 << 20)
#define JOB_MAX_NAME 64
#define TREE_FAN_OUT 16
#define MAX_NEIGHBOURS (1 + 2 * TREE_FAN_OUT)

/* Of messages between the job's own workers. */
enum job_tag {
	TAG_JOIN,
	TAG_TIME,
	TAG_LEAVE
};

/* What each rank tells all the others. */
struct card {
	uint32_t rank, size;
	/* A hash of the host's name. */
	uint64_t host;
	struct shunt_address worker, control;
};

struct member {
	/* In job->by_id, by its worker's id. */
	struct hash_node by_id;
	/* NULL before its first use. The serial tells whether it has been closed since. */
	struct shunt_peer *peer;
	uint32_t serial;
	int host;
	/* It is the lowest rank of its host. */
	bool is_first;
	struct hash_node by_host;
};

struct neighbour {
	int rank;
	/* A peer of job->control. */
	struct shunt_peer *peer;
};

struct clock_reading {
	uint64_t time_ns, correction_ns;
};

struct shunt_job {
	struct shunt_worker *worker;
	/* NULL in a job of one. */
	struct shunt_worker *control;
	int rank, size;
	struct card *cards;
	struct member *members;
	struct hash_table by_id;
	/* In the tree. Except on rank 0, the first is the parent. */
	struct neighbour neighbours[MAX_NEIGHBOURS];
	int nr_neighbours;
	struct barrier *barrier;
	/* Here, because a message that timed out is pending until job->control is destroyed. */
	struct clock_reading reading;
	/* Of the call in progress. */
	int timeout_ms;
	uint64_t deadline;
};

/* job.c */

/* Makes room for the cards, and fills in our own. */
int job_place(struct shunt_job *job, int rank, int size);
/* Checks the gathered cards, and waits for every rank to have done so. */
int job_assemble(struct shunt_job *job);
/*
 * Makes progress on both workers, and sleeps until there may be more to do, or until `until`.
 * Returns whether `fd`, which may be negative, has one of poll()'s `events` or has failed.
 */
bool job_sleep(struct shunt_job *job, int fd, short events, uint64_t until);

/* Each of these places the job, gathers its cards and assembles it. */

int launcher_join(struct shunt_job *job, const struct shunt_job_attr *attr);
int pmix_join(struct shunt_job *job, const char *name);
int torch_join(struct shunt_job *job, const struct shunt_job_attr *attr);

/* tree.c */

/* Numbers the hosts, and starts connecting to the neighbours. */
int tree_create(struct shunt_job *job);

/* time_line.c */

int time_line_agree(struct shunt_job *job);

/* barrier.c */

/* job->barrier is from malloc(), and must outlive job->control. */
int barrier_create(struct shunt_job *job);
int barrier_pass(struct shunt_job *job, enum job_tag tag);

#endif
