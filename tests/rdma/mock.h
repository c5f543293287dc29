/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A mock of libibverbs, whose symbols a test program exports in place of the library's. It has one
 * device with one port, records what it is asked, and moves no data.
 */
#ifndef TESTS_RDMA_MOCK_H
#define TESTS_RDMA_MOCK_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define MOCK_DEVICE "mock0"
#define MOCK_GIDS 16
#define MOCK_PKEYS 4

struct mock_registration {
	bool is_dmabuf;
	uint64_t iova, length, offset;
	/* The size of the dma-buf. */
	uint64_t file_bytes;
	uint32_t key;
	int access;
};

struct mock {
	/* What the test sets. */
	struct ibv_port_attr port;
	struct ibv_gid_entry gids[MOCK_GIDS];
	uint16_t pkeys[MOCK_PKEYS];
	/* The error for an entry of `gids` that is all zeros; with 0 it is read as it is. */
	int hole_error;
	int dmabuf_error, pin_error;

	/* What the test reads. These three are the last to take a QP to each state. */
	struct ibv_qp_attr init, rtr, rts;
	struct ibv_qp *last_qp;
	struct ibv_cq *last_cq;
	struct ibv_srq *last_srq;
	struct mock_registration registered;
	/* Contexts, PDs, MRs, channels, CQs, SRQs, QPs, and events that lack an acknowledgement. */
	int objects;
};

extern struct mock mock;

/* Gives it an active RoCE port with an empty GID table, and a sysfs in a temporary folder. */
void mock_reset(void);
void mock_remove_sysfs(void);
void mock_load_peer_memory(void);
void mock_set_gid(int index, enum ibv_gid_type type, const char *address);
/* On the context that was opened last. */
void mock_raise(struct ibv_async_event event);

#endif
