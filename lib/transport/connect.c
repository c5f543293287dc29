// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The control link's side of a peer: dialling, the handshake, and the packets that follow.
 *
 * When two workers dial each other, the dial of the lower id is kept.
 */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "transport/regions.h"
#include "transport/worker.h"

_Static_assert(SHUNT_ADDRESS_BYTES == LINK_ADDRESS_BYTES, "an address names a listener");

/* Bounds the time that a flood can take from one call; more than a socket holds. */
#define MAX_PACKETS 4096

static uint64_t own_id(const struct shunt_worker *worker)
{
	return worker->listener.address.id;
}

static void enter_phase(struct shunt_peer *peer, enum peer_phase phase)
{
	peer->phase = phase;
	worker_expect_events(peer->worker, phase != PEER_UP);
}

/* If the other end has gone, reading the link will tell why. */
static int send_packet(struct shunt_peer *peer, const void *packet, size_t length)
{
	int error = link_send(&peer->link, packet, length, -1);

	return error == -ECONNRESET ? 0 : error;
}

static int create_rail(struct shunt_peer *peer, struct port *port)
{
	struct rail *rail = &peer->rails[0];
	int error = port->ops->qp_create(port->hca, port->device->pd, &rail->qp);

	if (error) {
		rail->qp = NULL;
		return error;
	}
	rail->qp->user = peer;
	rail->ops = port->ops;
	rail->port = port;
	port->nr_rails++;
	return 0;
}

static struct packet_rails describe_rails(struct shunt_peer *peer, enum packet_type type,
					  uint32_t plugin)
{
	struct rail *rail = &peer->rails[0];
	struct packet_rails packet = {
		.type = type,
		.nr_rails = 1,
		.credit = peer->worker->context->unexpected_bytes,
		.rails = { { .plugin = plugin, .epoch = rail->epoch } },
	};

	rail->ops->qp_address(rail->qp, &packet.rails[0].address);
	return packet;
}

static int retry_later(struct shunt_peer *peer, enum peer_phase phase)
{
	peer->phase = phase;
	peer->worker->must_poll = true;
	peer_schedule(peer);
	return 0;
}

static int start_wiring(struct shunt_peer *peer)
{
	struct rail *rail = &peer->rails[0];
	int error = rail->ops->qp_connect(rail->qp, &peer->remote_qps[0]);

	if (error == -EAGAIN)
		return retry_later(peer, PEER_RETRIES_WIRING);
	enter_phase(peer, PEER_WIRING);
	return error;
}

static int connect_rails(struct shunt_peer *peer, const struct packet_rails *theirs)
{
	struct rail *rail = &peer->rails[0];

	if (theirs->nr_rails != 1 || theirs->rails[0].epoch != rail->epoch ||
	    theirs->credit < MIN_UNEXPECTED_BYTES || theirs->credit > MAX_UNEXPECTED_BYTES)
		return peer_violation(peer, "a bad description of its rails");
	peer->tx_limit = theirs->credit;
	peer->tx_credit = theirs->credit;
	peer->remote_qps[0] = theirs->rails[0].address;
	return start_wiring(peer);
}

static int dial(struct shunt_peer *peer)
{
	struct shunt_worker *worker = peer->worker;
	struct packet_hello hello = { .type = PACKET_HELLO, .nr_plugins = worker->nr_ports };
	int error = link_dial(&peer->link, &peer->address, own_id(worker));

	if (error == -EAGAIN)
		return retry_later(peer, PEER_DIALLING);
	if (error)
		return error;
	for (int i = 0; i < worker->nr_ports; i++)
		memcpy(hello.plugins[i], worker->ports[i].device->info->plugin, SHUNT_NAME_MAX);
	enter_phase(peer, PEER_AWAITS_WELCOME);
	return send_packet(peer, &hello, sizeof(hello));
}

void connect_retry(struct shunt_peer *peer)
{
	int error = peer->phase == PEER_DIALLING ? dial(peer) : start_wiring(peer);

	if (error)
		peer_end(peer, error);
}

static int connect_to_self(struct shunt_peer *peer)
{
	int error = link_open_to_self(&peer->link) ?: create_rail(peer, &peer->worker->ports[0]);
	struct packet_rails own;

	if (error)
		return error;
	own = describe_rails(peer, PACKET_CONFIRM, 0);
	return connect_rails(peer, &own);
}

