// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The fakenic plug-in's queues. A QP's work all completes on one CQ. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "support/dma.h"
#include "transport/fakenic/fakenic.h"

#define CQE_BYTES 64
#define MAX_SEND_DEPTH 64

struct inbox {
	uint32_t is_open, is_armed;
	uint64_t cookie, written, taken;
	struct {
		uint32_t length, imm;
		char bytes[MAX_SEND_BYTES];
	} slots[INBOX_SLOTS];
};

struct address {
	int pid, inbox, bell, device;
	uint64_t cookie;
};

struct shunt_hca_srq {
	uint32_t depth, first, count;
	struct {
		uint64_t id;
		struct shunt_sge sge;
	} receives[];
};

struct shunt_hca_cq {
	struct list_head qps;
	int bell[2];
	uint32_t depth, first, count;
	struct shunt_wc entries[];
};

struct request {
	struct shunt_send_wr wr;
	struct shunt_sge sge;
	/* -EINPROGRESS, or an enum shunt_wc_status. */
	int status;
};

struct shunt_hca_work_qp {
	struct list_head link;
	struct shunt_hca_qp_attr attr;
	struct shunt_hca_srq *receives;
	struct address own, remote;
	struct inbox *inbox, *outbox;
	int remote_bell, status;
	/* Nothing gets through after a request that has failed, and no send after a lost one. */
	bool is_severed, has_lost_send;
	/* A request keeps its place until a signalled one has completed. */
	uint64_t posted, finished, retired;
	struct request requests[MAX_SEND_DEPTH];
};

#define open_fd(call) (services->fd_begin(), services->fd_end(call))

static int no_descriptor(int error)
{
	return services->fail(error, "cannot open a descriptor: %s", strerror(-error));
}

static int open_remote(int pid, int fd)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, fd);
	return open_fd(open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC));
}

static void cq_destroy(struct shunt_hca_cq *cq)
{
	insist(list_empty(&cq->qps));
	services->fd_close(cq->bell[0]);
	services->fd_close(cq->bell[1]);
	unpin((uint64_t)cq->depth * CQE_BYTES);
	free(cq);
}

static int cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **created)
{
	int error = pin((uint64_t)depth * CQE_BYTES), ends[2];
	struct shunt_hca_cq *cq;

	if (error)
		return error;
	cq = malloc(sizeof(*cq) + depth * sizeof(cq->entries[0]));
	insist(cq);
	*cq = (struct shunt_hca_cq){ .bell = { -1, -1 }, .depth = depth };
	list_init(&cq->qps);
	if (pipe2(ends, O_NONBLOCK | O_CLOEXEC)) {
		error = -errno;
		cq_destroy(cq);
		return no_descriptor(error);
	}
	for (int i = 0; i < 2; i++)
		cq->bell[i] = open_fd(ends[i]);
	*created = cq;
	return 0;
}

static void complete(struct shunt_hca_work_qp *qp, struct shunt_wc wc)
{
	struct shunt_hca_cq *cq = qp->attr.send_cq;

	insist(cq->count < cq->depth);
	wc.qp_user = qp->attr.user;
	cq->entries[(cq->first + cq->count++) % cq->depth] = wc;
}

static char *reach_local(const struct shunt_hca_work_qp *qp, const struct shunt_sge *sge,
			 uint32_t access)
{
	char *view = mr_reach((struct mr *)(uintptr_t)sge->lkey, qp->own.device, sge->lkey,
			      (uintptr_t)sge->address, sge->length, access);

	insist(view);
	return view;
}

/* All that has landed takes its receive at once, as it would have on a NIC. */
static void take_arrivals(struct shunt_hca_work_qp *qp)
{
	struct shunt_hca_srq *queue = qp->receives;
	struct inbox *inbox = qp->inbox;

	while (!qp->status && inbox->taken != load_acquire(&inbox->written)) {
		__auto_type slot = &inbox->slots[inbox->taken % INBOX_SLOTS];
		__auto_type receive = &queue->receives[queue->first++ % queue->depth];

		insist(queue->count && slot->length <= receive->sge.length);
		queue->count--;
		memcpy(reach_local(qp, &receive->sge, SHUNT_ACCESS_LOCAL_WRITE), slot->bytes,
		       slot->length);
		complete(qp, (struct shunt_wc){ .id = receive->id,
						.length = slot->length,
						.opcode = SHUNT_WR_RECV,
						.flags = SHUNT_WC_IMM,
						.imm = slot->imm });
		store_release(&inbox->taken, inbox->taken + 1);
	}
}

