// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The meeting of all ranks, over a tree, so that none needs more than a few connections.
 *
 * A rank tells each neighbour whom its own side of their edge still lacks. A note that lacks
 * nobody is the last one, and a rank has passed once it has sent and got that on every edge. The
 * earlier notes serve only to let every rank's error name those that are missing.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job/job.h"
#include "job/rank_set.h"

/* Between two notes that are not the last. */
#define NOTE_INTERVAL_NS (50 * NS_PER_MS)

struct note {
	struct rank_set missing;
	/* Those that died or gave up, and those that they were waiting for. */
	struct rank_set gone, stranded;
};

struct edge {
	int rank;
	struct shunt_peer *peer;
	struct shunt_request *receiving, *sending;
	struct note incoming, heard, told;
	bool has_heard, has_told;
	uint64_t told_at;
};

struct barrier {
	struct edge edges[MAX_NEIGHBOURS];
	int nr_edges;
	uint64_t tag;
	/* Why the first neighbour was lost. */
	char cause[ERROR_TEXT_BYTES];
	/* A shortage of our own, which kept a note from being sent or received. */
	int error;
};

int barrier_create(struct shunt_job *job)
{
	job->barrier = calloc(1, sizeof(*job->barrier));
	if (!job->barrier)
		return fail(-ENOMEM, "no memory for a job");
	job->barrier->nr_edges = job->nr_neighbours;
	return 0;
}

static void lose(struct barrier *barrier, struct edge *edge)
{
	if (!barrier->cause[0])
		snprintf(barrier->cause, sizeof(barrier->cause), " (rank %d is %s)", edge->rank,
			 shunt_last_error());
	if (edge->has_heard)
		rank_set_merge(&edge->heard.stranded, &edge->heard.missing);
	edge->heard.missing = (struct rank_set){};
	rank_set_add(&edge->heard.gone, edge->rank);
}

/* Returns whether it did anything. */
static bool hear(struct shunt_job *job, struct edge *edge)
{
	int error = 0;

	if (!edge->heard.missing.count)
		return false;
	if (!edge->receiving)
		error = shunt_tag_recv(job->control, edge->peer, &edge->incoming,
				       sizeof(edge->incoming), job->barrier->tag, SHUNT_MASK_EXACT,
				       &(struct shunt_op_attr){ .flags = SHUNT_OP_HOST_MEMORY },
				       &edge->receiving);
	error = error ?: shunt_test(&edge->receiving, NULL);
	if (error == -EINPROGRESS)
		return false;
	if (error == -ENOMEM)
		job->barrier->error = error;
	else if (error)
		lose(job->barrier, edge);
	else
		edge->heard = edge->incoming;
	edge->has_heard = true;
	return true;
}

static struct note sum_up(const struct barrier *barrier, const struct edge *left_out)
{
	struct note sum = {};

	for (int i = 0; i < barrier->nr_edges; i++) {
		const struct edge *edge = &barrier->edges[i];

		if (edge == left_out)
			continue;
		rank_set_merge(&sum.missing, &edge->heard.missing);
		rank_set_merge(&sum.gone, &edge->heard.gone);
		rank_set_merge(&sum.stranded, &edge->heard.stranded);
	}
	return sum;
}

/*
 * Returns when it should be called again, unless there is news before. A send that fails for the
 * neighbour's sake counts as made: hear() finds out whether the neighbour went too early.
 */
static uint64_t tell(struct shunt_job *job, struct edge *edge, uint64_t now)
{
	struct note note = sum_up(job->barrier, edge);

	if (edge->sending && shunt_test(&edge->sending, NULL) == -EINPROGRESS)
		return NEVER;
	if (edge->has_told && !memcmp(&note, &edge->told, sizeof(note)))
		return NEVER;
	if (edge->has_told && note.missing.count && now < job->deadline &&
	    now < edge->told_at + NOTE_INTERVAL_NS)
		return edge->told_at + NOTE_INTERVAL_NS;
	edge->told = note;
	edge->told_at = now;
	edge->has_told = true;
	if (shunt_tag_send(edge->peer, &edge->told, sizeof(edge->told), job->barrier->tag,
			   &(struct shunt_op_attr){ .flags = SHUNT_OP_HOST_MEMORY },
			   &edge->sending) == -ENOMEM)
		job->barrier->error = -ENOMEM;
	return NEVER;
}

static int conclude(const struct shunt_job *job, const char *verb, const struct rank_set *untold)
{
	struct note all = sum_up(job->barrier, NULL);
	char first[RANK_SET_TEXT_BYTES], second[RANK_SET_TEXT_BYTES];

	if (all.stranded.count)
		return fail(-ECONNRESET, "%s died or gave up while waiting for %s to %s the job",
			    rank_set_format(&all.gone, first),
			    rank_set_format(&all.stranded, second), verb);
	if (all.gone.count)
		return fail(-ECONNRESET, "%s did not %s the job, but died or cannot be reached%s",
			    rank_set_format(&all.gone, first), verb, job->barrier->cause);
	if (all.missing.count || untold->count)
		return fail(-ETIMEDOUT, "waited %d ms for %s to %s the job", job->timeout_ms,
			    rank_set_format(all.missing.count ? &all.missing : untold, first),
			    verb);
	return 0;
}

int barrier_pass(struct shunt_job *job, enum job_tag tag)
{
	struct barrier *barrier = job->barrier;
	struct edge *end = barrier->edges + barrier->nr_edges;
	const char *verb = tag == TAG_JOIN ? "join" : "leave";

	barrier->tag = tag;
	for (struct edge *edge = barrier->edges; edge < end; edge++) {
		const struct neighbour *neighbour = &job->neighbours[edge - barrier->edges];

		*edge = (struct edge){ .rank = neighbour->rank, .peer = neighbour->peer };
		rank_set_add(&edge->heard.missing, edge->rank);
	}
	for (;;) {
		uint64_t now = clock_ns(), until = job->deadline;
		struct rank_set unfinished = {};

		for (struct edge *edge = barrier->edges; edge < end; edge++)
			if (hear(job, edge))
				until = now;
		for (struct edge *edge = barrier->edges; edge < end; edge++) {
			until = min_u64(until, tell(job, edge, now));
			if (edge->heard.missing.count || edge->told.missing.count || edge->sending)
				rank_set_add(&unfinished, edge->rank);
		}
		if (barrier->error)
			return fail(barrier->error, "no memory to %s the job", verb);
		if (!unfinished.count || now >= job->deadline)
			return conclude(job, verb, &unfinished);
		job_sleep(job, -1, 0, until);
	}
}
