/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Batches: puts and gets of many blocks, with one call and one completion.
 *
 * A layout describes blocks once, by their offsets, and a batch pairs any of one layout's blocks
 * with any of another's. A batch is one operation, under the rules of <shunt/rma.h>.
 */
#ifndef SHUNT_BATCH_H
#define SHUNT_BATCH_H

#include <shunt/rma.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Constant, and tied to no buffer, worker or thread. It has at most UINT32_MAX blocks. */
struct shunt_layout;

struct shunt_block {
	uint64_t offset;
	uint64_t length;
};

/*
 * Makes a layout from a list of blocks. The blocks are copied. They may be empty, overlap, and come
 * in any order.
 */
SHUNT_API int shunt_layout_create(const struct shunt_block *blocks, size_t count,
				  struct shunt_layout **layout);

/*
 * Makes a layout of equal blocks on a grid. That starts at offset 0, and its first dimension varies
 * fastest. It has at most SHUNT_MAX_STRIDES dimensions, and no negative stride.
 */
SHUNT_API int shunt_layout_create_strided(size_t block_length,
					  const struct shunt_stride *dimensions,
					  unsigned int nr_dimensions, struct shunt_layout **layout);

/* Frees a layout. Pending batches do not need it. */
SHUNT_API void shunt_layout_destroy(struct shunt_layout *layout);

/* The blocks at one end of a batch. */
struct shunt_selection {
	/* NULL, at one end only, for blocks that lie back to back. */
	const struct shunt_layout *layout;
	/* In host memory, one for each pair. NULL stands for 0, 1, 2 and so on. */
	const uint32_t *indices;
};

/* It and what it points to may be reused as soon as the call returns. */
struct shunt_batch {
	uint32_t size;
	uint32_t reserved;
	/* The number of pairs. The two blocks of each have the same length. */
	uint64_t count;
	struct shunt_selection local;
	struct shunt_selection remote;
	/* If set, it follows once all the blocks have been written, or read. */
	const struct shunt_signal *signal;
};

/*
 * Starts a put or a get of many blocks. Local blocks count from `buffer`, and lie within its
 * `length` bytes; remote ones count from `offset` in the window. They move in any order. All are
 * checked before any moves: one that is out of bounds gives -ERANGE, and a bad index or a pair of
 * unequal lengths -EINVAL.
 */
SHUNT_API int shunt_put_batch(struct shunt_remote *remote, uint64_t offset, const void *buffer,
			      size_t length, const struct shunt_batch *batch,
			      const struct shunt_op_attr *attr, struct shunt_request **request);
SHUNT_API int shunt_get_batch(struct shunt_remote *remote, uint64_t offset, void *buffer,
			      size_t length, const struct shunt_batch *batch,
			      const struct shunt_op_attr *attr, struct shunt_request **request);

#ifdef __cplusplus
}
#endif

#endif