static bool peer_answers(const struct shunt_hca_work_qp *qp)
{
	return qp->outbox && load_acquire(&qp->outbox->is_open) && !fakenic_controls.is_unplugged &&
	       !(fakenic_controls.cut & (1u << qp->own.device | 1u << qp->remote.device));
}

static bool breaks_now(void)
{
	uint64_t *seed = &fakenic_controls.seed;

	if (!fakenic_controls.break_one_in)
		return false;
	*seed = *seed * 6364136223846793005ull + 1442695040888963407ull;
	if ((*seed >> 33) % (2ull * fakenic_controls.break_one_in))
		return false;
	count_up(breaks, 1);
	return true;
}

/* A request that is lost, or whose acknowledgement is, takes the QP with it. */
static int carry_out(struct shunt_hca_work_qp *qp, const struct request *request,
		     int (*act)(struct shunt_hca_work_qp *qp, const struct request *request))
{
	uint64_t too_long = fakenic_controls.break_from_length ?: UINT64_MAX;
	int status = SHUNT_WC_PEER_GONE;

	if (!qp->is_severed && request->sge.length < too_long && !breaks_now())
		status = act(qp, request);
	if (!status)
		count_up(moved_bytes[qp->own.device], request->sge.length);
	if (!status && breaks_now())
		status = SHUNT_WC_PEER_GONE;
	qp->is_severed |= status == SHUNT_WC_PEER_GONE;
	return status;
}

static bool copy_in(int pid, void *to, uint64_t from, size_t length)
{
	struct iovec local = { to, length }, remote = { (void *)(uintptr_t)from, length };

	return process_vm_readv(pid, &local, 1, &remote, 1, 0) == (ssize_t)length;
}

static bool read_in_packets(int pid, char *to, const char *from, size_t length)
{
	char packet[65536];

	for (size_t done = 0, part; done < length; done += part) {
		part = length - done < sizeof(packet) ? length - done : sizeof(packet);
		if (!copy_in(pid, packet, (uintptr_t)from + done, part))
			return false;
		dma_write(to + done, packet, part);
	}
	return true;
}

static int do_rdma(struct shunt_hca_work_qp *qp, const struct request *request)
{
	bool is_read = request->wr.opcode == SHUNT_WR_READ;
	struct iovec local = { reach_local(qp, &request->sge,
					   is_read ? SHUNT_ACCESS_LOCAL_WRITE : 0),
			       request->sge.length };
	struct iovec remote = { .iov_len = local.iov_len };
	bool has_moved;
	struct mr mr;

	if (!peer_answers(qp) || !copy_in(qp->remote.pid, &mr, request->wr.rkey, sizeof(mr)))
		return -EINPROGRESS;
	remote.iov_base = mr_reach(&mr, qp->remote.device, request->wr.rkey, request->wr.remote,
				   local.iov_len,
				   is_read ? SHUNT_ACCESS_REMOTE_READ : SHUNT_ACCESS_REMOTE_WRITE);
	if (!remote.iov_base)
		return peer_answers(qp) ? SHUNT_WC_REMOTE_ACCESS : -EINPROGRESS;
	if (is_read)
		has_moved = read_in_packets(qp->remote.pid, local.iov_base, remote.iov_base,
					    local.iov_len);
	else
		has_moved = process_vm_writev(qp->remote.pid, &local, 1, &remote, 1, 0) ==
			    (ssize_t)local.iov_len;
	return has_moved && peer_answers(qp) ? SHUNT_WC_SUCCESS : -EINPROGRESS;
}

static bool is_rdma(const struct shunt_send_wr *wr)
{
	return wr->opcode == SHUNT_WR_READ || (wr->opcode == SHUNT_WR_WRITE && wr->nr_sges);
}

static int qp_abort(struct shunt_hca_work_qp *qp)
{
	store_release(&qp->inbox->is_open, 0);
	take_arrivals(qp);
	qp->status = qp->status && qp->status != -ENOTCONN ? qp->status : -ECANCELED;
	return 0;
}

/* One RDMA a turn, so that a long one is seen to be under way. */
static void finish_requests(struct shunt_hca_work_qp *qp)
{
	bool has_moved = false;

	while (qp->finished != qp->posted) {
		struct request *request = &qp->requests[qp->finished % MAX_SEND_DEPTH];

		if (qp->status) {
			request->status = SHUNT_WC_FLUSHED;
		} else if (is_rdma(&request->wr) && !has_moved) {
			request->status = carry_out(qp, request, do_rdma);
			has_moved = true;
		}
		if (request->status == -EINPROGRESS && fakenic_controls.is_out_of_retries &&
		    (!is_rdma(&request->wr) || !peer_answers(qp)))
			request->status = SHUNT_WC_PEER_GONE;
		if (request->status == -EINPROGRESS)
			return;
		qp->finished++;
		if (request->status)
			qp_abort(qp);
		if (request->status || request->wr.flags & SHUNT_SEND_SIGNALED) {
			complete(qp, (struct shunt_wc){ .id = request->wr.id,
							.status = request->status,
							.opcode = request->wr.opcode });
			qp->retired = qp->finished;
		}
	}
}

