// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The active-message layer: sending control messages, and the loop that receives all kinds. */
#include "transport/messages.h"

#include <stdlib.h>

#include "transport/am.h"
#include "transport/bond/bond.h"
#include "transport/gpu.h"
#include "transport/rendezvous.h"
#include "transport/rma/rma.h"
#include "transport/tag.h"
#include "transport/threads.h"
#include "transport/wiring.h"

/* Bounds on one turn, so that neither a peer nor the caller starves. */
#define MAX_READY 16
#define MAX_MESSAGES 256
#define MAX_BULK_MESSAGES 32
/* What one transfer can make us queue. */
#define MAX_ANSWERS 4
/* More than any rail holds. */
#define MAX_DRAINED (1u << 20)

static int on_helped(struct shunt_peer *peer, const struct arrival *arrival)
{
	return 0;
}

static const struct message_type {
	uint32_t size;
	bool has_payload;
	message_handler *handle;
} message_types[WIRE_NR_TYPES] = {
	[WIRE_EAGER] = { sizeof(struct wire_eager), true, tag_on_eager },
	[WIRE_ANNOUNCE] = { sizeof(struct wire_announce), false, tag_on_announce },
	[WIRE_CREDIT] = { sizeof(struct wire_count), false, tag_on_credit },
	[WIRE_WITHDRAW] = { sizeof(struct wire_withdraw), false, tag_on_withdraw },
	[WIRE_ASK] = { sizeof(struct wire_step), false, send_on_ask },
	[WIRE_READY] = { sizeof(struct wire_step), false, recv_on_ready },
	[WIRE_FETCH] = { sizeof(struct wire_step), false, send_on_fetch },
	[WIRE_DATA] = { sizeof(struct wire_data), true, recv_on_data },
	[WIRE_PIECE] = { sizeof(struct wire_piece), false, gpu_on_piece },
	[WIRE_PIECE_DONE] = { sizeof(struct wire_count), false, gpu_on_piece_done },
	[WIRE_SHARE] = { sizeof(struct wire_share), false, share_on_offer },
	[WIRE_HELPED] = { sizeof(struct wire_count), false, on_helped },
	[WIRE_ABORT] = { sizeof(struct wire_step), false, recv_on_abort },
	[WIRE_FINISH] = { sizeof(struct wire_step), false, send_on_finish },
	[WIRE_AM] = { sizeof(struct wire_am), true, am_on_eager },
	[WIRE_AM_ANNOUNCE] = { sizeof(struct wire_announce), true, am_on_announce },
	[WIRE_PUT] = { sizeof(struct wire_part), true, rma_on_put },
	[WIRE_GET] = { sizeof(struct wire_get), false, rma_on_get },
	[WIRE_WORD] = { sizeof(struct wire_word), false, rma_on_word },
	[WIRE_DONE] = { sizeof(struct wire_count), false, rma_on_done },
	[WIRE_RESULT] = { sizeof(struct wire_result), false, rma_on_result },
	[WIRE_GOT] = { sizeof(struct wire_header), true, rma_on_data },
	[WIRE_RECALL] = { sizeof(struct wire_recall), false, rma_on_recall },
	[WIRE_RECALLED] = { sizeof(struct wire_count), false, rma_on_recalled },
};

/* Every fixed part is whole words. */
static void copy_words(void *to, const void *from, uint32_t size)
{
	for (uint32_t i = 0; i < size / sizeof(uint64_t); i++)
		((uint64_t *)to)[i] = READ_ONCE(((const uint64_t *)from)[i]);
}

bool message_try_send(struct shunt_peer *peer, const union wire_message *message)
{
	uint32_t size = message_types[message->header.type].size;
	struct wire_header *header = message_reserve(peer, size);

	if (!header)
		return false;
	copy_words(header + 1, &message->header + 1, size - sizeof(*header));
	message_commit(peer, header, message->header.type, size);
	observe_step(peer, message->header.type, true);
	return true;
}

