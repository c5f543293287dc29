// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Sends and receives: NCCL's thread submits one, and whoever drives its lane does the rest. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

/* From here up, a message is worth waking a thread for. */
#define LONG_BYTES ((size_t)64 << 10)
/*
 * One send in so many waits for its receive. Otherwise a connection that runs ahead could use up
 * the room for unmatched messages, which it shares, and so block one that the receiver needs first.
 */
#define MAX_SENDS_AHEAD 1024
/* `tcp` would take one more for a burst, and hold sends back. A poll there is a system call. */
#define SENDS_BETWEEN_POLLS 3

static bool is_orphan(const struct transfer *transfer)
{
	const struct connection *connection = transfer->connection;

	return connection->is_hung_up && transfer->number >= connection->last_count;
}

static void explain(struct transfer *transfer, const struct shunt_status *status)
{
	int length;

	if (transfer->result == -EMSGSIZE)
		length = asprintf(
			&transfer->why,
			"%llu bytes were sent where %zu were expected; do all ranks make the same calls, with the same sizes?",
			(unsigned long long)status->sent_length, transfer->length);
	else if (is_orphan(transfer))
		length = asprintf(&transfer->why, "the other rank has closed the connection");
	else if (!transfer->connection->contact->peer)
		length = asprintf(&transfer->why, "the other rank has stopped answering");
	else
		length = asprintf(&transfer->why, "%s", shunt_last_error());
	if (length < 0)
		transfer->why = NULL;
}

static void note_success(struct transfer *transfer, const struct shunt_status *status)
{
	struct connection *connection = transfer->connection;

	if (connection->role == RECEIVER)
		transfer->length = status->length;
	if (transfer->length >= LONG_BYTES && connection->is_copied)
		lane_ask_for_help(connection->lane);
	if (status->protocol == SHUNT_PROTOCOL_HOST_STAGED && !connection->was_warned_of_staging) {
		connection->was_warned_of_staging = true;
		warn("GPU memory is being staged, which can deadlock with NCCL's kernels; SHUNT_LOG=info tells why, and SHUNT_GPU=off avoids it");
	}
}

static void finish(struct transfer *transfer, int result, const struct shunt_status *status)
{
	struct connection *connection = transfer->connection;

	transfer->result = result;
	if (result)
		explain(transfer, status);
	else
		note_success(transfer, status);
	if (result && transfer->number < connection->first_failed)
		connection->first_failed = transfer->number;
	/* Pairs with the load in transfer_test(). */
	atomic_store_explicit(&transfer->state, TRANSFER_DONE, memory_order_release);
}

static int start(struct transfer *transfer)
{
	const struct connection *connection = transfer->connection;
	struct shunt_op_attr attr = { .size = sizeof(attr) };
	struct shunt_peer *peer = connection->contact->peer;
	uint64_t tag = tag_of(connection->id, transfer->number);

	if (!peer || is_orphan(transfer))
		return -ENOTCONN;
	if (transfer->buffer && transfer->region && !transfer->region->is_on_gpu)
		attr.flags = SHUNT_OP_HOST_MEMORY;
	if (connection->role == SENDER) {
		/* An eager message would reach GPU memory by a CUDA call. */
		if (connection->may_reach_gpu && transfer->length)
			attr.flags |= SHUNT_OP_NEVER_EAGER;
		if (!((transfer->number + 1) % MAX_SENDS_AHEAD))
			attr.flags |= SHUNT_OP_NEVER_EAGER;
		return shunt_tag_send(peer, transfer->buffer, transfer->length, tag, &attr,
				      &transfer->request);
	}
	/* Nothing sure tells which buffers a kernel polls, except that those are aligned. */
	if (!((uintptr_t)transfer->buffer % sizeof(uint64_t)))
		attr.flags |= SHUNT_OP_WHOLE_WORDS;
	return shunt_tag_recv(connection->lane->worker, peer, transfer->buffer, transfer->length,
			      tag, SHUNT_MASK_EXACT, &attr, &transfer->request);
}

static void post(struct lane *lane, struct transfer *transfer)
{
	bool is_send = transfer->connection->role == SENDER;
	int error = start(transfer);

	if (error || !transfer->request) {
		finish(transfer, error, &(struct shunt_status){});
	} else {
		TAILQ_INSERT_TAIL(&lane->pending, transfer, in_lane);
		/* A send that lacks credit makes progress, and so may have heard of the close. */
		if (is_orphan(transfer))
			shunt_cancel(transfer->request);
	}
	/* Only the second poll finds the worker idle, which is what ends a burst. */
	if (is_send && !(++lane->nr_sends % SENDS_BETWEEN_POLLS)) {
		shunt_progress(lane->worker);
		shunt_progress(lane->worker);
	}
}

static void post_submitted(struct lane *lane)
{
	struct transfer *newest, *oldest = NULL, *next;

	if (!lane->submitted)
		return;
	for (newest = atomic_exchange(&lane->submitted, NULL); newest; newest = next) {
		next = newest->next_submitted;
		newest->next_submitted = oldest;
		oldest = newest;
	}
	for (; oldest; oldest = next) {
		next = oldest->next_submitted;
		post(lane, oldest);
	}
}

