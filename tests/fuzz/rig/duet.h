/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Two workers that carry out a script. In each step `end` chooses the one that acts, and then both
 * make progress unless it has HOLD_BACK.
 *
 * Whatever either is sent, this must hold:
 * - Private buffers are read and written only within their lengths, and only until they complete.
 * - Nothing writes a send's buffer, a read-only window, or a receive's buffer beyond its message.
 * - Unmatched messages keep to their limit.
 * - Once the other end has gone, each request completes, and does so once.
 */
#ifndef TESTS_FUZZ_DUET_H
#define TESTS_FUZZ_DUET_H

#include <shunt/rma.h>
#include <shunt/shunt.h>

#include "fuzz/rig/contexts.h"
#include "fuzz/rig/tamper.h"

/* In a step's `end`. */
#define END_A 0
#define END_B 1
#define HOLD_BACK 2

/* In the choices' `how`. */
#define BOTH_DIAL (1u << 0)
#define LINK_ON_TCP (1u << 1)
#define SHALLOW_CABLE (1u << 2)
#define KEEP_NUMBERS (1u << 3)
/* The script begins before the handshake. */
#define NOT_YET_UP (1u << 4)

/* In `how`, for steps that take a buffer. `where` is its length. */
enum memory_choice {
	IN_PRIVATE,
	IN_SHARED,
	/* These stand for the first two unless there is a GPU. The second cannot be exported. */
	IN_GPU,
	IN_GPU_PRIVATE,
	NR_MEMORY_CHOICES,
};

#define MAX_BUFFER_BYTES (128 * 1024)
#define MAX_TASKS 24
#define NR_WINDOWS 4
/* What buffers hold at first. */
#define UNTOUCHED 0xc3

struct loan {
	char *bytes;
	size_t length;
	enum memory_choice memory;
	bool is_read_only;
};

/* An operation that has yet to be collected. */
struct task {
	bool is_used, is_receive;
	/* NULL for a fetch that ends in a function. */
	struct shunt_request *request;
	struct loan buffer;
};

struct end {
	struct shunt_context *context;
	struct shunt_worker *worker;
	struct shunt_address address;
	struct shunt_peer *peer;
	struct task tasks[MAX_TASKS];
	struct window {
		struct shunt_window *handle;
		struct loan memory;
		struct shunt_remote *remote;
	} windows[NR_WINDOWS];
};

extern struct end ends[2];

static inline struct end *end_of(const struct step *step)
{
	return &ends[step->end & 1];
}

static inline struct end *other_than(const struct end *end)
{
	return &ends[end == ends];
}

/* duet.c */

/* Once for each kind that inputs may choose, by the choices' `which`. */
void duet_prepare(enum medium_kind kind);
/* A target's `play`; or these two, around script_play(). */
void duet_play(const struct step *choices);
void duet_begin(const struct step *choices);
void duet_finish(const struct step *choices);
/* Connects if need be. NULL if that fails. */
struct shunt_peer *peer_of_end(struct end *end);
/* What follows each step. */
void duet_go_on(const struct step *step);
/* NULL if all are in use. */
struct task *task_begin(struct end *end, size_t length, unsigned int memory, bool is_read_only);
/* Takes the result of the call that was to set its request. */
void task_started(struct task *task, int result);
void task_end(struct task *task);

/* `which` more turns of both ends. */
verb_fn take_turns;
/* `where` milliseconds, with a few turns. */
verb_fn let_time_pass;
/* Of task number `which`. */
verb_fn cancel;
/* The next use connects again. */
verb_fn close_peer;

/* links.c */

/* Both ends find their control link reset. */
verb_fn break_link;
/* Sends a packet of type `which`, of its usual length, with `value` at the offset `where`. */
verb_fn forge_packet;

/* loans.c */

void loans_prepare(struct shunt_context *context);
struct loan loan_take(struct end *end, size_t length, unsigned int memory, bool is_read_only);
/* Checks that the bytes from `written` on are untouched. */
void loan_check(const struct loan *loan, size_t written);
void loan_return(struct loan *loan);
/* Checks the guards around the GPU's memory. */
void loans_finish(void);

/* two_sided.c: `value` is a tag, or a handler. */

enum handler {
	HANDLER_READS,
	HANDLER_FETCHES,
	HANDLER_FETCHES_THEN,
	HANDLER_REPLIES,
	HANDLER_NONE,
};

/* In `which`, for tagged messages. */
#define ANY_PEER (1u << 0)
#define ANY_TAG (1u << 1)
/* SHUNT_OP_WHOLE_WORDS, or SHUNT_OP_NEVER_EAGER. */
#define SPECIALLY (1u << 2)
/* With a GPU: it waits for the default stream. */
#define AFTER_STREAM (1u << 3)

void handlers_register(struct end *end);
verb_fn send_tagged, receive_tagged, flush_active;
/* `which` is half the header's length. */
verb_fn send_active;
/* Appends steps of all of these, on one kind of memory. */
void script_add_two_sided(enum memory_choice memory);

#define TWO_SIDED_VERBS send_tagged, receive_tagged, send_active, flush_active

/* one_sided.c: `which` is a window of the other end's, and `value` an offset in it. */

/* This one opens a window of its own, which is read-only if `value` is odd. */
verb_fn open_window, close_window;
verb_fn put, get, put_with_signal, change_word, move_batch, fence_and_flush;
void script_add_one_sided(enum memory_choice window, enum memory_choice local);

#define ONE_SIDED_VERBS                                                                \
	open_window, close_window, put, get, put_with_signal, change_word, move_batch, \
		fence_and_flush
#define DUET_VERBS take_turns, let_time_pass, cancel, close_peer

#endif
