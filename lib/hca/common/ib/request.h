/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Checking a work request and giving it a slot, however it then gets to the device. */
#ifndef HCA_IB_REQUEST_H
#define HCA_IB_REQUEST_H

#include <inttypes.h>

#include "hca/common/ib/slots.h"

#define KNOWN_FLAGS (SHUNT_SEND_SIGNALED | SHUNT_SEND_INLINE | SHUNT_SEND_FENCE | SHUNT_SEND_MORE)
#define ATOMIC_BYTES 8

struct nic_sge {
	uint64_t address;
	uint32_t length, lkey;
};

static __force_inline int check_list(const struct queue *queue, const struct shunt_sge *sges,
				     uint32_t count)
{
	if (unlikely(count > queue->max_sge))
		return nic_fail(-EINVAL, "the request has %u scatter entries; the queue takes %u",
				count, queue->max_sge);
	if (unlikely(count && !sges))
		return nic_fail(-EINVAL, "the request's scatter list is NULL");
	return 0;
}

/* A key that is too wide becomes 0, so that it cannot pass for another. */
static __force_inline uint32_t device_key(uint64_t lkey)
{
	return lkey <= UINT32_MAX || key_is_gpu(lkey) ? lkey : 0;
}

static __force_inline bool has_gpu_key(const struct shunt_send_wr *wr)
{
	for (uint32_t i = 0; i < wr->nr_sges; i++)
		if (key_is_gpu(wr->sges[i].lkey))
			return true;
	return false;
}

/* Leaves out empty entries, which some devices take for 2 GiB, and all past `limit` bytes. */
static __force_inline int copy_list(const struct shunt_sge *from, uint32_t count, uint32_t limit,
				    struct nic_sge *to, uint32_t *total)
{
	int used = 0;

	*total = 0;
	for (uint32_t i = 0; i < count; i++) {
		uint32_t length = min_u64(from[i].length, limit - *total);

		if (!length)
			continue;
		to[used++] = (struct nic_sge){ (uintptr_t)from[i].address, length,
					       device_key(from[i].lkey) };
		*total += length;
	}
	return used;
}

static __force_inline int check_send(const struct shunt_device_info *info, uint32_t max_inline,
				     const struct shunt_send_wr *wr, uint32_t length)
{
	if (unlikely(wr->opcode > SHUNT_WR_COMPARE_SWAP || wr->flags & ~KNOWN_FLAGS))
		return nic_fail(-EINVAL, "the request's opcode %u or flags %#x are unknown",
				wr->opcode, wr->flags);
	if (unlikely(length > info->max_message))
		return nic_fail(-EMSGSIZE, "a request on %s has at most %" PRIu64 " bytes",
				info->name, info->max_message);
	if (wr->flags & SHUNT_SEND_INLINE) {
		if (unlikely(wr->opcode >= SHUNT_WR_READ))
			return nic_fail(-EINVAL, "only sends and writes can be inline");
		if (unlikely(length > max_inline))
			return nic_fail(-EMSGSIZE,
					"%u inline bytes exceed the QP's max_inline of %u", length,
					max_inline);
		if (unlikely(has_gpu_key(wr)))
			return nic_fail(
				-EINVAL,
				"GPU memory cannot be sent inline, as the CPU would copy it; leave out SHUNT_SEND_INLINE");
	}
	if (wr->opcode > SHUNT_WR_READ) {
		if (unlikely(!(info->caps & SHUNT_CAP_ATOMICS)))
			return nic_fail(-EOPNOTSUPP, "%s has no atomics", info->name);
		if (unlikely(wr->nr_sges != 1 || length != ATOMIC_BYTES))
			return nic_fail(-EINVAL, "an atomic needs one scatter entry of 8 bytes");
	}
	return 0;
}

/* Faults that the device cannot be shown, or that providers treat each in its own way. */
static __force_inline uint8_t judge_target(const struct shunt_send_wr *wr, uint32_t length)
{
	if (wr->opcode < SHUNT_WR_WRITE || !length)
		return SHUNT_WC_SUCCESS;
	if (unlikely(wr->opcode > SHUNT_WR_READ && wr->remote % ATOMIC_BYTES))
		return SHUNT_WC_REMOTE_INVALID_REQUEST;
	if (unlikely(wr->rkey > UINT32_MAX || !range_within(wr->remote, length, UINT64_MAX)))
		return SHUNT_WC_REMOTE_ACCESS;
	return SHUNT_WC_SUCCESS;
}

static inline int fail_full(const struct queue *queue)
{
	return nic_fail(-EAGAIN, "the queue is full, at %u requests; poll its CQ", queue->depth);
}

/* This and the next return the number of `sges` that they filled, or an error. */
static __force_inline int queue_accept_send(const struct shunt_device_info *info,
					    struct queue *queue, uint32_t max_inline,
					    bool takes_sends, const struct shunt_send_wr *wr,
					    struct nic_sge *sges, struct slot **slot)
{
	int error = check_list(queue, wr->sges, wr->nr_sges), nr_sges;
	uint32_t length;

	if (error)
		return error;
	nr_sges = copy_list(wr->sges, wr->nr_sges, UINT32_MAX, sges, &length);
	error = check_send(info, max_inline, wr, length);
	if (error)
		return error;
	if (unlikely(!takes_sends))
		return nic_fail(-ENOTCONN, "connect the QP before posting sends");
	*slot = take_slot(queue);
	if (unlikely(!*slot))
		return fail_full(queue);
	fill_slot(*slot, wr->id, wr->opcode, length, judge_target(wr, length));
	return nr_sges;
}

static __force_inline int queue_accept_recv(const struct shunt_device_info *info,
					    struct queue *queue, const struct shunt_recv_wr *wr,
					    struct nic_sge *sges, struct slot **slot)
{
	int error = check_list(queue, wr->sges, wr->nr_sges);
	uint32_t length;

	if (error)
		return error;
	*slot = take_slot(queue);
	if (unlikely(!*slot))
		return fail_full(queue);
	fill_slot(*slot, wr->id, SHUNT_WR_RECV, 0, SHUNT_WC_SUCCESS);
	return copy_list(wr->sges, wr->nr_sges, info->max_message, sges, &length);
}

#endif
