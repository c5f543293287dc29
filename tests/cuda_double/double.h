/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The insides of the test double of libcuda.so.1. It is as strict as the driver: a call needs a
 * context, a copy stays within one allocation, and freeing waits for every stream.
 */
#ifndef TESTS_CUDA_DOUBLE_DOUBLE_H
#define TESTS_CUDA_DOUBLE_DOUBLE_H

#include <pthread.h>

#include "cuda_double/api.h"
#include "util/list.h"

#define EXPORTED __attribute__((visibility("default")))
/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration. */
#define DECLARE(name, suffix, parameters) EXPORTED int name##suffix parameters;
CUDA_FUNCTIONS(DECLARE)
CUDA_TEST_FUNCTIONS(DECLARE)

#define GPU_COUNT 3
#define GPU_BYTES (16 * GIB)
#define CHUNK_UNIT (2 * MIB)

struct context {
	int ordinal;
	/* Which of the machine's GPUs it is, whatever this process calls it. */
	int physical;
	int references;
	/* A bit for each physical GPU that peer access has been enabled to. */
	unsigned int peers;
	bool has_kernel, has_channel_kernel;
};

enum range_kind {
	RANGE_PLAIN,
	RANGE_MANAGED,
	RANGE_POOL,
	RANGE_PINNED,
	RANGE_IPC,
	RANGE_RESERVED,
	RANGE_CHUNK,
};

/* Memory on a GPU: a memfd, with a header, that is mapped at an address no user sees. */
struct backing {
	int fd;
	int physical;
	int references;
	bool exportable, refuses_rdma;
	size_t length;
	char *bytes;
};

/* What an IPC handle holds. The inode tells a descriptor's number from a later use of it. */
struct ipc_name {
	int pid, fd;
	uint64_t inode, at, length;
};

struct range {
	struct list_head link;
	enum range_kind kind;
	uint64_t at, length, id;
	struct context *context;
	/* NULL for pinned memory and reservations. */
	struct backing *backing;
	/* For a chunk, a bit for each physical GPU with access. */
	unsigned int access;
	/* For an IPC mapping. */
	int opens;
	struct ipc_name name;
};

/* Guards all of the double's state. */
extern pthread_mutex_t driver_lock;
/* Once set, every call that needs a context returns it. */
extern int driver_fault;
extern unsigned int import_count;
extern bool lacks_rdma;
/* Both by rising address. Chunks are in `ranges`, and lie inside reservations. */
extern struct list_head ranges, reservations;

enum needs {
	NEEDS_INIT,
	NEEDS_CONTEXT,
	/* Also banned while a stream is being captured. */
	NEEDS_NO_CAPTURE,
};

int driver_enter(enum needs needs);
void driver_leave(const int *unused);

/* Opens a call: holds the lock until the function returns, which it does now if it may not run. */
#define ENTER(needs)                                                                    \
	const int refusal __attribute__((cleanup(driver_leave))) = driver_enter(needs); \
	if (refusal)                                                                    \
	return refusal

struct context *current_context(void);
/* NULL if this process does not see it. */
struct context *context_of_ordinal(int ordinal);
struct context *context_of_physical(int physical);
bool gpus_linked(int physical, int other);

enum op_kind {
	OP_COPY,
	/* `value` bytes at `to` become `from`. */
	OP_FILL,
	/* `value` lines of three words, at `from`: to, from and length. */
	OP_TABLE,
	/* On the word at `to`, whose old value goes to `from`. */
	OP_ATOMIC,
	OP_STORE,
	OP_WAIT_WORD,
	OP_WAIT_STREAM,
	/* These two run outside the lock. The second has `value` blocks. */
	OP_FUNCTION,
	OP_CHANNEL_KERNEL,
	/* Drops a launch's reference on `graph`. */
	OP_END_GRAPH
};

struct op {
	struct list_head link;
	enum op_kind kind;
	uint64_t to, from, value;
	struct stream *other;
	uint64_t compare;
	uint32_t action;
	struct graph *graph;
	void (*function)(void *arg);
	const struct channel_kernel *kernel;
	/* A copy of the op has its own copy of these. */
	void *arg;
	size_t arg_bytes;
};

/* Never freed, since events and other streams may still name one that has been destroyed. */
struct stream {
	struct list_head link, ops;
	struct context *context;
	uint64_t id, queued, done;
	/* The first position that a thread waits for, or 0. */
	uint64_t awaited;
	pthread_cond_t woken;
	bool has_thread, destroyed, belongs_to_nic;
	/* What it is being captured into. */
	struct graph *capture;
};

struct stream *find_stream(void *handle);
/* Gives a stream, or its capture, a copy of `op`. */
int enqueue(void *handle, struct op op);
/* Drops the lock until every stream is empty. */
void streams_wait_all(void);
void streams_pause(bool paused);
void streams_fault(void);
void stream_give_to_nic(void *stream);

struct op *op_copy(const struct op *op);
void op_free(struct op *op);
bool op_ready(const struct op *op);
void op_run(const struct stream *stream, const struct op *op);
void work_refuse_stores(void);
unsigned int work_copies(void);
unsigned int work_launches(void);
int work_launch(void *stream, void (*function)(void *arg), const void *arg, size_t bytes);

struct batch;

/* As for the other kernels, its handle is its name. */
struct channel_kernel {
	const char *name;
	void (*run_block)(const struct batch *batch, uint32_t block, uint32_t blocks);
	size_t parameter_bytes;
};

/* NULL for any other name. */
const struct channel_kernel *channel_kernel_named(const char *name);

/* Breaks the captures that ban unsafe calls by a thread in `mode`, and says if there were any. */
bool captures_break(int mode);
/* Breaks the stream's capture, and returns the error for a call that it cannot hold; else 0. */
int capture_refuse(struct stream *stream);
int capture_add(struct graph *capture, const struct op *op);
void graph_put(struct graph *graph);

struct backing *backing_create(int physical, size_t length);
/* Takes over `fd`. NULL if it is not a GPU's memory. */
struct backing *backing_open(int fd);
void backing_put(struct backing *backing);

struct range *range_at(struct list_head *list, uint64_t at);
/* With `at` 0, takes the lowest free device address. Takes over `backing`. */
struct range *range_add(enum range_kind kind, uint64_t at, size_t length, struct backing *backing);
void range_remove(struct range *range);

/* Whether `context` may copy all of it. Pageable memory only if `pageable`. */
bool memory_reachable(const struct context *context, uint64_t at, size_t length, bool pageable);
void memory_copy(uint64_t to, uint64_t from, size_t length);
void memory_fill(uint64_t at, int value, size_t length);
/* Where the CPU finds a word that a stream can reach. */
uint64_t *memory_word(uint64_t at);
/* From now on, device memory is at its address for the CPU too, so that it can run kernels. */
void memory_expose(void);
/* Does that to one range, if it is due. */
void range_expose(const struct range *range);

#endif
