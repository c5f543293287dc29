// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A peer's life: its creation, its pending work, its end and its close. */
#include "transport/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/am.h"
#include "transport/bond/bond.h"
#include "transport/connect.h"
#include "transport/gpu.h"
#include "transport/linger.h"
#include "transport/messages.h"
#include "transport/observe.h"
#include "transport/regions.h"
#include "transport/rendezvous.h"
#include "transport/rma/rma.h"
#include "transport/tag.h"
#include "transport/threads.h"
#include "transport/wiring.h"
#include "util/secret.h"

/* Closed peers are reused only beyond this many, so that a stale handle is likely to be caught. */
#define CLOSED_PEERS_KEPT 64

#define PEER_LISTS(peer)                                                                       \
	{                                                                                      \
		&(peer)->queued, &(peer)->waiting, &(peer)->streaming, &(peer)->staging,       \
			&(peer)->helping, &(peer)->inflow, &(peer)->copying, &(peer)->sharing, \
			&(peer)->unread, &(peer)->reading, &(peer)->am.queued                  \
	}

static struct shunt_peer *allocate_peer(struct shunt_worker *worker)
{
	struct shunt_peer *peer;

	if (worker->nr_closed_peers <= CLOSED_PEERS_KEPT)
		return arena_alloc(&worker->arena, BLOCK_PEER, sizeof(*peer));
	peer = list_first_entry(&worker->closed_peers, struct shunt_peer, node);
	list_del(&peer->node);
	worker->nr_closed_peers--;
	*peer = (struct shunt_peer){ .worker = worker, .serial = peer->serial };
	return peer;
}

static void init_lists(struct shunt_peer *peer)
{
	struct list_head *lists[] = PEER_LISTS(peer);

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_init(lists[i]);
	list_init(&peer->unexpected);
	list_init(&peer->indexed);
	list_init(&peer->busy);
}

int peer_create(struct shunt_worker *worker, uint64_t id, struct shunt_peer **created)
{
	struct shunt_peer *peer;
	uint64_t salt;
	int error = random_bytes(&salt, sizeof(salt));

	if (error)
		return error;
	peer = allocate_peer(worker);
	if (!peer)
		return fail(-ENOMEM, "no memory for a peer");
	init_lists(peer);
	peer->worker = worker;
	peer->status = -EINPROGRESS;
	peer->salt = salt;
	peer->crossed_fd = -1;
	peer->address.id = id;
	link_init(&peer->link, &worker->poller, connect_link_readable);
	hash_add(&worker->peers_by_id, &peer->by_id, id);
	peer->is_listed = true;
	list_add_tail(&peer->node, &worker->peers);
	observe_peer_created(peer);
	*created = peer;
	return 0;
}

struct shunt_peer *peer_find(struct shunt_worker *worker, uint64_t id)
{
	struct hash_node *node = hash_find(&worker->peers_by_id, id);

	return node ? container_of(node, struct shunt_peer, by_id) : NULL;
}

struct shunt_peer *peer_find_departed(struct shunt_worker *worker, uint64_t id)
{
	struct list_head *bucket = hash_bucket(&worker->departed_by_id, id);
	struct shunt_peer *peer;

	list_for_each_entry(peer, bucket, by_id.list)
		if (peer->address.id == id &&
		    (peer->phase != PEER_GONE || !list_empty(&peer->unexpected)))
			return peer;
	return NULL;
}

void peer_unlist(struct shunt_peer *peer)
{
	if (!peer->is_listed)
		return;
	hash_del(&peer->worker->peers_by_id, &peer->by_id);
	hash_add(&peer->worker->departed_by_id, &peer->by_id, peer->by_id.key);
	list_move_tail(&peer->node, &peer->worker->departed_peers);
	peer->is_listed = false;
}

int peer_check(const struct shunt_peer *peer)
{
	if (!peer)
		return fail(-EINVAL, "the peer is NULL");
	if (peer->phase == PEER_CLOSED && peer->worker->generation == fork_generation)
		return fail(-EBADF, "this peer has been closed with shunt_peer_close()");
	return worker_check(peer->worker);
}

int peer_report(const struct shunt_peer *peer)
{
	return fail(peer->ending, "%s", peer->why ?: error_describe(peer->ending));
}

