// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A rail's life. The leader offers a QP's address on the link, and the other end answers with its
 * own. Whichever end aborts a rail says that it is down, and the other aborts it and says so too.
 * The leader then offers it again, in the next generation, for as long as the peer lives.
 */
#include <stdio.h>
#include <string.h>

#include "transport/bond/state.h"
#include "transport/connect.h"
#include "transport/observe.h"
#include "transport/relink.h"

/* Time for TCP to repeat a segment twice. A close cannot wait so long, and loses little by haste.
 */
#define SILENCE_NS NS_PER_S
#define CLOSING_SILENCE_NS (400 * NS_PER_MS)
#define FIRST_RETRY_NS (125 * NS_PER_MS)
#define LONGEST_RETRY_NS (2 * NS_PER_S)
/* A failure this soon after a rail's return is a relapse. */
#define PROBATION_NS (10 * NS_PER_S)
#define FIRST_REST_NS NS_PER_S
#define LONGEST_REST_NS (32 * NS_PER_S)

/* As faults: our own verdict on its silence, and the peer's word that it has aborted it. */
#define FELL_SILENT (-ETIME)
#define PEER_GAVE_UP (-ECONNABORTED)

static const char *name_of(const struct bond_rail *rail)
{
	return rail->port->device->info->name;
}

static void send_packet(struct bond *bond, const void *packet, size_t length)
{
	struct shunt_peer *peer = bond->peer;
	int error = peer->ending ? 0 : connect_send(peer, packet, length);

	if (error)
		peer_end(peer, error);
	relink_expect_answer(peer);
}

static void say(struct bond *bond, const struct bond_rail *rail, enum packet_type type)
{
	struct packet_rail packet = {
		.type = type,
		.epoch = bond->peer->rail.epoch,
		.generation = rail->generation,
		.place = rail - bond->rails,
		.from_device = rail->local,
		.to_device = rail->remote,
	};

	if (type != PACKET_RAIL_DOWN)
		rail->ops->qp_address(rail->qp, &packet.address);
	send_packet(bond, &packet, sizeof(packet));
}

void rails_tell_distances(struct bond *bond)
{
	struct packet_nearness packet = { PACKET_NEARNESS, bond->peer->rail.epoch, {} };

	memcpy(packet.distances, bond->distances, sizeof(packet.distances));
	bond->must_tell_distances = false;
	send_packet(bond, &packet, sizeof(packet));
}

void rail_fault(struct bond *bond, struct bond_rail *rail, int error)
{
	rail->fault = rail->fault ?: error;
	bond_note_change(bond);
}

static void come_up(struct bond *bond, struct bond_rail *rail)
{
	bool is_first = bond->qp.status == -EINPROGRESS;

	observe_rail_up(bond->peer, name_of(rail), rail->was_up);
	rail->phase = RAIL_UP;
	rail->returned_at = rail->was_up ? clock_ns() : 0;
	rail->was_up = true;
	rail->was_reset = false;
	bond->doubtful &= ~rail_bit(bond, rail);
	bond->up |= rail_bit(bond, rail);
	bond->qp.status = 0;
	bond_choose_rails(bond);
	if (is_first)
		bond_be_patient(bond);
	bond_note_change(bond);
}

void rail_check(struct bond *bond, struct bond_rail *rail)
{
	int status = rail->qp->status;

	if (!status && rail->phase == RAIL_CONNECTING)
		come_up(bond, rail);
	else if (status && status != -EINPROGRESS)
		rail_fault(bond, rail, status);
	if (rail->phase == RAIL_UP)
		bond->rx.readable |= rail_bit(bond, rail);
}

static const char *describe_fault(int fault)
{
	if (fault == FELL_SILENT)
		return "nothing that was sent on it is acknowledged";
	return fault == PEER_GAVE_UP ? "the other end has given it up" : error_describe(fault);
}

