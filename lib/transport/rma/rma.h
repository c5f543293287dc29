/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the rest of the transport calls of one-sided transfers. */
#ifndef TRANSPORT_RMA_RMA_H
#define TRANSPORT_RMA_RMA_H

#include "transport/messages.h"

/* At the target, and at the initiator. */
message_handler rma_on_put, rma_on_get, rma_on_word, rma_on_recalled;
message_handler rma_on_done, rma_on_result, rma_on_data, rma_on_recall;

int rma_on_offer(struct shunt_peer *peer, const struct packet_offer *offer);

/* The peer has just connected. */
void rma_peer_up(struct shunt_peer *peer);

/* The rest take any peer or worker, and do nothing if it has had no one-sided transfers. */

bool rma_work(struct shunt_peer *peer);
bool rma_has_work(const struct shunt_peer *peer);
/* Whether no operation with it is pending, in either direction. */
bool rma_is_settled(const struct shunt_peer *peer);
/* Takes our windows back from it, and returns whether it is in the middle of no access. */
bool rma_stop(struct shunt_peer *peer);
/* The steps of its end: before it is told, once its rails have gone, and with its handle. */
void rma_leave_peer(struct shunt_peer *peer);
void rma_end_peer(struct shunt_peer *peer);
void rma_free_peer(struct shunt_peer *peer);

/* Once a clock tick. */
void rma_tick(struct shunt_worker *worker);
/* Before the worker's peers are closed, and after. */
void rma_stop_worker(struct shunt_worker *worker);
void rma_free_worker(struct shunt_worker *worker);

/* For requests in the states REQUEST_ONE_SIDED and REQUEST_FLUSH. */
void rma_cancel(struct shunt_request *request);
int rma_timed_out(const struct shunt_request *request, int timeout_ms);

#endif
