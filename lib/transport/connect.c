// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A peer's control link: dialling, being dialled, its packets, and its end.
 *
 * When two workers dial each other, a dial that has got through wins over one that has not, and
 * otherwise that of the lower id.
 */
#include "transport/connect.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link/dial.h"
#include "transport/regions.h"
#include "transport/relink.h"
#include "transport/rma/rma.h"
#include "transport/threads.h"
#include "transport/wiring.h"

_Static_assert(SHUNT_ADDRESS_BYTES == LINK_ADDRESS_BYTES, "an address names a listener");
_Static_assert(SHUNT_ADDRESS_SPARE_BYTES == LINK_SPARE_BYTES, "and leaves the promised room");
_Static_assert(sizeof(union packet) <= LINK_MAX_PACKET, "a link carries every packet");

/* Bounds the time that a flood can take from one call; more than a socket holds. */
#define MAX_PACKETS 4096
/* How far a link and a rail may be apart in telling of a death, and of a close. */
#define DEATH_SKEW_NS (200 * NS_PER_MS)
#define GOODBYE_SKEW_NS (2 * NS_PER_S)
/* Peers that have gone hold no descriptor, so only this bounds them: in units of one's limit. */
#define LEFT_BEHIND_LIMITS 16

static uint64_t own_id(const struct shunt_worker *worker)
{
	return worker->listener.address.id;
}

const char *tame_text(char *text, size_t size)
{
	text[size - 1] = 0;
	for (char *c = text; *c; c++)
		if (!isprint((unsigned char)*c))
			*c = '?';
	return text;
}

void connect_enter_phase(struct shunt_peer *peer, enum peer_phase phase)
{
	peer->phase = phase;
	worker_expect_events(peer->worker, phase != PEER_UP);
}

void connect_retry_later(struct shunt_peer *peer, enum peer_phase phase)
{
	peer->phase = phase;
	peer->worker->must_poll = true;
	peer_schedule(peer);
}

int connect_send(struct shunt_peer *peer, const void *packet, size_t length)
{
	int error = link_send(&peer->link, packet, length, -1);

	return error == -ECONNRESET ? 0 : error;
}

static void dialled(void *arg, const struct dial_result *result)
{
	struct shunt_peer *peer = arg;
	int error = result->fd < 0 ? result->fd : link_adopt(&peer->link, result->fd);

	peer->dial = NULL;
	error = error ?: relink_introduce(peer) ?: wiring_say_hello(peer);
	if (error)
		peer_end(peer, error);
}

static bool may_send_from(const struct shunt_context *context, const struct shunt_ip *source)
{
	for (int i = 0; i < context->nr_interfaces; i++)
		if (interface_has_ip(&context->interfaces[i], source))
			return true;
	return !context->settings->nics[0];
}

int connect_keep_routable(const struct shunt_context *context, struct link_address *address)
{
	int nr_ours = 0, count = address->nr_ips;

	address->nr_ips = 0;
	for (int i = 0; i < count; i++) {
		struct shunt_ip ip = address->ips[i], source;

		if (!inet_route_source(&ip, &source))
			continue;
		/* Two hosts' docker0 have one address. A peer here would have answered already. */
		if (!memcmp(&source, &ip, sizeof(source)))
			nr_ours++;
		else if (may_send_from(context, &source))
			address->ips[address->nr_ips++] = ip;
	}
	return nr_ours;
}

/* No Unix socket reaches it, and the thread's error text says so. */
static int dial_over_tcp(struct shunt_peer *peer)
{
	struct shunt_worker *worker = peer->worker;
	struct link_address to = peer->address;
	char text[SHUNT_IP_TEXT_BYTES];

	if (worker->context->lacks_interface)
		return fail(
			-ECONNREFUSED,
			"nobody listens at this address on this host, and SHUNT_NICS, '%.100s', names no network interface to reach others by; add one, such as eth0",
			worker->context->settings->nics);
	if (connect_keep_routable(worker->context, &to) == peer->address.nr_ips)
		return -ECONNREFUSED;
	if (!to.nr_ips)
		return fail(
			-ENETUNREACH,
			"no interface that SHUNT_NICS allows has a route to %s, or to the peer's other addresses",
			ip_format(&peer->address.ips[0], text));
	connect_enter_phase(peer, PEER_DIALLING);
	return dial_start(&worker->poller, worker->context->settings, &to, own_id(worker), dialled,
			  peer, &peer->dial);
}

static int dial(struct shunt_peer *peer)
{
	struct shunt_worker *worker = peer->worker;
	int error = link_dial_unix(&peer->link, worker->context->settings, &peer->address,
				   own_id(worker));

	if (error == -EAGAIN) {
		connect_retry_later(peer, PEER_DIALLING);
		return 0;
	}
	return error == -ECONNREFUSED ? dial_over_tcp(peer) : error ?: wiring_say_hello(peer);
}

bool connect_must_retry(const struct shunt_peer *peer)
{
	return (peer->phase == PEER_DIALLING && !peer->dial) || peer->phase == PEER_RETRIES_WIRING;
}

