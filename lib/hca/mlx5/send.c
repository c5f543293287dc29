// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Writing send WQEs, and ringing for them.
 *
 * A lone send or write that fits one block goes the express way, which needs no loop and no wrap.
 * Whatever that way has any doubt about goes the general way, which also reports all errors.
 */
#include "hca/common/ibv/request.h"
#include "hca/mlx5/mlx5.h"
#include "util/copy.h"

#define INLINE_HEADER_BYTES ((uint32_t)sizeof(struct mlx5_wqe_inl_data_seg))
#define EXPRESS_INLINE_BYTES (BLOCK_BYTES - 2 * SEGMENT_BYTES - INLINE_HEADER_BYTES)

_Static_assert(EXPRESS_INLINE_BYTES <= COPY_INLINE_BYTES, "copy_short() takes it");

static const uint8_t wqe_opcodes[] = {
	[SHUNT_WR_SEND] = MLX5_OPCODE_SEND,
	[SHUNT_WR_SEND_IMM] = MLX5_OPCODE_SEND_IMM,
	[SHUNT_WR_WRITE] = MLX5_OPCODE_RDMA_WRITE,
	[SHUNT_WR_WRITE_IMM] = MLX5_OPCODE_RDMA_WRITE_IMM,
	[SHUNT_WR_READ] = MLX5_OPCODE_RDMA_READ,
	[SHUNT_WR_FETCH_ADD] = MLX5_OPCODE_ATOMIC_FA,
	[SHUNT_WR_COMPARE_SWAP] = MLX5_OPCODE_ATOMIC_CS,
};

static __force_inline char *block_at(const struct direct_qp *qp, uint32_t block)
{
	return qp->ring + (size_t)(block & qp->block_mask) * BLOCK_BYTES;
}

/* `offset` bytes into the WQE that is being written, wherever that has wrapped to. */
static __force_inline char *in_wqe(const struct direct_qp *qp, uint32_t offset)
{
	return block_at(qp, qp->blocks + offset / BLOCK_BYTES) + offset % BLOCK_BYTES;
}

/* The control segment. `flags` are the NIC's. */
static __force_inline void set_control(const struct direct_qp *qp, void *wqe, uint32_t opcode,
				       uint32_t imm, uint32_t flags, uint32_t bytes)
{
	uint64_t counter_and_opcode = (qp->blocks & COUNTER_MASK) << 8 | wqe_opcodes[opcode];
	bool has_imm = opcode == SHUNT_WR_SEND_IMM || opcode == SHUNT_WR_WRITE_IMM;
	uint64_t *words = wqe;

	words[0] = htobe64(counter_and_opcode << 32 | qp->header | bytes / SEGMENT_BYTES);
	words[1] = htobe64((uint64_t)flags << 32 | (has_imm ? imm : 0));
}

static __force_inline void set_remote(void *to, uint64_t address, uint32_t rkey)
{
	*(struct mlx5_wqe_raddr_seg *)to =
		(struct mlx5_wqe_raddr_seg){ htobe64(address), htobe32(rkey), 0 };
}

static __force_inline void set_inline_header(void *to, uint32_t length)
{
	((struct mlx5_wqe_inl_data_seg *)to)->byte_count = htobe32(MLX5_INLINE_SEG | length);
}

/* In rising order, which memcpy() does not promise, so that the core sends the block as one. */
static __force_inline void push_block(uintptr_t to, const void *from)
{
	typedef uint64_t quarter __attribute__((vector_size(BLOCK_BYTES / 4)));
	volatile quarter *target = (volatile quarter *)to;
	const quarter *source = from;

	target[0] = source[0];
	target[1] = source[1];
	target[2] = source[2];
	target[3] = source[3];
}

static __force_inline void begin_ringing(struct direct_qp *qp)
{
	wqes_before_record();
	WRITE_ONCE(*qp->record, htobe32(qp->blocks & COUNTER_MASK));
	record_before_register();
}

static __force_inline void end_ringing(struct doorbell *doorbell)
{
	flush_register();
	doorbell->half ^= doorbell->half_bytes;
}