static bool make_room(struct control_queue *queue)
{
	size_t count = queue->end - queue->first, capacity = 2 * count + 16;
	union wire_message *messages;

	if (queue->end < queue->capacity)
		return true;
	messages = calloc(capacity, sizeof(*messages));
	if (!messages)
		return false;
	if (count)
		memcpy(messages, queue->messages + queue->first, count * sizeof(*messages));
	free(queue->messages);
	*queue = (struct control_queue){ messages, 0, count, capacity };
	return true;
}

/* Its credit waits in this queue too, so a peer can be owed only so many. */
static uint64_t most_answers(const struct shunt_worker *worker)
{
	return MAX_ANSWERS * (worker->context->unexpected_bytes / ENVELOPE_CHARGE +
			      (uint64_t)worker->requests.nr_chunks * CHUNK_REQUESTS);
}

void message_send(struct shunt_peer *peer, const union wire_message *message)
{
	struct control_queue *queue = &peer->control;

	if (peer->ending || (!messages_are_queued(peer) && message_try_send(peer, message)))
		return;
	if (queue->end - queue->first > most_answers(peer->worker)) {
		peer_violation(peer, "a flood of messages whose answers it does not read");
		return;
	}
	if (!make_room(queue)) {
		peer_end(peer, fail(-ENOMEM, "no memory to queue a message for it"));
		return;
	}
	queue->messages[queue->end++] = *message;
	peer_schedule(peer);
}

bool messages_flush(struct shunt_peer *peer)
{
	struct control_queue *queue = &peer->control;
	size_t first = queue->first;

	while (messages_are_queued(peer) && message_try_send(peer, &queue->messages[queue->first]))
		queue->first++;
	return queue->first != first;
}

static __force_inline uint64_t expected_header(const struct shunt_peer *peer, enum wire_type type)
{
	return wire_header_word(type, peer->rail.epoch, peer->rx_sequence);
}

static __noinline int dispatch(struct shunt_peer *peer, const void *message, uint32_t length)
{
	const struct message_type *type;
	uint64_t header;
	uint16_t type_number;
	struct arrival arrival;

	if (peer->ending == -EPROTO || peer->ending == -ENOMEM)
		return peer->ending;
	if (length < sizeof(header))
		return peer_violation(peer, "a message with no header");
	header = READ_ONCE(*(const uint64_t *)message);
	type_number = header;
	if (type_number >= WIRE_NR_TYPES || header != expected_header(peer, type_number))
		return peer_violation(peer, "a message that is unknown or out of sequence");
	type = &message_types[type_number];
	if (type->has_payload ? length < type->size : length != type->size)
		return peer_violation(peer, "a message of the wrong length");
	copy_words(&arrival.fixed, message, type->size);
	arrival.payload = (const char *)message + type->size;
	arrival.length = length - type->size;
	observe_step(peer, type_number, false);
	return type->handle(peer, &arrival);
}

static __force_inline bool is_next_eager(const struct shunt_peer *peer,
					 const struct wire_eager *message, uint32_t length)
{
	return length - sizeof(*message) <= EAGER_MAX_BYTES &&
	       READ_ONCE(*(const uint64_t *)message) == expected_header(peer, WIRE_EAGER);
}

static __force_inline bool is_next_short_am(const struct shunt_peer *peer,
					    const struct wire_am *message, uint32_t length)
{
	return length - sizeof(*message) <= AM_SHORT_BYTES &&
	       READ_ONCE(*(const uint64_t *)message) == expected_header(peer, WIRE_AM);
}

