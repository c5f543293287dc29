/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The common checks of a work request, on libibverbs' types. */
#ifndef HCA_IBV_REQUEST_H
#define HCA_IBV_REQUEST_H

#include "hca/common/ib/request.h"
#include "hca/common/ibv/queues.h"

_Static_assert(sizeof(struct ibv_sge) == sizeof(struct nic_sge), "they are laid out alike");

static __force_inline int accept_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
				      struct ibv_sge *sges, struct slot **slot)
{
	return queue_accept_send(qp->hca->nic.info, &qp->sends, qp->max_inline,
				 qp->connected || qp->broken, wr, (struct nic_sge *)sges, slot);
}

static __force_inline int accept_recv(const struct shunt_hca *hca, struct queue *queue,
				      const struct shunt_recv_wr *wr, struct ibv_sge *sges,
				      struct slot **slot)
{
	return queue_accept_recv(hca->nic.info, queue, wr, (struct nic_sge *)sges, slot);
}

static __force_inline bool must_signal(const struct shunt_hca_work_qp *qp,
				       const struct shunt_send_wr *wr, const struct slot *slot)
{
	return wr->flags & SHUNT_SEND_SIGNALED || qp->signals_all || slot->verdict;
}

#endif
