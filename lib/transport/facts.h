/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What workers and peers keep only for shunt_stat. They and their requests lie in the worker's
 * arena, where snapshot.c reads them from another process, and can follow no pointer out of it.
 */
#ifndef TRANSPORT_FACTS_H
#define TRANSPORT_FACTS_H

#include <shunt/stat.h>

#include "util/arena.h"

#define MAX_PROTOCOLS 8
#define CHUNK_NOTES 64

enum block_kind {
	BLOCK_WORKER = 1,
	BLOCK_PEER,
	/* CHUNK_REQUESTS of them. */
	BLOCK_REQUESTS,
	/* CHUNK_NOTES of them. */
	BLOCK_NOTES,
};

enum op_kind {
	/* A note that is free, or a request for which a note stands. */
	OP_NONE,
	OP_SEND,
	OP_RECEIVE,
	OP_AM_SEND,
	OP_AM_RECEIVE,
	OP_AM_FETCH,
	OP_AM_FLUSH,
	OP_PUT,
	OP_GET,
	OP_PUT_SIGNAL,
	OP_ATOMIC,
	OP_PUT_BATCH,
	OP_GET_BATCH,
	OP_FENCE,
	OP_FLUSH,
	OP_SIGNAL_WAIT,
	OP_SERVED_PUT,
	OP_SERVED_GET,
	OP_SERVED_WORD,
	OP_TRIGGERED_SEND,
	OP_TRIGGERED_RECEIVE,
	NR_OP_KINDS,
};

/* What an operation's `tag` holds. */
enum op_detail {
	DETAIL_NONE,
	DETAIL_TAG,
	DETAIL_HANDLER,
	DETAIL_OFFSET,
	DETAIL_VALUE,
};

struct op_traits {
	const char *name;
	enum op_detail detail;
	/* It moves nothing, and is not counted as traffic. */
	bool only_waits;
};

enum wait_reason {
	WAITS_FOR_CONNECTION,
	WAITS_FOR_EARLIER,
	WAITS_FOR_FENCE,
	WAITS_FOR_GPU_WORK,
	WAITS_FOR_GPU_COPY,
	WAITS_FOR_DEVICE,
	WAITS_FOR_TARGET,
	WAITS_FOR_SIGNAL,
	WAITS_FOR_CHANNEL,
	NR_WAIT_REASONS,
};

/* Tells of a pending operation that is kept outside the arena. Its owner updates `reason`. */
struct op_note {
	struct shunt_worker *worker;
	/* NULL for any. */
	struct shunt_peer *peer;
	/* The request that the program holds for it, if any; while it is free, the next note. */
	union {
		struct shunt_request *request;
		struct op_note *next_free;
	};
	uint64_t bytes, detail, posted_at;
	/* enum op_kind and enum wait_reason */
	uint8_t kind, reason;
};

enum fallback_kind {
	FALLBACK_DEVICE,
	FALLBACK_STAGED,
	FALLBACK_UNMAPPED,
	FALLBACK_UNREGISTERED,
	FALLBACK_STALLED_SENDER,
	FALLBACK_READ_REFUSED,
	FALLBACK_BACKPRESSURE,
	FALLBACK_NO_HANDLER,
	FALLBACK_RAIL_DOWN,
	NR_FALLBACK_KINDS,
};

extern const struct op_traits op_traits[NR_OP_KINDS];
extern const char *const wait_reason_texts[NR_WAIT_REASONS];
extern const char *const fallback_kind_names[NR_FALLBACK_KINDS];

struct peer_facts {
	uint64_t number;
	uint64_t nr_unexpected, oldest_unexpected_tag;
	struct traffic {
		uint64_t count, bytes;
	} traffic[MAX_PROTOCOLS][NR_OP_KINDS];
	int32_t rank;
	char plugin[SHUNT_NAME_MAX], device[SHUNT_NAME_MAX];
	char why[SHUNT_STAT_TEXT_BYTES];
	uint32_t nr_rails;
	struct shunt_rail rails[SHUNT_MAX_RAILS];
};

/* Times are on the coarse clock. */
struct worker_facts {
	/* 0 until the worker is ready. */
	uint64_t number;
	uint64_t progressed_at, waiting_since;
	/* When it last made progress, or timed a request. */
	uint64_t seen_at;
	unsigned int nr_waiting;
	/* The last to start. */
	uint32_t handler;
	bool has_thread;
	struct op_note *free_notes;
	struct fallback {
		uint64_t count, peer, at;
		char why[SHUNT_STAT_TEXT_BYTES];
	} fallbacks[NR_FALLBACK_KINDS];
};

/* For struct arena: it differs between builds whose blocks do. */
uint64_t facts_layout(void);

#endif
