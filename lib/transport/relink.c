// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Replacing a control link that has broken. */
#include "transport/relink.h"

#include <stdlib.h>
#include <string.h>

#include "link/dial.h"
#include "transport/bond/bond.h"
#include "transport/connect.h"
#include "util/fork.h"
#include "util/secret.h"

#define TICK_NS (125 * NS_PER_MS)
/* A packet that is unacknowledged for this long makes us dial, though the link is kept meanwhile.
 */
#define DOUBT_NS (375 * NS_PER_MS)
/* For the kernel's part of a dial: time for a SYN and its repeat. The process may take any time. */
#define DIAL_NS (1500 * NS_PER_MS)
/* A host that has just closed or reset the link answers at once, if it takes our dials at all. */
#define CHECK_NS (250 * NS_PER_MS)
/* Dials of both ends that get through within this time have crossed. */
#define CROSSING_NS NS_PER_S

enum addresses {
	SAME_ADDRESS = 1 << 0,
	OTHER_ADDRESSES = 1 << 1,
	ALL_ADDRESSES = SAME_ADDRESS | OTHER_ADDRESSES,
};

struct relink {
	struct shunt_peer *peer;
	struct alarm alarm;
	/* What ended the link, or 0 while it is only in doubt. */
	int error;
	/* Those of our dial. */
	enum addresses addresses;
	/* Since when a packet has been waiting, or 0; when our dial is given up; when it last won.
	 */
	uint64_t asked_at, dial_ends_at, dialled_at;
};

static void derive_secret(struct shunt_peer *peer, const uint8_t *listeners_secret,
			  const uint8_t nonce[LINK_SECRET_BYTES])
{
	for (uint8_t half = 0; half < 2; half++) {
		uint8_t text[LINK_SECRET_BYTES + 1] = { half };
		uint64_t word;

		memcpy(text + 1, nonce, LINK_SECRET_BYTES);
		word = siphash(listeners_secret, text, sizeof(text));
		memcpy(peer->relink_secret + half * sizeof(word), &word, sizeof(word));
	}
	peer->may_relink = true;
}

int relink_introduce(struct shunt_peer *peer)
{
	const struct link_address *own = &peer->worker->listener.address;
	struct packet_way_back packet = { PACKET_WAY_BACK, own->port, own->nr_ips, {}, {} };
	int error = random_bytes(packet.nonce, sizeof(packet.nonce));

	if (error)
		return error;
	memcpy(packet.ips, own->ips, sizeof(packet.ips));
	derive_secret(peer, peer->address.secret, packet.nonce);
	return connect_send(peer, &packet, sizeof(packet));
}

int relink_on_introduction(struct shunt_peer *peer, const struct packet_way_back *packet)
{
	if (packet->nr_ips > LINK_MAX_IPS || peer->phase != PEER_AWAITS_HELLO)
		return peer_violation(peer, "a bad list of its addresses");
	peer->address.port = packet->port;
	peer->address.nr_ips = packet->nr_ips;
	memcpy(peer->address.ips, packet->ips, sizeof(packet->ips));
	derive_secret(peer, peer->worker->listener.address.secret, packet->nonce);
	return 0;
}

static bool may_relink(const struct shunt_peer *peer)
{
	return peer->may_relink && peer->link.is_tcp && peer->phase == PEER_UP && !peer->ending;
}

static void stop_dialling(struct shunt_peer *peer)
{
	dial_cancel(peer->dial);
	peer->dial = NULL;
}

static void adopt(struct shunt_peer *peer, int fd)
{
	char name[LINK_NAME_BYTES];
	int error;

	stop_dialling(peer);
	link_close(&peer->link);
	error = link_adopt(&peer->link, fd);
	if (error) {
		peer_end(peer, error);
		return;
	}
	if (peer->relink)
		peer->relink->error = peer->relink->asked_at = 0;
	log_info("made a new control link to %s", link_name_peer(&peer->link, name));
	if (peer->bond)
		bond_relinked(peer->bond);
}

static bool suspects_death(const struct shunt_peer *peer)
{
	return peer->bond && bond_suspects_death(peer->bond);
}

static dial_done_fn dialled;

static bool start_dial(struct relink *relink, enum addresses addresses)
{
	struct shunt_peer *peer = relink->peer;
	struct shunt_worker *worker = peer->worker;
	struct link_address all = peer->address, to = { .id = relink_id(peer->address.id) };

	connect_keep_routable(worker->context, &all);
	for (int i = 0; i < all.nr_ips; i++) {
		bool is_same = !memcmp(&all.ips[i], &peer->link.peer_ip, sizeof(all.ips[i]));

		if (addresses & (is_same ? SAME_ADDRESS : OTHER_ADDRESSES))
			to.ips[to.nr_ips++] = all.ips[i];
	}
	to.port = all.port;
	memcpy(to.secret, peer->relink_secret, sizeof(to.secret));
	stop_dialling(peer);
	relink->addresses = addresses;
	relink->dial_ends_at = clock_ns() + (addresses == SAME_ADDRESS ? CHECK_NS : DIAL_NS);
	return to.nr_ips && !dial_start(&worker->poller, worker->context->settings, &to,
					worker->listener.address.id, dialled, relink, &peer->dial);
}

