// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Wraps MPI's constructors of communicators, to identify what they make, even before MPIX_Init().
 *
 * This is linked into the program, so it comes before a shared libmpi wherever that is on the link
 * line. The symbols are weak, so a program with wrappers of its own still links.
 */
#include "acx.h"

#define WRAPPER __attribute__((weak, visibility("default"))) int

static int identified(int error, const MPI_Comm *made, MPI_Comm parent)
{
	if (!error)
		communicator_identify(*made, parent);
	return error;
}

/* A duplicate inherits its identity, so MPI_COMM_WORLD needs its own by then. */
static MPI_Comm prepared(MPI_Comm comm)
{
	struct communicator *record = comm == MPI_COMM_WORLD ? communicator_get(comm) : NULL;

	if (record)
		communicator_put(record);
	return comm;
}

/* The parameters' names differ from one mpi.h to the next. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

WRAPPER MPI_Comm_dup(MPI_Comm comm, MPI_Comm *made)
{
	return identified(PMPI_Comm_dup(prepared(comm), made), made, comm);
}

WRAPPER MPI_Comm_dup_with_info(MPI_Comm comm, MPI_Info info, MPI_Comm *made)
{
	return identified(PMPI_Comm_dup_with_info(prepared(comm), info, made), made, comm);
}

WRAPPER MPI_Comm_idup(MPI_Comm comm, MPI_Comm *made, MPI_Request *request)
{
	return PMPI_Comm_idup(prepared(comm), made, request);
}

WRAPPER MPI_Comm_create(MPI_Comm comm, MPI_Group group, MPI_Comm *made)
{
	return identified(PMPI_Comm_create(comm, group, made), made, comm);
}

WRAPPER MPI_Comm_create_group(MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *made)
{
	int error;

	/* Open MPI copies attributes here too, though only some of the parent's ranks take part. */
	copies_are_off = true;
	error = PMPI_Comm_create_group(comm, group, tag, made);
	copies_are_off = false;
	return identified(error, made, comm);
}

WRAPPER MPI_Comm_split(MPI_Comm comm, int colour, int key, MPI_Comm *made)
{
	return identified(PMPI_Comm_split(comm, colour, key, made), made, comm);
}

WRAPPER MPI_Comm_split_type(MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm *made)
{
	return identified(PMPI_Comm_split_type(comm, type, key, info, made), made, comm);
}

WRAPPER MPI_Cart_create(MPI_Comm comm, int ndims, const int dims[], const int periods[],
			int reorder, MPI_Comm *made)
{
	return identified(PMPI_Cart_create(comm, ndims, dims, periods, reorder, made), made, comm);
}

WRAPPER MPI_Cart_sub(MPI_Comm comm, const int kept[], MPI_Comm *made)
{
	return identified(PMPI_Cart_sub(comm, kept, made), made, comm);
}

WRAPPER MPI_Graph_create(MPI_Comm comm, int nodes, const int index[], const int edges[],
			 int reorder, MPI_Comm *made)
{
	return identified(PMPI_Graph_create(comm, nodes, index, edges, reorder, made), made, comm);
}

WRAPPER MPI_Dist_graph_create(MPI_Comm comm, int count, const int sources[], const int degrees[],
			      const int targets[], const int weights[], MPI_Info info, int reorder,
			      MPI_Comm *made)
{
	return identified(PMPI_Dist_graph_create(comm, count, sources, degrees, targets, weights,
						 info, reorder, made),
			  made, comm);
}

WRAPPER MPI_Dist_graph_create_adjacent(MPI_Comm comm, int nr_in, const int sources[],
				       const int in_weights[], int nr_out, const int targets[],
				       const int out_weights[], MPI_Info info, int reorder,
				       MPI_Comm *made)
{
	return identified(PMPI_Dist_graph_create_adjacent(comm, nr_in, sources, in_weights, nr_out,
							  targets, out_weights, info, reorder,
							  made),
			  made, comm);
}

WRAPPER MPI_Intercomm_create(MPI_Comm comm, int leader, MPI_Comm bridge, int remote_leader, int tag,
			     MPI_Comm *made)
{
	return identified(PMPI_Intercomm_create(comm, leader, bridge, remote_leader, tag, made),
			  made, MPI_COMM_NULL);
}

WRAPPER MPI_Intercomm_merge(MPI_Comm comm, int high, MPI_Comm *made)
{
	return identified(PMPI_Intercomm_merge(comm, high, made), made, comm);
}

#if MPI_VERSION >= 4
WRAPPER MPI_Comm_idup_with_info(MPI_Comm comm, MPI_Info info, MPI_Comm *made, MPI_Request *request)
{
	return PMPI_Comm_idup_with_info(prepared(comm), info, made, request);
}

WRAPPER MPI_Comm_create_from_group(MPI_Group group, const char *tag, MPI_Info info,
				   MPI_Errhandler handler, MPI_Comm *made)
{
	return identified(PMPI_Comm_create_from_group(group, tag, info, handler, made), made,
			  MPI_COMM_NULL);
}

WRAPPER MPI_Intercomm_create_from_groups(MPI_Group group, int leader, MPI_Group remote,
					 int remote_leader, const char *tag, MPI_Info info,
					 MPI_Errhandler handler, MPI_Comm *made)
{
	return identified(PMPI_Intercomm_create_from_groups(group, leader, remote, remote_leader,
							    tag, info, handler, made),
			  made, MPI_COMM_NULL);
}
#endif

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
