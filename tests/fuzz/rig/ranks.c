// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Ranks of a job, as threads of the world. */
#include "fuzz/rig/ranks.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "fuzz/rig/tamper.h"
#include "fuzz/rig/world.h"
#include "job/job.h"

static struct card cards[MAX_RANKS];
static int nr_ranks, nr_cards;
static void (*rank_body)(int rank);

static void *run_rank(void *rank)
{
	rank_body((intptr_t)rank);
	return NULL;
}

void ranks_run(int size, void (*body)(int rank))
{
	pthread_t threads[MAX_RANKS];

	nr_ranks = size;
	nr_cards = 0;
	rank_body = body;
	for (intptr_t rank = 1; rank < size; rank++)
		pthread_create(&threads[rank], NULL, run_rank, (void *)rank);
	body(0);
	for (int rank = 1; rank < size; rank++)
		pthread_join(threads[rank], NULL);
}

static int allgather(void *arg, const void *own, void *all, size_t length, int timeout_ms)
{
	struct card *card = memcpy(&cards[(intptr_t)arg], own, length);

	tamper_record(card, length);
	for (nr_cards++; nr_cards < nr_ranks;)
		world_nap();
	memcpy(all, cards, nr_ranks * length);
	memcpy((struct card *)all + (intptr_t)arg, own, length);
	return 0;
}

struct shunt_job_attr ranks_allgather(int rank)
{
	return (struct shunt_job_attr){ .size = sizeof(struct shunt_job_attr),
					.allgather = allgather,
					.allgather_arg = (void *)(intptr_t)rank,
					.rank = rank,
					.ranks = nr_ranks };
}
