// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Making layouts, and checking them once so that batches need not. */
#include "transport/rma/layout.h"

#include <stdlib.h>
#include <string.h>

#include "util/log.h"

static int fail_too_many(void)
{
	return fail(-EINVAL, "a layout has at most %u blocks", UINT32_MAX);
}

static int allocate(size_t nr_listed, struct shunt_layout **layout)
{
	struct shunt_layout *made;

	if (!layout)
		return fail(-EINVAL, "the place for the new layout is NULL");
	made = calloc(1, sizeof(*made) + nr_listed * sizeof(made->blocks[0]));
	if (!made)
		return fail(-ENOMEM, "no memory for a layout that lists %zu blocks", nr_listed);
	*layout = made;
	return 0;
}

int shunt_layout_create(const struct shunt_block *blocks, size_t count,
			struct shunt_layout **layout)
{
	int error;

	if (count > UINT32_MAX)
		return fail_too_many();
	if (!blocks && count)
		return fail(-EINVAL, "the blocks are NULL, but their count is %zu", count);
	for (size_t i = 0; i < count; i++)
		if (!range_within(blocks[i].offset, blocks[i].length, PTRDIFF_MAX))
			return fail(-EINVAL,
				    "block %zu has offset %llu and length %llu; was one negative?",
				    i, (unsigned long long)blocks[i].offset,
				    (unsigned long long)blocks[i].length);
	error = allocate(count, layout);
	if (error)
		return error;
	(*layout)->count = count;
	(*layout)->block_length = count ? blocks[0].length : 0;
	for (size_t i = 0; i < count; i++) {
		(*layout)->blocks[i] = blocks[i];
		(*layout)->end = max_u64((*layout)->end, blocks[i].offset + blocks[i].length);
		if (blocks[i].length != blocks[0].length)
			(*layout)->block_length = 0;
	}
	return 0;
}

int shunt_layout_create_strided(size_t block_length, const struct shunt_stride *dimensions,
				unsigned int nr_dimensions, struct shunt_layout **layout)
{
	uint64_t end = block_length, reach;
	uint32_t count = 1;
	int error;

	if (!dimensions || !nr_dimensions || nr_dimensions > SHUNT_MAX_STRIDES)
		return fail(-EINVAL, "a strided layout has from 1 to %d dimensions, not %u",
			    SHUNT_MAX_STRIDES, dimensions ? nr_dimensions : 0);
	for (unsigned int i = 0; i < nr_dimensions; i++) {
		uint64_t steps = max_u64(dimensions[i].count, 1) - 1;

		if (__builtin_mul_overflow(count, dimensions[i].count, &count))
			return fail_too_many();
		if (dimensions[i].stride < 0 ||
		    __builtin_mul_overflow(steps, dimensions[i].stride, &reach) ||
		    !range_within(end, reach, PTRDIFF_MAX))
			return fail(-EINVAL,
				    "dimension %u has a negative stride, or ends beyond all memory",
				    i);
		end += reach;
	}
	error = allocate(0, layout);
	if (error)
		return error;
	(*layout)->count = count;
	(*layout)->nr_dimensions = nr_dimensions;
	(*layout)->block_length = block_length;
	(*layout)->end = end;
	memcpy((*layout)->dimensions, dimensions, nr_dimensions * sizeof(*dimensions));
	return 0;
}

void shunt_layout_destroy(struct shunt_layout *layout)
{
	free(layout);
}