/* Makes progress, for up to `timeout_ms`, and returns whether the pending transfer has finished. */
static bool collect(struct transfer *transfer, int timeout_ms)
{
	struct shunt_status status = {};
	int result = timeout_ms ? shunt_wait(&transfer->request, timeout_ms, &status) :
				  shunt_test(&transfer->request, &status);

	if (transfer->request)
		return false;
	TAILQ_REMOVE(&transfer->connection->lane->pending, transfer, in_lane);
	finish(transfer, result, &status);
	return true;
}

bool transfers_drive(struct lane *lane)
{
	bool worked;

	post_submitted(lane);
	worked = shunt_progress(lane->worker) > 0;
	lane->turn++;
	for (struct transfer *transfer = TAILQ_FIRST(&lane->pending), *next; transfer;
	     transfer = next) {
		struct connection *connection = transfer->connection;

		next = TAILQ_NEXT(transfer, in_lane);
		if (connection->stalled_in_turn == lane->turn)
			continue;
		if (collect(transfer, 0))
			worked = true;
		else
			connection->stalled_in_turn = lane->turn;
	}
	return worked;
}

void transfers_cancel_orphans(struct connection *connection)
{
	for (int i = 0; i < NCCL_MAX_REQUESTS; i++) {
		struct transfer *transfer = &connection->transfers[i];

		if (transfer->request && is_orphan(transfer))
			shunt_cancel(transfer->request);
	}
}

static bool is_pending_in(const struct transfer *transfer, const struct region *region)
{
	return transfer->request && (!region || transfer->region == region);
}

void transfers_abandon(struct connection *connection, const struct region *region)
{
	struct transfer *first = connection->transfers, *end = first + NCCL_MAX_REQUESTS;

	post_submitted(connection->lane);
	for (struct transfer *transfer = first; transfer < end; transfer++)
		if (is_pending_in(transfer, region))
			shunt_cancel(transfer->request);
	for (struct transfer *transfer = first; transfer < end; transfer++) {
		struct contact *contact = connection->contact;

		if (!is_pending_in(transfer, region) || collect(transfer, PATIENCE_MS))
			continue;
		/* A send can be called back only with the receiver's help, or by losing it. */
		warn("closing all connections with a rank that does not answer: %s",
		     shunt_last_error());
		shunt_peer_close(contact->peer, 0);
		contact->peer = NULL;
		collect(transfer, SHUNT_FOREVER);
	}
}

/* Returns NULL if the connection has no room. */
static struct transfer *submit(struct connection *connection, void *buffer, size_t length,
			       const struct region *region)
{
	struct transfer *transfer = connection->transfers;
	struct lane *lane = connection->lane;

	while (transfer->state != TRANSFER_FREE)
		if (++transfer == connection->transfers + NCCL_MAX_REQUESTS)
			return NULL;
	transfer->connection = connection;
	transfer->number = connection->nr_submitted++;
	transfer->buffer = buffer;
	transfer->length = length;
	transfer->region = region;
	atomic_store_explicit(&transfer->state, TRANSFER_BUSY, memory_order_relaxed);
	transfer->next_submitted = lane->submitted;
	while (!atomic_compare_exchange_weak(&lane->submitted, &transfer->next_submitted, transfer))
		;
	if (lane_try_enter(lane)) {
		post_submitted(lane);
		lane_leave(lane);
	}
	return transfer;
}

nccl_result transfer_send(void *sender, void *buffer, size_t length, int tag, void *region,
			  void *profile, void **request)
{
	struct connection *connection = sender;

	*request = NULL;
	if (length > INT_MAX)
		return fail(-EINVAL, "cannot send %zu bytes at once; the limit is %d", length,
			    INT_MAX);
	*request = submit(connection, buffer, length, region);
	if (*request && length >= LONG_BYTES && connection->is_copied)
		lane_ask_for_help(connection->lane);
	return NCCL_OK;
}

nccl_result transfer_receive(void *receiver, int count, void **buffers, size_t *lengths, int *tags,
			     void **regions, void **profiles, void **request)
{
	*request = NULL;
	if (count != 1)
		return fail(-EINVAL, "cannot receive into %d buffers at once; the limit is 1",
			    count);
	*request = submit(receiver, buffers[0], lengths[0], regions ? regions[0] : NULL);
	return NCCL_OK;
}

/* The transport completes a receive into GPU memory only once the GPU would see the data. */
nccl_result transfer_flush(void *receiver, int count, void **buffers, int *lengths, void **regions,
			   void **request)
{
	*request = NULL;
	return NCCL_OK;
}

nccl_result transfer_test(void *request, int *is_done, int *lengths)
{
	struct transfer *transfer = request;
	struct connection *connection = transfer->connection;
	struct lane *lane = connection->lane;
	nccl_result result = NCCL_OK;

	if (lane_try_enter(lane)) {
		post_submitted(lane);
		if (transfer->request)
			collect(transfer, 0);
		lane_leave(lane);
	}
	*is_done = 0;
	if (atomic_load_explicit(&transfer->state, memory_order_acquire) != TRANSFER_DONE)
		return NCCL_OK;
	if (transfer->result) {
		result = fail(transfer->result, "a %s on %s has failed: %s",
			      connection->role == SENDER ? "send" : "receive", lane->device->name,
			      transfer->why ?: "out of memory");
		free(transfer->why);
		transfer->why = NULL;
	} else {
		*is_done = 1;
		if (lengths)
			lengths[0] = transfer->length;
	}
	atomic_store_explicit(&transfer->state, TRANSFER_FREE, memory_order_relaxed);
	return result;
}
