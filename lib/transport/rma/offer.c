// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Offering windows to the peers that may map them. Each is told of every window as soon as both
 * exist, so that its very first operation needs nothing of us.
 */
#include <stdlib.h>
#include <string.h>

#include "transport/rma/window.h"

/* A page takes a descriptor, so each after the first has as many gates as all before it. */
#define FIRST_GATES 1024u
#define GATE_PAGES 8

_Static_assert(FIRST_GATES << (GATE_PAGES - 1) == MAX_WINDOWS, "every slot has a gate");

/* One window, as far as the peer has been told. */
struct offered {
	/* NULL until it is opened. */
	struct gate *gate;
	bool is_finished;
	uint32_t nr_exports;
	struct export **exports;
	uint64_t length;
};

struct gate_page {
	struct gate *gates;
	struct export *export;
	struct offered offered[];
};

struct rma_offer {
	/* The peer has been told all that it will be of the slots before this one. */
	uint32_t next_slot;
	bool has_membarrier, is_stopped;
	struct gate_page *pages[GATE_PAGES];
};

static const struct memory_place host_place = { .kind = SHUNT_MEMORY_HOST };

static unsigned int page_of(uint32_t slot)
{
	return slot < FIRST_GATES ? 0 : 32 - __builtin_clz(slot / FIRST_GATES);
}

static uint32_t gates_in_page_of(uint32_t slot)
{
	return slot < FIRST_GATES ? FIRST_GATES : FIRST_GATES << (page_of(slot) - 1);
}

static uint32_t place_in_page(uint32_t slot)
{
	return slot & (gates_in_page_of(slot) - 1);
}

static struct offered *find_offered(const struct rma_flow *flow, uint32_t slot)
{
	struct gate_page *page = flow->offer ? flow->offer->pages[page_of(slot)] : NULL;
	struct offered *offered = page ? &page->offered[place_in_page(slot)] : NULL;

	return offered && offered->gate ? offered : NULL;
}

static int get_page(struct rma_flow *flow, uint32_t slot, struct gate_page **found)
{
	struct gate_page **place = &flow->offer->pages[page_of(slot)], *page;
	size_t count = gates_in_page_of(slot);
	int error = 0;

	*place = *place ?: calloc(1, sizeof(**place) + count * sizeof(struct offered));
	page = *found = *place;
	if (!page)
		return fail(-ENOMEM, "no memory for its gate");
	if (!page->gates)
		error = memory_alloc(flow, SHUNT_MEMORY_HOST, 0, count * sizeof(struct gate),
				     (void **)&page->gates);
	if (!error && !page->export)
		error = export_get(flow->peer, &host_place, page->gates, &page->export);
	return error;
}

static int offer_piece(struct shunt_peer *peer, const struct shunt_window *window,
		       struct offered *offered, struct packet_offer *packet)
{
	struct export **exports =
		reallocarray(offered->exports, offered->nr_exports + 1, sizeof(struct export *));
	char *address = window->address + offered->length;
	struct export *export;
	int error;

	if (!exports)
		return fail(-ENOMEM, "no memory for its regions");
	offered->exports = exports;
	error = export_get(peer, &window->place, address, &export);
	if (error)
		return error;
	packet->region = export_id(export);
	packet->region_offset = export_offset(export, address);
	packet->length =
		min_u64(export_reach(export, address), window->key.length - offered->length);
	error = link_send(&peer->link, packet, sizeof(*packet), -1);
	if (error) {
		export_put(export);
		return error;
	}
	exports[offered->nr_exports++] = export;
	offered->length += packet->length;
	return 0;
}

static int offer_window(struct rma_flow *flow, const struct shunt_window *window)
{
	uint32_t slot = window->key.slot;
	struct packet_offer packet = { .type = PACKET_OFFER,
				       .slot = slot,
				       .token = window->key.token };
	struct offered *offered;
	struct gate_page *page;
	int error = get_page(flow, slot, &page);

	if (error)
		return error;
	offered = &page->offered[place_in_page(slot)];
	if (offered->is_finished)
		return 0;
	offered->gate = &page->gates[place_in_page(slot)];
	/* Pairs with the acquire in gate_enter(). */
	store_release(&offered->gate->token, packet.token);
	packet.gate_region = export_id(page->export);
	packet.gate_offset = export_offset(page->export, offered->gate);
	packet.has_membarrier = flow->offer->has_membarrier;
	if (!(window->key.flags & KEY_MAPPABLE))
		error = link_send(&flow->peer->link, &packet, sizeof(packet), -1);
	while (!error && window->key.flags & KEY_MAPPABLE && offered->length < window->key.length)
		error = offer_piece(flow->peer, window, offered, &packet);
	offered->is_finished = error != -EAGAIN;
	return error;
}