static void advance(struct shunt_hca_cq *cq)
{
	struct shunt_hca_work_qp *qp;

	list_for_each_entry(qp, &cq->qps, link) {
		take_arrivals(qp);
		finish_requests(qp);
	}
}

static int cq_poll(struct shunt_hca_cq *cq, struct shunt_wc *wc, int max)
{
	int count = 0;

	advance(cq);
	for (; count < max && cq->count; cq->count--) {
		wc[count++] = cq->entries[cq->first];
		cq->first = (cq->first + 1) % cq->depth;
	}
	return count;
}

static int cq_fd(struct shunt_hca_cq *cq)
{
	return cq->bell[0];
}

static int cq_arm(struct shunt_hca_cq *cq)
{
	struct shunt_hca_work_qp *qp;
	char rings[256];

	while (read(cq->bell[0], rings, sizeof(rings)) > 0)
		;
	list_for_each_entry(qp, &cq->qps, link)
		WRITE_ONCE(qp->inbox->is_armed, 1);
	/* Pairs with the barrier in do_send(). */
	smp_mb();
	advance(cq);
	return cq->count ? -EBUSY : 0;
}

static struct shunt_hca_srq *make_receive_queue(uint32_t depth)
{
	struct shunt_hca_srq *queue = malloc(sizeof(*queue) + depth * sizeof(queue->receives[0]));

	insist(queue);
	*queue = (struct shunt_hca_srq){ .depth = depth };
	return queue;
}

static int srq_create(struct shunt_hca_pd *pd, uint32_t depth, uint32_t max_sge,
		      struct shunt_hca_srq **srq)
{
	if (fakenic_controls.lacks_srq)
		return services->fail(-EOPNOTSUPP, "this device has no SRQ");
	*srq = make_receive_queue(depth);
	return 0;
}

static void srq_destroy(struct shunt_hca_srq *srq)
{
	free(srq);
}

static int post_srq_recv(struct shunt_hca_srq *queue, const struct shunt_recv_wr *wr,
			 const struct shunt_recv_wr **bad)
{
	__auto_type receive = &queue->receives[(queue->first + queue->count++) % queue->depth];

	insist(queue->count <= queue->depth && !wr->next && wr->nr_sges == 1);
	receive->id = wr->id;
	receive->sge = wr->sges[0];
	return 0;
}

static int post_recv(struct shunt_hca_work_qp *qp, const struct shunt_recv_wr *wr,
		     const struct shunt_recv_wr **bad)
{
	return post_srq_recv(qp->receives, wr, bad);
}

static int qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
		     struct shunt_hca_work_qp **created)
{
	int fd = services->local->memory_create("fakenic", sizeof(struct inbox));
	struct shunt_hca_work_qp *qp;

	if (fd < 0)
		return fd;
	qp = calloc(1, sizeof(*qp));
	insist(qp && attr->send_cq == attr->recv_cq && attr->send_depth <= MAX_SEND_DEPTH);
	insist(!services->local->memory_map(fd, sizeof(struct inbox), (void **)&qp->inbox));
	insist(!services->random(&qp->inbox->cookie, sizeof(qp->inbox->cookie)));
	qp->attr = *attr;
	qp->own = (struct address){ getpid(), fd, attr->send_cq->bell[1],
				    ((struct shunt_hca *)pd)->number, qp->inbox->cookie };
	qp->receives = attr->srq ?: make_receive_queue(attr->recv_depth);
	qp->remote_bell = -1;
	qp->status = -ENOTCONN;
	list_add_tail(&qp->link, &attr->send_cq->qps);
	*created = qp;
	return 0;
}

static void qp_destroy(struct shunt_hca_work_qp *qp)
{
	struct shunt_hca_cq *cq = qp->attr.send_cq;
	uint32_t count = cq->count;

	qp_abort(qp);
	cq->count = 0;
	for (uint32_t i = 0; i < count; i++) {
		struct shunt_wc wc = cq->entries[(cq->first + i) % cq->depth];

		if (wc.qp_user != qp->attr.user)
			cq->entries[(cq->first + cq->count++) % cq->depth] = wc;
	}
	if (!qp->attr.srq)
		free(qp->receives);
	if (qp->outbox)
		munmap(qp->outbox, sizeof(struct inbox));
	munmap(qp->inbox, sizeof(struct inbox));
	services->fd_close(qp->own.inbox);
	services->fd_close(qp->remote_bell);
	list_del(&qp->link);
	free(qp);
}

