// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Stores and fetches. A global pointer holds no key, so the first use of a segment asks its owner
 * for that, and waits a round trip.
 */
#include <stdlib.h>

#include "runtime.h"

struct far_segment {
	struct far_segment *next;
	uint64_t address, length;
	/* The worker's, and goes with it. */
	struct shunt_remote *remote;
};

/* The header of AM_LOOK_UP. */
struct look_up {
	uint64_t address;
	int32_t handle, rank;
};

void on_look_up(void *arg, const struct shunt_am *message)
{
	const struct look_up *question = message->header;
	const struct segment_card *card;
	struct reply reply;

	if (message->header_length != sizeof(*question))
		return;
	pthread_mutex_lock(&runtime->lock);
	card = segment_card_at(question->address);
	pthread_mutex_unlock(&runtime->lock);
	reply = (struct reply){ question->handle, question->rank, card ? 0 : -EFAULT, false };
	reply_without_waiting(message->peer, &reply, card);
}

static int ask_owner(int rank, struct shunt_peer *peer, void *address, struct segment_card *card)
{
	struct look_up question = { .address = (uintptr_t)address, .rank = rank };
	struct operation *operation;
	int error = operation_create(rank, &operation);

	if (error)
		return error;
	operation->card = card;
	operation->awaits_reply = true;
	question.handle = operation->handle;
	error = from_shunt(shunt_am_send(peer, AM_LOOK_UP, &question, sizeof(question), NULL, 0,
					 NULL, &operation->request));
	error = error ?: await_request(&operation->request, NULL);
	error = error ?: operation_await_reply(operation);
	if (!error && operation->result)
		error = fail(-EFAULT, "%p is not memory from rank %d's ports1_SharedMalloc()",
			     address, rank);
	operation_free(operation);
	return error;
}

/* Two threads may both add a segment, which does no harm. */
static int add_segment(int rank, void *address, struct far_segment **added)
{
	struct far_segment **list = &runtime->members[rank].segments, *segment;
	struct segment_card card = {};
	struct shunt_remote *remote;
	struct shunt_peer *peer;
	int error = peer_of(rank, &peer) ?: ask_owner(rank, peer, address, &card);

	error = error ?: from_shunt(shunt_remote_open(peer, &card.key, sizeof(card.key), &remote));
	if (error)
		return error;
	segment = malloc(sizeof(*segment));
	if (!segment) {
		shunt_remote_close(remote);
		return fail(-ENOMEM, "no memory to note rank %d's shared memory", rank);
	}
	pthread_mutex_lock(&runtime->lock);
	*segment = (struct far_segment){ *list, card.address, card.length, remote };
	/* Pairs with the load in resolve(). */
	__atomic_store_n(list, segment, __ATOMIC_RELEASE);
	pthread_mutex_unlock(&runtime->lock);
	*added = segment;
	return 0;
}

static int resolve(int rank, void *address, int length, struct shunt_remote **remote,
		   uint64_t *offset)
{
	struct far_segment *segment =
		__atomic_load_n(&runtime->members[rank].segments, __ATOMIC_ACQUIRE);
	int error;

	while (segment && (uintptr_t)address - segment->address >= segment->length)
		segment = segment->next;
	error = segment ? 0 : add_segment(rank, address, &segment);
	if (error)
		return error;
	*remote = segment->remote;
	*offset = (uintptr_t)address - segment->address;
	if (*offset + length > segment->length)
		return fail(-EFAULT, "%d bytes at %p run past the end of rank %d's shared memory",
			    length, address, rank);
	return 0;
}

static int start(GlobalPointer far, void *buffer, int length, bool is_store, int *handle)
{
	int error, rank = check_buffer(buffer, length) ?: ports1_RankOf(far.O);
	struct shunt_request *request = NULL, **place = handle ? &request : NULL;
	struct operation *operation = NULL;
	struct shunt_remote *remote = NULL;
	uint64_t offset = 0;

	if (rank < 0)
		return rank;
	error = length ? resolve(rank, far.P, length, &remote, &offset) : 0;
	if (!error && handle)
		error = operation_create(rank, &operation);
	if (error)
		return error;
	if (length)
		error = from_shunt(is_store ?
					   shunt_put(remote, offset, buffer, length, NULL, place) :
					   shunt_get(remote, offset, buffer, length, NULL, place));
	note_busy();
	if (!operation)
		return error;
	operation->request = request;
	return operation_started(operation, error, handle);
}

int ports1_StoreStart(GlobalPointer dst, const void *src, int length, int *handle)
{
	return start(dst, (void *)src, length, true, handle);
}

int ports1_FetchStart(void *dst, GlobalPointer src, int length, int *handle)
{
	return start(src, dst, length, false, handle);
}

void far_segments_destroy(void)
{
	for (int rank = 0; rank < runtime->size; rank++)
		for (struct far_segment *at = runtime->members[rank].segments, *next; at;
		     at = next) {
			next = at->next;
			free(at);
		}
}
