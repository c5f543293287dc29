// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Transfers in which the receiver's device reads the sender's registered buffer into its own. */
#include "transport/bond/bond.h"
#include "transport/observe.h"
#include "transport/rendezvous.h"

/* Of one peer; all of them are looked at in every turn. */
#define MAX_STARTED_READS 16

/* Only a NIC's transfers lose much by it, and one warning is enough for a worker. */
void peer_note_unregistered(struct shunt_peer *peer, uint64_t length)
{
	struct shunt_worker *worker = peer->worker;
	bool is_first = peer_has_cap(peer, SHUNT_CAP_ASYNC_READ) && !worker->was_warned_of_copying;

	observe_fallback(peer, FALLBACK_UNREGISTERED, shunt_last_error());
	worker->was_warned_of_copying |= is_first;
	log_message(is_first ? SHUNT_LOG_WARN : SHUNT_LOG_DEBUG,
		    "a buffer of %llu bytes is copied, as %s could not register it: %s",
		    (unsigned long long)length, peer_device(peer)->info->name, shunt_last_error());
}

static int lease_buffer(struct shunt_request *request, uint32_t access)
{
	struct transfer *transfer = &request->transfer;
	struct buffer buffer = {
		.address = request->buffer,
		.length = request->length,
		.kind = memory_on_gpu(&transfer->place) ? transfer->place.kind : SHUNT_MEMORY_HOST,
		.access = access,
	};
	int error = lease_get(request->worker->context, peer_device(request->peer), &buffer,
			      &transfer->lease);

	if (error && error != -ENOTSUP)
		peer_note_unregistered(request->peer, request->length);
	return error;
}

static void follow_buffer(const struct shunt_request *request)
{
	if (request->peer->bond && request->length > EAGER_MAX_BYTES)
		bond_follow(request->peer->bond, &request->transfer.place);
}

void read_offer(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	struct shunt_peer *peer = request->peer;
	uint64_t key;

	follow_buffer(request);
	if (lease_buffer(request, SHUNT_ACCESS_REMOTE_READ))
		return;
	key = transfer->lease.mr->rkey;
	if (peer->bond && !bond_lend_keys(peer->bond, transfer->lease.mr, &key)) {
		lease_put(peer->worker->context, peer_device(peer), &transfer->lease);
		return;
	}
	transfer->offer.source =
		memory_on_gpu(&transfer->place) ? SOURCE_GPU_READABLE : SOURCE_READABLE;
	transfer->offer.key = key;
	transfer->offer.offset = (uintptr_t)request->buffer;
}

static bool was_offered(const struct shunt_request *request)
{
	uint32_t source = request->transfer.offer.source;

	return (source == SOURCE_READABLE || source == SOURCE_GPU_READABLE) &&
	       peer_has_cap(request->peer, SHUNT_CAP_ASYNC_READ);
}

void read_note_answer(struct shunt_request *request, const struct wire_step *step)
{
	struct shunt_peer *peer = request->peer;
	bool declined = step->protocol != SHUNT_PROTOCOL_READ;

	if (!was_offered(request) || !request->transfer.lease.mr || step->outcome)
		return;
	if (step->to_gpu)
		peer->cannot_register_gpu = declined;
	else if (step->length >= MIN_PINNED_BYTES)
		peer->cannot_register_host = declined;
	lease_put(peer->worker->context, peer_device(peer), &request->transfer.lease);
}

static bool start_reads(struct shunt_peer *peer)
{
	struct rail *rail = &peer->rail;
	bool worked = false;

	while (!list_empty(&peer->unread) && peer->nr_reads < MAX_STARTED_READS &&
	       !rail->qp->status && !peer->ending) {
		struct shunt_request *request =
			list_first_entry(&peer->unread, struct shunt_request, node.list);
		int error = rail->ops->read_start(rail->qp, &request->transfer.read);

		/* A QP that has failed is about to end the peer, and that tells why. */
		if (error == -EAGAIN || (error && rail->qp->status))
			break;
		worked = true;
		if (error) {
			recv_abort(request, error);
		} else {
			peer->nr_reads++;
			request_move(request, RECV_READING, &peer->reading);
		}
	}
	return worked;
}

bool read_begin(struct shunt_request *request)
{
	struct transfer *transfer = &request->transfer;
	struct shunt_peer *peer = request->peer;

	follow_buffer(request);
	if (!was_offered(request) || lease_buffer(request, SHUNT_ACCESS_LOCAL_WRITE))
		return false;
	transfer->read = (struct shunt_read){
		.local = request->buffer,
		.length = request->length,
		.lkey = transfer->lease.mr->lkey,
		.remote = transfer->offer.offset,
		.rkey = peer->bond ? bond_borrowed_keys(peer->bond, transfer->offer.key) :
				     transfer->offer.key,
		.status = -EINPROGRESS,
		.whole_words = transfer->whole_words,
	};
	request->protocol = SHUNT_PROTOCOL_READ;
	request_move(request, RECV_UNREAD, &peer->unread);
	peer_schedule(peer);
	/* It lands later in any case, but the device can be at work before the next progress. */
	start_reads(peer);
	return true;
}

void read_stop(struct shunt_request *request)
{
	struct rail *rail = &request->peer->rail;
	struct transfer *transfer = &request->transfer;

	if (!transfer->withdrawn && transfer->read.status == -EINPROGRESS)
		rail->ops->read_cancel(rail->qp, &transfer->read);
	transfer->withdrawn = true;
}

void read_stop_all(struct shunt_peer *peer)
{
	struct shunt_request *request;

	list_for_each_entry(request, &peer->reading, node.list)
		read_stop(request);
}

bool read_work(struct shunt_peer *peer)
{
	struct shunt_request *request, *next;
	bool worked = false;

	list_for_each_entry_safe(request, next, &peer->reading, node.list) {
		int status = request->transfer.read.status;

		/* Here too the peer's end has the better reason. */
		if (status == -EINPROGRESS || status == -ECONNRESET ||
		    (status && peer->rail.qp->status))
			continue;
		peer->nr_reads--;
		worked = true;
		if ((status == -EXDEV || status == -ENOMEM) && peer->bond && !request->result) {
			lease_put(peer->worker->context, peer_device(peer),
				  &request->transfer.lease);
			error_set(0, "%s",
				  status == -ENOMEM ?
					  "no memory to spread a read over the rails" :
					  "no rail is left for which both buffers are registered");
			recv_without_reading(request);
			continue;
		}
		if (status)
			request_set_error(request,
					  fail(status, "%s could not read the sender's buffer: %s",
					       peer_device(peer)->info->name,
					       error_describe(status)));
		else if (peer_has_cap(peer, SHUNT_CAP_GPU_FLUSH) &&
			 memory_flush_writes(&request->transfer.place))
			request_set_error(request, -EIO);
		rendezvous_finish(request);
	}
	return start_reads(peer) || worked;
}
