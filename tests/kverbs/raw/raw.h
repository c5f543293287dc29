/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The kverbs driver without its plug-in, so that the kernel's own checks are all there is. */
#ifndef TESTS_KVERBS_RAW_H
#define TESTS_KVERBS_RAW_H

#include <shunt/abi/kverbs.h>

#include "broker/client.h"
#include "guest/guest.h"

#define BLOB(variable) SHUNT_BROKER_BLOB(variable, SHUNT_KVERBS_REVISION)
#define RAW_DEPTH 16
#define RAW_INLINE 64

/* A context on rxe0, with a PD, a CQ and a registered page. */
struct raw {
	struct shunt_broker *broker;
	struct shunt_kverbs_context_out described;
	struct shunt_kverbs_bells *bells;
	struct shunt_broker_object parents;
	struct shunt_kverbs_cq_out cq_layout;
	struct shunt_kverbs_cq *cq;
	uint8_t *page;
	struct shunt_kverbs_mr_out keys;
};

struct raw_queue {
	struct raw *raw;
	uint32_t handle;
	struct shunt_kverbs_queue_out layout;
	struct shunt_kverbs_queue *shared;
};

/* An entry of the send ring, with room for what follows it. */
struct raw_send {
	struct shunt_kverbs_send head;
	struct shunt_kverbs_sge sge;
};

void raw_open(struct raw *raw);
void raw_close(struct raw *raw);
struct shunt_kverbs_sge raw_sge(const struct raw *raw, size_t offset, uint32_t length);

/* A QP, with `raw->parents.srq` if that is set, or an SRQ. */
struct raw_queue raw_queue_create(struct raw *raw, uint32_t kind, struct shunt_kverbs_queue_in in);
void raw_queue_destroy(struct raw_queue *queue);
/* What would connect the QP to itself. */
struct shunt_kverbs_qp_command raw_route_to_self(const struct raw_queue *qp);
struct raw_queue raw_qp_to_self(struct raw *raw, uint64_t cookie);

/* These two add an entry and move the head. The kernel looks once it is told. */
struct raw_send *raw_add_send(struct raw_queue *qp, struct raw_send send);
void raw_add_recv(struct raw_queue *queue, struct shunt_kverbs_recv head,
		  struct shunt_kverbs_sge sge);
void raw_tell(struct raw_queue *queue);
struct shunt_kverbs_wc raw_next_wc(struct raw *raw);

#endif
