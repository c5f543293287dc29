/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The insides of PORTS1: one worker with a progress thread, and a thread for the program's handler.
 *
 * Handlers of active messages hold the worker's lock and take runtime->lock. So nothing calls on
 * the worker while it holds runtime->lock.
 */
#ifndef PORTS1_RUNTIME_H
#define PORTS1_RUNTIME_H

#include <errno.h>
#include <pthread.h>
#include <shunt/am.h>
#include <shunt/job.h>
#include <shunt/ports1.h>
#include <shunt/rma.h>
#include <stdbool.h>
#include <sys/queue.h>

#define ERROR_BYTES 512
#define MAX_ROUNDS 31

enum message_id {
	AM_ACTION,
	AM_LOOK_UP,
	AM_REPLY,
	AM_BARRIER
};

/* What a context tells others of a segment of its shared memory. */
struct segment_card {
	uint64_t address, length;
	struct shunt_key key;
};

/* The header of AM_REPLY. A look-up that succeeds has a struct segment_card for its payload. */
struct reply {
	/* The asker's, or 0. */
	int32_t handle;
	/* That of who replies. */
	int32_t rank;
	int32_t result;
	uint32_t is_to_action;
};

/* What a handle stands for. It completes once the request has, and then any reply has come. */
struct operation {
	int handle, rank;
	struct shunt_request *request;
	ports1_Status *status;
	bool is_action;
	/* The rest is under runtime->lock. */
	bool is_used, awaits_reply;
	int result;
	struct segment_card *card;
	struct operation *next_free;
};

struct member {
	OwnerContext context;
	/* Its segments that we have used. The list only grows, so it is read with no lock. */
	struct far_segment *segments;
	/* Actions asked of it, and those that it has answered; under runtime->lock. */
	uint64_t nr_asked, nr_answered;
};

/* The header of AM_BARRIER. */
struct arrival {
	uint32_t parity, round;
	/* Some context has started a store, fetch or action since it last came to a barrier. */
	uint32_t was_busy;
	/* One more than a rank that is gone, or 0. */
	int32_t lost;
};

struct runtime {
	struct shunt_context *context;
	struct shunt_worker *worker;
	struct shunt_job *job;
	int rank, size, nr_nodes;
	struct member *members;
	/* The ranks in order of node, and where each node's begin. */
	int *ranks, *node_starts;
	/* Atomic. See struct arrival. */
	bool was_busy;

	/* Only for handlers of active messages, which the worker's lock keeps apart. */
	struct queued_reply *queued_replies;

	/* Guards the fields that follow it, and the setting of `size` and `members`. */
	pthread_mutex_t lock;
	/* handles.c */
	struct operation **operations, *free_operations;
	int nr_operations;
	/* memory.c */
	struct segment *segments;
	/* actions.c */
	STAILQ_HEAD(, action) actions;
	pthread_cond_t has_actions;
	pthread_t handler_thread;
	bool has_handler_thread, is_stopping;
	/* The first failure of an action with no handle. */
	struct reply unclaimed;
	/* barrier.c. A neighbour may be one barrier ahead, hence the parity. */
	struct arrival arrivals[2][MAX_ROUNDS];
	bool has_arrived[2][MAX_ROUNDS];

	/* Whoever has set `is_in_barrier` owns the other two. */
	bool is_in_barrier, is_out_of_step;
	uint32_t parity;
};

/* runtime.c */

/* NULL except between ports1_Init() and ports1_Finalize(). */
extern struct runtime *runtime;

void set_error(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
/* Sets the thread's error text, of which an argument may be the old one, and gives `error`. */
#define fail(error, ...) (set_error(__VA_ARGS__), (error))
/* Gives what Shunt has returned, and takes over its text if that is an error. */
int from_shunt(int result);
/* For calls whose results the proposal's programs do not look at. */
int complain(const char *call, int result);

static inline int check_running(void)
{
	return runtime ? 0 : fail(-EINVAL, "PORTS1 is not running; call ports1_Init() first");
}

int check_buffer(const void *buffer, int length);
int peer_of(int rank, struct shunt_peer **peer);
/* 0 unless the rank is gone. */
int check_alive(int rank);
void note_busy(void);

/* wait.c */

int wait_limit_ms(void);
/*
 * Makes progress until `is_ready`, which runs under runtime->lock, or until `rank` is gone. A
 * timeout says that it waited for the rank `to_do` something.
 */
int await_rank(int rank, const char *to_do, bool (*is_ready)(void *arg), void *arg);
/* Waits for a request, and cancels it at the timeout: either way its buffer is free afterwards. */
int await_request(struct shunt_request **request, struct shunt_status *status);

/* handles.c */

int operation_create(int rank, struct operation **created);
/* Takes the result of starting it, and gives its handle; or frees it, if it is over already. */
int operation_started(struct operation *operation, int result, int *handle);
void operation_free(struct operation *operation);
int operation_await_reply(struct operation *operation);
void on_reply(void *arg, const struct shunt_am *message);
void operations_destroy(void);

/* replies.c */

/* For a handler of active messages. `card` is NULL, or lasts as long as the worker. */
void reply_without_waiting(struct shunt_peer *peer, const struct reply *reply,
			   const struct segment_card *card);
/* Once the worker is destroyed. */
void replies_destroy(void);

/* memory.c */

/* Under runtime->lock. The card of our segment that has the address, or NULL. */
const struct segment_card *segment_card_at(uint64_t address);
void segments_destroy(void);

/* dma.c */

void on_look_up(void *arg, const struct shunt_am *message);
void far_segments_destroy(void);

/* messages.c */

void translate_status(const struct shunt_status *from, ports1_Status *to);

/* actions.c */

int actions_start(void);
/* Waits for a handler that is running, and runs no more. */
void actions_stop(void);
/* Once the worker is destroyed. */
void actions_destroy(void);
void on_action(void *arg, const struct shunt_am *message);
int action_failed(int rank, int result);
/* Waits for the actions asked so far, and gives the first error of those with no handle. */
int actions_flush(void);
int check_not_in_handler(const char *what);

/* barrier.c */

int barrier(bool *was_busy);
void on_arrival(void *arg, const struct shunt_am *message);

#endif
