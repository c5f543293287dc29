/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Ranks in child processes, and what they do once they are a job. */
#ifndef TESTS_JOB_FIXTURE_H
#define TESTS_JOB_FIXTURE_H

#include <netinet/in.h>
#include <shunt/job.h>

#include "support/unit.h"

#define MAX_RANKS 40
/* For a wait that is meant to run out. */
#define SHORT_MS 200

struct rank {
	int rank, size;
	/* To the test's process. */
	int socket;
	struct shunt_context *context;
	struct shunt_worker *worker;
	const void *arg;
};

typedef void rank_fn(struct rank *self);

#define error_says(words) (strstr(shunt_last_error(), (words)) != NULL)

/* Removes the variables of whatever launcher may have started the tests. */
int forget_launchers(void **state);
void set_number(const char *name, int value);

void rank_open(struct rank *self);
/* Runs `body` in a child that has a worker. */
struct child rank_start(rank_fn *body, int rank, int size, const void *arg);
void ranks_start(struct child *children, int size, rank_fn *body, const void *arg);
void ranks_finish(struct child *children, int size);
void ranks_run(int size, rank_fn *body, const void *arg);

/* Starts ranks that call gathered_join() once, and serves as their all-gather. */
void gathered_start(struct child *children, int size, rank_fn *body);
struct shunt_job *gathered_join(struct rank *self);

/* Passes a token round the ring, and requires that it comes from the right rank of this job. */
void pass_token(struct rank *self, struct shunt_job *job, uint64_t job_token);

struct sockaddr_in loopback_at(int port);
/* A socket bound to a port of loopback, or to a free one if `*port` is 0. Others may listen there.
 */
int bind_loopback(int *port);

#endif
