// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Messages over work requests: a QP's creation, its greeting and its end.
 *
 * A send to a QP that is not connected yet runs out of retries, and its process may not get round
 * to connecting for minutes. So an end that connects before it gives out its address keeps silent
 * until it is greeted. The greeting's completion shows that the peer's device can be reached.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/timerfd.h>

#include "hca/common/wr.h"
#include "util/clock.h"

#define GREETING_TIMEOUT_MS 5000

static uint32_t first_active_port(const struct wr_device *device)
{
	for (uint32_t port = 0; device->work.port_query && port < device->info->ports; port++) {
		struct shunt_port_info info = { .size = sizeof(info) };

		if (!device->work.port_query(device->hca, port, &info) &&
		    info.state == SHUNT_PORT_ACTIVE)
			return port;
	}
	return 0;
}

/* Under the device's lock. */
static int create_queue(struct wr_qp *qp)
{
	struct wr_worker *worker = qp->worker;
	struct shunt_hca_qp_attr attr = {
		.send_cq = worker->pool.cq,
		.recv_cq = worker->pool.cq,
		.srq = worker->pool.srq,
		.user = qp,
		.send_depth = WR_SEND_DEPTH,
		.recv_depth = WR_CHUNK_BUFFERS,
		.max_send_sge = 1,
		.max_recv_sge = 1,
		.max_inline = worker->max_inline,
		.port = first_active_port(worker->device),
	};

	return wr_work(worker)->qp_create(worker->pool.pd, &attr, &qp->qp);
}

static int try_to_create(struct wr_worker *worker, struct shunt_hca_pd *pd,
			 struct shunt_hca_qp **created)
{
	struct wr_qp *qp = malloc(sizeof(*qp));
	char why[ERROR_TEXT_BYTES];
	int error;

	if (!qp)
		return fail(-ENOMEM, "no memory for a QP");
	*qp = (struct wr_qp){
		.base = { .status = -EINPROGRESS, .max_message = WR_BUFFER_BYTES },
		.worker = worker,
		.credits = WR_MIN_WINDOW,
		.granted = WR_MIN_WINDOW,
	};
	list_init(&qp->arrivals);
	list_init(&qp->sending);
	list_init(&qp->in_ready);
	list_init(&qp->in_greeting);
	list_init(&qp->in_borrowers);
	list_init(&qp->in_held_up);
	error = list_empty(&worker->qps) ? wr_pool_create(worker, pd) : 0;
	list_add_tail(&qp->in_worker, &worker->qps);
	if (!error)
		wr_locked(worker, error = create_queue(qp));
	error = error ?: wr_window_open(qp);
	if (!error) {
		*created = &qp->base;
		return 0;
	}
	snprintf(why, sizeof(why), "%s", shunt_last_error());
	wr_qp_destroy(&qp->base);
	return fail(error, "cannot make a QP on %s: %s", worker->device->info->name, why);
}

int wr_qp_create(struct shunt_hca_worker *handle, struct shunt_hca_pd *pd,
		 struct shunt_hca_qp **created)
{
	struct wr_worker *worker = (struct wr_worker *)handle;
	const struct wr_reclaimer *reclaimer = &worker->device->reclaimer;
	int error = try_to_create(worker, pd, created);

	if (error == -ENOMEM && reclaimer->reclaim(reclaimer->arg))
		error = try_to_create(worker, pd, created);
	return error;
}

/* Nothing reads its send buffers any more, nor does a completion of its sends matter. */
static void stop(struct wr_qp *qp, int error)
{
	struct wr_worker *worker = qp->worker;

	qp->error = error;
	wr_locked(worker, wr_work(worker)->qp_abort(qp->qp));
	list_splice_tail_init(&qp->sending, &worker->pool.free_sends);
	worker->pool.nr_signalled -= qp->nr_signalled;
	qp->nr_signalled = 0;
	worker->has_room |= worker->is_blocked;
	list_del_init(&qp->in_held_up);
	wr_greeting_done(qp);
}

