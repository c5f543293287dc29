// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Registering windows with the devices that reach memory by themselves.
 *
 * RDMA with a key that has gone breaks the QP at both ends, so a window's registration outlasts
 * its use. Its token is published in memory that stays registered, where a peer reads it before it
 * trusts the key, and again whenever PROOF_LIFE_NS have passed. To take the window back we clear
 * the token and recall it, and then wait until each peer has answered, or its proof is long over.
 */
#include <stdlib.h>
#include <string.h>

#include "transport/nearness.h"
#include "transport/rma/window.h"

#define PAGE_TOKENS 512
#define TOKEN_PAGE_BYTES (PAGE_TOKENS * sizeof(uint64_t))
/* What is beyond a proof's life is for the RDMA that was posted within it. */
#define RECALL_PATIENCE_NS (10 * PROOF_LIFE_NS)

struct token_page {
	uint64_t *tokens;
	struct shunt_hca_mr *mrs[MAX_PORTS];
};

static struct token_page *get_token_page(struct rma_worker *rma, uint32_t slot)
{
	struct token_page *page;

	rma->token_pages = rma->token_pages ?: calloc(MAX_WINDOWS / PAGE_TOKENS, sizeof(*page));
	if (!rma->token_pages)
		return NULL;
	page = &rma->token_pages[slot / PAGE_TOKENS];
	if (!page->tokens) {
		page->tokens = aligned_alloc(TOKEN_PAGE_BYTES, TOKEN_PAGE_BYTES);
		if (!page->tokens)
			return NULL;
		memset(page->tokens, 0, TOKEN_PAGE_BYTES);
	}
	return page;
}

static int expose_token(struct shunt_window *window, int number, struct key_device *keys)
{
	struct shunt_context *context = window->worker->context;
	struct token_page *page = get_token_page(window->worker->rma, window->key.slot);
	int error = 0;

	if (!page)
		return fail(-ENOMEM, "no memory for its token");
	if (!page->mrs[number])
		error = registry_pin_apart(context, &context->devices[number],
					   &(struct buffer){ (char *)page->tokens, TOKEN_PAGE_BYTES,
							     SHUNT_MEMORY_HOST,
							     SHUNT_ACCESS_REMOTE_READ },
					   &page->mrs[number]);
	if (error)
		return error;
	keys->token_rkey = page->mrs[number]->rkey;
	window->key.token_address = (uintptr_t)&page->tokens[window->key.slot % PAGE_TOKENS];
	return 0;
}

static int expose_to(struct shunt_window *window, int number)
{
	struct shunt_context *context = window->worker->context;
	const struct device *device = &context->devices[number];
	struct window_key *key = &window->key;
	struct key_device keys = {};
	struct buffer buffer = { window->address, key->length,
				 window->queue ? key->kind : SHUNT_MEMORY_HOST,
				 SHUNT_ACCESS_REMOTE_READ };
	int error = 0;

	if (key->nr_devices == KEY_DEVICES)
		return fail(-ENOSPC, "a key names at most %d devices", KEY_DEVICES);
	if (!(device->info->memory_kinds & 1u << buffer.kind))
		return fail(-ENOTSUP, "it cannot register this kind of memory");
	if (!(key->flags & KEY_READ_ONLY))
		buffer.access |= SHUNT_ACCESS_LOCAL_WRITE | SHUNT_ACCESS_REMOTE_WRITE;
	if (!(key->flags & KEY_READ_ONLY) && device->caps & SHUNT_CAP_KEYED_COPY)
		buffer.access |= SHUNT_ACCESS_REMOTE_ATOMIC;
	if (device->caps & SHUNT_CAP_ASYNC_WRITE)
		error = expose_token(window, number, &keys);
	error = error ?:
			registry_pin_apart(context, device, &buffer, &window->mrs[key->nr_devices]);
	if (error)
		return error;
	keys.rkey = window->mrs[key->nr_devices]->rkey;
	key->device_numbers[key->nr_devices] = number;
	key->devices[key->nr_devices++] = keys;
	return 0;
}

