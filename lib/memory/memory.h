/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Classifying, allocating, exporting and mapping host and GPU memory.
 *
 * All of it is thread-safe, needs no GPU context to be current and leaves the current one as it
 * was. Host-only use initialises no GPU driver.
 */
#ifndef MEMORY_MEMORY_H
#define MEMORY_MEMORY_H

#include <shunt/base.h>

#include "util/compiler.h"

/* Where a buffer lives. */
struct memory_place {
	/* The accelerator's context; NULL for SHUNT_MEMORY_HOST. */
	void *context;
	int32_t gpu;
	/* enum shunt_memory_kind */
	uint32_t kind;
};

/* Whether only the GPU should touch it. */
static inline bool memory_on_gpu(const struct memory_place *place)
{
	return place->kind >= SHUNT_MEMORY_DEVICE;
}

/* One line of a table of copies between GPU buffers. */
struct gpu_copy {
	void *to;
	const void *from;
	uint64_t length;
};

/* Loads the GPU driver if there is one, without initialising it. Each context calls these. */
void memory_attach(void);
void memory_detach(void);

/*
 * Loads our kernels into the context of `place`, or with NULL the calling thread's if it has one.
 * The first time, the driver makes that wait for the context's work, so it belongs in set-up.
 */
void memory_prepare_gpu(const struct memory_place *place);

/* The GPU of the calling thread's current context, or -1. It initialises nothing. */
int memory_current_gpu(void);

/* An atomic on a word of GPU memory. `old` is pinned memory, and `action` an enum shunt_atomic_op.
 */
struct gpu_atomic {
	uint64_t *word, *old;
	uint64_t operand, compare;
	uint32_t action;
};

/* Set while a GPU driver is loaded. */
extern bool memory_has_accelerator __attribute__((visibility("hidden")));

/* Whether it lies in the heap, the program's image or the calling thread's stack. */
bool memory_known_host(const void *address);

/* The hot path's test: false is sure, and true calls for memory_classify(). */
static inline bool memory_may_be_gpu(const void *address)
{
	return READ_ONCE(memory_has_accelerator) && !memory_known_host(address);
}

/* Fails if a GPU buffer ends before `length`. */
int memory_classify(const void *address, size_t length, struct memory_place *place);

/* A GPU allocation, or one physical chunk of it. */
struct memory_identity {
	char *base;
	uint64_t length;
	/* Differs whenever the memory behind `base` does. */
	uint64_t id;
};

/* For an address that has been GPU memory; fails if it is no longer. */
int memory_identify(const void *address, struct memory_identity *identity);
/* Likewise for all the VMM chunks that a range touches, as one. Returns their number. */
int memory_identify_range(const void *address, size_t length, struct memory_identity *identity);

/*
 * A dma-buf for the pages of a range of SHUNT_MEMORY_DEVICE, for a NIC to register: a descriptor
 * for fd_close(), or -ENOTSUP. The range starts at `*offset` in it.
 */
int memory_dmabuf(const struct memory_place *place, const void *address, size_t length,
		  uint64_t *offset);

/*
 * After a NIC's write has completed: waits until the GPU sees it, even in a kernel that is already
 * running. Does nothing for other kinds of memory, or for a GPU that orders such writes itself.
 */
int memory_flush_writes(const struct memory_place *place);
/* -EOPNOTSUPP, as the flush would give, for a GPU that needs one and has none. */
int memory_check_flushable(const struct memory_place *place);

/* What a peer needs, beside a descriptor, to map a region. It travels as bytes. */
struct memory_handle {
	/* Never 0, and never used again in this process. */
	uint64_t id;
	uint64_t length;
	/* SHUNT_MEMORY_HOST or SHUNT_MEMORY_DEVICE. */
	uint32_t kind;
	uint32_t method;
	/* For an IPC handle: a number that stands for the process, and the region's base there. */
	uint64_t origin, address;
	uint8_t gpu_uuid[16];
	uint8_t opaque[64];
};

/* An exported allocation, or one physical chunk of it. Counted, and constant while held. */
struct memory_region {
	struct memory_handle handle;
	char *base;
	/* To pass with the handle, or -1. It stays the region's. */
	int fd;
};

/* Memory for shunt_alloc(). `owner` is what memory_free() and memory_free_all() must name. */
int memory_alloc(void *owner, enum shunt_memory_kind kind, int gpu, size_t length, void **address);
int memory_free(void *owner, void *address);
void memory_free_all(void *owner);

/*
 * Gets the region that holds `address`; a buffer may go on into the next one. It is never stale.
 * Fails with -ENOTSUP if peers cannot map such memory; for GPU memory the error text says why.
 * A GPU region keeps its id only while someone holds it.
 */
int memory_export(const struct memory_place *place, const void *address,
		  struct memory_region **region);
void memory_region_put(struct memory_region *region);

/* Whether its memory has been freed, so that peers should unmap it. */
bool memory_region_stale(struct memory_region *region);

struct memory_mapping {
	char *base;
};

/*
 * Maps a region from a peer, which may be hostile. A GPU region is mapped for the GPU of `user`,
 * and the error text says why if that cannot reach it. `fd` stays the caller's. With
 * `same_process` the handle's id alone is used, and `fd` may be -1.
 */
int memory_map(const struct memory_handle *handle, int fd, bool same_process,
	       const struct memory_place *user, struct memory_mapping **mapping);
/*
 * For memory from cudaMalloc the driver makes this wait for the context's work, and holds up other
 * threads' calls meanwhile. So it does memory_map(), if that finds a freed region in its way.
 */
void memory_unmap(struct memory_mapping *mapping);

#endif
