// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Finds the channel for an envelope. Its tag is a hash of the communicator's identity and the MPI
 * tag; for a partitioned request, also of how many with that envelope came before it.
 */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "acx.h"

#define CACHED_ROUTES 1024
/* The lower half of the tags is left to the program. */
#define OUR_TAGS (SHUNT_CHANNEL_TAG_MAX / 2 + 1)

struct route {
	struct shunt_channel *channel;
	uint64_t tag;
	/* In the communicator, and in the hub. */
	int peer, rank;
	/* By `is_send`. */
	bool is_noted[2];
};

/* The partitioned requests that one end has made with one envelope. */
struct series {
	int envelope[3];
	uint64_t count;
};

/* Held until the transfer is made, so that its channel stays open. */
static pthread_mutex_t routes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct route routes[CACHED_ROUTES];
static struct shunt_channel *mpi_channel;

static uint64_t channel_tag(uint64_t hash)
{
	return OUR_TAGS + hash % OUR_TAGS;
}

static int hub_rank_of(const struct request *request, int *rank)
{
	const struct message *message = &request->message;

	*rank = world_rank_of(message->comm, message->peer);
	if (*rank == MPI_UNDEFINED)
		return fail(MPI_ERR_COMM,
			    "rank %d is outside MPI_COMM_WORLD; only plain "
			    "requests reach it, with " USE_MPI_SETTING "=1",
			    message->peer);
	if (runtime.carrier == CARRIER_MPI_LOCAL)
		return fail(MPI_ERR_OTHER, "partitioned requests need " USE_MPI_SETTING
					   " to be 0 or 1, not local");
	if (!request->communicator->identity)
		return fail(MPI_ERR_COMM,
			    "the communicator was made through PMPI, where its members "
			    "could not agree on an identity; use an MPI_Comm_dup() of it, "
			    "or set " USE_MPI_SETTING "=1");
	return MPI_SUCCESS;
}

static int open_plain(struct request *request, struct shunt_channel **channel)
{
	const struct message *message = &request->message;
	uint64_t tag =
		channel_tag(hash_pair(request->communicator->identity, ~(uint64_t)message->tag));
	struct route *route = &routes[(tag + message->peer) % CACHED_ROUTES];

	if (!route->channel || route->tag != tag || route->peer != message->peer) {
		struct route fresh = { .tag = tag, .peer = message->peer };
		int error = hub_rank_of(request, &fresh.rank);

		if (!error)
			error = check_shunt(shunt.channel_open(runtime.hub, fresh.rank, tag, NULL,
							       &fresh.channel));
		if (error)
			return error;
		if (route->channel)
			shunt.channel_close(route->channel);
		*route = fresh;
	}
	if (!route->is_noted[message->is_send])
		watcher_note_use(route->rank, tag, message);
	route->is_noted[message->is_send] = true;
	request->hub_rank = route->rank;
	*channel = route->channel;
	return MPI_SUCCESS;
}

static int open_through_mpi(struct shunt_channel **channel)
{
	struct shunt_channel_attr attr = { .size = sizeof(attr), .driver = &mpi_driver };
	int error = mpi_channel ? 0 : shunt.channel_open(runtime.hub, 0, 0, &attr, &mpi_channel);

	*channel = mpi_channel;
	return check_shunt(error);
}

static int make_transfer(struct request *request, struct shunt_channel *channel, void *buffer,
			 size_t length, const struct shunt_transfer_attr *attr)
{
	int error = request->message.is_send ?
			    shunt.send_create(channel, buffer, length, attr, &request->transfer) :
			    shunt.recv_create(channel, buffer, length, attr, &request->transfer);

	if (error == -ENOSPC)
		return fail(MPI_ERR_OTHER, "%s; free some requests, or raise MPIACX_NFLAGS",
			    shunt.last_error());
	return check_shunt(error);
}

static int compare_series(const void *first, const void *second)
{
	return memcmp(first, second, sizeof(((struct series *)0)->envelope));
}

static struct series *find_series(const struct request *request)
{
	const struct message *message = &request->message;
	struct series *fresh = malloc(sizeof(*fresh)), **found;

	if (!fresh)
		return NULL;
	*fresh = (struct series){ .envelope = { message->peer, message->tag, message->is_send } };
	found = tsearch(fresh, &request->communicator->series, compare_series);
	if (!found || *found != fresh)
		free(fresh);
	return found ? *found : NULL;
}

static int route_partitioned(struct request *request, void *buffer, size_t length,
			     const struct shunt_transfer_attr *attr)
{
	struct shunt_channel_attr kind = { .size = sizeof(kind),
					   .flags = SHUNT_CHANNEL_PARTITIONED };
	uint64_t hash = hash_pair(request->communicator->identity, ~(uint64_t)request->message.tag);
	struct series *series = find_series(request);
	struct shunt_channel *channel;
	int error;

	if (!series)
		return fail(MPI_ERR_NO_MEM, "out of memory");
	error = hub_rank_of(request, &request->hub_rank);
	if (!error)
		error = check_shunt(shunt.channel_open(runtime.hub, request->hub_rank,
						       channel_tag(hash_pair(hash, series->count)),
						       &kind, &channel));
	if (error)
		return error;
	error = make_transfer(request, channel, buffer, length, attr);
	shunt.channel_close(channel);
	if (!error)
		series->count++;
	return error;
}

int route_transfer(struct request *request, void *buffer, size_t length,
		   const struct shunt_transfer_attr *attr)
{
	struct shunt_channel *channel;
	int error;

	pthread_mutex_lock(&routes_lock);
	if (request->message.partitions) {
		error = route_partitioned(request, buffer, length, attr);
	} else {
		error = runtime.carrier == CARRIER_SHUNT ? open_plain(request, &channel) :
							   open_through_mpi(&channel);
		if (!error)
			error = make_transfer(request, channel, buffer, length, attr);
	}
	pthread_mutex_unlock(&routes_lock);
	return error;
}

/* The hub frees the channels. */
void routes_forget(void)
{
	memset(routes, 0, sizeof(routes));
	mpi_channel = NULL;
}
