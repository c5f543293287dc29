// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The exchange by which two ends agree on a device and connect its QPs. */
#include "transport/wiring.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/bond/bond.h"
#include "transport/candidates.h"
#include "transport/connect.h"
#include "transport/observe.h"
#include "transport/rma/rma.h"

void wiring_destroy_rails(struct shunt_peer *peer)
{
	struct rail *rail = &peer->rail;

	if (!rail->qp)
		return;
	if (peer->bond) {
		bond_close(peer->bond);
	} else {
		rail->ops->qp_destroy(rail->qp);
		worker_put_port(peer->worker, rail->port);
	}
	rail->qp = NULL;
}

static int create_rail(struct shunt_peer *peer, int device)
{
	struct rail *rail = &peer->rail;
	struct shunt_hca_qp *qp;
	int error;

	rail->port = &peer->worker->ports[device];
	error = worker_get_port(peer->worker, rail->port);
	if (error)
		return error;
	rail->ops = rail->port->ops;
	error = rail->ops->qp_create(rail->port->hca, rail->port->device->pd, &qp);
	if (error) {
		worker_put_port(peer->worker, rail->port);
		return error;
	}
	rail->qp = qp;
	qp->user = peer;
	return 0;
}

/* The link's own interface is left to try, as its packets may only get through by the routes. */
static void cross_off_bond(struct shunt_peer *peer)
{
	const struct shunt_context *context = peer->worker->context;

	for (int i = 0; i < context->nr_devices; i++)
		if (!strcmp(context->devices[i].info->wire, peer_device(peer)->info->wire) &&
		    promise_of(peer, &context->devices[i]) != REACHES_AS_THE_LINK_DOES)
			peer->failed_devices |= 1ull << i;
	wiring_destroy_rails(peer);
	bond_free(peer->bond);
	peer->bond = NULL;
	peer->rail.port = NULL;
	peer->bonds_have_failed = true;
}

/* For the reason in the thread's error text. */
static void cross_off(struct shunt_peer *peer)
{
	struct port *port = peer->rail.port;
	char *earlier = peer->why_not_better;

	log_info("%s does not reach the peer: %s", port->device->info->name, shunt_last_error());
	if (asprintf(&peer->why_not_better, "%.300s%s%s: %s", earlier ?: "", earlier ? "; " : "",
		     port->device->info->name, shunt_last_error()) < 0)
		peer->why_not_better = error_copy();
	free(earlier);
	observe_fallback(peer, FALLBACK_DEVICE, peer->why_not_better ?: shunt_last_error());
	if (peer->bond) {
		cross_off_bond(peer);
		return;
	}
	peer->failed_devices |= 1ull << (port - peer->worker->ports);
	wiring_destroy_rails(peer);
}

static int start_next_epoch(struct shunt_peer *peer)
{
	peer->rail.epoch++;
	if (peer->is_dialler)
		return wiring_say_hello(peer);
	connect_enter_phase(peer, PEER_AWAITS_HELLO);
	return 0;
}

static bool is_self(const struct shunt_peer *peer)
{
	return peer->address.id == peer->worker->listener.address.id;
}

static int give_up_on_device(struct shunt_peer *peer, int error)
{
	struct packet_no_way no_way = { .type = PACKET_NO_WAY, .epoch = peer->rail.epoch };
	char why[ERROR_TEXT_BYTES];

	if (is_self(peer))
		return error;
	snprintf(no_way.why, sizeof(no_way.why), "%s", shunt_last_error());
	snprintf(why, sizeof(why), "%s", shunt_last_error());
	/* Before the QP goes, which the peer would otherwise take for our death. */
	error = connect_send(peer, &no_way, sizeof(no_way));
	if (error)
		return error;
	error_set(0, "%s", why);
	cross_off(peer);
	return start_next_epoch(peer);
}