void peer_schedule(struct shunt_peer *peer)
{
	if (list_empty(&peer->busy))
		list_add_tail(&peer->busy, &peer->worker->busy);
}

int peer_end(struct shunt_peer *peer, int error)
{
	char name[LINK_NAME_BYTES];

	if (peer->ending)
		return error;
	/* These would pass for a request that is still pending. */
	peer->ending = error == -EINPROGRESS || error == -ETIMEDOUT ? -ECONNABORTED : error;
	peer->open_at = 0;
	peer->am.alive_at = 0;
	/* The other end may have given up only because a device had failed here. */
	if (error == -ECONNABORTED && peer->status == -EINPROGRESS && peer->why_not_better)
		error_set(error, "%s; here, %s", shunt_last_error(), peer->why_not_better);
	/* No handle or request would tell of it. */
	if (error_is_shortage(error) && !peer->is_known)
		log_warn("turned a peer away: %s", shunt_last_error());
	if (asprintf(&peer->why, "%s: %s", link_name_peer(&peer->link, name), shunt_last_error()) <
	    0)
		peer->why = error_copy();
	observe_peer_ending(peer);
	peer_unlist(peer);
	peer_schedule(peer);
	return error;
}

int peer_violation(struct shunt_peer *peer, const char *what)
{
	return peer_end(peer, fail(-EPROTO, "it broke the protocol with %s", what));
}

static void fail_all(struct list_head *requests, int error)
{
	while (!list_empty(requests))
		request_fail(list_first_entry(requests, struct shunt_request, node.list), error);
}

/* Receives of eager messages have all that they need, and go on without the peer. */
static void take_transfers(struct shunt_peer *peer, struct list_head *from, struct list_head *taken)
{
	struct shunt_request *request, *next;

	list_for_each_entry_safe(request, next, from, node.list)
		if (request->peer == peer && request->transfer.offer.send_id)
			list_move_tail(&request->node.list, taken);
}

static void fail_requests(struct shunt_peer *peer)
{
	struct list_head *lists[] = PEER_LISTS(peer), failed;
	struct shunt_worker *worker = peer->worker;
	struct shunt_request *request;

	list_init(&failed);
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_splice_tail_init(lists[i], &failed);
	take_transfers(peer, &worker->deferred, &failed);
	take_transfers(peer, &worker->landing, &failed);
	posted_take_all(&worker->matcher, peer, &failed);
	list_for_each_entry(request, &failed, node.list)
		if (request->transfer.ticket)
			gpu_queue_drain(request->transfer.queue);
	fail_all(&failed, peer_report(peer));
}

/* Releases all but the handle and the messages that can still be received. */
static void tear_down(struct shunt_peer *peer)
{
	rma_leave_peer(peer);
	/* Early, so that the peer finds the reason when it sees the QP go. */
	connect_hang_up(peer);
	/* Before any buffer goes back to the user: see qp_abandoned. */
	wiring_destroy_rails(peer);
	gpu_outflow_end(peer);
	gpu_inflow_destroy(peer);
	fail_requests(peer);
	rma_end_peer(peer);
	share_destroy_board(peer);
	regions_end(peer);
	free(peer->control.messages);
	peer->control = (struct control_queue){};
	list_del_init(&peer->busy);
	peer->status = peer->ending;
	peer->phase = PEER_GONE;
}

static void free_peer(struct shunt_peer *peer)
{
	struct shunt_worker *worker = peer->worker;
	struct unexpected *message, *next;

	list_for_each_entry_safe(message, next, &peer->unexpected, in_peer) {
		unexpected_del(&worker->matcher, message);
		unexpected_free(&worker->matcher, message);
	}
	/* Only now, because freeing or unmapping GPU memory can wait for the user's kernels. */
	gpu_outflow_destroy(peer);
	rma_free_peer(peer);
	regions_destroy(peer);
	bond_free(peer->bond);
	peer->bond = NULL;
	free(peer->why);
	free(peer->why_not_better);
	peer->why = NULL;
	peer->serial++;
	peer->phase = PEER_CLOSED;
	hash_del(&worker->departed_by_id, &peer->by_id);
	list_move_tail(&peer->node, &worker->closed_peers);
	worker->nr_closed_peers++;
}