static void tell_failure(struct bond *bond, struct bond_rail *rail, int error)
{
	const char *why = describe_fault(error);

	snprintf(bond->why, sizeof(bond->why), "%s failed: %s", name_of(rail), why);
	rail->was_reset = error == -ECONNRESET;
	if (rail->was_reset || bond->peer->ending)
		return;
	rail->nr_failures++;
	observe_rail_down(bond->peer, name_of(rail), why, __builtin_popcount(bond->up));
}

/*
 * A rail that connects but drops long packets holds up all traffic for SILENCE_NS at each return.
 * Its rest ends well within the peer timeout, as the leader may not see the other rails fall
 * silent.
 */
static void rest_if_relapsed(struct bond_rail *rail, uint64_t now, uint64_t peer_timeout)
{
	uint64_t longest = min_u64(LONGEST_REST_NS, peer_timeout / 2);

	if (rail->returned_at && now < rail->returned_at + PROBATION_NS)
		rail->rest = min_u64(2 * rail->rest ?: FIRST_REST_NS, longest);
	else
		rail->rest = 0;
	rail->rests_until = now + rail->rest;
}

static void go_down(struct bond *bond, struct bond_rail *rail, int error)
{
	uint64_t peer_timeout = bond->peer->worker->context->settings->peer_timeout_s * NS_PER_S;
	uint64_t now = clock_ns();

	if (rail->phase == RAIL_UP) {
		bond->up &= ~rail_bit(bond, rail);
		/* The device gives this only once it has waited for the whole timeout itself. */
		bond->lost_at = now - (error == -EHOSTUNREACH ? peer_timeout : 0);
		rail->retry_pause = FIRST_RETRY_NS;
		rest_if_relapsed(rail, now, peer_timeout);
		if (error)
			tell_failure(bond, rail, error);
	} else if (!rail->was_up && error) {
		snprintf(bond->why, sizeof(bond->why), "%s to the peer's device %u: %s",
			 name_of(rail), rail->remote, describe_fault(error));
		log_info("no rail from %s", bond->why);
	}
	rail->phase = RAIL_DOWN;
	if (bond->pairing && rail->was_up) {
		rail->retry_at = now + rail->retry_pause;
		rail->retry_pause = min_u64(2 * rail->retry_pause, LONGEST_RETRY_NS);
		alarm_set(&bond->alarm, rail->retry_at);
	} else if (bond->pairing) {
		if (error)
			pairing_cross_off(bond->pairing, rail);
		rail->phase = RAIL_FREE;
	}
	say(bond, rail, PACKET_RAIL_DOWN);
	bond_choose_rails(bond);
	bond_note_change(bond);
}

void rail_abort(struct bond *bond, struct bond_rail *rail)
{
	int error = rail->fault;

	if (!rail->qp)
		return;
	/* The peer may have seen it connect, and have sent, before we did. */
	if (rail->phase == RAIL_CONNECTING && !rail->qp->status)
		come_up(bond, rail);
	if (rail->phase == RAIL_UP)
		receiver_leave_rail(bond, rail);
	if (rail->ops->qp_abort)
		rail->ops->qp_abort(rail->qp);
	rail->ops->qp_destroy(rail->qp);
	rail->qp = NULL;
	rail->fault = 0;
	worker_put_port(bond->peer->worker, rail->port);
	sender_leave_rail(bond, rail);
	reads_leave_rail(bond, rail);
	memset(rail->meters, 0, sizeof(rail->meters));
	/* Another rail would fare no better. */
	if (error == -EPROTO || error == -EFAULT)
		peer_end(bond->peer, fail(error, "its QP on %s failed: %s", name_of(rail),
					  error_describe(error)));
	go_down(bond, rail, error);
}

