// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The windows that a peer has offered, and mapping them for remotes. */
#include <stdlib.h>
#include <string.h>

#include "transport/connect.h"
#include "transport/rma/flow.h"

/* What a peer can make us hold. */
#define MAX_PIECES_OFFERED (2 * MAX_WINDOWS)

/* It holds no memory of the peer's, so it simply stays until its slot is offered again. */
struct grant {
	uint64_t token;
	struct region_range gate;
	bool has_membarrier;
	/* The bytes that the pieces add up to. */
	uint64_t length;
	uint32_t nr_pieces;
	struct region_range *pieces;
};

struct rma_mapping {
	uint32_t nr_slots, nr_pieces;
	struct grant grants[];
};

static struct grant *get_slot(struct rma_flow *flow, uint32_t slot)
{
	struct rma_mapping *mapping = flow->mapping;
	size_t had = mapping ? sizeof(*mapping) + mapping->nr_slots * sizeof(struct grant) : 0;
	uint32_t nr_slots = 2 * slot + 4;
	size_t size = sizeof(*mapping) + nr_slots * sizeof(struct grant);

	if (mapping && slot < mapping->nr_slots)
		return &mapping->grants[slot];
	mapping = realloc(mapping, size);
	if (!mapping)
		return NULL;
	memset((char *)mapping + had, 0, size - had);
	mapping->nr_slots = nr_slots;
	flow->mapping = mapping;
	return &mapping->grants[slot];
}

/* Whatever cannot be kept leaves its window to messages. */
int rma_on_offer(struct shunt_peer *peer, const struct packet_offer *offer)
{
	struct region_range *pieces;
	struct rma_flow *flow;
	struct grant *grant;

	if (!peer_has_cap(peer, SHUNT_CAP_PEERS_MAY_MAP) || offer->slot >= MAX_WINDOWS ||
	    offer->gate_offset % sizeof(struct gate))
		return peer_violation(peer, "a window that it may not offer");
	flow = flow_get(peer);
	grant = flow ? get_slot(flow, offer->slot) : NULL;
	if (!grant)
		return 0;
	if (grant->token != offer->token) {
		flow->mapping->nr_pieces -= grant->nr_pieces;
		free(grant->pieces);
		*grant = (struct grant){
			.token = offer->token,
			.gate = { offer->gate_region, offer->gate_offset, sizeof(struct gate) },
			.has_membarrier = offer->has_membarrier,
		};
	}
	if (!offer->length || flow->mapping->nr_pieces == MAX_PIECES_OFFERED)
		return 0;
	if (!range_within(grant->length, offer->length, PTRDIFF_MAX))
		return peer_violation(peer, "a window that is too long");
	pieces = reallocarray(grant->pieces, grant->nr_pieces + 1, sizeof(*pieces));
	if (!pieces)
		return fail(-ENOMEM, "no memory for a window that it offers");
	pieces[grant->nr_pieces++] =
		(struct region_range){ offer->region, offer->region_offset, offer->length };
	grant->pieces = pieces;
	grant->length += offer->length;
	flow->mapping->nr_pieces++;
	return 0;
}

void mapping_destroy(struct rma_flow *flow)
{
	for (uint32_t i = 0; flow->mapping && i < flow->mapping->nr_slots; i++)
		free(flow->mapping->grants[i].pieces);
	free(flow->mapping);
	flow->mapping = NULL;
}

/* Reading the link, as import_get() may, moves or replaces it. */
static const struct grant *find_grant(const struct shunt_remote *remote)
{
	const struct rma_mapping *mapping = remote->flow->mapping;
	uint32_t slot = remote->key.slot;

	if (!mapping || slot >= mapping->nr_slots ||
	    mapping->grants[slot].token != remote->key.token)
		return NULL;
	return &mapping->grants[slot];
}

static const struct grant *find_whole_grant(const struct shunt_remote *remote)
{
	const struct grant *grant = find_grant(remote);

	return grant && grant->length == remote->key.length ? grant : NULL;
}