static int on_no_way(struct shunt_peer *peer, struct packet_no_way *no_way)
{
	error_set(0, "the other end says \"%s\"", tame_text(no_way->why, sizeof(no_way->why)));
	if (peer->phase == PEER_UP)
		return -ECONNABORTED;
	if (!peer->rail.qp)
		return peer_violation(peer, "a refusal of no device");
	cross_off(peer);
	return start_next_epoch(peer);
}

static int fail_for_want_of_a_device(struct shunt_peer *peer, const struct packet_hello *theirs)
{
	const struct packet_hello hellos[] = { *theirs, make_hello(peer) };
	char names[2][MAX_PLUGINS * SHUNT_NAME_MAX + 1] = { " none", " none" };

	if (peer->why_not_better)
		return fail(-ENETUNREACH, "no device reaches it; %s", peer->why_not_better);
	for (int end = 0; end < 2; end++)
		for (uint32_t i = 0, length = 0; i < hellos[end].nr_plugins; i++)
			length += sprintf(names[end] + length, " %s", hellos[end].plugins[i]);
	return fail(
		-ENETUNREACH,
		"of the plug-ins that could reach, the dialler has%s, and the listener%s; see SHUNT_PLUGINS and SHUNT_NICS",
		names[0], names[1]);
}

int wiring_say_hello(struct shunt_peer *peer)
{
	struct packet_full_hello full = { .hello = make_hello(peer) };
	uint32_t count = list_bondable(peer, &full.hello, full.devices);

	peer->is_dialler = true;
	/* No device reaches a peer that has gone, and then the link has the better reason. */
	if (!full.hello.nr_plugins && peer->why_not_better && !socket_has_hung_up(peer->link.fd))
		return fail_for_want_of_a_device(peer, &full.hello);
	connect_enter_phase(peer, PEER_AWAITS_WELCOME);
	return connect_send(peer, &full, sizeof(full.hello) + count * sizeof(full.devices[0]));
}

static struct packet_welcome describe_rails(struct shunt_peer *peer, enum packet_type type,
					    uint32_t plugin)
{
	struct rail *rail = &peer->rail;
	struct packet_welcome packet = {
		.type = type,
		.epoch = rail->epoch,
		.credit = peer->worker->context->unexpected_bytes,
		.is_bond = !!peer->bond,
		.plugin = plugin,
	};

	if (peer->bond)
		return packet;
	packet.device = rail->port - peer->worker->ports;
	rail->ops->qp_address(rail->qp, &packet.address);
	return packet;
}

int wiring_retry(struct shunt_peer *peer)
{
	struct rail *rail = &peer->rail;
	int error = peer->bond ? 0 : rail->ops->qp_connect(rail->qp, &peer->remote_qp);

	if (error == -EAGAIN) {
		connect_retry_later(peer, PEER_RETRIES_WIRING);
		return 0;
	}
	connect_enter_phase(peer, PEER_WIRING);
	return error ? give_up_on_device(peer, error) : 0;
}

static int connect_rails(struct shunt_peer *peer, const struct packet_welcome *theirs)
{
	if (theirs->is_bond != !!peer->bond || theirs->credit < MIN_UNEXPECTED_BYTES ||
	    theirs->credit > MAX_UNEXPECTED_BYTES)
		return peer_violation(peer, "a bad description of its rails");
	peer->tx_limit = theirs->credit;
	peer->tx_credit = theirs->credit;
	peer->remote_qp = theirs->address;
	peer->rail.remote_device = theirs->device;
	return wiring_retry(peer);
}

