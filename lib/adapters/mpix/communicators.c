// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Gives communicators identities that their members agree on, since MPI hides its own and
 * enqueueing may not communicate. They agree on one in the wrappers of constructors.c. A duplicate
 * that is made without blocking, or without those, derives one from its parent's when MPI copies
 * our attribute. Only PMPI is called here.
 */
#include <search.h>
#include <stdlib.h>

#include "acx.h"

#define WORLD_IDENTITY 1

__thread bool copies_are_off;

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static int record_key;
/* Keeps two threads from attaching a record to one communicator. */
static pthread_mutex_t attach_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t scramble(uint64_t word)
{
	for (int round = 0; round < 3; round++)
		word = (word ^ word >> 31) * 0x9e3779b97f4a7c15ull + 1;
	return word ^ word >> 32;
}

uint64_t hash_pair(uint64_t first, uint64_t second)
{
	return scramble(scramble(first) ^ second);
}

/* No other process, and no other call, makes the same. */
static uint64_t fresh_identity(void)
{
	static uint64_t count;
	int rank;

	PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
	return hash_pair(~(uint64_t)rank, __atomic_add_fetch(&count, 1, __ATOMIC_RELAXED));
}

static struct communicator *record_create(uint64_t identity, int nr_peers)
{
	struct communicator *record = malloc(sizeof(*record));

	if (record)
		*record = (struct communicator){ .identity = identity,
						 .references = 1,
						 .nr_peers = nr_peers };
	return record;
}

void communicator_put(struct communicator *communicator)
{
	if (__atomic_sub_fetch(&communicator->references, 1, __ATOMIC_ACQ_REL))
		return;
	tdestroy(communicator->series, free);
	free(communicator);
}

/* Duplications are collective, so every member numbers them alike. */
static int copy_record(MPI_Comm comm, int keyval, void *unused, void *value, void *copy,
		       int *is_copied)
{
	struct communicator *parent = value, *child = NULL;

	if (parent->identity && !copies_are_off)
		child = record_create(hash_pair(parent->identity, ++parent->duplicates),
				      parent->nr_peers);
	*(void **)copy = child;
	*is_copied = !!child;
	return MPI_SUCCESS;
}

static int delete_record(MPI_Comm comm, int keyval, void *value, void *unused)
{
	struct communicator *record = value;

	__atomic_store_n(&record->is_freed, true, __ATOMIC_RELAXED);
	communicator_put(record);
	return MPI_SUCCESS;
}

static void create_key(void)
{
	PMPI_Comm_create_keyval(copy_record, delete_record, &record_key, NULL);
}

static int key(void)
{
	pthread_once(&key_once, create_key);
	return record_key;
}

static struct communicator *find_record(MPI_Comm comm)
{
	struct communicator *record;
	int is_found = 0;

	PMPI_Comm_get_attr(comm, key(), &record, &is_found);
	return is_found ? record : NULL;
}

static bool is_inter(MPI_Comm comm)
{
	int answer = 0;

	PMPI_Comm_test_inter(comm, &answer);
	return answer;
}

static struct communicator *attach_record(MPI_Comm comm, uint64_t identity)
{
	struct communicator *record;
	int nr_peers = 0;

	(is_inter(comm) ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &nr_peers);
	if (!identity && nr_peers == 1 && !is_inter(comm))
		identity = fresh_identity();
	record = record_create(identity, nr_peers);
	if (record)
		PMPI_Comm_set_attr(comm, key(), record);
	return record;
}

struct communicator *communicator_get(MPI_Comm comm)
{
	struct communicator *record = find_record(comm);

	if (!record) {
		pthread_mutex_lock(&attach_lock);
		record = find_record(comm);
		if (!record)
			record = attach_record(comm, comm == MPI_COMM_WORLD ? WORLD_IDENTITY : 0);
		pthread_mutex_unlock(&attach_lock);
	}
	if (record)
		__atomic_add_fetch(&record->references, 1, __ATOMIC_RELAXED);
	return record;
}

static bool is_identified(MPI_Comm comm)
{
	const struct communicator *record = comm == MPI_COMM_NULL ? NULL : find_record(comm);

	return record && record->identity;
}

static bool within_world(int (*get_group)(MPI_Comm, MPI_Group *), MPI_Comm comm)
{
	MPI_Group group, world, outside;
	int size;

	get_group(comm, &group);
	PMPI_Comm_group(MPI_COMM_WORLD, &world);
	PMPI_Group_difference(group, world, &outside);
	PMPI_Group_size(outside, &size);
	if (outside != MPI_GROUP_EMPTY)
		PMPI_Group_free(&outside);
	PMPI_Group_free(&world);
	PMPI_Group_free(&group);
	return !size;
}

/* Processes of another launch may not have these wrappers, and would not join in. */
static bool all_can_agree(MPI_Comm comm, MPI_Comm parent)
{
	int has_world = 0;

	/* A program of MPI sessions has none. */
	PMPI_Initialized(&has_world);
	if (!has_world || carrier_from_setting() == CARRIER_MPI_LOCAL)
		return false;
	if (parent == MPI_COMM_WORLD || is_identified(parent))
		return true;
	return within_world(PMPI_Comm_group, comm) &&
	       (!is_inter(comm) || within_world(PMPI_Comm_remote_group, comm));
}

void communicator_identify(MPI_Comm comm, MPI_Comm parent)
{
	uint64_t own, agreed = 0, our_side = 0;

	if (comm == MPI_COMM_NULL || !all_can_agree(comm, parent))
		return;
	own = fresh_identity();
	PMPI_Allreduce(&own, &agreed, 1, MPI_UINT64_T, MPI_BXOR, comm);
	/* There, each side has got the other's result. */
	if (is_inter(comm))
		PMPI_Allreduce(&agreed, &our_side, 1, MPI_UINT64_T, MPI_BOR, comm);
	attach_record(comm, agreed ^ our_side);
}

int world_rank_of(MPI_Comm comm, int peer)
{
	MPI_Group group, world;
	int rank = MPI_UNDEFINED;

	if (comm == MPI_COMM_WORLD)
		return peer;
	(is_inter(comm) ? PMPI_Comm_remote_group : PMPI_Comm_group)(comm, &group);
	PMPI_Comm_group(MPI_COMM_WORLD, &world);
	PMPI_Group_translate_ranks(group, 1, &peer, world, &rank);
	PMPI_Group_free(&world);
	PMPI_Group_free(&group);
	return rank;
}
