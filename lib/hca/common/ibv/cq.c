// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Completion queues: translating the device's completions, the backlog, and sleeping. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "hca/common/ib/status.h"
#include "hca/common/ibv/queues.h"
#include "util/clock.h"

#define BATCH 32

static int watch(struct shunt_hca_cq *cq, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(cq->epoll, EPOLL_CTL_ADD, fd, &event) ? nic_errno() : 0;
}

static int open_descriptors(struct shunt_hca_cq *cq)
{
	struct ibv_context *context = cq->hca->nic.context;

	cq->channel = nic_channel_open(context);
	if (!cq->channel)
		return nic_errno();
	services->fd_begin();
	cq->epoll = services->fd_end(epoll_create1(EPOLL_CLOEXEC));
	if (cq->epoll < 0)
		return cq->epoll;
	services->fd_begin();
	cq->wake = services->fd_end(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (cq->wake < 0)
		return cq->wake;
	return watch(cq, cq->channel->fd) ?: watch(cq, context->async_fd) ?: watch(cq, cq->wake);
}

static int set_up(struct shunt_hca_cq *cq, uint32_t depth)
{
	int error = open_descriptors(cq);

	if (error)
		return nic_fail(error, "cannot make a CQ's descriptors: %s", strerror(-error));
	cq->cq = ibv_create_cq(cq->hca->nic.context, depth, cq, cq->channel, 0);
	if (!cq->cq)
		return nic_fail_pinning(nic_errno(), "create a CQ", 0);
	cq->depth = cq->cq->cqe;
	cq->backlog = calloc(cq->depth, sizeof(*cq->backlog));
	return cq->backlog ? 0 : nic_fail(-ENOMEM, "no memory for a CQ of depth %u", depth);
}

static int take_by_verbs(struct shunt_hca_cq *cq, int max, struct ibv_wc *found)
{
	return ibv_poll_cq(cq->cq, max, found);
}

static int notify_by_verbs(struct shunt_hca_cq *cq)
{
	return ibv_req_notify_cq(cq->cq, 0);
}

int cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **result)
{
	struct shunt_hca_cq *cq = calloc(1, hca->sizes.cq);
	int error;

	if (!cq)
		return nic_fail(-ENOMEM, "no memory for a CQ");
	cq->hca = hca;
	cq->take = take_by_verbs;
	cq->notify = notify_by_verbs;
	cq->epoll = cq->wake = -1;
	for (int i = 0; i < QP_BUCKETS; i++)
		list_init(&cq->queues[i]);
	error = set_up(cq, depth);
	if (error)
		cq_destroy(cq);
	else
		*result = cq;
	return error;
}

void cq_destroy(struct shunt_hca_cq *cq)
{
	lock_device(cq->hca);

	services->fd_close(cq->epoll);
	services->fd_close(cq->wake);
	if (cq->cq)
		ibv_destroy_cq(cq->cq);
	if (cq->channel)
		nic_channel_close(cq->channel);
	free(cq->backlog);
	free(cq);
}

static __cold void note_failure(const struct ibv_wc *from, struct completion *to)
{
	struct shunt_hca_work_qp *qp = to->qp;
	const struct slot *slot = to->slot;
	uint32_t status = ib_wc_status_of(from->status, slot->opcode == SHUNT_WR_RECV);

	qp->stopped_itself |= from->status != IBV_WC_SUCCESS;
	if (slot->verdict && (status == SHUNT_WC_REMOTE_ACCESS || from->status == IBV_WC_SUCCESS)) {
		status = slot->verdict;
		qp_break(qp, -EIO, "a request had an impossible remote address or key");
	} else if (status == SHUNT_WC_PEER_GONE) {
		qp_break(qp, -ECONNRESET, IB_PEER_GONE_CAUSE);
	} else if (from->status == IBV_WC_LOC_QP_OP_ERR) {
		qp_break(qp, -EIO, "a scatter entry was too short, or had a wrong key or range");
	} else {
		qp_break(qp, -EIO,
			 from->status == IBV_WC_WR_FLUSH_ERR ? NULL :
							       ibv_wc_status_str(from->status));
	}
	to->wc.status = status;
}

/* Returns false if it belongs to nobody. */
static __force_inline bool translate(struct shunt_hca_cq *cq, const struct ibv_wc *from,
				     struct completion *to)
{
	struct slot *slot = (struct slot *)(uintptr_t)from->wr_id;
	struct queue *queue = slot->queue;

