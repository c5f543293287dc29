/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The calls that an RDMA plug-in's descriptor names; <shunt/plugin.h> has their contracts. Both
 * hca/common/ibv and hca/kverbs define them, and a plug-in links one of the two.
 */
#ifndef HCA_IB_CALLS_H
#define HCA_IB_CALLS_H

#include <shunt/plugin.h>

void hca_close(struct shunt_hca *hca);

/* cq.c */
int cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **result);
void cq_destroy(struct shunt_hca_cq *cq);
int cq_poll(struct shunt_hca_cq *cq, struct shunt_wc *wc, int max);
int cq_fd(struct shunt_hca_cq *cq);
int cq_arm(struct shunt_hca_cq *cq);

/* failure.c */
int qp_status(struct shunt_hca_work_qp *qp);
int qp_abort(struct shunt_hca_work_qp *qp);

/* qp.c */
int qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
	      struct shunt_hca_work_qp **result);
void qp_destroy(struct shunt_hca_work_qp *qp);
void qp_address(struct shunt_hca_work_qp *qp, struct shunt_qp_address *address);
int qp_connect(struct shunt_hca_work_qp *qp, const struct shunt_qp_address *address);
int srq_create(struct shunt_hca_pd *pd, uint32_t depth, uint32_t max_sge,
	       struct shunt_hca_srq **result);
void srq_destroy(struct shunt_hca_srq *srq);

/* post.c */
int post_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
	      const struct shunt_send_wr **bad);
int post_recv(struct shunt_hca_work_qp *qp, const struct shunt_recv_wr *wr,
	      const struct shunt_recv_wr **bad);
int post_srq_recv(struct shunt_hca_srq *srq, const struct shunt_recv_wr *wr,
		  const struct shunt_recv_wr **bad);

#endif
