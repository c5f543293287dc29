/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Windows, as their owner sees them. */
#ifndef TRANSPORT_RMA_WINDOW_H
#define TRANSPORT_RMA_WINDOW_H

#include "transport/rma/flow.h"

struct shunt_window {
	struct shunt_worker *worker;
	char *address;
	struct memory_place place;
	/* Keeps shunt_free() from taking the memory. */
	struct allocation_hold hold;
	/* For GPU memory: the queue on which peers' messages are carried out, and the last. */
	struct gpu_queue *queue;
	uint64_t ticket;
	/* When its destruction began; 0 before. */
	uint64_t revoked_at;
	/* For each of the key's devices. */
	struct shunt_hca_mr *mrs[KEY_DEVICES];
	struct window_key key;
};

/* NULL unless it is there, with that secret, and has not been revoked. */
static inline struct shunt_window *window_find(const struct shunt_worker *worker, uint32_t slot,
					       uint64_t secret)
{
	const struct rma_worker *rma = worker->rma;
	struct shunt_window *window = rma && slot < rma->nr_slots ? rma->windows[slot] : NULL;

	return window && window->key.secret == secret && !window->revoked_at ? window : NULL;
}

/* window.c */

void windows_destroy(struct shunt_worker *worker);

/* offer.c: windows and the peers that may map them. */

/* Offers the peer what it lacks, as far as its link has room. `new_slot` may be MAX_WINDOWS. */
void offers_send(struct shunt_peer *peer, uint32_t new_slot);
/* Shuts the window's gate; gates_fence() must follow. Returns whether the peer had one. */
bool offer_withdraw(struct rma_flow *flow, uint32_t slot);
bool offer_is_in_use(const struct rma_flow *flow, uint32_t slot);
void offer_free(struct rma_flow *flow, uint32_t slot);
/* Shuts all the peer's gates for good, and returns whether it is inside none. */
bool offers_stop(struct rma_flow *flow);
void offers_destroy(struct rma_flow *flow);

/* expose.c: windows and the devices that reach them. */

/* Registers it with those that can take it, and names them in its key. */
void window_expose(struct shunt_window *window);
/* For a window whose key is sealed, and for one that has just been revoked. */
void window_publish(struct shunt_window *window);
void window_recall(struct shunt_window *window);
/* Tells a peer that has just connected of the windows that are going. */
void recalls_send(struct shunt_peer *peer);
/* Whether a peer that has yet to answer the recall may still use the registrations. */
bool window_awaits_answers(const struct shunt_window *window);
void window_unexpose(struct shunt_window *window);
void tokens_destroy(struct shunt_worker *worker);

#endif