static int create_qp(struct bond *bond, struct bond_rail *rail)
{
	struct port *port = rail->port;
	int error = worker_get_port(bond->peer->worker, port);
	struct shunt_hca_qp *qp;

	if (error)
		return error;
	error = (port->ops->rail_create ?: port->ops->qp_create)(port->hca, port->device->pd, &qp);
	if (error) {
		worker_put_port(bond->peer->worker, port);
		return error;
	}
	qp->user = bond->peer;
	rail->qp = qp;
	bond->qp.max_message = bond->qp.max_message ?: qp->max_message - sizeof(struct frame);
	if (qp->max_message < bond->qp.max_message + sizeof(struct frame))
		rail_fault(bond, rail, -EMSGSIZE);
	return 0;
}

/* Returns whether it has a QP. */
static bool open_rail(struct bond *bond, struct bond_rail *rail, uint8_t local, uint8_t remote)
{
	int error;

	if (rail->phase == RAIL_FREE || rail->local != local || rail->remote != remote) {
		*rail = (struct bond_rail){ .generation = rail->generation,
					    .local = local,
					    .remote = remote,
					    .port = &bond->peer->worker->ports[local] };
		rail->ops = rail->port->ops;
		list_init(&rail->chunks);
	}
	bond->nr_rails = max_u64(bond->nr_rails, rail - bond->rails + 1);
	rail->phase = bond->pairing ? RAIL_OFFERED : RAIL_CONNECTING;
	rail->peer_has_closed = false;
	error = create_qp(bond, rail);
	if (error) {
		log_info("no rail on %s: %s", name_of(rail), shunt_last_error());
		go_down(bond, rail, error);
	}
	bond_publish(bond);
	return !error;
}

void rail_offer(struct bond *bond, struct bond_rail *rail, uint8_t local, uint8_t remote)
{
	rail->generation++;
	if (open_rail(bond, rail, local, remote))
		say(bond, rail, PACKET_RAIL_OFFER);
}

static void connect_rail(struct bond *bond, struct bond_rail *rail,
			 const struct shunt_qp_address *address)
{
	int error = rail->ops->qp_connect(rail->qp, address);

	rail->phase = RAIL_CONNECTING;
	if (error)
		rail_fault(bond, rail, error);
}

static void take_offer(struct bond *bond, struct bond_rail *rail)
{
	struct packet_rail offer = rail->offer;

	rail->has_offer = false;
	rail_abort(bond, rail);
	rail->generation = offer.generation;
	if (!open_rail(bond, rail, offer.to_device, offer.from_device))
		return;
	/* Ours connects before it gives its address, and so knows to let the peer speak first. */
	connect_rail(bond, rail, &offer.address);
	if (!rail->fault)
		say(bond, rail, PACKET_RAIL_ANSWER);
}

void rails_settle(struct bond *bond)
{
	for (struct bond_rail *rail = bond->rails; rail < bond->rails + SHUNT_MAX_RAILS; rail++) {
		if (rail->fault)
			rail_abort(bond, rail);
		if (rail->has_offer && !bond->peer->ending)
			take_offer(bond, rail);
	}
}

/* Negative if it owes no answer. */
static int64_t silence_of(struct bond *bond, struct bond_rail *rail)
{
	/* Over TCP a reader has nothing for the other host to acknowledge, unless it sends some. */
	if (rail->nr_chunks && !rail->has_moved && !(bond->device.caps & SHUNT_CAP_ASYNC_WRITE))
		sender_confirm(bond, rail);
	rail->has_moved = false;
	return rail->ops->qp_silence ? rail->ops->qp_silence(rail->qp) : -1;
}

static void find_silent_rails(struct bond *bond)
{
	const int64_t limit = bond->is_closing ? CLOSING_SILENCE_NS : SILENCE_NS;
	uint32_t silent = 0, doubtful = 0;
	struct bond_rail *rail;

	bond->watch_at = 0;
	for_each_rail_in(rail, bond, bond->up)
	{
		int64_t silence = silence_of(bond, rail);

		if (silence >= 0 || rail->nr_chunks)
			rails_expect_answer(bond);
		if (silence >= limit)
			silent |= rail_bit(bond, rail);
		if (silence >= limit / 2 || rail->fault)
			doubtful |= rail_bit(bond, rail);
	}
	bond->doubtful = doubtful;
	/* With no better rail, one that recovers by itself needs nothing of the peer's process. */
	if (doubtful == bond->up)
		return;
	for_each_rail_in(rail, bond, silent) rail_fault(bond, rail, FELL_SILENT);
}

