// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a script can do to a duet's control link. */
#include <sys/socket.h>

#include "fuzz/rig/duet.h"
#include "transport/peer.h"

void break_link(const struct step *step)
{
	struct shunt_peer *peer = end_of(step)->peer;

	tamper_note();
	if (peer && peer->link.fd >= 0)
		shutdown(peer->link.fd, SHUT_RDWR);
	duet_go_on(step);
}

void forge_packet(const struct step *step)
{
	static const size_t lengths[] = {
		[PACKET_HELLO] = sizeof(struct packet_full_hello),
		[PACKET_WELCOME] = sizeof(struct packet_welcome),
		[PACKET_CONFIRM] = sizeof(struct packet_welcome),
		[PACKET_NO_WAY] = sizeof(struct packet_no_way),
		[PACKET_GOODBYE] = sizeof(struct packet_goodbye),
		[PACKET_MAP] = sizeof(struct packet_region),
		[PACKET_UNMAP] = sizeof(struct packet_region),
		[PACKET_OFFER] = sizeof(struct packet_offer),
		[PACKET_WAY_BACK] = sizeof(struct packet_way_back),
		[PACKET_NEARNESS] = sizeof(struct packet_nearness),
		[PACKET_RAIL_OFFER] = sizeof(struct packet_rail),
		[PACKET_RAIL_ANSWER] = sizeof(struct packet_rail),
		[PACKET_RAIL_DOWN] = sizeof(struct packet_rail),
	};
	struct shunt_peer *peer = peer_of_end(end_of(step));
	uint32_t type = step->which % ARRAY_SIZE(lengths);
	union packet packet = {};

	edit_in_place(&packet, lengths[type], step);
	packet.type = type;
	if (peer)
		link_send(&peer->link, &packet, lengths[type], -1);
	duet_go_on(step);
}
