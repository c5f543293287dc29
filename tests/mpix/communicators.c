// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Communicators of every making, whose messages must stay apart though all have one tag. */
#include <stdlib.h>

#include "mpix/rank.h"

#define MAX_COMMS 24

static MPI_Comm early[3];

void make_early_communicators(void)
{
	MPI_Comm_dup(MPI_COMM_WORLD, &early[0]);
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &early[1]);
	MPI_Comm_dup(early[1], &early[2]);
}

/* In a ring; in an intercommunicator, between the two leaders. */
static void find_neighbours(MPI_Comm comm, int *own, int *to, int *from)
{
	int size, is_inter;

	MPI_Comm_rank(comm, own);
	MPI_Comm_size(comm, &size);
	MPI_Comm_test_inter(comm, &is_inter);
	*to = is_inter ? (*own ? MPI_PROC_NULL : 0) : (*own + 1) % size;
	*from = is_inter ? *to : (*own + size - 1) % size;
}

/* Receives go in the opposite order, so two that shared a channel would swap their messages. */
static void pass_on_each(const MPI_Comm *comms, int count)
{
	MPIX_Request requests[2 * MAX_COMMS];
	MPI_Status statuses[2 * MAX_COMMS];
	int own, to, from[MAX_COMMS];

	for (int i = 0; i < count; i++) {
		describe("communicator %d", i);
		find_neighbours(comms[i], &own, &to, &from[i]);
		out_ints[i] = own * MAX_COMMS + i;
		in_ints[i] = -1;
		require(!MPIX_Isend_enqueue(&out_ints[i], 1, MPI_INT, to, 0, comms[i],
					    &requests[count + i], ON_STREAM));
	}
	for (int i = count; i--;)
		require(!MPIX_Irecv_enqueue(&in_ints[i], 1, MPI_INT, from[i], 0, comms[i],
					    &requests[i], ON_STREAM));
	describe("waiting");
	require(!MPIX_Waitall(2 * count, requests, statuses));
	for (int i = 0; i < count; i++) {
		describe("communicator %d brought %d", i, in_ints[i]);
		require(statuses[i].MPI_SOURCE == from[i]);
		require(from[i] == MPI_PROC_NULL || in_ints[i] == from[i] * MAX_COMMS + i);
	}
}

static int make_topologies(MPI_Comm *comms)
{
	const int yes = 1, index[] = { 1, 2 }, edges[] = { 1, 0 };
	MPI_Comm pair;

	MPI_Cart_create(MPI_COMM_WORLD, 1, &ranks, &yes, 1, &comms[0]);
	MPI_Cart_sub(comms[0], &yes, &comms[1]);
	MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, &previous, &yes, 1, &next, &yes,
				       MPI_INFO_NULL, 0, &comms[2]);
	MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &rank, &yes, &next, &yes, MPI_INFO_NULL, 0,
			      &comms[3]);
	MPI_Graph_create(MPI_COMM_WORLD, 2, index, edges, 0, &pair);
	if (pair == MPI_COMM_NULL)
		MPI_Comm_dup(MPI_COMM_SELF, &pair);
	comms[4] = pair;
	return 5;
}

static int make_others(MPI_Comm *comms)
{
	MPI_Group world, group;
	MPI_Request request;

	/* Only two ranks take part, so the rest must not count it among their duplicates. */
	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Group_incl(world, rank < 2 ? 2 : 1, rank < 2 ? (int[]){ 1, 0 } : &rank, &group);
	if (rank < 2)
		MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, &comms[0]);
	else
		MPI_Comm_dup(MPI_COMM_SELF, &comms[0]);
	MPI_Comm_create(MPI_COMM_WORLD, world, &comms[1]);
	MPI_Group_free(&group);
	MPI_Group_free(&world);
	MPI_Comm_dup_with_info(MPI_COMM_WORLD, MPI_INFO_NULL, &comms[2]);
	MPI_Comm_idup(MPI_COMM_WORLD, &comms[3], &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	PMPI_Comm_dup(comms[3], &comms[4]);
	MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comms[5]);
	MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &comms[6]);
	MPI_Intercomm_create(comms[6], 0, MPI_COMM_WORLD, !(rank % 2), 0, &comms[7]);
	MPI_Comm_dup(comms[7], &comms[8]);
	MPI_Intercomm_merge(comms[7], rank % 2, &comms[9]);
	return 10;
}

static void communicators_keep_their_messages_apart(void)
{
	MPI_Comm comms[MAX_COMMS] = { MPI_COMM_WORLD, MPI_COMM_SELF, early[0], early[1], early[2] };
	const int kept = 5;
	int count = kept;

	count += make_topologies(comms + count);
	count += make_others(comms + count);
	pass_on_each(comms, count);
	while (count > kept)
		MPI_Comm_free(&comms[--count]);
}

/* MPI gives the new one the old one's handle and context. */
static void a_new_communicator_is_not_the_freed_one(void)
{
	for (int round = 0; round < 2; round++) {
		MPI_Comm comm;

		MPI_Comm_split(MPI_COMM_WORLD, 0, round ? rank : -rank, &comm);
		pass_on_each(&comm, 1);
		MPI_Comm_free(&comm);
	}
}

static void one_made_behind_our_back_needs_a_duplicate(void)
{
	const char *carrier = getenv("SHUNT_MPIX_USE_MPI");
	MPI_Comm hidden, comms[2];
	MPIX_Request request;

	PMPI_Comm_split(MPI_COMM_WORLD, 0, rank, &hidden);
	if (carrier && *carrier == '1')
		pass_on_each(&hidden, 1);
	else
		require_refusal(MPIX_Isend_enqueue(out_ints, 1, MPI_INT, next, 0, hidden, &request,
						   ON_STREAM),
				MPI_ERR_COMM, "MPI_Comm_dup");
	for (int i = 0; i < 2; i++)
		MPI_Comm_dup(hidden, &comms[i]);
	pass_on_each(comms, 2);
	MPI_Comm_free(&hidden);
	for (int i = 0; i < 2; i++)
		MPI_Comm_free(&comms[i]);
}

const struct test_case communicator_cases[] = { CASE(communicators_keep_their_messages_apart),
						CASE(a_new_communicator_is_not_the_freed_one),
						CASE(one_made_behind_our_back_needs_a_duplicate),
						{} };