	to->slot = slot;
	to->qp = queue->qp;
	if (to->qp) {
		uint32_t count = slots_through(slot, queue->completed);

		if (unlikely(count > queue->posted - queue->completed))
			return false;
		queue->completed += count;
	} else {
		to->qp = cq_find_qp(cq, from->qp_num);
		if (unlikely(!to->qp)) {
			srq_free_slot(slot);
			return false;
		}
	}
	to->wc = (struct shunt_wc){ .id = slot->id,
				    .length = slot->length,
				    .qp_user = to->qp->user,
				    .opcode = slot->opcode };
	if (unlikely(from->status != IBV_WC_SUCCESS || slot->verdict)) {
		note_failure(from, to);
	} else if (slot->opcode == SHUNT_WR_RECV) {
		to->wc.length = from->byte_len;
		if (from->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
			to->wc.opcode = SHUNT_WR_RECV_WRITE;
		if (from->wc_flags & IBV_WC_WITH_IMM) {
			to->wc.flags = SHUNT_WC_IMM;
			to->wc.imm = ntohl(from->imm_data);
		}
	}
	return true;
}

static struct completion *backlog_at(struct shunt_hca_cq *cq, uint32_t position)
{
	return &cq->backlog[(cq->first + position) % cq->depth];
}

void cq_wake(struct shunt_hca_cq *cq)
{
	eventfd_write(cq->wake, 1);
	/* Second, so that cq_arm() cannot clear the flag and leave the count. */
	store_release(&cq->woken, true);
}

static void push(struct shunt_hca_cq *cq, const struct completion *completion)
{
	if (cq->count == cq->depth) {
		cq->closed = true;
		cq_overrun(cq);
	}
	if (!cq->closed)
		*backlog_at(cq, cq->count++) = *completion;
	else if (!completion->slot->queue->qp)
		srq_free_slot(completion->slot);
	if (cq->armed && !READ_ONCE(cq->woken))
		cq_wake(cq);
}

/* Returns how many the device gave. */
static int fetch(struct shunt_hca_cq *cq, int max)
{
	struct completion completion;
	struct ibv_wc found[BATCH];
	int count = cq->closed ? 0 : cq->take(cq, max, found);

	for (int i = 0; i < count; i++)
		if (translate(cq, &found[i], &completion))
			push(cq, &completion);
	return count;
}

void cq_drain(struct shunt_hca_cq *cq)
{
	/* Other QPs may go on adding to it, but what it held at the start is out by then. */
	for (uint32_t taken = 0; taken <= cq->depth && fetch(cq, BATCH) == BATCH;)
		taken += BATCH;
	cq->closed |= READ_ONCE(cq->overrun);
}

void cq_flush(struct queue *queue)
{
	while (queue->completed != queue->posted) {
		struct slot *slot = &queue->slots[queue->completed++ & queue->mask];
		const struct completion completion = {
			.wc = { .id = slot->id,
				.qp_user = queue->qp->user,
				.status = SHUNT_WC_FLUSHED,
				.opcode = slot->opcode },
			.slot = slot,
			.qp = queue->qp,
		};

		push(queue->cq, &completion);
	}
}

void cq_forget(struct shunt_hca_cq *cq, const struct shunt_hca_work_qp *qp)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < cq->count; i++) {
		struct completion *completion = backlog_at(cq, i);

		if (completion->qp == qp)
			retire(completion->slot);
		else
			*backlog_at(cq, kept++) = *completion;
	}
	cq->count = kept;
}

static __noinline int poll_backlog(struct shunt_hca_cq *cq, struct shunt_wc *wc, int max)
{
	int count = 0;

	if (!cq->count)
		return nic_fail(-EOVERFLOW,
				"the CQ has overrun; make it as deep as all its queues together");
	for (; count < max && cq->count; cq->count--) {
		wc[count++] = cq->backlog[cq->first].wc;
		retire(cq->backlog[cq->first].slot);
		cq->first = (cq->first + 1) % cq->depth;
	}
	return count;
}

void cq_found_nothing(struct shunt_hca_cq *cq)
{
	if (unlikely(clock_coarse_ns() >= cq->next_events_ns))
		check_events(cq);
}

int cq_poll(struct shunt_hca_cq *cq, struct shunt_wc *wc, int max)
{
	struct shunt_hca *hca = cq->hca;
	struct ibv_wc found[BATCH];
	int nr_found, count = 0;

	if (unlikely(READ_ONCE(cq->alerted)))
		flush_failing(cq);
	if (cq->count || unlikely(cq->closed))
		return poll_backlog(cq, wc, max);
	nr_found = cq->take(cq, max < BATCH ? max : BATCH, found);
	for (int i = 0; i < nr_found; i++) {
		struct completion completion;

		if (unlikely(!translate(cq, &found[i], &completion)))
			continue;
		wc[count++] = completion.wc;
		retire(completion.slot);
	}
	if (unlikely(READ_ONCE(cq->alerted)))
		flush_failing(cq);
	else if (nr_found <= 0)
		cq_found_nothing(cq);
	if (unlikely(nr_found < 0))
		return nic_fail(-EIO, "%s cannot poll the CQ", hca->nic.info->name);
	return count;
}

int cq_fd(struct shunt_hca_cq *cq)
{
	return cq->epoll;
}

int cq_arm(struct shunt_hca_cq *cq)
{
	struct ibv_cq *notified;
	eventfd_t value;
	void *context;
	int error;

	cq->armed = false;
	if (__atomic_exchange_n(&cq->woken, false, __ATOMIC_ACQUIRE))
		eventfd_read(cq->wake, &value);
	for (; !ibv_get_cq_event(cq->channel, &notified, &context); cq->notifications++)
		ibv_ack_cq_events(notified, 1);
	check_events(cq);
	if (cq->count || cq->closed)
		return -EBUSY;
	error = cq->notify(cq);
	if (error)
		return nic_fail(-EIO, "cannot arm the CQ: %s", strerror(error));
	/* A completion from before the request raises no event. */
	while (!cq->count && fetch(cq, 1) > 0)
		flush_failing(cq);
	cq->armed = !cq->count;
	return cq->count ? -EBUSY : 0;
}
