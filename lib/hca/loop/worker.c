// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loop plug-in's workers: the mapped CQ, its marks and its event. */
#include <stdlib.h>
#include <sys/eventfd.h>

#include "hca/loop/loop.h"

static bool has_news(const struct shunt_hca_worker *worker)
{
	return READ_ONCE(worker->cq->summary) || READ_ONCE(worker->cq->alive) != worker->alive;
}

static void answer_slot(struct shunt_hca_worker *worker, uint32_t slot)
{
	for (struct loop_qp *qp = worker->slots[slot]; qp; qp = qp->next_in_slot)
		loop_qp_answer_mark(qp);
}

/* Returns the index of the lowest bit, and clears it. */
static uint32_t take_bit(__u64 *bits)
{
	uint32_t index = __builtin_ctzll(*bits);

	*bits ^= 1ull << index;
	return index;
}

static __noinline void answer_news(struct shunt_hca_worker *worker)
{
	struct shunt_loop_cq *cq = worker->cq;
	__u64 words = __atomic_exchange_n(&cq->summary, 0, __ATOMIC_SEQ_CST);

	while (words) {
		uint32_t word = take_bit(&words);
		__u64 marks = __atomic_exchange_n(&cq->marks[word], 0, __ATOMIC_SEQ_CST);

		while (marks)
			answer_slot(worker, word * 64 + take_bit(&marks));
	}
	if (worker->alive && !READ_ONCE(cq->alive)) {
		worker->alive = 0;
		services->log(SHUNT_LOG_WARN, "the loop device was removed, which ends its QPs");
		for (uint32_t slot = 0; slot < SHUNT_LOOP_CQ_SLOTS; slot++)
			answer_slot(worker, slot);
	}
}

static int loop_poll(struct shunt_hca_worker *worker, struct shunt_hca_qp **ready, int max)
{
	if (unlikely(has_news(worker)))
		answer_news(worker);
	return ring_set_poll(&worker->set, ready, max);
}

static int loop_arm(struct shunt_hca_worker *worker)
{
	if (ring_set_arm(&worker->set))
		return -EBUSY;
	if (!__atomic_exchange_n(&worker->cq->armed, 1, __ATOMIC_RELAXED))
		worker->arms++;
	/* Pairs with the barriers in the driver's loop_cq_mark(). */
	smp_mb();
	return has_news(worker) ? -EBUSY : 0;
}

/*
 * Makes a system call only if an event is due, so a worker that never sleeps makes none. The marks
 * stay for `poll`, and make `arm` fail until then.
 */
static void loop_service(struct shunt_hca_worker *worker)
{
	eventfd_t count;

	if (worker->arms == READ_ONCE(worker->cq->armed) && READ_ONCE(worker->cq->alive))
		return;
	if (!eventfd_read(worker->event_fd, &count))
		worker->arms -= count;
}

static int loop_worker_fd(struct shunt_hca_worker *worker)
{
	return worker->event_fd;
}

static void loop_worker_destroy(struct shunt_hca_worker *worker)
{
	services->broker->unmap(worker->broker, worker->cq, worker->layout.queue.length);
	if (worker->handle)
		services->broker->destroy(worker->broker, worker->handle);
	services->fd_close(worker->event_fd);
	free(worker);
}

static int create_cq(struct shunt_hca_worker *worker)
{
	struct shunt_broker_object object = { .kind = SHUNT_OBJECT_CQ };
	int error;

	services->fd_begin();
	object.event_fd = services->fd_end(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	worker->event_fd = object.event_fd;
	if (object.event_fd < 0)
		return services->fail(object.event_fd, "no eventfd: %m; see `ulimit -n`");
	error = services->broker->create(worker->broker, &object, NULL,
					 SHUNT_BROKER_BLOB(worker->layout, SHUNT_LOOP_REVISION),
					 &worker->handle);
	return error ?: loop_map(worker->broker, &worker->layout.queue, &worker->cq);
}

static int loop_worker_create(struct shunt_hca *hca, struct shunt_hca_worker **created)
{
	struct shunt_hca_worker *worker = calloc(1, sizeof(*worker));
	int error;

	if (!worker)
		return services->fail(-ENOMEM, "no memory for a loop worker");
	worker->hca = hca;
	worker->broker = hca->keyless.broker;
	worker->alive = 1;
	ring_set_init(&worker->set, loop_qp_ring_bell);
	error = create_cq(worker);
	if (error)
		loop_worker_destroy(worker);
	else
		*created = worker;
	return error;
}

const struct shunt_message_ops loop_messages = {
	.size = sizeof(struct shunt_message_ops),
	.worker_create = loop_worker_create,
	.worker_destroy = loop_worker_destroy,
	.worker_fd = loop_worker_fd,
	.service = loop_service,
	.poll = loop_poll,
	.arm = loop_arm,
	.qp_create = loop_qp_create,
	.qp_destroy = loop_qp_destroy,
	.qp_address = loop_qp_address,
	.qp_connect = loop_qp_connect,
	.qp_abandoned = loop_qp_abandoned,
	.reserve = ring_qp_reserve,
	.commit = ring_qp_commit,
	.peek = ring_qp_peek,
	.release = ring_qp_release,
	.copy = loop_copy,
};
