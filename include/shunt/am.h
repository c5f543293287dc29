/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Active messages: each runs a handler at its target, which needs no posted receive.
 *
 * A message has a short header, and a payload of any length in host or GPU memory. A worker runs
 * its handlers one at a time, inside the calls that make progress or on its progress thread, and
 * each peer's in the order sent. A handler may start any operation, replies included, but makes no
 * progress: a call that would wait for its worker, or close one of its peers, gives -EDEADLK.
 */
#ifndef SHUNT_AM_H
#define SHUNT_AM_H

#include <shunt/shunt.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Handlers are numbered from 0 to one less than this. */
#define SHUNT_AM_HANDLERS 256
#define SHUNT_AM_HEADER_MAX 512
/* A host payload comes with its header if the two together are no longer than this. */
#define SHUNT_AM_EAGER_MAX 8192

/* It and what it points to are Shunt's, and last until the handler returns. */
struct shunt_am {
	struct shunt_peer *peer;
	/* Both are 8-byte aligned. The payload is NULL if it is still at the sender: fetch it. */
	const void *header;
	const void *payload;
	uint64_t length;
	uint32_t header_length;
	uint32_t id;
	/* 0, except after a shunt_am_fetch_then() that failed. */
	int32_t result;
	uint32_t reserved;
};

typedef void (*shunt_am_fn)(void *arg, const struct shunt_am *message);

/* Sets, replaces or, with NULL, removes a handler. A message that finds none is dropped. */
SHUNT_API int shunt_am_set_handler(struct shunt_worker *worker, unsigned int id,
				   shunt_am_fn handler, void *arg);

/*
 * Starts a send. The header is host memory, and may be reused at once; the payload, once `*request`
 * completes, which is NULL if it did so at once. A payload that has to be fetched completes once it
 * has been, or has been left, and gives -ENOENT if there was no handler.
 *
 * If `request` itself is NULL, the payload is host memory, and is copied if it cannot go at once.
 * That gives -ENOBUFS while such copies for the peer would exceed SHUNT_UNEXPECTED_BYTES.
 */
SHUNT_API int shunt_am_send(struct shunt_peer *peer, unsigned int id, const void *header,
			    size_t header_length, const void *payload, size_t length,
			    const struct shunt_op_attr *attr, struct shunt_request **request);

/*
 * Starts waiting for a peer's handlers. The request completes once those of all messages sent to
 * the peer so far have returned. It gives -ENOENT if any message since the last flush found no
 * handler.
 */
SHUNT_API int shunt_am_flush(struct shunt_peer *peer, struct shunt_request **request);

/*
 * Starts moving a message's payload straight into a buffer. Call it inside the handler, and once.
 * `buffer` is host or GPU memory. It also takes a payload that came with its header. If `length` is
 * less than the payload's it does nothing, and gives -EMSGSIZE.
 */
SHUNT_API int shunt_am_fetch(const struct shunt_am *message, void *buffer, size_t length,
			     const struct shunt_op_attr *attr, struct shunt_request **request);

/*
 * Fetches a payload, and then runs a function. It does as shunt_am_fetch(), but in place of a
 * request `then` runs, as a handler and exactly once, when the fetch has ended. It gets the message
 * again, with `buffer` as its payload and with the fetch's result. Its peer is NULL if that has
 * been closed.
 */
SHUNT_API int shunt_am_fetch_then(const struct shunt_am *message, void *buffer, size_t length,
				  const struct shunt_op_attr *attr, shunt_am_fn then, void *arg);

#ifdef __cplusplus
}
#endif

#endif
