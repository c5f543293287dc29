// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loop plug-in's QPs: connecting, following their state, and asking the kernel to copy. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "hca/loop/loop.h"

#define LOOP_MAGIC 0x706f6f6c /* "loop" */
/* Of the address, and of what the two ends put in their rings. */
#define LOOP_VERSION 1
#define LOOP_RING_BYTES (SHUNT_LOOP_RING_BYTES - RING_CONTROL_BYTES)

struct loop_address {
	uint32_t magic;
	uint32_t version;
	struct shunt_loop_address secret;
};

/* `pointer` is the address of a pointer of any type. */
int loop_map(struct shunt_broker *broker, const struct shunt_loop_area *area, void *pointer)
{
	return services->broker->map(broker, area->offset, area->length, PROT_READ | PROT_WRITE,
				     pointer);
}

static void free_qp(struct loop_qp *qp)
{
	struct shunt_broker *broker = qp->worker->broker;

	services->broker->unmap(broker, qp->rx_area, qp->layout.receive_ring.length);
	services->broker->unmap(broker, qp->tx_area, qp->layout.send_ring.length);
	services->broker->unmap(broker, qp->queue, qp->layout.queue.length);
	if (qp->handle)
		services->broker->destroy(broker, qp->handle);
	free(qp);
}

static int create_in_kernel(struct loop_qp *qp, struct shunt_hca_pd *pd)
{
	struct shunt_hca_worker *worker = qp->worker;
	struct shunt_broker_object object = { .kind = SHUNT_OBJECT_QP,
					      .pd = pd->handle,
					      .send_cq = worker->handle,
					      .recv_cq = worker->handle };
	struct shunt_loop_qp_in in = { .slot = qp->slot };
	int error = services->broker->create(
		worker->broker, &object, SHUNT_BROKER_BLOB(in, SHUNT_LOOP_REVISION),
		SHUNT_BROKER_BLOB(qp->layout, SHUNT_LOOP_REVISION), &qp->handle);

	if (!error)
		error = loop_map(worker->broker, &qp->layout.queue, &qp->queue);
	return error ?: loop_map(worker->broker, &qp->layout.send_ring, &qp->tx_area);
}

int loop_qp_create(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
		   struct shunt_hca_qp **created)
{
	struct loop_qp *qp = calloc(1, sizeof(*qp));
	int error;

	if (!qp)
		return services->fail(-ENOMEM, "no memory for a loop QP");
	qp->worker = worker;
	qp->slot = worker->qps_created++ % SHUNT_LOOP_CQ_SLOTS;
	error = create_in_kernel(qp, pd ?: &worker->hca->keyless);
	if (error) {
		free_qp(qp);
		return error;
	}
	ring_qp_init(&qp->rings, &worker->set, LOOP_RING_BYTES);
	qp->next_in_slot = worker->slots[qp->slot];
	worker->slots[qp->slot] = qp;
	*created = &qp->rings.base;
	return 0;
}

void loop_qp_destroy(struct shunt_hca_qp *base)
{
	struct loop_qp *qp = to_loop_qp(base), **link = &qp->worker->slots[qp->slot];

	while (*link != qp)
		link = &(*link)->next_in_slot;
	*link = qp->next_in_slot;
	ring_qp_destroy(&qp->rings);
	free_qp(qp);
}

void loop_qp_address(struct shunt_hca_qp *base, struct shunt_qp_address *address)
{
	struct loop_address own = { LOOP_MAGIC, LOOP_VERSION, to_loop_qp(base)->layout.address };

	*address = (struct shunt_qp_address){ 0 };
	memcpy(address->bytes, &own, sizeof(own));
}

int loop_qp_connect(struct shunt_hca_qp *base, const struct shunt_qp_address *address)
{
	struct loop_qp *qp = to_loop_qp(base);
	struct loop_address peer;
	int error;

	memcpy(&peer, address->bytes, sizeof(peer));
	if (peer.magic != LOOP_MAGIC)
		return services->fail(-EINVAL, "this is not the address of a loop QP");
	if (peer.version != LOOP_VERSION)
		return services->fail(-EPROTONOSUPPORT,
				      "the peer's loop plug-in speaks version %u, and ours %u",
				      peer.version, LOOP_VERSION);
	error = services->broker->ci_data_in(qp->worker->broker, qp->handle,
					     SHUNT_BROKER_BLOB(peer.secret, SHUNT_LOOP_REVISION));
	if (!error)
		qp->order = memcmp(&qp->layout.address, &peer.secret, sizeof(peer.secret));
	return error;
}

