/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A batch that has been posted, and its list of blocks. */
#ifndef TRANSPORT_RMA_BATCH_H
#define TRANSPORT_RMA_BATCH_H

#include <shunt/batch.h>

#include "transport/rma/op.h"

struct block_list {
	size_t room;
	/* None is empty. */
	struct rma_block blocks[];
};

struct batch_op {
	struct rma_op op;
	size_t taken, nr_blocks;
	/* NULL once a GPU has taken all. */
	struct block_list *list;
};

/* Checks the pairs, and sets the list, the length and the span. The batch has its remote. */
int batch_list_blocks(struct batch_op *batch, const struct shunt_batch *asked, char *buffer,
		      size_t length, uint64_t offset);
/* Also after a failure, or a second time. */
void batch_give_back_list(struct batch_op *batch);

#endif