static bool finish_ending(struct shunt_peer *peer)
{
	struct shunt_worker *worker = peer->worker;
	bool is_known;

	if (!messages_drain(peer) || connect_expects_more(peer))
		return false;
	is_known = peer->is_known || peer->rx_sequence != peer->rx_one_sided;
	if (peer->ending != -ENOTCONN && (is_known || peer->ending != -ECONNRESET)) {
		worker->stats.peer_failures++;
		log_info("%s", peer->why ?: "a peer has failed");
	}
	tear_down(peer);
	if (is_known)
		worker->has_news = true;
	else
		free_peer(peer);
	return true;
}

static bool has_work(const struct shunt_peer *peer)
{
	if (peer->bond && bond_has_work(peer->bond))
		return true;
	if (peer->phase != PEER_UP)
		return connect_must_retry(peer);
	return messages_are_queued(peer) || tag_has_work(peer) || !list_empty(&peer->streaming) ||
	       !list_empty(&peer->helping) || !list_empty(&peer->inflow) ||
	       !list_empty(&peer->copying) || !list_empty(&peer->sharing) || read_has_work(peer) ||
	       gpu_has_work(peer) || am_has_work(peer) || rma_has_work(peer);
}

bool peer_work(struct shunt_peer *peer)
{
	bool worked = false;

	if (peer->ending)
		return finish_ending(peer);
	if (connect_must_retry(peer))
		connect_retry(peer);
	if (peer->bond)
		worked = messages_tend_bond(peer);
	if (peer->phase == PEER_UP) {
		worked |= messages_flush(peer);
		worked |= rma_work(peer);
		worked |= tag_work(peer);
		worked |= am_work(peer);
		worked |= send_stream(peer);
		worked |= share_work(peer);
		worked |= read_work(peer);
		worked |= recv_read_from_stalled(peer);
		worked |= gpu_outflow_work(peer);
		worked |= gpu_inflow_work(peer);
	}
	/* The caller must not sleep before the next call has torn it down. */
	if (peer->ending)
		return true;
	if (!has_work(peer))
		list_del_init(&peer->busy);
	return worked;
}

static bool has_stopped_writing(void *peer)
{
	bool has_left_windows = rma_stop(peer);

	return share_stop_all(peer) && has_left_windows;
}

int peer_close(struct shunt_peer *peer, bool force)
{
	if (peer->phase != PEER_GONE) {
		if (!has_stopped_writing(peer) && !peer->ending && !force)
			return fail(
				-EBUSY,
				"the peer has stopped in the middle of writing a buffer; close it again once it runs or dies");
		peer_end(peer, fail(-ECANCELED, "it was closed at this end"));
		tear_down(peer);
	}
	free_peer(peer);
	return 0;
}

void peer_discard(struct shunt_peer *peer)
{
	char why[ERROR_TEXT_BYTES];

	snprintf(why, sizeof(why), "%s", shunt_last_error());
	peer_close(peer, true);
	error_set(0, "%s", why);
}

static bool is_settled(void *arg)
{
	const struct shunt_peer *peer = arg;

	return peer->phase == PEER_GONE ||
	       (!peer->nr_transfers && list_empty(&peer->queued) && list_empty(&peer->am.queued) &&
		!messages_are_queued(peer) && rma_is_settled(peer));
}

int shunt_peer_close(struct shunt_peer *peer, int timeout_ms)
{
	guard_peer(peer);
	uint64_t deadline = deadline_after(clock_ns(), timeout_ms);
	bool settled;
	int error;

	if (!peer)
		return 0;
	error = peer_check(peer) ?: worker_check_may_wait(peer->worker);
	if (error)
		return error;
	peer->is_known = true;
	settled = worker_wait_until(peer->worker, is_settled, peer, timeout_ms);
	worker_watch_until(peer->worker, has_stopped_writing, peer, SHARE_GRACE_MS);
	settled &= linger_for_peer(peer, deadline);
	error = peer_close(peer, false);
	if (error || settled)
		return error;
	return fail(-ETIMEDOUT, "the peer was closed with transfers unfinished after %d ms",
		    timeout_ms);
}

int shunt_peer_status(struct shunt_peer *peer)
{
	guard_peer(peer);
	int error = peer_check(peer);

	if (error)
		return error;
	return peer->phase == PEER_GONE ? peer_report(peer) : peer->status;
}