/* A peer that has hung up is on its way out, and a new connection is a new peer. */
static struct shunt_peer *find_live_peer(struct shunt_worker *worker, uint64_t id)
{
	struct shunt_peer *peer = peer_find(worker, id);

	if (!peer || peer->phase == PEER_DIALLING || peer->phase == PEER_AWAITS_WELCOME ||
	    !socket_has_hung_up(peer->link.fd))
		return peer;
	peer_unlist(peer);
	return NULL;
}

int shunt_connect(struct shunt_worker *worker, const void *bytes, size_t length,
		  struct shunt_peer **connected)
{
	struct link_address address;
	struct shunt_peer *peer;
	int error = worker_check(worker) ?: link_address_unpack(bytes, length, &address);

	if (error)
		return error;
	if (!connected)
		return fail(-EINVAL, "the place for the new peer is NULL");
	/* Even one that has just closed: the messages that it left are tied to this handle. */
	peer = peer_find(worker, address.id) ?: peer_find_departed(worker, address.id);
	if (!peer) {
		error = peer_create(worker, address.id, &peer);
		if (error)
			return error;
		peer->address = address;
		error = address.id == own_id(worker) ? connect_to_self(peer) : dial(peer);
		if (error) {
			peer_discard(peer);
			return error;
		}
	}
	peer->is_known = true;
	*connected = peer;
	return 0;
}

static bool yields_to_their_dial(const struct shunt_peer *peer)
{
	return peer->phase == PEER_DIALLING ||
	       (peer->phase == PEER_AWAITS_WELCOME && peer->address.id < own_id(peer->worker));
}

void connect_greeted(struct listener *listener, int fd, uint64_t from_id)
{
	struct shunt_worker *worker = container_of(listener, struct shunt_worker, listener);
	struct shunt_peer *peer = find_live_peer(worker, from_id);
	int error;

	if (from_id == own_id(worker) || socket_has_hung_up(fd) ||
	    (peer ? !yields_to_their_dial(peer) : peer_create(worker, from_id, &peer))) {
		fd_close(fd);
		return;
	}
	link_close(&peer->link);
	enter_phase(peer, PEER_AWAITS_HELLO);
	error = link_adopt(&peer->link, fd);
	if (error)
		peer_end(peer, error);
}

/* Makes a peer's text safe to print. */
static const char *tame(char *text, size_t size)
{
	text[size - 1] = 0;
	for (char *c = text; *c; c++)
		if (!isprint((unsigned char)*c))
			*c = '?';
	return text;
}

static int no_common_plugin(struct shunt_worker *worker, struct packet_hello *hello)
{
	char theirs[MAX_PORTS * SHUNT_NAME_MAX + 1] = "", ours[sizeof(theirs)] = "";
	int length = 0;

	for (uint32_t i = 0; i < hello->nr_plugins; i++)
		length += sprintf(theirs + length, " %s", hello->plugins[i]);
	length = 0;
	for (int i = 0; i < worker->nr_ports; i++)
		length += sprintf(ours + length, " %s", worker->ports[i].device->info->plugin);
	return fail(
		-ENETUNREACH,
		"no plug-in in common: the dialler has%s, and the listener%s; see SHUNT_PLUGINS",
		theirs, ours);
}

static int on_hello(struct shunt_peer *peer, struct packet_hello *hello)
{
	struct shunt_worker *worker = peer->worker;
	struct packet_rails welcome;
	int error;

	if (hello->nr_plugins > MAX_PORTS)
		return peer_violation(peer, "too many plug-ins");
	for (uint32_t i = 0; i < hello->nr_plugins; i++)
		tame(hello->plugins[i], SHUNT_NAME_MAX);
	for (struct port *port = worker->ports; port < worker->ports + worker->nr_ports; port++) {
		for (uint32_t i = 0; i < hello->nr_plugins; i++) {
			if (strcmp(hello->plugins[i], port->device->info->plugin) != 0)
				continue;
			error = create_rail(peer, port);
			if (error)
				return error;
			welcome = describe_rails(peer, PACKET_WELCOME, i);
			enter_phase(peer, PEER_AWAITS_CONFIRM);
			return send_packet(peer, &welcome, sizeof(welcome));
		}
	}
	return no_common_plugin(worker, hello);
}