/* Returns whether it has made a bond, for which the dialler has offered `count` devices in all. */
static bool lead_bond(struct shunt_peer *peer, struct packet_full_hello *offered, uint32_t count,
		      int plugin)
{
	const struct device *best =
		&peer->worker->context->devices[pick_device(peer, offered->hello.plugins[plugin])];
	struct wire_device own_list[MAX_PORTS], their_list[MAX_PORTS];
	struct bond_devices own, theirs;

	if (!may_be_bonded(peer, best))
		return false;
	memcpy(their_list, offered->devices, count * sizeof(their_list[0]));
	own = keep_plugin(own_list, list_bondable(peer, &offered->hello, own_list), plugin);
	theirs = keep_plugin(their_list, count, plugin);
	return bond_is_worthwhile(own, theirs) && !bond_create(peer, own, theirs);
}

static int follow_bond(struct shunt_peer *peer, const struct packet_hello *hello, uint32_t plugin)
{
	struct wire_device list[MAX_PORTS];
	struct bond_devices own = keep_plugin(list, list_bondable(peer, hello, list), plugin);

	return own.count ? bond_create(peer, own, (struct bond_devices){}) :
			   peer_violation(peer, "a bond of devices that we did not offer");
}

/* Creates a rail or a bond on the best of the plug-ins offered, and returns that one's index. */
static int create_best_rail(struct shunt_peer *peer, struct packet_full_hello *full,
			    uint32_t nr_devices)
{
	const struct packet_hello *offered = &full->hello;

	for (;;) {
		struct packet_hello ours = make_hello(peer);
		int plugin = -1;

		for (uint32_t i = 0; i < ours.nr_plugins && plugin < 0; i++)
			plugin = find_plugin(offered, ours.plugins[i]);
		if (plugin < 0)
			return fail_for_want_of_a_device(peer, offered);
		if (lead_bond(peer, full, nr_devices, plugin) ||
		    !create_rail(peer, pick_device(peer, offered->plugins[plugin])))
			return plugin;
		cross_off(peer);
	}
}

int wiring_connect_self(struct shunt_peer *peer)
{
	struct packet_full_hello all = { .hello = make_hello(peer) };
	int plugin = create_best_rail(peer, &all, 0);
	struct packet_welcome own;

	if (plugin < 0)
		return plugin;
	own = describe_rails(peer, PACKET_CONFIRM, plugin);
	return connect_rails(peer, &own);
}

static int on_hello(struct shunt_peer *peer, struct packet_full_hello *full, size_t length)
{
	struct packet_hello *hello = &full->hello;
	struct packet_welcome welcome;
	int plugin;

	if (hello->nr_plugins > MAX_PLUGINS)
		return peer_violation(peer, "too many plug-ins");
	for (uint32_t i = 0; i < hello->nr_plugins; i++)
		tame_text(hello->plugins[i], SHUNT_NAME_MAX);
	plugin = create_best_rail(peer, full, (length - sizeof(*hello)) / sizeof(full->devices[0]));
	if (plugin < 0)
		return plugin;
	welcome = describe_rails(peer, PACKET_WELCOME, plugin);
	connect_enter_phase(peer, PEER_AWAITS_CONFIRM);
	return connect_send(peer, &welcome, sizeof(welcome));
}

static int on_welcome(struct shunt_peer *peer, const struct packet_welcome *welcome)
{
	struct packet_hello hello = make_hello(peer);
	struct packet_welcome confirm;
	int error;

	if (welcome->plugin >= hello.nr_plugins)
		return peer_violation(peer, "a plug-in that we did not offer");
	error = welcome->is_bond ?
			follow_bond(peer, &hello, welcome->plugin) :
			create_rail(peer, pick_device(peer, hello.plugins[welcome->plugin]));
	if (error)
		return welcome->is_bond ? error : give_up_on_device(peer, error);
	/* Ours connects before it gives its address, and so knows to let the peer speak first. */
	error = connect_rails(peer, welcome);
	if (error || welcome->epoch != peer->rail.epoch)
		return error;
	confirm = describe_rails(peer, PACKET_CONFIRM, welcome->plugin);
	return connect_send(peer, &confirm, sizeof(confirm));
}