void connect_retry(struct shunt_peer *peer)
{
	int error = peer->phase == PEER_DIALLING ? dial(peer) : wiring_retry(peer);

	if (error)
		peer_end(peer, error);
}

int connect_to(struct shunt_worker *worker, const struct link_address *address,
	       struct shunt_peer **connected)
{
	/* Even one that has just closed: the messages that it left are tied to this handle. */
	struct shunt_peer *peer =
		peer_find(worker, address->id) ?: peer_find_departed(worker, address->id);
	int error;

	if (!peer) {
		error = peer_create(worker, address->id, &peer);
		if (error)
			return error;
		peer->address = *address;
		if (address->id == own_id(worker))
			error = link_open_to_self(&peer->link) ?: wiring_connect_self(peer);
		else
			error = dial(peer);
		if (error) {
			peer_discard(peer);
			return error;
		}
	}
	peer->is_known = true;
	*connected = peer;
	return 0;
}

int shunt_connect(struct shunt_worker *worker, const void *bytes, size_t length,
		  struct shunt_peer **connected)
{
	guard_worker(worker);
	struct link_address address;
	int error = worker_check(worker) ?: link_address_unpack(bytes, length, &address);

	if (error)
		return error;
	if (!connected)
		return fail(-EINVAL, "the place for the new peer is NULL");
	return connect_to(worker, &address, connected);
}

/* Whether it may still be dialling us as we dial it. */
static bool has_yet_to_answer(const struct shunt_peer *peer)
{
	return peer->phase == PEER_DIALLING ||
	       (peer->phase == PEER_AWAITS_WELCOME && !peer->rail.epoch);
}

/* A peer that has hung up is on its way out, and a new connection is a new peer. */
static struct shunt_peer *find_live_peer(struct shunt_worker *worker, uint64_t id)
{
	struct shunt_peer *peer = peer_find(worker, id);

	if (!peer || has_yet_to_answer(peer) || !socket_has_hung_up(peer->link.fd))
		return peer;
	peer_unlist(peer);
	return NULL;
}

static void drop_crossed_link(struct shunt_peer *peer)
{
	fd_close(peer->crossed_fd);
	peer->crossed_fd = -1;
}

static void stop_dialling(struct shunt_peer *peer)
{
	dial_cancel(peer->dial);
	peer->dial = NULL;
	drop_crossed_link(peer);
	link_close(&peer->link);
}

static int check_room_for_newcomer(const struct shunt_worker *worker)
{
	uint64_t limit = LEFT_BEHIND_LIMITS * worker->context->unexpected_bytes, held = 0;
	const struct shunt_peer *peer;

	if (worker->matcher.unexpected_bytes < limit)
		return 0;
	list_for_each_entry(peer, &worker->departed_peers, node)
		held += peer->unexpected_bytes;
	if (held < limit)
		return 0;
	return fail(
		-ENOBUFS,
		"unreceived messages of peers that have gone fill %d times SHUNT_UNEXPECTED_BYTES (%llu); the listener must receive them, or raise that",
		LEFT_BEHIND_LIMITS, (unsigned long long)worker->context->unexpected_bytes);
}

void connect_greeted(struct listener *listener, int fd, uint64_t from_id)
{
	struct shunt_worker *worker = container_of(listener, struct shunt_worker, listener);
	struct shunt_peer *peer = find_live_peer(worker, from_id);
	int error;

	if (from_id == own_id(worker) || socket_has_hung_up(fd) ||
	    (peer && !has_yet_to_answer(peer))) {
		fd_close(fd);
		return;
	}
	if (!peer && peer_create(worker, from_id, &peer)) {
		log_warn("turned a peer away: %s", shunt_last_error());
		fd_close(fd);
		return;
	}
	if (peer->phase == PEER_AWAITS_WELCOME && own_id(worker) < from_id) {
		/* Closed now, it could tell of our death before our own dial has come to light. */
		drop_crossed_link(peer);
		peer->crossed_fd = fd;
		return;
	}
	stop_dialling(peer);
	peer->is_dialler = false;
	connect_enter_phase(peer, PEER_AWAITS_HELLO);
	error = link_adopt(&peer->link, fd);
	if (!error && !peer->is_known)
		error = check_room_for_newcomer(worker);
	if (error)
		peer_end(peer, error);
}

/* Its rail may be on another network, or another queue, than its link. */
static void expect_last_messages(struct shunt_peer *peer, uint64_t patience_ns)
{
	if (peer->rail.qp && !peer_has_cap(peer, SHUNT_CAP_SAME_HOST))
		peer->expects_until = clock_ns() + patience_ns;
}

static int on_goodbye(struct shunt_peer *peer, struct packet_goodbye *goodbye)
{
	if (goodbye->why[0])
		return fail(-ECONNABORTED, "it gave up on us, saying \"%s\"",
			    tame_text(goodbye->why, sizeof(goodbye->why)));
	peer->has_said_goodbye = true;
	peer->last_sequence = goodbye->sequence;
	expect_last_messages(peer, GOODBYE_SKEW_NS);
	return fail(-ENOTCONN, "it has closed the connection");
}