/* Returns the number handled, or -EAGAIN if the first must be tried again. */
static __force_inline int receive(struct shunt_worker *worker, struct shunt_peer *peer)
{
	const struct shunt_message_ops *ops = peer->rail.ops;
	struct shunt_hca_qp *qp = peer->rail.qp;
	int handled = 0, nr_bulk = 0;
	bool completed = false;
	const void *message;
	uint32_t length;

	while (handled < MAX_MESSAGES && (message = ops->peek(qp, &length))) {
		enum quick_match match = MATCH_NOT_QUICK;
		int error;

		if (likely(is_next_eager(peer, message, length)))
			match = tag_match_quickly(worker, peer, message,
						  length - sizeof(struct wire_eager));
		if (likely(match == MATCH_COMPLETED)) {
			completed = true;
		} else if (is_next_short_am(peer, message, length)) {
			if (am_take_short(peer, message, length))
				break;
			handled++;
			continue;
		} else {
			/* The caller may be about to post its receive, which saves a copy. */
			if (match == MATCH_NONE && completed)
				break;
			if (length > EAGER_MAX_BYTES && nr_bulk++ == MAX_BULK_MESSAGES)
				break;
			error = dispatch(peer, message, length);
			if (error)
				return handled ?: error == -EAGAIN ? -EAGAIN : 0;
		}
		peer->rx_sequence++;
		ops->release(qp);
		handled++;
	}
	return handled;
}

/* For a peer that is not simply up. */
static __noinline int receive_carefully(struct shunt_peer *peer)
{
	wiring_check_rails(peer);
	return peer->phase == PEER_UP ? receive(peer->worker, peer) : 0;
}

/* The same, or `qp` is one of a bond's. */
static __noinline int receive_on(struct shunt_peer *peer, struct shunt_hca_qp *qp)
{
	if (peer->bond)
		bond_hear(peer->bond, qp);
	return receive_carefully(peer);
}

bool messages_tend_bond(struct shunt_peer *peer)
{
	bool worked = bond_work(peer->bond);

	if (peer->phase == PEER_UP ? !bond_has_arrivals(peer->bond) : peer->phase != PEER_WIRING)
		return worked;
	/* What is left after it would find no descriptor to wake the worker. */
	return receive_carefully(peer) > 0 || worked ||
	       (peer->bond && peer->phase == PEER_UP && bond_has_arrivals(peer->bond));
}

static int drain_bond(struct shunt_peer *peer)
{
	bond_hear_all(peer->bond);
	bond_work(peer->bond);
	return receive_carefully(peer);
}

bool messages_drain(struct shunt_peer *peer)
{
	int handled = peer->rail.qp != NULL;

	for (uint32_t total = 0; handled > 0 && total < MAX_DRAINED; total += handled)
		handled = peer->bond ? drain_bond(peer) : receive_carefully(peer);
	return handled >= 0;
}

static __noinline bool do_pending_work(struct shunt_worker *worker)
{
	struct shunt_peer *peer, *next;
	bool worked = rendezvous_poll_gpus(worker);

	list_for_each_entry_safe(peer, next, &worker->busy, busy)
		worked |= peer_work(peer);
	return am_reap(worker) || worked;
}

static __force_inline int poll_port(struct shunt_worker *worker, struct port *port)
{
	struct shunt_hca_qp *ready[MAX_READY];
	int nr_ready = port->ops->poll(port->hca, ready, MAX_READY), work = 0;

	for (int i = 0; i < nr_ready; i++) {
		struct shunt_peer *peer = ready[i]->user;

		if (unlikely(peer->status || ready[i]->status || ready[i] != peer->rail.qp))
			work += receive_on(peer, ready[i]) >= 0;
		else
			work += receive(worker, peer) >= 0;
	}
	return work;
}

int worker_poll(struct shunt_worker *worker)
{
	int work = 0;

	if (unlikely(worker->am.running))
		return 0;
	for (int i = 0; i < worker->nr_polled; i++)
		work += poll_port(worker, worker->polled[i]);
	if (unlikely(!list_empty(&worker->busy) || !list_empty(&worker->deferred) ||
		     !list_empty(&worker->landing) || !list_empty(&worker->am.finished)))
		work += do_pending_work(worker);
	return work;
}

static __noinline int progress_slowly(struct shunt_worker *worker)
{
	guard_worker(worker);
	int error = worker_check(worker);

	if (error)
		return error;
	worker_tick(worker);
	return worker_poll(worker);
}

int shunt_progress(struct shunt_worker *worker)
{
	if (!worker_is_usable(worker))
		return progress_slowly(worker);
	worker_tick(worker);
	return worker_poll(worker);
}
