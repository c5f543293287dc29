// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The kverbs driver without its plug-in. */
#include "kverbs/raw/raw.h"

#include <sys/mman.h>

#include "util/compiler.h"

#define ALL_RIGHTS (SHUNT_KVERBS_LOCAL_WRITE | SHUNT_KVERBS_REMOTE_WRITE | SHUNT_KVERBS_REMOTE_READ)

static void *map(struct raw *raw, struct shunt_kverbs_area area)
{
	void *address = NULL;

	assert_ok(broker_ops.map(raw->broker, area.offset, area.length, PROT_READ | PROT_WRITE,
				 &address));
	return address;
}

void raw_open(struct raw *raw)
{
	struct shunt_broker_object object = { .kind = SHUNT_OBJECT_PD, .event_fd = -1 };
	struct shunt_kverbs_cq_in cq = { .depth = 4 * RAW_DEPTH };
	struct shunt_kverbs_mr_in mr = { .length = PAGE, .rights = ALL_RIGHTS };
	uint32_t handle;

	*raw = (struct raw){ .page = pages_filled(PAGE, 0) };
	mr.address = (uintptr_t)raw->page;
	assert_ok(broker_ops.open(SHUNT_KVERBS_DRIVER, "rxe0", NULL, BLOB(raw->described),
				  &raw->broker));
	assert_ok(broker_ops.create(raw->broker, &object, NULL, NULL, &object.pd));
	object.kind = SHUNT_OBJECT_MR;
	assert_ok(broker_ops.create(raw->broker, &object, BLOB(mr), BLOB(raw->keys), &handle));
	object.kind = SHUNT_OBJECT_CQ;
	assert_ok(broker_ops.create(raw->broker, &object, BLOB(cq), BLOB(raw->cq_layout),
				    &object.send_cq));
	object.recv_cq = object.send_cq;
	raw->parents = object;
	raw->bells = map(raw, raw->described.bells);
	raw->cq = map(raw, raw->cq_layout.area);
}

void raw_close(struct raw *raw)
{
	broker_ops.unmap(raw->broker, raw->bells, raw->described.bells.length);
	broker_ops.unmap(raw->broker, raw->cq, raw->cq_layout.area.length);
	broker_ops.close(raw->broker);
	munmap(raw->page, PAGE);
}

struct shunt_kverbs_sge raw_sge(const struct raw *raw, size_t offset, uint32_t length)
{
	return (struct shunt_kverbs_sge){ (uintptr_t)raw->page + offset, length, raw->keys.lkey };
}

struct raw_queue raw_queue_create(struct raw *raw, uint32_t kind, struct shunt_kverbs_queue_in in)
{
	struct raw_queue queue = { .raw = raw };

	raw->parents.kind = kind;
	assert_ok(broker_ops.create(raw->broker, &raw->parents, BLOB(in), BLOB(queue.layout),
				    &queue.handle));
	queue.shared = map(raw, queue.layout.area);
	return queue;
}

void raw_queue_destroy(struct raw_queue *queue)
{
	struct raw *raw = queue->raw;

	broker_ops.unmap(raw->broker, queue->shared, queue->layout.area.length);
	assert_ok(broker_ops.destroy(raw->broker, queue->handle));
	store_release(&raw->cq->tail, raw->cq->head);
}

struct shunt_kverbs_qp_command raw_route_to_self(const struct raw_queue *qp)
{
	const struct shunt_kverbs_port *port = &qp->raw->described.port;
	const struct shunt_kverbs_gid *gid = port->gids;
	struct shunt_kverbs_qp_command command = {
		.command = SHUNT_KVERBS_CONNECT,
		.peer_qpn = qp->layout.qpn,
		.is_global = 1,
		.mtu = port->active_mtu,
		.timeout = 18,
		.retries = 6,
		.rnr_timer = 16,
		.rnr_retries = 7,
		.reads_issued = 1,
	};

	/* The IPv4 one. */
	while (gid->raw[0])
		assert_true(++gid < port->gids + port->nr_gids);
	command.gid_index = gid->index;
	memcpy(command.peer_gid, gid->raw, sizeof(gid->raw));
	return command;
}

struct raw_queue raw_qp_to_self(struct raw *raw, uint64_t cookie)
{
	const struct shunt_kverbs_queue_in in = { .cookie = cookie,
						  .send_depth = RAW_DEPTH,
						  .recv_depth = raw->parents.srq ? 0 : RAW_DEPTH,
						  .send_sge = 1,
						  .recv_sge = !raw->parents.srq,
						  .inline_bytes = RAW_INLINE };
	struct raw_queue qp = raw_queue_create(raw, SHUNT_OBJECT_QP, in);
	struct shunt_kverbs_qp_command command = raw_route_to_self(&qp);

	assert_ok(broker_ops.ci_data_in(raw->broker, qp.handle, BLOB(command)));
	return qp;
}

static void *entry_at(void *area, const struct shunt_kverbs_ring *ring, uint32_t number)
{
	return (char *)area + ring->start + (size_t)(number & ring->mask) * ring->stride;
}

struct raw_send *raw_add_send(struct raw_queue *qp, struct raw_send send)
{
	struct raw_send *entry = entry_at(qp->shared, &qp->layout.sends, qp->shared->send_head);

	*entry = send;
	store_release(&qp->shared->send_head, qp->shared->send_head + 1);
	return entry;
}

void raw_add_recv(struct raw_queue *queue, struct shunt_kverbs_recv head,
		  struct shunt_kverbs_sge sge)
{
	struct shunt_kverbs_recv *entry =
		entry_at(queue->shared, &queue->layout.recvs, queue->shared->recv_head);

	*entry = head;
	memcpy(entry + 1, &sge, sizeof(sge));
	store_release(&queue->shared->recv_head, queue->shared->recv_head + 1);
}

void raw_tell(struct raw_queue *queue)
{
	struct raw *raw = queue->raw;
	uint32_t mark = queue->layout.mark;

	__atomic_fetch_or(&raw->bells->marks[mark / 64], 1ull << mark % 64, __ATOMIC_SEQ_CST);
	__atomic_fetch_or(&raw->bells->summary, 1ull << mark / 64, __ATOMIC_SEQ_CST);
	assert_ok(broker_ops.doorbell(raw->broker, SHUNT_CONTEXT_HANDLE, 0));
}

struct shunt_kverbs_wc raw_next_wc(struct raw *raw)
{
	struct shunt_kverbs_wc wc;

	assert_true(eventually(load_acquire(&raw->cq->head) != raw->cq->tail));
	memcpy(&wc, entry_at(raw->cq, &raw->cq_layout.ring, raw->cq->tail), sizeof(wc));
	store_release(&raw->cq->tail, raw->cq->tail + 1);
	return wc;
}
