// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Messages over work requests: a worker's queues and pinned buffers, and the QPs' shares of them.
 */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

#include "hca/common/wr.h"
#include "util/clock.h"
#include "util/fork.h"

#define CHUNK_BYTES (WR_CHUNK_BUFFERS * WR_BUFFER_BYTES)
/* A NIC pins its queues too: 64 bytes for each entry of a CQ, whose size it rounds up. */
#define CQ_DEPTH 8191
#define SIGNALLED_SHARE 8
#define MAX_SENDS 64
#define MAX_LENT 128
/* A new QP is lent this part of what is left, so that a first burst need not wait. */
#define FIRST_LOAN_SHARE 4

static void destroy_chunk(struct wr_worker *worker, struct wr_chunk *chunk)
{
	worker->device->plugin->mr_deregister(chunk->mr);
	munmap(chunk->buffers[0].bytes, CHUNK_BYTES);
	list_del(&chunk->link);
	free(chunk);
}

static int register_chunk(struct wr_worker *worker, struct wr_chunk *chunk)
{
	struct shunt_hca_mr_attr attr = {
		.length = CHUNK_BYTES,
		.access = SHUNT_ACCESS_LOCAL_WRITE,
		.fd = -1,
	};
	int error;

	attr.address =
		mmap(NULL, CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (attr.address == MAP_FAILED)
		return fail_errno("cannot map %llu bytes for messages", CHUNK_BYTES);
	/* Before Linux 5.12, a write after fork() would part us from the pinned pages. */
	madvise(attr.address, CHUNK_BYTES, MADV_DONTFORK);
	error = worker->device->plugin->mr_register(worker->pool.pd, &attr, &chunk->mr);
	if (error) {
		munmap(attr.address, CHUNK_BYTES);
		return error;
	}
	for (size_t i = 0; i < WR_CHUNK_BUFFERS; i++)
		chunk->buffers[i] = (struct wr_buffer){
			.bytes = (char *)attr.address + i * WR_BUFFER_BYTES,
			.lkey = chunk->mr->lkey,
		};
	return 0;
}

static int create_chunk(struct wr_worker *worker, struct wr_chunk **created)
{
	struct wr_chunk *chunk = malloc(sizeof(*chunk));
	int error = chunk ? register_chunk(worker, chunk) : fail(-ENOMEM, "no memory for buffers");

	if (error) {
		free(chunk);
		return error;
	}
	list_add_tail(&chunk->link, &worker->pool.chunks);
	*created = chunk;
	return 0;
}

static int add_sends(struct wr_worker *worker)
{
	struct wr_chunk *chunk;
	int error = create_chunk(worker, &chunk);

	if (error)
		return error;
	for (int i = 0; i < WR_CHUNK_BUFFERS; i++)
		list_add_tail(&chunk->buffers[i].link, &worker->pool.free_sends);
	worker->pool.nr_sends += WR_CHUNK_BUFFERS;
	return 0;
}

bool wr_has_send_buffer(struct wr_worker *worker)
{
	struct wr_pool *pool = &worker->pool;

	if (list_empty(&pool->free_sends) && pool->nr_sends < pool->max_sends && add_sends(worker))
		pool->max_sends = pool->nr_sends;
	return !list_empty(&pool->free_sends);
}

static int post_receive(struct wr_qp *qp, struct wr_buffer *buffer)
{
	struct shunt_sge sge = { buffer->bytes, WR_BUFFER_BYTES, buffer->lkey };
	struct shunt_recv_wr wr = { .id = (uintptr_t)buffer, .sges = &sge, .nr_sges = 1 };
	const struct shunt_work_ops *work = wr_work(qp->worker);
	struct shunt_hca_srq *srq = qp->worker->pool.srq;
	const struct shunt_recv_wr *bad;

	if (srq)
		return work->post_srq_recv(srq, &wr, &bad);
	return qp->error ? 0 : work->post_recv(qp->qp, &wr, &bad);
}

void wr_repost(struct wr_qp *qp, struct wr_buffer *buffer)
{
	int error = post_receive(qp, buffer);

	if (unlikely(error))
		wr_qp_break(qp, -EIO, shunt_last_error());
}

static int post_chunk(struct wr_qp *qp, struct wr_chunk *chunk)
{
	int error = 0;

	for (int i = 0; !error && i < WR_CHUNK_BUFFERS; i++)
		error = post_receive(qp, &chunk->buffers[i]);
	return error;
}

/* Keeps `count` more of the SRQ's buffers for the QP. */
static int promise(struct wr_qp *qp, uint32_t count)
{
	struct wr_pool *pool = &qp->worker->pool;

	while (pool->promised + count > pool->nr_receives) {
		struct wr_chunk *chunk;
		int error;

		if (pool->nr_receives + WR_CHUNK_BUFFERS > pool->max_receives)
			return fail(
				-ENOSPC,
				"its %u receives are all kept for other peers; use more workers",
				pool->nr_receives);
		error = create_chunk(qp->worker, &chunk) ?: post_chunk(qp, chunk);
		if (error)
			return error;
		pool->nr_receives += WR_CHUNK_BUFFERS;
	}
	pool->promised += count;
	qp->window += count;
	return 0;
}

static void lend(struct wr_qp *qp, uint32_t count)
{
	struct wr_pool *pool = &qp->worker->pool;

	if (count && promise(qp, count)) {
		/* No more can be pinned, so from now on the QPs share what there is. */
		count = min_u64(count, pool->nr_receives - pool->promised);
		pool->max_lent = pool->lent + count;
		promise(qp, count);
	}
	if (!count)
		return;
	pool->lent += count;
	qp->owed += count;
	list_move_tail(&qp->in_borrowers, &pool->borrowers);
}

static int open_fixed_window(struct wr_qp *qp)
{
	struct wr_pool *pool = &qp->worker->pool;
	int error;

	if (pool->promised + WR_CHUNK_BUFFERS > pool->max_receives)
		return fail(-ENOSPC, "its CQ has room for only %u peers; use more workers",
			    pool->promised / WR_CHUNK_BUFFERS);
	error = create_chunk(qp->worker, &qp->own_chunk) ?: post_chunk(qp, qp->own_chunk);
	if (error)
		return error;
	pool->promised += WR_CHUNK_BUFFERS;
	qp->window = WR_CHUNK_BUFFERS;
	qp->owed = qp->window - WR_MIN_WINDOW;
	return 0;
}

int wr_window_open(struct wr_qp *qp)
{
	struct wr_pool *pool = &qp->worker->pool;
	int error;

	if (!pool->srq)
		return open_fixed_window(qp);
	error = promise(qp, WR_MIN_WINDOW);
	if (!error)
		lend(qp, (pool->max_lent - pool->lent) / FIRST_LOAN_SHARE);
	return error;
}

void wr_window_close(struct wr_qp *qp)
{
	struct wr_pool *pool = &qp->worker->pool;

	if (qp->own_chunk)
		destroy_chunk(qp->worker, qp->own_chunk);
	else if (qp->window)
		wr_window_shrink(qp, qp->window - WR_MIN_WINDOW);
	pool->promised -= qp->window;
}

/* Once a scheduler tick at most, so that busy QPs do not keep taking from each other. */
static void recall_a_loan(struct wr_qp *needy)
{
	struct wr_pool *pool = &needy->worker->pool;
	struct wr_qp *borrower = list_first_entry(&pool->borrowers, struct wr_qp, in_borrowers);
	uint64_t now = clock_coarse_ns();

	if (list_empty(&pool->borrowers) || now == pool->recalled_at)
		return;
	pool->recalled_at = now;
	list_move_tail(&borrower->in_borrowers, &pool->borrowers);
	if (borrower == needy)
		return;
	borrower->must_recall = true;
	wr_catch_up(borrower);
}

void wr_window_grow(struct wr_qp *qp)
{
	struct wr_pool *pool = &qp->worker->pool;
	uint32_t wanted = min_u64(qp->window, WR_MAX_WINDOW - qp->window);

	if (!pool->srq || !wanted)
		return;
	if (pool->lent < pool->max_lent)
		lend(qp, min_u64(wanted, pool->max_lent - pool->lent));
	else
		recall_a_loan(qp);
}

void wr_window_shrink(struct wr_qp *qp, uint32_t count)
{
	struct wr_pool *pool = &qp->worker->pool;

	qp->window -= count;
	pool->promised -= count;
	pool->lent -= count;
	if (qp->window == WR_MIN_WINDOW)
		list_del_init(&qp->in_borrowers);
}

/* Edge-triggered, since only arming the CQ clears its descriptor, and that asks for interrupts. */
static int watch(struct wr_worker *worker, int fd)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };

	if (fd < 0)
		return fd;
	return epoll_ctl(worker->epoll, EPOLL_CTL_ADD, fd, &event) ?
		       fail_errno("cannot watch a descriptor") :
		       0;
}

