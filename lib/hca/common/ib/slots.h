/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a plug-in remembers of each request that it has posted to a NIC, until it is polled. */
#ifndef HCA_IB_SLOTS_H
#define HCA_IB_SLOTS_H

#include <stdlib.h>

#include "hca/common/ib/port.h"
#include "util/list.h"

struct slot {
	union {
		uint64_t id;
		/* In an SRQ. */
		struct slot *next_free;
	};
	struct queue *queue;
	uint32_t length;
	/* enum shunt_opcode */
	uint8_t opcode;
	/* If not success, the request was faulty, and one that must fail went in its place. */
	uint8_t verdict;
};

struct queue {
	struct slot *slots;
	uint32_t mask, depth, max_sge;
	/* Running counts: posted >= completed >= polled. */
	uint32_t posted, completed, polled;
	/* Both are NULL in an SRQ, which uses `free` in place of the counts. */
	struct shunt_hca_work_qp *qp;
	struct shunt_hca_cq *cq;
	struct slot *free;
	/* In its CQ's `queues`. */
	struct list_head by_number;
};

static inline int queue_init(struct queue *queue, uint32_t depth, uint32_t max_sge)
{
	uint32_t count = 1;

	while (count < depth)
		count *= 2;
	queue->slots = calloc(count, sizeof(*queue->slots));
	if (!queue->slots)
		return nic_fail(-ENOMEM, "no memory for a queue of depth %u", depth);
	for (uint32_t i = 0; i < count; i++)
		queue->slots[i].queue = queue;
	queue->mask = count - 1;
	queue->depth = depth;
	queue->max_sge = max_sge;
	return 0;
}

static inline void srq_free_slot(struct slot *slot)
{
	slot->next_free = slot->queue->free;
	slot->queue->free = slot;
}

/* NULL if the queue is full. */
static __force_inline struct slot *take_slot(struct queue *queue)
{
	struct slot *slot = queue->free;

	if (!queue->qp) {
		if (slot)
			queue->free = slot->next_free;
		return slot;
	}
	if (queue->posted - queue->polled == queue->depth)
		return NULL;
	return &queue->slots[queue->posted++ & queue->mask];
}

static __force_inline void fill_slot(struct slot *slot, uint64_t id, uint8_t opcode,
				     uint32_t length, uint8_t verdict)
{
	slot->id = id;
	slot->length = length;
	slot->opcode = opcode;
	slot->verdict = verdict;
}

/* How many slots there are from the running count `from` up to and with this one. */
static __force_inline uint32_t slots_through(const struct slot *slot, uint32_t from)
{
	return ((slot - slot->queue->slots - from) & slot->queue->mask) + 1;
}

static __force_inline void retire(struct slot *slot)
{
	struct queue *queue = slot->queue;

	if (queue->qp)
		queue->polled += slots_through(slot, queue->polled);
	else
		srq_free_slot(slot);
}

#endif
