// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A dissemination barrier: in round k a context tells the one 2^k ranks above it all that it has
 * heard. It uses active messages, so that no backlog of the program's messages can hold it up.
 */
#include <stdio.h>

#include "runtime.h"

void on_arrival(void *arg, const struct shunt_am *message)
{
	const struct arrival *arrival = message->header;

	if (message->header_length != sizeof(*arrival) || arrival->parity > 1 ||
	    arrival->round >= MAX_ROUNDS || arrival->lost < 0)
		return;
	pthread_mutex_lock(&runtime->lock);
	runtime->arrivals[arrival->parity][arrival->round] = *arrival;
	runtime->has_arrived[arrival->parity][arrival->round] = true;
	pthread_mutex_unlock(&runtime->lock);
}

/* Adds the neighbour's news to ours, if it has come. */
static bool take_arrival(void *arg)
{
	struct arrival *own = arg, *other = &runtime->arrivals[own->parity][own->round];
	bool *has_arrived = &runtime->has_arrived[own->parity][own->round];

	if (!*has_arrived)
		return false;
	*has_arrived = false;
	own->was_busy |= other->was_busy;
	own->lost = own->lost ?: other->lost;
	return true;
}

static int announce(int rank, const struct arrival *own)
{
	struct shunt_request *request;
	struct shunt_peer *peer;
	int error = peer_of(rank, &peer);

	if (!error)
		error = from_shunt(shunt_am_send(peer, AM_BARRIER, own, sizeof(*own), NULL, 0, NULL,
						 &request));
	return error ?: await_request(&request, NULL);
}

static void note_loss(struct arrival *own, int rank, char cause[ERROR_BYTES])
{
	if (own->lost)
		return;
	own->lost = rank + 1;
	snprintf(cause, ERROR_BYTES, " (%.400s)", ports1_LastError());
}

/*
 * Goes on past a rank that is gone, so that all the others hear of it. One that we cannot tell is
 * lost too: it would wait for us, even if its own news reaches us over a newer connection.
 */
static int meet(struct arrival *own)
{
	const int size = runtime->size;
	char cause[ERROR_BYTES] = "";

	for (int distance = 1; distance < size; distance *= 2, own->round++) {
		int from = (runtime->rank + size - distance) % size;
		int to = (runtime->rank + distance) % size, error = announce(to, own);

		if (error == -ENOMEM || error == -ENOBUFS || error == -EMFILE)
			return error;
		if (error && error != -ETIMEDOUT)
			note_loss(own, to, cause);
		error = await_rank(from, "reach the barrier, or to hear from those that have not",
				   take_arrival, own);
		if (error && !check_alive(from))
			return error;
		if (error)
			note_loss(own, from, cause);
	}
	if (own->lost)
		return fail(-ECONNRESET, "rank %d did not pass the barrier, but died or gave up%s",
			    own->lost - 1, cause);
	return 0;
}

static int flush_dma(void)
{
	struct shunt_request *request;

	return from_shunt(shunt_rma_flush(runtime->worker, SHUNT_ANY_PEER, &request)) ?:
		       await_request(&request, NULL);
}

int barrier(bool *was_busy)
{
	struct arrival own = { .parity = runtime->parity };
	char why[ERROR_BYTES];
	int own_error, error;

	if (runtime->is_out_of_step)
		return fail(-EPIPE, "an earlier barrier failed, so the contexts are out of step");
	/* Pairs with note_busy(): whatever set it is covered by the flushes. */
	own.was_busy = __atomic_exchange_n(&runtime->was_busy, false, __ATOMIC_ACQUIRE);
	own_error = flush_dma();
	if (own_error != -ETIMEDOUT)
		own_error = actions_flush() ?: own_error;
	snprintf(why, sizeof(why), "%s", ports1_LastError());
	/* The others may pass if something of ours has failed, but not while it may yet land. */
	error = own_error == -ETIMEDOUT ? own_error : meet(&own);
	runtime->is_out_of_step = error;
	runtime->parity ^= 1;
	*was_busy = own.was_busy;
	return error || !own_error ? error : fail(own_error, "%s", why);
}

int ports1_Barrier(void)
{
	int error = check_running() ?: check_not_in_handler("ports1_Barrier()");
	bool was_busy;

	if (error)
		return error;
	if (__atomic_exchange_n(&runtime->is_in_barrier, true, __ATOMIC_ACQUIRE))
		return fail(-EBUSY, "another thread of this context is in ports1_Barrier()");
	error = barrier(&was_busy);
	__atomic_store_n(&runtime->is_in_barrier, false, __ATOMIC_RELEASE);
	return error;
}