/* BlueFlame pushes a lone WQE through the register, which saves the NIC reading it. */
static void write_register(struct direct_qp *qp)
{
	struct doorbell *doorbell = qp->doorbell;

	if (qp->unrung == 1 && qp->last_bytes > SEGMENT_BYTES &&
	    qp->last_bytes <= doorbell->half_bytes) {
		for (uint32_t done = 0; done < qp->last_bytes; done += BLOCK_BYTES)
			push_block(doorbell->half + done,
				   block_at(qp, qp->last_block + done / BLOCK_BYTES));
	} else {
		*(volatile uint64_t *)doorbell->half = *(uint64_t *)block_at(qp, qp->last_block);
	}
	end_ringing(doorbell);
}

static void ring(struct direct_qp *qp)
{
	pthread_spinlock_t *lock = &direct_hca_of(qp->base.hca)->shared_register_lock;
	bool is_shared = qp->doorbell == &qp->shared;

	begin_ringing(qp);
	if (is_shared)
		pthread_spin_lock(lock);
	write_register(qp);
	if (is_shared)
		pthread_spin_unlock(lock);
	qp->unrung = 0;
}

/* Returns the offset of the end. */
static uint32_t write_inline(struct direct_qp *qp, uint32_t offset, const struct ibv_sge *sges,
			     int count, uint32_t length)
{
	const char *ring_end = block_at(qp, qp->block_mask) + BLOCK_BYTES;

	set_inline_header(in_wqe(qp, offset), length);
	offset += INLINE_HEADER_BYTES;
	for (int i = 0; i < count; offset += sges[i++].length) {
		const char *from = (const char *)(uintptr_t)sges[i].addr;
		char *to = in_wqe(qp, offset);
		size_t before_end = min_u64(sges[i].length, ring_end - to);

		memcpy(to, from, before_end);
		if (unlikely(before_end < sges[i].length))
			memcpy(qp->ring, from + before_end, sges[i].length - before_end);
	}
	return align_up(offset, SEGMENT_BYTES);
}

/* The segments that come before the data all lie in the first block. Returns their bytes. */
static uint32_t write_target(char *wqe, const struct shunt_send_wr *wr, bool must_fail)
{
	struct mlx5_wqe_atomic_seg *atomic = (void *)(wqe + 2 * (size_t)SEGMENT_BYTES);

	if (wr->opcode < SHUNT_WR_WRITE)
		return SEGMENT_BYTES;
	set_remote(wqe + SEGMENT_BYTES, must_fail ? 0 : wr->remote, must_fail ? 0 : wr->rkey);
	if (wr->opcode <= SHUNT_WR_READ)
		return 2 * SEGMENT_BYTES;
	atomic->swap_add = htobe64(wr->operand);
	atomic->compare = wr->opcode == SHUNT_WR_COMPARE_SWAP ? htobe64(wr->compare) : 0;
	return 3 * SEGMENT_BYTES;
}