/* Of a set that is not empty. Distances may be slow to learn, so they count only in a crowd. */
static int next_to_expose(const struct shunt_window *window, uint64_t set)
{
	const struct shunt_worker *worker = window->worker;
	int gpu = window->queue ? window->place.gpu : -1, best = __builtin_ctzll(set);
	const struct device *devices = worker->context->devices;

	if (window->key.nr_devices + __builtin_popcountll(set) <= KEY_DEVICES)
		return best;
	for (int i = best + 1; i < MAX_PORTS; i++)
		if (set >> i & 1 && device_distance(worker, &devices[i], gpu) <
					    device_distance(worker, &devices[best], gpu))
			best = i;
	return best;
}

void window_expose(struct shunt_window *window)
{
	const struct shunt_context *context = window->worker->context;
	uint64_t left = 0;

	for (int i = 0; i < context->nr_devices && window->key.length; i++)
		if (context->devices[i].caps & (SHUNT_CAP_KEYED_COPY | SHUNT_CAP_ASYNC_WRITE))
			left |= 1ull << i;
	while (left) {
		int number = next_to_expose(window, left);

		left &= ~(1ull << number);
		if (expose_to(window, number))
			log_info("over %s, the window at %p will need this worker's progress: %s",
				 context->devices[number].info->name, window->address,
				 shunt_last_error());
	}
}

static void set_token(struct shunt_window *window, uint64_t token)
{
	if (window->key.token_address)
		__atomic_store_n((uint64_t *)(uintptr_t)window->key.token_address, token,
				 __ATOMIC_SEQ_CST);
}

void window_publish(struct shunt_window *window)
{
	set_token(window, window->key.token);
}

/* A peer whose QP we have yet to see connect may have seen that already. */
static bool may_use_rdma(const struct shunt_peer *peer, const struct shunt_window *window)
{
	if ((peer->phase != PEER_WIRING && peer->phase != PEER_UP) || !peer->rail.qp ||
	    !peer_has_cap(peer, SHUNT_CAP_ASYNC_WRITE))
		return false;
	if (peer->bond)
		return window->key.nr_devices;
	return memchr(window->key.device_numbers, (int)(peer->rail.port - peer->worker->ports),
		      window->key.nr_devices);
}

static void recall_from(struct shunt_peer *peer, const struct shunt_window *window)
{
	union wire_message recall = { .recall = { { .type = WIRE_RECALL }, window->key.token } };

	if (peer->phase != PEER_UP || !may_use_rdma(peer, window) || !flow_get(peer))
		return;
	peer->rma->nr_recalls++;
	message_send(peer, &recall);
}

void window_recall(struct shunt_window *window)
{
	struct shunt_peer *peer, *next;

	set_token(window, 0);
	list_for_each_entry_safe(peer, next, &window->worker->peers, node)
		recall_from(peer, window);
}

void recalls_send(struct shunt_peer *peer)
{
	const struct rma_worker *rma = peer->worker->rma;

	for (uint32_t slot = 0; slot < rma->nr_slots; slot++)
		if (rma->windows[slot] && rma->windows[slot]->revoked_at)
			recall_from(peer, rma->windows[slot]);
}

int rma_on_recalled(struct shunt_peer *peer, const struct arrival *arrival)
{
	uint64_t count = arrival->fixed.count.count;

	if (!peer->rma || count > peer->rma->nr_recalls)
		return peer_violation(peer, "an answer to no recall");
	peer->rma->nr_recalls -= count;
	peer->rx_one_sided++;
	return 0;
}

bool window_awaits_answers(const struct shunt_window *window)
{
	const struct shunt_peer *peer;

	list_for_each_entry(peer, &window->worker->peers, node)
		if (may_use_rdma(peer, window) &&
		    (peer->phase != PEER_UP || (peer->rma && peer->rma->nr_recalls)))
			return clock_ns() - window->revoked_at < RECALL_PATIENCE_NS;
	return false;
}

void window_unexpose(struct shunt_window *window)
{
	const struct device *devices = window->worker->context->devices;

	for (int i = 0; i < window->key.nr_devices; i++)
		devices[window->key.device_numbers[i]].plugin->mr_deregister(window->mrs[i]);
}

void tokens_destroy(struct shunt_worker *worker)
{
	struct token_page *pages = worker->rma->token_pages;

	for (int i = 0; pages && i < MAX_WINDOWS / PAGE_TOKENS; i++) {
		for (int j = 0; pages[i].tokens && j < worker->context->nr_devices; j++)
			if (pages[i].mrs[j])
				worker->context->devices[j].plugin->mr_deregister(pages[i].mrs[j]);
		free(pages[i].tokens);
	}
	free(pages);
}
