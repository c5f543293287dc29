/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The transport's hooks for shunt_stat and for the trace. Those on fast paths add to a counter or
 * two, and test one flag.
 */
#ifndef TRANSPORT_OBSERVE_H
#define TRANSPORT_OBSERVE_H

#include "transport/worker.h"
#include "util/trace.h"

/* Not __cold: GCC would move the end of a fast path out of line with them. */
void trace_posted(const struct shunt_request *request);
void trace_completed(const struct shunt_request *request);
void trace_done(const struct shunt_peer *peer, enum op_kind kind, enum shunt_protocol protocol,
		uint64_t bytes, uint64_t detail);
void trace_handler_begin(const struct shunt_am *message);
void trace_handler_end(void);
void trace_wait_begin(const struct shunt_worker *worker);
void trace_wait_end(bool is_done);
void trace_step(const struct shunt_peer *peer, enum wire_type type, bool is_sent);
void trace_unexpected(const struct shunt_peer *peer, uint64_t bytes, uint64_t tag);

static __force_inline void count_traffic(struct shunt_peer *peer, enum op_kind kind,
					 enum shunt_protocol protocol, uint64_t bytes)
{
	struct traffic *traffic = &peer->facts.traffic[protocol][kind];

	/* Two plain additions, which are quicker than the one vector that GCC would make. */
	WRITE_ONCE(traffic->count, traffic->count + 1);
	WRITE_ONCE(traffic->bytes, traffic->bytes + bytes);
}

/* An operation that needed no request. `detail` is as its kind's traits say. */
static __force_inline void observe_done(struct shunt_peer *peer, enum op_kind kind,
					enum shunt_protocol protocol, uint64_t bytes,
					uint64_t detail)
{
	count_traffic(peer, kind, protocol, bytes);
	if (tracing())
		trace_done(peer, kind, protocol, bytes, detail);
}

/* Once a scheduler tick is enough. */
static inline void observe_progress(struct shunt_worker *worker)
{
	worker->facts.progressed_at = clock_coarse_ns();
	worker->facts.seen_at = worker->facts.progressed_at;
}

/* observe_posted() while no trace is open, with the time at which the worker was last seen. */
static __force_inline void observe_posted_untimed(struct shunt_request *request, enum op_kind kind)
{
	request->observed_as = kind;
	request->posted_at = request->worker->facts.seen_at;
}

/* Once a new request says what it is, and before it can complete. */
static __force_inline void observe_posted(struct shunt_request *request, enum op_kind kind)
{
	request->worker->facts.seen_at = clock_coarse_ns();
	observe_posted_untimed(request, kind);
	if (tracing())
		trace_posted(request);
}

/* observe_completed() for a request that is known to have succeeded in this way. */
static __force_inline void observe_succeeded(struct shunt_request *request, enum op_kind kind,
					     enum shunt_protocol protocol)
{
	count_traffic(request->peer, kind, protocol, request->length);
	if (tracing())
		trace_completed(request);
}

/* Once it has its result. */
void observe_completed(struct shunt_request *request);

/* As observe_posted(), for what needs a note. NULL without memory: it then goes unseen. */
struct op_note *note_open(struct shunt_worker *worker, struct shunt_peer *peer, enum op_kind kind,
			  uint64_t bytes, uint64_t detail);
/* `note` may be NULL. `why` goes with an error, and may be NULL too. */
void note_close(struct op_note *note, enum shunt_protocol protocol, int result, const char *why);

static inline void note_waits_for(struct op_note *note, enum wait_reason reason)
{
	if (note)
		note->reason = reason;
}

/* Any message; those that are steps of a protocol are traced. */
static __force_inline void observe_step(const struct shunt_peer *peer, enum wire_type type,
					bool is_sent)
{
	if (tracing())
		trace_step(peer, type, is_sent);
}

/* These bracket a handler, or what runs after its fetch. */
static __force_inline void observe_handler_begin(struct shunt_worker *worker,
						 const struct shunt_am *message)
{
	worker->facts.handler = message->id;
	if (tracing())
		trace_handler_begin(message);
}

static __force_inline void observe_handler_end(void)
{
	if (tracing())
		trace_handler_end();
}

/* A slower way was taken. `why` is copied. */
void observe_fallback(struct shunt_peer *peer, enum fallback_kind kind, const char *why);

void observe_worker_ready(struct shunt_worker *worker, bool has_thread);

void observe_peer_created(struct shunt_peer *peer);
void observe_peer_rank(struct shunt_peer *peer, int rank);
void observe_peer_up(struct shunt_peer *peer);
/* One of several. These also write the log. */
void observe_rail_up(struct shunt_peer *peer, const char *device, bool has_returned);
void observe_rail_down(struct shunt_peer *peer, const char *device, const char *why, int nr_left);
/* Once peer->ending and peer->why are set. */
void observe_peer_ending(struct shunt_peer *peer);

/* These bracket a wait that has outlasted its first spin. The worker has had its tick. */
static __force_inline void observe_wait_begin(struct shunt_worker *worker)
{
	if (!worker->facts.nr_waiting++)
		worker->facts.waiting_since = worker->facts.progressed_at;
	if (tracing())
		trace_wait_begin(worker);
}

static __force_inline void observe_wait_end(struct shunt_worker *worker, bool is_done)
{
	worker->facts.nr_waiting--;
	if (tracing())
		trace_wait_end(is_done);
}

void observe_sleep_begin(void);
void observe_sleep_end(struct shunt_worker *worker);

#endif
