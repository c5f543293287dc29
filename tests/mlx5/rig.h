/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * One QP of the mlx5 plug-in, and one of plain libmlx5, on a model NIC that has been stopped. The
 * test plays the NIC: it reads their rings, and writes their CQEs.
 */
#ifndef TESTS_MLX5_RIG_H
#define TESTS_MLX5_RIG_H

#include <infiniband/mlx5dv.h>
#include <shunt/verbs.h>
#include <stdbool.h>

struct shape {
	uint32_t depth, max_sge, max_inline, cqe_bytes;
	bool has_srq, signals_all;
	/* SHUNT_DEVICE_NO_LOCK, and for libmlx5 a thread domain and a single-threaded CQ. */
	bool is_unlocked;
};

/* What a NIC knows of a QP. */
struct rings {
	struct ibv_qp *ibv_qp;
	struct mlx5dv_qp qp;
	struct mlx5dv_cq cq;
	struct mlx5dv_srq srq;
	/* For a CQE's field of user index or SRQ number. */
	uint32_t user_index;
	uint32_t cqes_written;
};

struct ours {
	struct rings rings;
	struct shunt_device *device;
	struct shunt_pd *pd;
	struct shunt_cq *cq;
	struct shunt_srq *srq;
	struct shunt_qp *qp;
};

struct theirs {
	struct rings rings;
	struct ibv_context *context;
	struct ibv_pd *pd, *domain;
	struct ibv_td *td;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
};

/* Between the plug-in and libmlx5. Each stays in force until the test clears it. */
struct meddling {
	bool refuses_thread_domains;
	/* Rights that the NIC is not given, and memory that it gets in place of the caller's. */
	unsigned int dropped_access;
	void *other_memory;
	/* Changes what the plug-in is told of a queue. */
	void (*alter)(struct mlx5dv_obj *object, uint64_t type);
};

extern struct meddling meddling;

/* The QPs are connected to themselves. `ours_open` lets the model run, and then stops it. */
void ours_open(struct ours *ours, const struct shape *shape);
/* Another QP on the same CQ and SRQ. */
struct shunt_qp *ours_add_qp(struct ours *ours, const struct shape *shape, struct rings *rings);
void ours_close(struct ours *ours);
void theirs_open(struct theirs *theirs, const struct shape *shape);
void theirs_close(struct theirs *theirs);

struct cqe_fields {
	uint8_t opcode, wqe_opcode, syndrome;
	/* Beside the opcode and the owner. */
	uint8_t flags;
	uint32_t counter, length, imm;
};

/* For the QP of `about`, in the CQ of `rings`. */
void write_cqe_about(struct rings *rings, const struct rings *about,
		     const struct cqe_fields *fields);

static inline void write_cqe(struct rings *rings, const struct cqe_fields *fields)
{
	write_cqe_about(rings, rings, fields);
}

#endif
