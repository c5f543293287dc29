// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loop driver without its plug-in. */
#include "guest/raw/loop.h"

#include <sys/mman.h>

void *end_map(struct end *end, struct shunt_loop_area area)
{
	void *address = NULL;

	require(!broker_ops.map(end->broker, area.offset, area.length, PROT_READ | PROT_WRITE,
				&address));
	return address;
}

struct end end_open(void)
{
	struct shunt_broker_object object = { .kind = SHUNT_OBJECT_PD, .event_fd = -1 };
	struct shunt_loop_qp_in in = { .slot = SLOT };
	struct shunt_loop_cq_out cq = { 0 };
	struct end end = { 0 };

	require(!broker_ops.open(SHUNT_LOOP_DRIVER, "loop0", NULL, NULL, &end.broker));
	require(!broker_ops.create(end.broker, &object, NULL, NULL, &object.pd));
	object.kind = SHUNT_OBJECT_CQ;
	require(!broker_ops.create(end.broker, &object, NULL, BLOB(cq), &object.send_cq));
	object.recv_cq = object.send_cq;
	object.kind = SHUNT_OBJECT_QP;
	require(!broker_ops.create(end.broker, &object, BLOB(in), BLOB(end.layout), &end.qp));
	end.parents = object;
	end.cq = end_map(&end, cq.queue);
	end.queue = end_map(&end, end.layout.queue);
	return end;
}

void end_close(struct end *end)
{
	broker_ops.unmap(end->broker, end->cq, PAGE);
	broker_ops.unmap(end->broker, end->queue, PAGE);
	broker_ops.close(end->broker);
}

int end_name(struct end *end, struct shunt_loop_address address)
{
	return broker_ops.ci_data_in(end->broker, end->qp, BLOB(address));
}

void link_ends(struct end *a, struct end *b)
{
	*a = end_open();
	*b = end_open();
	require(!end_name(a, b->layout.address) && !end_name(b, a->layout.address));
}

struct end link_over(int socket)
{
	struct end end = end_open();
	struct shunt_loop_address peer;

	require(tell(socket, &end.layout.address, sizeof(peer)) &&
		hear(socket, &peer, sizeof(peer)));
	require(!end_name(&end, peer) && meet(socket));
	return end;
}

int try_register(struct end *end, void *bytes, uint64_t length, uint32_t rights,
		 struct region *region)
{
	struct shunt_broker_object object = { .kind = SHUNT_OBJECT_MR, .pd = end->parents.pd };
	struct shunt_loop_mr_in in = { (uintptr_t)bytes, length, rights, 0 };

	region->bytes = bytes;
	return broker_ops.create(end->broker, &object, BLOB(in), BLOB(region->key),
				 &region->handle);
}

struct region registered(struct end *end, void *bytes, uint64_t length, uint32_t rights)
{
	struct region region = { 0 };

	require(!try_register(end, bytes, length, rights, &region));
	return region;
}

int end_execute(struct end *end)
{
	require(!broker_ops.doorbell(end->broker, end->qp, SHUNT_LOOP_EXECUTE));
	return end->cq->status;
}

int transfer(struct end *end, uint16_t opcode, void *local, uint64_t length, struct region region,
	     int64_t offset)
{
	end->queue->request =
		(struct shunt_loop_request){ .opcode = opcode,
					     .nr_pieces = 1,
					     .remote = (uintptr_t)region.bytes + offset,
					     .key = region.key,
					     .operand = 1 };
	end->queue->pieces[0] = (struct shunt_loop_piece){ (uintptr_t)local, length };
	return end_execute(end);
}
