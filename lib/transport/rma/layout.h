/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Layouts. No block of one ends beyond PTRDIFF_MAX. */
#ifndef TRANSPORT_RMA_LAYOUT_H
#define TRANSPORT_RMA_LAYOUT_H

#include <shunt/batch.h>

#include "util/compiler.h"

struct shunt_layout {
	uint32_t count;
	/* 0 if the blocks are listed. */
	uint32_t nr_dimensions;
	/* 0 if listed blocks differ. */
	uint64_t block_length;
	/* No block ends beyond it. */
	uint64_t end;
	struct shunt_stride dimensions[SHUNT_MAX_STRIDES];
	struct shunt_block blocks[];
};

/* `index` is below the count. */
static __force_inline struct shunt_block layout_block(const struct shunt_layout *layout,
						      uint32_t index)
{
	const struct shunt_stride *dimension = layout->dimensions;
	uint64_t offset = 0;

	if (!layout->nr_dimensions)
		return layout->blocks[index];
	for (uint32_t i = 1; i < layout->nr_dimensions; i++, dimension++) {
		offset += index % (uint32_t)dimension->count * dimension->stride;
		index /= (uint32_t)dimension->count;
	}
	return (struct shunt_block){ offset + index * dimension->stride, layout->block_length };
}

#endif
