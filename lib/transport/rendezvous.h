/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Transfers that are announced first, and move once they are matched. wire.h has the steps. */
#ifndef TRANSPORT_RENDEZVOUS_H
#define TRANSPORT_RENDEZVOUS_H

#include "transport/messages.h"

/* How long a close waits for a running peer to finish the chunk that it is copying. */
#define SHARE_GRACE_MS 100

/* rendezvous.c: what both ends share. */

/* Sends ASK, READY, FETCH, ABORT or FINISH, from the request's fields. */
void rendezvous_say(struct shunt_request *request, enum wire_type type);
/* Makes what the other end has reported the request's result. */
void rendezvous_take_outcome(struct shunt_request *request, uint32_t outcome);
/* Completes a request that has its result, once its GPU copies have landed. */
void rendezvous_finish(struct shunt_request *request);
/* Looks at the requests that wait for a GPU, and returns whether any moved on. */
bool rendezvous_poll_gpus(struct shunt_worker *worker);

/* rendezvous_send.c */

message_handler send_on_ask, send_on_fetch, send_on_finish;

/* Makes the request's offer, and returns false if that must be tried again later. */
bool send_describe(struct shunt_request *request, struct wire_announce *announce);
/* Returns whether the request has left the queue. */
bool send_announce(struct shunt_request *request);
/* For a deferred request; returns whether it moved on. */
bool send_resume(struct shunt_request *request);
/* Gives up on a matched send, for the reason in the thread's error text. */
void send_abort(struct shunt_request *request, int error);
/* Sends the bytes at `offset` of a transfer as DATA while there is room; returns how many. */
uint64_t send_data(struct shunt_request *request, const char *from, uint64_t offset,
		   uint64_t length);
bool send_stream(struct shunt_peer *peer);
void send_cancel(struct shunt_request *request);

/* rendezvous_recv.c */

message_handler recv_on_ready, recv_on_data, recv_on_abort;

/* For a receive that has just been matched. The first takes the message. */
void recv_start_held(struct shunt_request *request, struct unexpected *message);
void recv_start_announced(struct shunt_request *request, const struct wire_offer *offer);
bool recv_resume(struct shunt_request *request);
/* Both buffers are ready, and the device will not read the one into the other. */
void recv_without_reading(struct shunt_request *request);
/* Asks the sender for DATA. */
void recv_fetch(struct shunt_request *request, enum shunt_protocol protocol);
/* Gives up on a matched receive, for the reason in the thread's error text. */
void recv_abort(struct shunt_request *request, int error);
/* The system will not let us read its memory, for the reason in the error text. */
void peer_note_refusal(struct shunt_peer *peer);
bool recv_read_from_stalled(struct shunt_peer *peer);
void recv_cancel(struct shunt_request *request);

/* rendezvous_read.c */

/* Its device could not register a buffer, for the reason in the error text. */
void peer_note_unregistered(struct shunt_peer *peer, uint64_t length);
/* Makes a send's offer readable, if its buffer can be registered. */
void read_offer(struct shunt_request *request);
/* Learns from a FETCH or FINISH whether the receiver reads, and lets go of the registration. */
void read_note_answer(struct shunt_request *request, const struct wire_step *step);
/* For a matched receive; returns false if either end has not registered its buffer. */
bool read_begin(struct shunt_request *request);
bool read_work(struct shunt_peer *peer);
/* Cuts a started read short. Its receive finishes once nothing more can land. */
void read_stop(struct shunt_request *request);
void read_stop_all(struct shunt_peer *peer);

static inline bool read_has_work(const struct shunt_peer *peer)
{
	return !list_empty(&peer->unread) || !list_empty(&peer->reading);
}

/* share.c: copying between mapped host buffers, with both ends' cores. */

message_handler share_on_offer;

/* Starts copying from the sender's region, and returns false if that cannot be mapped. */
bool share_start(struct shunt_request *request);
bool share_work(struct shunt_peer *peer);
/* Copies no more for a receive that has failed. It finishes once the sender has stopped too. */
void share_stop(struct shunt_request *request);
/* Cancels all such receives from the peer, and returns whether it is writing none of them. */
bool share_stop_all(struct shunt_peer *peer);
void share_release(struct shunt_request *request);
void share_destroy_board(struct shunt_peer *peer);

#endif