static void qp_address(struct shunt_hca_work_qp *qp, struct shunt_qp_address *address)
{
	memcpy(address->bytes, &qp->own, sizeof(qp->own));
}

/* It succeeds even if the peer has gone. */
static int qp_connect(struct shunt_hca_work_qp *qp, const struct shunt_qp_address *address)
{
	void *outbox = NULL;
	int fd;

	memcpy(&qp->remote, address->bytes, sizeof(qp->remote));
	fd = open_remote(qp->remote.pid, qp->remote.inbox);
	if (fd >= 0 && !services->local->memory_map(fd, sizeof(struct inbox), &outbox)) {
		if (((struct inbox *)outbox)->cookie == qp->remote.cookie)
			qp->outbox = outbox;
		else
			munmap(outbox, sizeof(struct inbox));
	}
	services->fd_close(fd);
	if (qp->outbox)
		qp->remote_bell = open_remote(qp->remote.pid, qp->remote.bell);
	if (fd == -EMFILE || qp->remote_bell == -EMFILE)
		return no_descriptor(-EMFILE);
	qp->status = 0;
	store_release(&qp->inbox->is_open, 1);
	return 0;
}

static int qp_status(struct shunt_hca_work_qp *qp)
{
	return qp->status;
}

/* What is lost is not sent again: an unconnected peer stands for one that stays so too long. */
static int do_send(struct shunt_hca_work_qp *qp, const struct request *request)
{
	bool is_inline = request->wr.flags & SHUNT_SEND_INLINE;
	const struct shunt_sge *sge = &request->sge;
	struct inbox *outbox = qp->outbox;

	insist(sge->length <= (is_inline ? qp->attr.max_inline : MAX_SEND_BYTES));
	count_up(sends, 1);
	count_up(inline_sends, is_inline);
	count_up(signalled_sends, !!(request->wr.flags & SHUNT_SEND_SIGNALED));
	qp->has_lost_send |= !peer_answers(qp);
	if (qp->has_lost_send)
		return -EINPROGRESS;
	insist(outbox->written - load_acquire(&outbox->taken) < INBOX_SLOTS);
	__auto_type slot = &outbox->slots[outbox->written % INBOX_SLOTS];

	slot->length = sge->length;
	slot->imm = request->wr.imm;
	if (sge->length)
		memcpy(slot->bytes, is_inline ? sge->address : reach_local(qp, sge, 0),
		       sge->length);
	store_release(&outbox->written, outbox->written + 1);
	smp_mb();
	if (__atomic_exchange_n(&outbox->is_armed, 0, __ATOMIC_RELAXED))
		(void)!write(qp->remote_bell, "", 1);
	return SHUNT_WC_SUCCESS;
}

static int post_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
		     const struct shunt_send_wr **bad)
{
	struct request *request = &qp->requests[qp->posted++ % MAX_SEND_DEPTH];

	insist(qp->status != -ENOTCONN && qp->posted - qp->retired <= qp->attr.send_depth);
	insist(!wr->next && wr->nr_sges <= 1);
	*request = (struct request){ .wr = *wr, .status = -EINPROGRESS };
	if (wr->nr_sges)
		request->sge = wr->sges[0];
	if (qp->status)
		return 0;
	if (wr->opcode == SHUNT_WR_SEND_IMM)
		request->status = carry_out(qp, request, do_send);
	else if (wr->opcode == SHUNT_WR_WRITE && !wr->nr_sges)
		request->status = peer_answers(qp) ? SHUNT_WC_SUCCESS : -EINPROGRESS;
	else
		insist(is_rdma(wr));
	if (wr->flags & SHUNT_SEND_SIGNALED && peer_answers(qp) &&
	    __atomic_exchange_n(&qp->inbox->is_armed, 0, __ATOMIC_RELAXED))
		(void)!write(qp->attr.send_cq->bell[1], "", 1);
	return 0;
}

const struct shunt_work_ops fakenic_work = {
	.size = sizeof(fakenic_work),
	.cq_create = cq_create,
	.cq_destroy = cq_destroy,
	.cq_poll = cq_poll,
	.cq_fd = cq_fd,
	.cq_arm = cq_arm,
	.qp_create = qp_create,
	.qp_destroy = qp_destroy,
	.post_send = post_send,
	.post_recv = post_recv,
	.qp_address = qp_address,
	.qp_connect = qp_connect,
	.qp_status = qp_status,
	.qp_abort = qp_abort,
	.srq_create = srq_create,
	.srq_destroy = srq_destroy,
	.post_srq_recv = post_srq_recv,
};