static int start_rings(struct loop_qp *qp)
{
	struct shunt_broker *broker = qp->worker->broker;
	int error = services->broker->ci_data_out(
		broker, qp->handle, SHUNT_BROKER_BLOB(qp->layout, SHUNT_LOOP_REVISION));

	if (!error)
		error = loop_map(broker, &qp->layout.receive_ring, &qp->rx_area);
	if (error)
		services->log(SHUNT_LOG_WARN, "a loop QP cannot connect: %s",
			      services->last_error());
	else
		ring_qp_start(&qp->rings, qp->tx_area, qp->rx_area, qp->order);
	return error;
}

void loop_qp_answer_mark(struct loop_qp *qp)
{
	/* Pairs with the release in the driver's announce(). */
	uint32_t state = load_acquire(&qp->queue->state);
	int error = 0;

	if (qp->rings.ending)
		return;
	if (!state || !qp->worker->alive)
		error = -ENODEV;
	else if ((state & SHUNT_LOOP_QP_LINKED) && !qp->rx_area)
		error = start_rings(qp);
	if (!error && (state & SHUNT_LOOP_QP_ABANDONED))
		error = -ECONNRESET;

	if (error)
		ring_qp_end(&qp->rings, error);
	else
		ring_qp_wake(&qp->rings);
}

/* The kernel's word, unlike the ring's, also tells of a peer that was killed. */
int loop_qp_abandoned(struct shunt_hca_qp *base)
{
	uint32_t mask = SHUNT_LOOP_QP_ALIVE | SHUNT_LOOP_QP_ABANDONED;

	return ring_qp_abandoned(base) ||
	       (READ_ONCE(to_loop_qp(base)->queue->state) & mask) != SHUNT_LOOP_QP_ALIVE;
}

/* It fails only if the device has gone, which the next poll reports. */
void loop_qp_ring_bell(struct ring_qp *rings)
{
	struct loop_qp *qp = to_loop_qp(&rings->base);

	services->broker->doorbell(qp->worker->broker, qp->handle, SHUNT_LOOP_WAKE_PEER);
}

static int explain(int status, const struct shunt_copy *copy)
{
	switch (status) {
	case -EACCES:
		return services->fail(status, "the key, range or right at %#llx is not the peer's",
				      (unsigned long long)copy->remote);
	case -EFAULT:
		return services->fail(status, "a local buffer is unmapped or protected");
	case -EINVAL:
		return services->fail(status, "an atomic at %#llx is not aligned to 8 bytes",
				      (unsigned long long)copy->remote);
	case -ECONNRESET:
		return services->fail(status, "the peer's QP has gone");
	default:
		return services->fail(status, "the kernel's copy ended with error %d", -status);
	}
}

int loop_copy(struct shunt_hca_qp *base, const struct shunt_copy *copy)
{
	static const uint16_t opcodes[] = {
		[SHUNT_COPY_READ] = SHUNT_LOOP_READ,
		[SHUNT_COPY_WRITE] = SHUNT_LOOP_WRITE,
		[SHUNT_COPY_FETCH_ADD] = SHUNT_LOOP_FETCH_ADD,
		[SHUNT_COPY_COMPARE_SWAP] = SHUNT_LOOP_COMPARE_SWAP,
	};
	struct loop_qp *qp = to_loop_qp(base);
	struct shunt_hca_worker *worker = qp->worker;
	uint64_t old_value;
	int error;

	if (copy->opcode >= ARRAY_SIZE(opcodes) || copy->nr_pieces > SHUNT_LOOP_MAX_PIECES)
		return services->fail(-E2BIG, "loop has no copy %u of %u pieces; the limit is %u",
				      copy->opcode, copy->nr_pieces, SHUNT_LOOP_MAX_PIECES);
	/* Never 0, which is what a revoked CQ reads as. */
	worker->requests = (worker->requests + 2) | 1;
	qp->queue->request = (struct shunt_loop_request){ .sequence = worker->requests,
							  .opcode = opcodes[copy->opcode],
							  .nr_pieces = copy->nr_pieces,
							  .remote = copy->remote,
							  .key = copy->rkey,
							  .operand = copy->operand,
							  .compare = copy->compare };
	for (uint32_t i = 0; i < copy->nr_pieces; i++) {
		qp->queue->pieces[i].address = (uintptr_t)copy->pieces[i].local;
		qp->queue->pieces[i].length = copy->pieces[i].length;
	}
	error = services->broker->doorbell(worker->broker, qp->handle, SHUNT_LOOP_EXECUTE);
	if (error && error != -ENODEV)
		return error;

	/* The sequence is read last: if it is still ours, the rest was read before revocation. */
	error = load_acquire(&worker->cq->status);
	old_value = load_acquire(&worker->cq->old_value);
	if (READ_ONCE(worker->cq->completed) != worker->requests)
		return services->fail(-ECONNRESET, "the loop device was removed");
	if (error)
		return explain(error, copy);
	if (copy->opcode >= SHUNT_COPY_FETCH_ADD)
		memcpy(copy->pieces[0].local, &old_value, sizeof(old_value));
	return 0;
}