static uint64_t next_offer_at(const struct bond *bond, const struct bond_rail *rail)
{
	return max_u64(rail->retry_at, bond->up & ~bond->doubtful ? rail->rests_until : 0);
}

void rails_watch(struct bond *bond, uint64_t now)
{
	struct bond_rail *rail;

	if (bond->watch_at && bond_time_has_come(bond, bond->watch_at, now))
		find_silent_rails(bond);
	for_each_rail(rail, bond) if (bond->pairing && rail->phase == RAIL_DOWN &&
				      bond_time_has_come(bond, next_offer_at(bond, rail), now))
		rail_offer(bond, rail, rail->local, rail->remote);
}

static void on_down(struct bond *bond, struct bond_rail *rail, uint32_t generation)
{
	if (rail->has_offer && rail->offer.generation == generation)
		rail->has_offer = false;
	if (rail->was_reset)
		tell_failure(bond, rail, PEER_GAVE_UP);
	if (generation == rail->generation && rail->qp) {
		rail->peer_has_closed = true;
		rail->fault = rail->fault == -ECONNRESET ? 0 : rail->fault;
		rail_fault(bond, rail, PEER_GAVE_UP);
	}
	reads_rail_is_closed(bond, rail, generation);
	bond_publish(bond);
}

static int on_rail_packet(struct bond *bond, const struct packet_rail *packet)
{
	struct bond_rail *rail = &bond->rails[packet->place % SHUNT_MAX_RAILS];

	if (packet->place >= SHUNT_MAX_RAILS)
		return peer_violation(bond->peer, "a rail that cannot be");
	if (packet->type == PACKET_RAIL_DOWN) {
		on_down(bond, rail, packet->generation);
	} else if (packet->type == PACKET_RAIL_ANSWER && bond->pairing) {
		if (packet->generation == rail->generation && rail->phase == RAIL_OFFERED)
			connect_rail(bond, rail, &packet->address);
	} else if (packet->type == PACKET_RAIL_OFFER && !bond->pairing &&
		   packet->from_device < MAX_PORTS && packet->to_device < MAX_PORTS &&
		   bond->members >> packet->to_device & 1) {
		/* After a new link, it may be one that we have taken already. */
		rail->has_offer = packet->generation != rail->generation;
		rail->offer = *packet;
		bond_note_change(bond);
	} else {
		return peer_violation(bond->peer, "a rail out of turn, or on no device of ours");
	}
	return 0;
}

int bond_on_packet(struct bond *bond, const union packet *packet, size_t length)
{
	if (packet->type != PACKET_NEARNESS && length == sizeof(packet->rail))
		return on_rail_packet(bond, &packet->rail);
	if (packet->type != PACKET_NEARNESS || length != sizeof(packet->nearness))
		return peer_violation(bond->peer, "a packet of the wrong length");
	memcpy(bond->their_distances, packet->nearness.distances, sizeof(bond->their_distances));
	bond->has_heard_distances = true;
	bond_be_patient(bond);
	return 0;
}

void bond_relinked(struct bond *bond)
{
	struct bond_rail *rail;

	rails_tell_distances(bond);
	for_each_rail(rail, bond)
	{
		if (!rail->qp)
			say(bond, rail, PACKET_RAIL_DOWN);
		else if (rail->phase == RAIL_OFFERED)
			say(bond, rail, PACKET_RAIL_OFFER);
		else if (rail->phase == RAIL_CONNECTING && !bond->pairing)
			say(bond, rail, PACKET_RAIL_ANSWER);
	}
}
