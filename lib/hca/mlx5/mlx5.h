/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The mlx5 plug-in. libmlx5 makes the queues, and tells where they are; from then on only this
 * plug-in writes WQEs, rings doorbells and reads CQEs. Slots, failures and sleeping are those of
 * common/ibv. The NIC's fields are big-endian.
 *
 * On a device that failed its self-test no queue is taken over: `ring` stays NULL in each, and
 * every call goes on to its namesake in common/ibv.
 */
#ifndef HCA_MLX5_H
#define HCA_MLX5_H

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include "hca/common/ibv/queues.h"
#include "hca/mlx5/barriers.h"

/* A send WQE takes whole blocks of the ring, and any WQE is made of segments. */
#define BLOCK_BYTES 64u
#define SEGMENT_BYTES 16u
#define COUNTER_MASK 0xffffu
#define QPN_MASK 0xffffffu

struct direct_hca {
	struct shunt_hca base;
	bool is_direct;
	/* The user has told libmlx5 so, and means us too. */
	bool shuns_blueflame;
	/* Held to ring a register that is not a CQ's own. */
	pthread_spinlock_t shared_register_lock;
};

/* A register has two halves, which are written in turn. */
struct doorbell {
	/* The half to write next. */
	uintptr_t half;
	uint32_t half_bytes;
};

struct direct_cq {
	struct shunt_hca_cq base;
	/* Points into the first entry, at the 64 bytes that are the CQE. */
	char *ring;
	uint32_t mask, entry_shift, lap_shift;
	uint32_t consumed;
	/* The QP of the last CQE, and its QPN, or else a number that no QP has. */
	uint32_t last_number;
	struct direct_qp *last_qp;
	__be32 *record;
	char *arm_register;
	uint32_t number;
	/*
	 * The QPs that send here have one owner, so they share a register with no lock. A thread
	 * domain keeps it from all other QPs. NULL until the first QP, or if there is none to have.
	 */
	struct ibv_td *thread_domain;
	struct doorbell doorbell;
};

/* Of a QP's receive queue, or of an SRQ. */
struct receive_ring {
	char *ring;
	__be32 *record;
	uint32_t mask, stride;
};

struct direct_qp {
	struct shunt_hca_work_qp base;
	char *ring;
	uint32_t block_mask;
	/* The running count of blocks written. */
	uint32_t blocks;
	/* For each block that starts a WQE, the running count of its request. */
	uint32_t *request_at;
	__be32 *record;
	/* Its send CQ's, or `shared`. */
	struct doorbell *doorbell;
	/* A WQE's first 8 bytes, but for its counter, opcode and size. In host order. */
	uint64_t header;
	/* SHUNT_SEND_SIGNALED if every request is. */
	uint32_t forced_flags;
	/* The send queue's depth while express sends are possible, else 0. */
	uint32_t express_depth;
	/* The WQEs that wait for a doorbell, and the last one's first block and length. */
	uint32_t unrung, last_block, last_bytes;
	struct doorbell shared;
	struct receive_ring receives;
	/* The running count of its own receives whose CQEs have been read. They come in order. */
	uint32_t receives_taken;
	struct ibv_pd *parent_domain;
};

/* Its WQEs are a list. The NIC takes from the front, and never the last, to which we append. */
struct direct_srq {
	struct shunt_hca_srq base;
	struct receive_ring receives;
	uint32_t next_free, last_free, posted;
	struct slot **slot_at;
};

#define direct_hca_of(hca) container_of(hca, struct direct_hca, base)
#define direct_cq_of(cq) container_of(cq, struct direct_cq, base)
#define direct_qp_of(qp) container_of(qp, struct direct_qp, base)
#define direct_srq_of(srq) container_of(srq, struct direct_srq, base)

static __force_inline void set_data_segment(void *to, uint64_t address, uint32_t length,
					    uint32_t lkey)
{
	*(struct mlx5_wqe_data_seg *)to =
		(struct mlx5_wqe_data_seg){ htobe32(length), htobe32(lkey), htobe64(address) };
}

static __force_inline void *receive_wqe(const struct receive_ring *receives, uint32_t index)
{
	return receives->ring + (size_t)(index & receives->mask) * receives->stride;
}

/* queues.c */
int direct_cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **result);
void direct_cq_destroy(struct shunt_hca_cq *base);
int direct_qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
		     struct shunt_hca_work_qp **result);
void direct_qp_destroy(struct shunt_hca_work_qp *base);
int direct_srq_create(struct shunt_hca_pd *pd, uint32_t depth, uint32_t max_sge,
		      struct shunt_hca_srq **result);
void direct_srq_destroy(struct shunt_hca_srq *base);

/* send.c */
int direct_post_send(struct shunt_hca_work_qp *base, const struct shunt_send_wr *wr,
		     const struct shunt_send_wr **bad);

/* receive.c */
int direct_post_recv(struct shunt_hca_work_qp *base, const struct shunt_recv_wr *wr,
		     const struct shunt_recv_wr **bad);
int direct_post_srq_recv(struct shunt_hca_srq *base, const struct shunt_recv_wr *wr,
			 const struct shunt_recv_wr **bad);

/* completions.c */
int direct_cq_poll(struct shunt_hca_cq *base, struct shunt_wc *wc, int max);
int direct_cq_take(struct shunt_hca_cq *base, int max, struct ibv_wc *found);
int direct_cq_notify(struct shunt_hca_cq *base);

/* self_test.c */
/* Sends to itself through the calls above. A failure says which step went wrong. */
int self_test(struct shunt_hca *hca);

#endif