/* Under the device's lock. */
static int create_queues(struct wr_worker *worker)
{
	const struct shunt_work_ops *work = wr_work(worker);
	const struct shunt_device_info *info = worker->device->info;
	uint32_t depth = min_u64(CQ_DEPTH, info->max_cq_depth);
	struct wr_pool *pool = &worker->pool;
	int error = work->cq_create(worker->device->hca, depth, &pool->cq);

	if (error)
		return error;
	pool->max_signalled = depth / SIGNALLED_SHARE;
	pool->max_receives = depth - pool->max_signalled;
	error = watch(worker, work->cq_fd(pool->cq));
	if (error || !work->srq_create)
		return error;
	error = work->srq_create(pool->pd, min_u64(pool->max_receives, info->max_qp_depth), 1,
				 &pool->srq);
	if (!error)
		pool->max_receives = min_u64(pool->max_receives, info->max_qp_depth);
	/* One plug-in may have devices with and without. */
	return error == -EOPNOTSUPP ? 0 : error;
}

int wr_pool_create(struct wr_worker *worker, struct shunt_hca_pd *pd)
{
	struct wr_pool *pool = &worker->pool;
	int error;

	*pool = (struct wr_pool){ .pd = pd, .max_sends = MAX_SENDS, .max_lent = MAX_LENT };
	list_init(&pool->chunks);
	list_init(&pool->free_sends);
	list_init(&pool->borrowers);
	pool->timer = fd_open(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
	if (pool->timer < 0)
		return fail(pool->timer, "cannot make a timer: %s", error_describe(pool->timer));
	wr_locked(worker, error = create_queues(worker));
	return error ?: watch(worker, pool->timer) ?: add_sends(worker);
}

static void destroy_queues(struct wr_worker *worker)
{
	const struct shunt_work_ops *work = wr_work(worker);
	struct wr_pool *pool = &worker->pool;

	if (pool->srq)
		work->srq_destroy(pool->srq);
	if (pool->cq) {
		/* Closing is not enough while a child of fork() has the descriptor too. */
		epoll_ctl(worker->epoll, EPOLL_CTL_DEL, work->cq_fd(pool->cq), NULL);
		work->cq_destroy(pool->cq);
	}
}

void wr_pool_destroy(struct wr_worker *worker)
{
	struct wr_pool *pool = &worker->pool;
	struct wr_chunk *chunk, *next;

	wr_locked(worker, destroy_queues(worker));
	list_for_each_entry_safe(chunk, next, &pool->chunks, link)
		destroy_chunk(worker, chunk);
	fd_close(pool->timer);
	*pool = (struct wr_pool){};
}
