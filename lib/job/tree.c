// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The ranks' hosts, and a tree that enters each host once: a host's ranks form a tree below the
 * lowest of them, and those lowest ranks form another, below rank 0.
 */
#include <stdlib.h>

#include "job/job.h"
#include "transport/observe.h"

static int number_hosts(struct shunt_job *job)
{
	struct hash_table firsts = {};
	int nr_hosts = 0, error = hash_init(&firsts);

	for (int rank = 0; !error && rank < job->size; rank++) {
		struct hash_node *first = hash_find(&firsts, job->cards[rank].host);
		struct member *member = &job->members[rank];

		member->is_first = !first;
		member->host =
			first ? container_of(first, struct member, by_host)->host : nr_hosts++;
		if (!first)
			hash_add(&firsts, &member->by_host, job->cards[rank].host);
	}
	hash_destroy(&firsts);
	return error;
}

/* Adds our neighbours in the tree over `ranks`, which hold ours. */
static void add_neighbours(struct shunt_job *job, const int *ranks, int count)
{
	int own = 0;

	while (own < count && ranks[own] != job->rank)
		own++;
	if (own)
		job->neighbours[job->nr_neighbours++].rank = ranks[(own - 1) / TREE_FAN_OUT];
	for (int at = own * TREE_FAN_OUT + 1; at <= (own + 1) * TREE_FAN_OUT && at < count; at++)
		job->neighbours[job->nr_neighbours++].rank = ranks[at];
}

static int find_neighbours(struct shunt_job *job)
{
	const struct member *own = &job->members[job->rank];
	int *ranks = calloc(job->size, sizeof(*ranks)), count = 0;

	if (!ranks)
		return fail(-ENOMEM, "no memory for a job of %d ranks", job->size);
	if (own->is_first) {
		for (int rank = 0; rank < job->size; rank++)
			if (job->members[rank].is_first)
				ranks[count++] = rank;
		add_neighbours(job, ranks, count);
	}
	count = 0;
	for (int rank = 0; rank < job->size; rank++)
		if (job->members[rank].host == own->host)
			ranks[count++] = rank;
	add_neighbours(job, ranks, count);
	free(ranks);
	return 0;
}

int tree_create(struct shunt_job *job)
{
	int error = number_hosts(job) ?: find_neighbours(job);

	for (int i = 0; !error && i < job->nr_neighbours; i++) {
		struct neighbour *neighbour = &job->neighbours[i];

		error = shunt_connect(job->control, &job->cards[neighbour->rank].control,
				      SHUNT_ADDRESS_BYTES, &neighbour->peer);
		if (error)
			return fail(error, "cannot reach rank %d: %s", neighbour->rank,
				    shunt_last_error());
		observe_peer_rank(neighbour->peer, neighbour->rank);
	}
	return error;
}
