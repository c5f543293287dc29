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
	bool has_kernel;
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
	bool exportable;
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

/* Breaks the capture that is under way, if there is one, and says whether there was. */
bool capture_break(void);
/* Drops the lock until every stream is empty. */
void streams_wait_all(void);
void streams_pause(bool paused);
void streams_fault(void);
void streams_refuse_stores(void);
unsigned int streams_copies(void);
unsigned int streams_launches(void);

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

#endif