/* Takes `fd`. */
static int on_packet(struct shunt_peer *peer, union packet *packet, size_t length, int fd)
{
	bool is_region = peer->phase >= PEER_WIRING && length == sizeof(packet->region);

	drop_crossed_link(peer);
	if (packet->type == PACKET_MAP && is_region)
		return import_add(peer, &packet->region.handle, fd);
	fd_close(fd);
	if (packet->type == PACKET_UNMAP && is_region) {
		import_remove(peer, packet->region.handle.id);
		return 0;
	}
	if (packet->type == PACKET_OFFER && peer->phase >= PEER_WIRING &&
	    length == sizeof(packet->offer))
		return rma_on_offer(peer, &packet->offer);
	if (packet->type == PACKET_WAY_BACK && length == sizeof(packet->way_back))
		return relink_on_introduction(peer, &packet->way_back);
	if (packet->type == PACKET_GOODBYE && length == sizeof(packet->goodbye))
		return on_goodbye(peer, &packet->goodbye);
	return wiring_on_packet(peer, packet, length);
}

int connect_fail_for_silence(const struct shunt_peer *peer)
{
	return fail(
		-EHOSTUNREACH,
		"its host has been silent for SHUNT_PEER_TIMEOUT, %u s, or the network has failed",
		peer->worker->context->settings->peer_timeout_s);
}

static int on_link_end(struct shunt_peer *peer, int error)
{
	if (error == -EPROTO)
		return peer_violation(peer, "a packet that is too long");
	if (error != -ECONNRESET)
		return connect_fail_for_silence(peer);
	if (has_yet_to_answer(peer))
		return fail(
			error,
			"it did not take the connection: it has gone, or is out of descriptors or memory; see `ulimit -n` and the warnings there");
	expect_last_messages(peer, DEATH_SKEW_NS);
	return fail(error, "it died, or exited without closing the connection");
}

static void end_by_link(struct shunt_peer *peer, int error)
{
	/* The link knows better than the rail did. */
	if (peer->may_say_goodbye) {
		peer->may_say_goodbye = false;
		peer->ending = 0;
		free(peer->why);
	}
	peer_end(peer, error);
}

void connect_lose_link(struct shunt_peer *peer, int error)
{
	end_by_link(peer, on_link_end(peer, error));
}

void connect_read_link(struct shunt_peer *peer)
{
	for (int i = 0; i < MAX_PACKETS && peer->link.fd >= 0; i++) {
		union packet packet = {};
		int fd, error, length;

		if (peer->ending && !peer->may_say_goodbye)
			return;
		length = link_recv(&peer->link, &packet, sizeof(packet), &fd);
		if (length == -EAGAIN ||
		    (length < 0 && length != -EPROTO && relink_begin(peer, length)))
			return;
		error = length < 0 ? on_link_end(peer, length) :
				     on_packet(peer, &packet, length, fd);
		if (error)
			end_by_link(peer, error);
	}
}

void connect_link_readable(struct poller_watch *watch)
{
	struct shunt_peer *peer = container_of(watch, struct shunt_peer, link.watch);

	connect_read_link(peer);
	if (!peer->ending || peer->may_say_goodbye)
		return;
	/* It would stay readable until it is closed. */
	poller_remove(peer->link.poller, peer->link.fd);
	/* The peer may have connected, sent and closed before our QP has heard of it. */
	if (peer->phase == PEER_WIRING && peer->rail.qp)
		peer->rail.ops->service(peer->rail.port->hca);
}

void connect_end_unless_goodbye(struct shunt_peer *peer, int error)
{
	peer_end(peer, error);
	if (peer->link.fd >= 0 && error == -ECONNRESET &&
	    (peer->link.is_tcp || !peer_has_cap(peer, SHUNT_CAP_SAME_HOST))) {
		peer->may_say_goodbye = true;
		peer->expects_until = clock_ns() + DEATH_SKEW_NS;
	}
}

bool connect_expects_more(struct shunt_peer *peer)
{
	const struct shunt_hca_qp *qp = peer->rail.qp;
	bool rail_is_done = !qp || (qp->status && qp->status != -EINPROGRESS) ||
			    (peer->has_said_goodbye && peer->rx_sequence == peer->last_sequence);

	if (!peer->expects_until || (rail_is_done && !peer->may_say_goodbye))
		return false;
	/* A rail that is still delivering gets more time. */
	if (peer->heard_sequence != peer->rx_sequence) {
		peer->heard_sequence = peer->rx_sequence;
		peer->expects_until = max_u64(peer->expects_until, clock_ns() + DEATH_SKEW_NS);
	}
	peer->worker->must_poll = true;
	return clock_ns() < peer->expects_until;
}

void connect_hang_up(struct shunt_peer *peer)
{
	struct packet_goodbye goodbye = { .type = PACKET_GOODBYE, .sequence = peer->tx_sequence };

	if (peer->ending != -ECANCELED)
		snprintf(goodbye.why, sizeof(goodbye.why), "%s",
			 peer->why ?: error_describe(peer->ending));
	link_send(&peer->link, &goodbye, sizeof(goodbye), -1);
	stop_dialling(peer);
	relink_destroy(peer);
}