static void write_wqe(struct direct_qp *qp, const struct shunt_send_wr *wr, const struct slot *slot,
		      const struct ibv_sge *sges, int count)
{
	char *wqe = block_at(qp, qp->blocks);
	uint32_t bytes = write_target(wqe, wr, slot->verdict);

	if (wr->flags & SHUNT_SEND_INLINE && count)
		bytes = write_inline(qp, bytes, sges, count, slot->length);
	else
		for (int i = 0; i < count; i++, bytes += SEGMENT_BYTES)
			set_data_segment(in_wqe(qp, bytes), sges[i].addr, sges[i].length,
					 sges[i].lkey);
	set_control(qp, wqe, wr->opcode, wr->imm,
		    (must_signal(&qp->base, wr, slot) ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
			    (wr->flags & SHUNT_SEND_FENCE ? MLX5_WQE_CTRL_FENCE : 0),
		    bytes);
	qp->request_at[qp->blocks & qp->block_mask] = qp->base.sends.posted - 1;
	qp->last_block = qp->blocks;
	qp->last_bytes = bytes;
	qp->blocks += (bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
	qp->unrung++;
}

static __noinline int post_general(struct shunt_hca_work_qp *base, const struct shunt_send_wr *wr,
				   const struct shunt_send_wr **bad)
{
	struct direct_qp *qp = direct_qp_of(base);
	bool may_wait = false;
	int count = 0;

	/* That also flushes what is posted to a broken QP, without going near the NIC. */
	if (unlikely(!qp->ring || base->broken))
		return post_send(base, wr, bad);
	for (; wr; wr = wr->next) {
		struct ibv_sge sges[NIC_MAX_SGE];
		struct slot *slot;

		count = accept_send(base, wr, sges, &slot);
		may_wait = count >= 0 && wr->flags & SHUNT_SEND_MORE;
		if (unlikely(count < 0))
			break;
		write_wqe(qp, wr, slot, sges, count);
	}
	if (qp->unrung && !may_wait)
		ring(qp);
	qp->express_depth =
		base->connected && !qp->unrung && qp->doorbell->half_bytes ? base->sends.depth : 0;
	*bad = wr;
	return count < 0 ? count : 0;
}

/* With a constant `opcode`, whose request has one scatter entry. Returns whether it was posted. */
static __force_inline bool post_express(struct direct_qp *qp, const struct shunt_send_wr *wr,
					uint32_t opcode)
{
	struct queue *queue = &qp->base.sends;
	const struct shunt_sge *sge = wr->sges;
	uint32_t bytes = opcode < SHUNT_WR_WRITE ? SEGMENT_BYTES : 2 * SEGMENT_BYTES;
	char *wqe = block_at(qp, qp->blocks);
	uint64_t length = sge->length;

	if (unlikely(sge->lkey > UINT32_MAX))
		return false;
	if (opcode >= SHUNT_WR_WRITE) {
		if (unlikely(judge_target(wr, length)))
			return false;
		set_remote(wqe + SEGMENT_BYTES, wr->remote, wr->rkey);
	}
	if (wr->flags & SHUNT_SEND_INLINE) {
		if (unlikely(length - 1 >= EXPRESS_INLINE_BYTES || length > qp->base.max_inline))
			return false;
		set_inline_header(wqe + bytes, length);
		copy_short(wqe + bytes + INLINE_HEADER_BYTES, sge->address, length);
		bytes += align_up(INLINE_HEADER_BYTES + length, SEGMENT_BYTES);
	} else {
		if (unlikely(length - 1 >= qp->base.hca->nic.info->max_message))
			return false;
		set_data_segment(wqe + bytes, (uintptr_t)sge->address, length, sge->lkey);
		bytes += SEGMENT_BYTES;
	}
	set_control(qp, wqe, opcode, wr->imm,
		    (wr->flags | qp->forced_flags) & SHUNT_SEND_SIGNALED ? MLX5_WQE_CTRL_CQ_UPDATE :
									   0,
		    bytes);
	fill_slot(&queue->slots[queue->posted & queue->mask], wr->id, opcode, length,
		  SHUNT_WC_SUCCESS);
	qp->request_at[qp->blocks++ & qp->block_mask] = queue->posted++;
	begin_ringing(qp);
	push_block(qp->doorbell->half, wqe);
	end_ringing(qp->doorbell);
	return true;
}

static __force_inline bool try_express(struct direct_qp *qp, const struct shunt_send_wr *wr)
{
	const struct queue *queue = &qp->base.sends;

	if (!wr || wr->next || wr->nr_sges != 1 || !wr->sges ||
	    wr->flags & ~(SHUNT_SEND_SIGNALED | SHUNT_SEND_INLINE) ||
	    queue->posted - queue->polled >= qp->express_depth || unlikely(qp->base.broken))
		return false;
	if (wr->opcode == SHUNT_WR_SEND)
		return post_express(qp, wr, SHUNT_WR_SEND);
	if (wr->opcode == SHUNT_WR_SEND_IMM)
		return post_express(qp, wr, SHUNT_WR_SEND_IMM);
	return wr->opcode == SHUNT_WR_WRITE && post_express(qp, wr, SHUNT_WR_WRITE);
}

int direct_post_send(struct shunt_hca_work_qp *base, const struct shunt_send_wr *wr,
		     const struct shunt_send_wr **bad)
{
	return likely(try_express(direct_qp_of(base), wr)) ? 0 : post_general(base, wr, bad);
}