/* A refusal at another address may be a stranger's, so it counts only if the rails agree. */
static void dial_has_failed(struct relink *relink, bool was_refused)
{
	struct shunt_peer *peer = relink->peer;

	stop_dialling(peer);
	if (was_refused && (relink->addresses == SAME_ADDRESS || suspects_death(peer))) {
		connect_lose_link(peer, -ECONNRESET);
		return;
	}
	/* A link that timed out looks reset if a send has taken its error. */
	if (relink->addresses == SAME_ADDRESS && start_dial(relink, OTHER_ADDRESSES))
		return;
	if (relink->error)
		connect_lose_link(peer, relink->error);
}

static void dialled(void *arg, const struct dial_result *result)
{
	struct relink *relink = arg;
	struct shunt_peer *peer = relink->peer;

	peer->dial = NULL;
	if (!may_relink(peer)) {
		fd_close(result->fd);
	} else if (result->fd < 0) {
		dial_has_failed(relink, result->was_refused);
	} else {
		relink->dialled_at = clock_ns();
		adopt(peer, result->fd);
	}
}

static void on_alarm(struct alarm *alarm)
{
	struct relink *relink = container_of(alarm, struct relink, alarm);
	struct shunt_peer *peer = relink->peer;
	uint64_t now = clock_ns();

	if (!may_relink(peer))
		return;
	if (!relink->error && !link_has_unacknowledged(&peer->link)) {
		relink->asked_at = 0;
		/* A dial that has got this far may be the link already, at the other end. */
		if (peer->dial && !dial_has_connected(peer->dial))
			stop_dialling(peer);
		return;
	}
	alarm_set(alarm, now + TICK_NS);
	if (peer->dial && !dial_has_connected(peer->dial) &&
	    (now >= relink->dial_ends_at || (dial_was_refused(peer->dial) && suspects_death(peer))))
		dial_has_failed(relink, dial_was_refused(peer->dial));
	if (!peer->dial && !relink->error && !peer->ending && relink->asked_at &&
	    now >= relink->asked_at + DOUBT_NS && now >= relink->dial_ends_at)
		start_dial(relink, ALL_ADDRESSES);
}

/* NULL if it cannot be made. */
static struct relink *get_relink(struct shunt_peer *peer)
{
	struct shunt_worker *worker = peer->worker;
	struct relink *relink = peer->relink ?: calloc(1, sizeof(*relink));

	if (!relink || peer->relink)
		return relink;
	if (alarm_init(&relink->alarm, &worker->alarms, &worker->poller, on_alarm)) {
		free(relink);
		return NULL;
	}
	relink->peer = peer;
	peer->relink = relink;
	return relink;
}

void relink_expect_answer(struct shunt_peer *peer)
{
	struct relink *relink = may_relink(peer) ? get_relink(peer) : NULL;

	if (!relink || relink->asked_at)
		return;
	relink->asked_at = clock_ns();
	alarm_set(&relink->alarm, relink->asked_at + DOUBT_NS);
}

bool relink_begin(struct shunt_peer *peer, int error)
{
	struct relink *relink = may_relink(peer) ? get_relink(peer) : NULL;

	if (!relink)
		return false;
	relink->error = error;
	if (!(peer->dial && dial_has_connected(peer->dial)) &&
	    !(error == -ECONNRESET && start_dial(relink, SAME_ADDRESS)) &&
	    !start_dial(relink, OTHER_ADDRESSES))
		return false;
	link_close(&peer->link);
	alarm_set(&relink->alarm, clock_ns() + TICK_NS);
	return true;
}

void relink_destroy(struct shunt_peer *peer)
{
	if (peer->relink)
		alarm_cancel(&peer->relink->alarm);
	free(peer->relink);
	peer->relink = NULL;
}

static struct shunt_peer *find_peer(struct listener *listener, uint64_t id)
{
	struct shunt_peer *peer =
		peer_find(container_of(listener, struct shunt_worker, listener), id);

	/* The other end may have seen a rail connect before we have. */
	return peer && peer->may_relink && peer->link.is_tcp && peer->phase >= PEER_WIRING ? peer :
											     NULL;
}

const uint8_t *relink_secret_of(struct listener *listener, uint64_t from_id)
{
	struct shunt_peer *peer = find_peer(listener, from_id);

	return peer ? peer->relink_secret : NULL;
}

void relink_greeted(struct listener *listener, int fd, uint64_t from_id)
{
	struct shunt_peer *peer = find_peer(listener, from_id);
	const struct relink *relink = peer ? peer->relink : NULL;

	/* Of two that have crossed, that of the lower id stays. */
	if (!peer || (relink && listener->address.id < from_id && !relink->error &&
		      relink->dialled_at && clock_ns() < relink->dialled_at + CROSSING_NS))
		fd_close(fd);
	else
		adopt(peer, fd);
}