static struct rma_offer *get_offer(struct shunt_peer *peer)
{
	struct rma_flow *flow = flow_get(peer);

	if (flow && !flow->offer) {
		flow->offer = calloc(1, sizeof(*flow->offer));
		if (flow->offer)
			flow->offer->has_membarrier = gates_have_membarrier();
	}
	return flow ? flow->offer : NULL;
}

/* False if the link is full. A window that cannot be offered is still reached by messages. */
static bool offer_slot(struct shunt_peer *peer, uint32_t slot)
{
	struct rma_worker *rma = peer->worker->rma;
	const struct shunt_window *window = rma->windows[slot];
	int error = window && !window->revoked_at ? offer_window(peer->rma, window) : 0;

	if (error == -EAGAIN)
		rma->has_unsent_offers = true;
	else if (error)
		log_info("a peer will not map the window at %p: %s", window->address,
			 shunt_last_error());
	return error != -EAGAIN;
}

void offers_send(struct shunt_peer *peer, uint32_t new_slot)
{
	struct rma_worker *rma = peer->worker->rma;
	struct rma_offer *offer;

	if (peer->phase != PEER_UP || peer->ending || !peer_has_cap(peer, SHUNT_CAP_PEERS_MAY_MAP))
		return;
	offer = get_offer(peer);
	if (!offer || offer->is_stopped)
		return;
	if (new_slot < offer->next_slot && !offer_slot(peer, new_slot)) {
		offer->next_slot = new_slot;
		return;
	}
	while (offer->next_slot < rma->nr_slots && offer_slot(peer, offer->next_slot))
		offer->next_slot++;
}

static bool shut_gate(struct rma_flow *flow, uint32_t slot, uint64_t token)
{
	struct offered *offered = find_offered(flow, slot);

	if (offered)
		WRITE_ONCE(offered->gate->token, token);
	return offered;
}

bool offer_withdraw(struct rma_flow *flow, uint32_t slot)
{
	return shut_gate(flow, slot, 0);
}

bool offer_is_in_use(const struct rma_flow *flow, uint32_t slot)
{
	const struct offered *offered = find_offered(flow, slot);

	return offered && gate_is_in_use(offered->gate);
}

void offer_free(struct rma_flow *flow, uint32_t slot)
{
	struct offered *offered = find_offered(flow, slot);

	if (!offered)
		return;
	for (uint32_t i = 0; i < offered->nr_exports; i++)
		export_put(offered->exports[i]);
	free(offered->exports);
	*offered = (struct offered){};
}

bool offers_stop(struct rma_flow *flow)
{
	uint32_t nr_slots = flow->peer->worker->rma->nr_slots;

	if (!flow->offer)
		return true;
	if (!flow->offer->is_stopped) {
		flow->offer->is_stopped = true;
		for (uint32_t slot = 0; slot < nr_slots; slot++)
			shut_gate(flow, slot, GATE_CLOSING);
		gates_fence();
	}
	for (uint32_t slot = 0; slot < nr_slots; slot++)
		if (offer_is_in_use(flow, slot))
			return false;
	return true;
}

void offers_destroy(struct rma_flow *flow)
{
	if (!flow->offer)
		return;
	offers_stop(flow);
	for (uint32_t slot = 0; slot < flow->peer->worker->rma->nr_slots; slot++)
		offer_free(flow, slot);
	for (size_t i = 0; i < ARRAY_SIZE(flow->offer->pages); i++) {
		struct gate_page *page = flow->offer->pages[i];

		if (page && page->export)
			export_put(page->export);
		if (page && page->gates)
			memory_free(flow, page->gates);
		free(page);
	}
	free(flow->offer);
	flow->offer = NULL;
}