static int on_welcome(struct shunt_peer *peer, const struct packet_rails *welcome)
{
	uint32_t plugin = welcome->rails[0].plugin;
	struct packet_rails confirm;
	int error;

	if (plugin >= (uint32_t)peer->worker->nr_ports)
		return peer_violation(peer, "a plug-in that we did not offer");
	error = create_rail(peer, &peer->worker->ports[plugin]) ?: connect_rails(peer, welcome);
	if (error)
		return error;
	confirm = describe_rails(peer, PACKET_CONFIRM, plugin);
	return send_packet(peer, &confirm, sizeof(confirm));
}

static int on_goodbye(struct packet_goodbye *goodbye)
{
	if (!goodbye->why[0])
		return fail(-ENOTCONN, "it has closed the connection");
	return fail(-ECONNABORTED, "it gave up on us, saying \"%s\"",
		    tame(goodbye->why, sizeof(goodbye->why)));
}

/* Takes `fd`. */
static int on_packet(struct shunt_peer *peer, union packet *packet, size_t length, int fd)
{
	bool is_region = peer->phase >= PEER_WIRING && length == sizeof(packet->region);
	bool is_rails = length == sizeof(packet->rails);

	if (packet->type == PACKET_MAP && is_region)
		return import_add(peer, &packet->region.handle, fd);
	fd_close(fd);
	if (packet->type == PACKET_UNMAP && is_region) {
		import_remove(peer, packet->region.handle.id);
		return 0;
	}
	if (packet->type == PACKET_GOODBYE && length == sizeof(packet->goodbye))
		return on_goodbye(&packet->goodbye);
	if (packet->type == PACKET_HELLO && peer->phase == PEER_AWAITS_HELLO &&
	    length == sizeof(packet->hello))
		return on_hello(peer, &packet->hello);
	if (packet->type == PACKET_WELCOME && peer->phase == PEER_AWAITS_WELCOME && is_rails)
		return on_welcome(peer, &packet->rails);
	if (packet->type == PACKET_CONFIRM && peer->phase == PEER_AWAITS_CONFIRM && is_rails)
		return connect_rails(peer, &packet->rails);
	return peer_violation(peer, "a packet that is unknown or out of turn");
}

static int on_link_end(struct shunt_peer *peer)
{
	if (peer->phase != PEER_AWAITS_WELCOME)
		return fail(-ECONNRESET, "it died, or exited without closing the connection");
	/* If it dropped our dial in favour of its own, that one is here by now. */
	listener_hear_all(&peer->worker->listener);
	if (peer->phase != PEER_AWAITS_WELCOME)
		return 0;
	return fail(-ECONNRESET,
		    "it did not take the connection: it has gone, or is out of descriptors");
}

void connect_read_link(struct shunt_peer *peer)
{
	for (int i = 0; i < MAX_PACKETS && !peer->ending && peer->link.fd >= 0; i++) {
		union packet packet = {};
		int fd, error, length = link_recv(&peer->link, &packet, sizeof(packet), &fd);

		if (length == -EAGAIN)
			return;
		error = length < 0 ? on_link_end(peer) : on_packet(peer, &packet, length, fd);
		if (error)
			peer_end(peer, error);
	}
}

void connect_link_readable(struct poller_watch *watch)
{
	struct shunt_peer *peer = container_of(watch, struct shunt_peer, link.watch);

	connect_read_link(peer);
	if (!peer->ending)
		return;
	/* It would stay readable until it is closed. */
	poller_remove(peer->link.poller, peer->link.fd);
	/* The peer may have connected, sent and closed before our QP has heard of it. */
	if (peer->phase == PEER_WIRING)
		peer->rails[0].ops->service(peer->rails[0].port->hca);
}

void connect_check_rails(struct shunt_peer *peer)
{
	int status = peer->rails[0].qp->status;

	if (!status && peer->phase == PEER_WIRING) {
		log_info("reached process %d over %s, the best device that both ends have",
			 peer->link.peer_pid, peer_device(peer)->info->name);
		enter_phase(peer, PEER_UP);
		peer->status = 0;
		peer->worker->has_news = true;
		peer_schedule(peer);
	} else if (status && status != -EINPROGRESS) {
		/* A goodbye comes before the QP goes. */
		connect_read_link(peer);
		if (status == -ECONNRESET)
			error_set(status, "it died, or exited without closing the connection");
		else
			error_set(status, "its QP on %s failed: %s", peer_device(peer)->info->name,
				  error_describe(status));
		peer_end(peer, status);
	}
}
