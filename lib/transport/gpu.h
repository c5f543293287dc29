/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Announced transfers out of and into GPU memory.
 *
 * Between GPUs the receiver copies out of a mapping: of the whole buffer if one region holds it,
 * or else of pieces, each a chunk of the buffer or of a staging buffer on the sender's GPU. With
 * no mapping, or to host memory, the sender stages pieces in pinned memory and streams them.
 */
#ifndef TRANSPORT_GPU_H
#define TRANSPORT_GPU_H

#include "transport/messages.h"

/* gpu_send.c */

message_handler gpu_on_piece_done;

/* Fills in the source of the request's offer, or fails with -EAGAIN. */
int gpu_offer(struct shunt_request *request);
void gpu_outflow_start(struct shunt_request *request, const struct wire_step *fetch);
/* Sends no more pieces of this request. */
void gpu_outflow_forget(struct shunt_request *request);
bool gpu_outflow_work(struct shunt_peer *peer);
bool gpu_outflow_is_busy(const struct shunt_peer *peer);
/* Drops its pieces; destroying it frees the stages too. */
void gpu_outflow_end(struct shunt_peer *peer);
void gpu_outflow_destroy(struct shunt_peer *peer);

/* gpu_recv.c */

message_handler gpu_on_piece;

void gpu_inflow_start(struct shunt_request *request);
bool gpu_inflow_work(struct shunt_peer *peer);
bool gpu_inflow_is_busy(const struct shunt_peer *peer);
void gpu_inflow_destroy(struct shunt_peer *peer);

static inline bool gpu_has_work(const struct shunt_peer *peer)
{
	return gpu_outflow_is_busy(peer) || gpu_inflow_is_busy(peer);
}

/*
 * A transfer between GPUs must be staged, for the reason in the thread's error text. Fails with
 * -ENOTSUP in strict mode, and otherwise reports it.
 */
int gpu_note_staging(struct shunt_peer *peer, enum shunt_protocol protocol);
/* The same, and it becomes the request's protocol. */
int gpu_allow_staging(struct shunt_request *request, enum shunt_protocol protocol);

#endif