void wr_qp_destroy(struct shunt_hca_qp *base)
{
	struct wr_qp *qp = wr_qp_of(base);
	struct wr_worker *worker = qp->worker;
	struct wr_buffer *buffer, *next;

	if (qp->qp) {
		if (!qp->error)
			stop(qp, -ECANCELED);
		/* Its completions hold buffers that the SRQ must get back. */
		while (wr_reap(worker))
			;
		list_for_each_entry_safe(buffer, next, &qp->arrivals, link)
			wr_repost(qp, buffer);
		wr_locked(worker, wr_work(worker)->qp_destroy(qp->qp));
	}
	wr_window_close(qp);
	list_del(&qp->in_ready);
	list_del(&qp->in_worker);
	free(qp);
	if (list_empty(&worker->qps))
		wr_pool_destroy(worker);
}

void wr_qp_break(struct wr_qp *qp, int error, const char *why)
{
	if (qp->error)
		return;
	log_info("a QP on %s has failed: %s", qp->worker->device->info->name, why);
	stop(qp, error);
	wr_end_reads(qp);
	if (list_empty(&qp->arrivals))
		qp->base.status = error;
	wr_tell_news(qp);
}

void wr_qp_fail_by(struct wr_qp *qp, const struct shunt_wc *wc)
{
	int error = wc->status == SHUNT_WC_REMOTE_ACCESS ? -EACCES : -EIO;

	if (qp->error)
		return;
	/* A flushed receive may overtake the completion that tells why. */
	if (wc->status == SHUNT_WC_FLUSHED)
		wr_locked(qp->worker, error = wr_work(qp->worker)->qp_status(qp->qp));
	if (wc->status == SHUNT_WC_PEER_GONE || error == -ECONNRESET)
		error = qp->base.status == -EINPROGRESS ? -EHOSTUNREACH : -ECONNRESET;
	wr_qp_break(qp, error && error != -EINPROGRESS ? error : -EIO,
		    shunt_wc_status_name(wc->status));
}

void wr_qp_address(struct shunt_hca_qp *base, struct shunt_qp_address *address)
{
	struct wr_qp *qp = wr_qp_of(base);

	qp->gave_address = true;
	*address = (struct shunt_qp_address){};
	wr_locked(qp->worker, wr_work(qp->worker)->qp_address(qp->qp, address));
}

static struct wr_qp *oldest_greeter(struct wr_worker *worker)
{
	return list_empty(&worker->greeting) ?
		       NULL :
		       list_first_entry(&worker->greeting, struct wr_qp, in_greeting);
}

static void set_timer(struct wr_worker *worker)
{
	uint64_t at = oldest_greeter(worker) ? oldest_greeter(worker)->greeting_deadline : 0;
	struct itimerspec time = { .it_value = { (time_t)(at / NS_PER_S), (long)(at % NS_PER_S) } };

	timerfd_settime(worker->pool.timer, TFD_TIMER_ABSTIME, &time, NULL);
}

int wr_qp_connect(struct shunt_hca_qp *base, const struct shunt_qp_address *address)
{
	struct wr_qp *qp = wr_qp_of(base);
	struct wr_worker *worker = qp->worker;
	int error;

	wr_locked(worker, error = wr_work(worker)->qp_connect(qp->qp, address));
	if (error || !qp->gave_address)
		return error;
	qp->greeting_deadline = deadline_after(clock_ns(), GREETING_TIMEOUT_MS);
	list_add_tail(&qp->in_greeting, &worker->greeting);
	set_timer(worker);
	wr_greet(qp);
	return 0;
}

void wr_greeting_done(struct wr_qp *qp)
{
	if (list_empty(&qp->in_greeting))
		return;
	list_del_init(&qp->in_greeting);
	set_timer(qp->worker);
}

void wr_greetings_expire(struct wr_worker *worker)
{
	uint64_t now = clock_ns();
	struct wr_qp *qp;

	if (oldest_greeter(worker))
		wr_reap(worker);
	while ((qp = oldest_greeter(worker)) && qp->greeting_deadline <= now)
		wr_qp_break(qp, -EHOSTUNREACH, "the peer's device did not answer in time");
}