int wiring_on_packet(struct shunt_peer *peer, union packet *packet, size_t length)
{
	enum peer_phase phase = peer->phase;

	/* Both ends may give up on a device at once. */
	if (packet->epoch < peer->rail.epoch)
		return 0;
	if (packet->epoch > peer->rail.epoch)
		return peer_violation(peer, "a packet of a later epoch");
	if (packet->type == PACKET_HELLO && phase == PEER_AWAITS_HELLO &&
	    length >= sizeof(struct packet_hello) && length <= sizeof(packet->full_hello))
		return on_hello(peer, &packet->full_hello, length);
	if (packet->type == PACKET_WELCOME && phase == PEER_AWAITS_WELCOME &&
	    length == sizeof(packet->welcome))
		return on_welcome(peer, &packet->welcome);
	if (packet->type == PACKET_CONFIRM && phase == PEER_AWAITS_CONFIRM &&
	    length == sizeof(packet->welcome))
		return connect_rails(peer, &packet->welcome);
	if (packet->type == PACKET_NO_WAY && length == sizeof(packet->no_way))
		return on_no_way(peer, &packet->no_way);
	if (packet->type >= PACKET_NEARNESS && packet->type <= PACKET_RAIL_DOWN && peer->bond &&
	    phase >= PEER_WIRING)
		return bond_on_packet(peer->bond, packet, length);
	return peer_violation(peer, "a packet that is unknown or out of turn");
}

static void report_choice(struct shunt_peer *peer)
{
	const char *device = peer_device(peer)->info->name;
	char name[LINK_NAME_BYTES];

	link_name_peer(&peer->link, name);
	if (!peer->why_not_better) {
		log_info("reached %s over %s, the best device that both ends have", name, device);
		return;
	}
	log_message(peer->worker->was_warned_of_fallback ? SHUNT_LOG_INFO : SHUNT_LOG_WARN,
		    "reached %s over %s, after others had failed; %s", name, device,
		    peer->why_not_better);
	peer->worker->was_warned_of_fallback = true;
}

static void handle_broken_rail(struct shunt_peer *peer, int status)
{
	uint16_t epoch = peer->rail.epoch;
	int error;

	/* A goodbye, or a refusal of the device, comes before the QP goes. */
	connect_read_link(peer);
	if (peer->ending || epoch != peer->rail.epoch)
		return;
	if (peer->phase != PEER_UP) {
		if (peer->bond)
			error_set(status, "no rail connected; the last was from %s",
				  bond_why(peer->bond));
		else
			error_set(status, "its QP did not connect: %s", error_describe(status));
		error = give_up_on_device(peer, status);
		if (error)
			peer_end(peer, error);
		return;
	}
	/* Its retries have run out. Had the process died, the link would have told us long ago. */
	if (status == -ECONNRESET && peer_has_cap(peer, SHUNT_CAP_SILENT_DEATH))
		status = fail(
			-EHOSTUNREACH,
			"%s got no answer within its retries (see SHUNT_RDMA): the peer's host or the network has failed",
			peer_device(peer)->info->name);
	else if (status == -ECONNRESET)
		error_set(status, "it died, or exited without closing the connection");
	else if (status == -EHOSTUNREACH)
		connect_fail_for_silence(peer);
	else
		error_set(status, "its QP on %s failed: %s", peer_device(peer)->info->name,
			  error_describe(status));
	connect_end_unless_goodbye(peer, status);
}

void wiring_check_rails(struct shunt_peer *peer)
{
	struct shunt_hca_qp *qp = peer->rail.qp;

	if (!qp->status && peer->phase == PEER_WIRING) {
		report_choice(peer);
		observe_peer_up(peer);
		connect_enter_phase(peer, PEER_UP);
		peer->status = 0;
		peer->worker->has_news = true;
		peer_schedule(peer);
		rma_peer_up(peer);
	} else if (qp->status && qp->status != -EINPROGRESS) {
		handle_broken_rail(peer, qp->status);
	}
}
