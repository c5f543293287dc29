// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Writing receive WQEs. The NIC reads their record when a message comes, so nothing is rung. */
#include "hca/common/ibv/request.h"
#include "hca/mlx5/mlx5.h"

/* A list that leaves room before `end` is closed by a key that no memory has. */
static __force_inline void write_list(char *to, const char *end, const struct ibv_sge *sges,
				      int count)
{
	for (int i = 0; i < count; i++, to += SEGMENT_BYTES)
		set_data_segment(to, sges[i].addr, sges[i].length, sges[i].lkey);
	if (to < end)
		set_data_segment(to, 0, 0, MLX5_INVALID_LKEY);
}

static __force_inline void publish(const struct receive_ring *receives, uint32_t posted)
{
	wqes_before_record();
	WRITE_ONCE(*receives->record, htobe32(posted & COUNTER_MASK));
}

int direct_post_recv(struct shunt_hca_work_qp *base, const struct shunt_recv_wr *wr,
		     const struct shunt_recv_wr **bad)
{
	const struct receive_ring *receives = &direct_qp_of(base)->receives;
	int count = 0;

	if (unlikely(!receives->ring || base->broken))
		return post_recv(base, wr, bad);
	for (; wr; wr = wr->next) {
		char *wqe = receive_wqe(receives, base->recvs.posted);
		struct ibv_sge sges[NIC_MAX_SGE];
		struct slot *slot;

		count = accept_recv(base->hca, &base->recvs, wr, sges, &slot);
		if (unlikely(count < 0))
			break;
		write_list(wqe, wqe + receives->stride, sges, count);
	}
	publish(receives, base->recvs.posted);
	*bad = wr;
	return count < 0 ? count : 0;
}

/* There are more WQEs than slots, and a WQE is free before its slot is: the list never runs out. */
int direct_post_srq_recv(struct shunt_hca_srq *base, const struct shunt_recv_wr *wr,
			 const struct shunt_recv_wr **bad)
{
	struct direct_srq *srq = direct_srq_of(base);
	int count = 0;

	if (unlikely(!srq->receives.ring))
		return post_srq_recv(base, wr, bad);
	for (; wr; wr = wr->next) {
		struct mlx5_wqe_srq_next_seg *link = receive_wqe(&srq->receives, srq->next_free);
		struct ibv_sge sges[NIC_MAX_SGE];
		struct slot *slot;

		count = accept_recv(base->hca, &base->queue, wr, sges, &slot);
		if (unlikely(count < 0))
			break;
		write_list((char *)(link + 1), (char *)link + srq->receives.stride, sges, count);
		srq->slot_at[srq->next_free] = slot;
		srq->next_free = be16toh(link->next_wqe_index);
		srq->posted++;
	}
	publish(&srq->receives, srq->posted);
	*bad = wr;
	return count < 0 ? count : 0;
}