static void free_view(struct remote_view *view)
{
	for (uint32_t i = 0; i < view->nr_extents; i++)
		import_put(view->extents[i].import);
	free(view);
}

static int map_extent(struct shunt_remote *remote, const struct memory_place *user,
		      struct remote_view *view)
{
	struct remote_extent *extent = &view->extents[view->nr_extents];
	const struct grant *grant = find_whole_grant(remote);
	struct region_range piece;
	int error;

	if (!grant || view->nr_extents >= grant->nr_pieces)
		return fail(-ESTALE, "the window has been destroyed");
	piece = grant->pieces[view->nr_extents];
	extent->start = view->nr_extents ? extent[-1].end : 0;
	extent->end = extent->start + piece.length;
	/* Words are checked by their addresses in the key, and a misaligned atomic can be fatal. */
	if ((remote->key.address + extent->start - piece.offset) % sizeof(uint64_t))
		return fail(-EPROTO, "the window is offered at another alignment than its key has");
	error = import_get(remote->flow->peer, piece, user, &extent->import, &extent->base);
	view->nr_extents += !error;
	return error;
}

static const struct remote_view *add_view(struct shunt_remote *remote, uint32_t nr_extents,
					  const struct memory_place *user)
{
	struct remote_view *view = malloc(sizeof(*view) + nr_extents * sizeof(view->extents[0]));

	if (!view) {
		error_set(-ENOMEM, "no memory to map the window");
		return NULL;
	}
	*view = (struct remote_view){ remote->views, user ? user->context : NULL, 0 };
	while (view->nr_extents < nr_extents && !map_extent(remote, user, view))
		;
	if (view->nr_extents < nr_extents ||
	    view->extents[nr_extents - 1].end != remote->key.length) {
		free_view(view);
		return NULL;
	}
	remote->views = view;
	return view;
}

void remote_attach(struct shunt_remote *remote)
{
	struct shunt_peer *peer = remote->flow->peer;
	const struct remote_view *view;
	const struct grant *grant;
	char *gate;

	if (remote->gate || remote->error || !peer_has_cap(peer, SHUNT_CAP_PEERS_MAY_MAP))
		return;
	if (!find_grant(remote))
		connect_read_link(peer);
	grant = find_grant(remote);
	if (!grant)
		return;
	remote->must_fence = !grant->has_membarrier || !gates_have_membarrier();
	if (import_get(peer, grant->gate, NULL, &remote->gate_import, &gate))
		return;
	remote->gate = (struct gate *)gate;
	grant = find_whole_grant(remote);
	if (!grant || grant->nr_pieces != 1 || key_is_on_gpu(&remote->key))
		return;
	view = add_view(remote, 1, NULL);
	if (view)
		remote->mapped = view->extents[0].base;
}

const struct remote_view *remote_map_gpu(struct shunt_remote *remote,
					 const struct memory_place *user)
{
	const struct grant *grant;

	for (const struct remote_view *view = remote->views; view; view = view->next)
		if (view->context == user->context)
			return view;
	if (!find_whole_grant(remote))
		connect_read_link(remote->flow->peer);
	grant = find_whole_grant(remote);
	if (grant && grant->nr_pieces)
		return add_view(remote, grant->nr_pieces, user);
	error_set(0, "the target has not offered all of the window for mapping, or not yet");
	return NULL;
}

void remote_unmap(struct shunt_remote *remote, bool host_only)
{
	remote->mapped = NULL;
	if (host_only && key_is_on_gpu(&remote->key))
		return;
	for (struct remote_view *view = remote->views, *next; view; view = next) {
		next = view->next;
		free_view(view);
	}
	remote->views = NULL;
}

const struct remote_extent *view_find(const struct remote_view *view, uint64_t offset)
{
	uint32_t low = 0, high = view->nr_extents - 1;

	while (low < high) {
		uint32_t middle = low + (high - low) / 2;

		if (view->extents[middle].end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return &view->extents[low];
}
