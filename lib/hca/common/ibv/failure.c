// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Broken QPs: the events that tell of them, stopping them, and flushing their work. */
#include <poll.h>
#include <sched.h>

#include "hca/common/ibv/queues.h"
#include "util/clock.h"

/* Both take system calls, which a caller that spins must not make at every turn. */
#define EVENTS_PERIOD_NS (20 * NS_PER_MS)
#define QUERY_PERIOD_NS (20 * NS_PER_MS)
#define SELF_STOP_NS (100 * NS_PER_MS)
/* Not every device tells when a QP has left its SRQ. */
#define LEAVE_SRQ_MS 2

static void alert(struct shunt_hca_cq *cq)
{
	if (READ_ONCE(cq->alerted))
		return;
	WRITE_ONCE(cq->alerted, true);
	cq_wake(cq);
}

void qp_break(struct shunt_hca_work_qp *qp, int error, const char *cause)
{
	lock_device(qp->hca);

	if (!qp->cause) {
		qp->error = error;
		qp->cause = cause;
	}
	if (qp->doomed)
		return;
	qp->doomed = true;
	list_add_tail(&qp->failing, &qp->hca->failing);
	alert(qp->sends.cq);
	alert(qp->recvs.cq);
}

static bool uses(const struct shunt_hca_work_qp *qp, const void *cq_or_srq)
{
	return cq_or_srq == qp->sends.cq || cq_or_srq == qp->recvs.cq || cq_or_srq == qp->srq;
}

/* With NULL, breaks every QP. */
static void break_users(struct shunt_hca *hca, const void *cq_or_srq, int error, const char *cause)
{
	struct shunt_hca_work_qp *qp;

	list_for_each_entry(qp, &hca->qps, on_device)
		if (!cq_or_srq || uses(qp, cq_or_srq))
			qp_break(qp, error, cause);
}

void cq_overrun(struct shunt_hca_cq *cq)
{
	lock_device(cq->hca);

	if (READ_ONCE(cq->overrun))
		return;
	WRITE_ONCE(cq->overrun, true);
	break_users(cq->hca, cq, -EOVERFLOW, "its CQ has overrun");
	alert(cq);
}

static void handle_event(struct nic *nic, const struct ibv_async_event *event)
{
	struct shunt_hca *hca = container_of(nic, struct shunt_hca, nic);
	const char *what = ibv_event_type_str(event->event_type);
	struct shunt_hca_work_qp *qp;

	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		qp_break(event->element.qp->qp_context, -EIO, what);
		break;
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		qp = event->element.qp->qp_context;
		qp->left_srq = true;
		qp_break(qp, -EIO, NULL);
		break;
	case IBV_EVENT_CQ_ERR:
		cq_overrun(event->element.cq->cq_context);
		break;
	case IBV_EVENT_SRQ_ERR:
		break_users(hca, event->element.srq->srq_context, -EIO, what);
		break;
	case IBV_EVENT_DEVICE_FATAL:
		services->log(SHUNT_LOG_WARN, "%s has failed, or was removed", nic->info->name);
		nic->port_is_stale = true;
		break_users(hca, NULL, -ENODEV, "its device has failed, or was removed");
		break;
	default:
		break;
	}
}

/* A device may complete a bad receive before it has told the peer, which stopping it would cut. */
static void await_self_stop(struct shunt_hca_work_qp *qp)
{
	uint64_t deadline = clock_ns() + SELF_STOP_NS;

	while (!nic_qp_has_failed(qp->qp) && clock_ns() < deadline)
		sched_yield();
}

/* A shared receive that was being filled comes back only as the device's own completion. */
static void await_leaving_srq(struct shunt_hca_work_qp *qp)
{
	struct nic *nic = &qp->hca->nic;
	struct pollfd events = { .fd = nic->context->async_fd, .events = POLLIN };
	uint64_t deadline = deadline_after(clock_ns(), LEAVE_SRQ_MS);

	while (!qp->left_srq && clock_ns() < deadline)
		if (poll(&events, 1, LEAVE_SRQ_MS) > 0)
			nic_read_events(nic, handle_event);
}

static void drain_cqs(struct shunt_hca_work_qp *qp)
{
	cq_drain(qp->sends.cq);
	if (qp->recvs.cq != qp->sends.cq)
		cq_drain(qp->recvs.cq);
}

void qp_stop(struct shunt_hca_work_qp *qp)
{
	qp->doomed = qp->broken = true;
	if (qp->stopped_itself)
		await_self_stop(qp);
	nic_qp_set_state(qp->qp, IBV_QPS_ERR);
	if (qp->srq && qp->connected)
		await_leaving_srq(qp);
	/* Only a reset waits for work in flight, but some providers drop completions at it. */
	drain_cqs(qp);
	nic_qp_set_state(qp->qp, IBV_QPS_RESET);
	drain_cqs(qp);
}

static struct shunt_hca_work_qp *next_failing(struct shunt_hca_cq *cq)
{
	struct shunt_hca_work_qp *qp;

	list_for_each_entry(qp, &cq->hca->failing, failing)
		if (uses(qp, cq))
			return qp;
	return NULL;
}

void flush_failing(struct shunt_hca_cq *cq)
{
	struct shunt_hca_work_qp *qp;
	lock_device(cq->hca);

	while ((qp = next_failing(cq))) {
		list_del_init(&qp->failing);
		qp_stop(qp);
		cq_flush(&qp->sends);
		cq_flush(&qp->recvs);
	}
	if (READ_ONCE(cq->overrun))
		cq_drain(cq);
	WRITE_ONCE(cq->alerted, false);
}

void check_events(struct shunt_hca_cq *cq)
{
	lock_device(cq->hca);

	cq->next_events_ns = clock_coarse_ns() + EVENTS_PERIOD_NS;
	nic_read_events(&cq->hca->nic, handle_event);
	flush_failing(cq);
}

int qp_status(struct shunt_hca_work_qp *qp)
{
	struct shunt_hca_cq *cq = qp->sends.cq;
	uint64_t now = clock_coarse_ns();
	lock_device(qp->hca);

	/* Its failure may lie unpolled in a CQ, and not every device raises an event. */
	if (qp->connected && !qp->doomed && now >= qp->next_query_ns) {
		qp->next_query_ns = now + QUERY_PERIOD_NS;
		if (nic_qp_has_failed(qp->qp))
			qp_break(qp, -EIO, NULL);
	}
	if (qp->doomed != qp->broken || now >= cq->next_events_ns)
		check_events(cq);
	if (qp->broken)
		return nic_fail(
			qp->error, "the QP is broken: %s",
			qp->cause ?: "the device stopped it, as after a bad request at either end");
	return qp->connected ? 0 : nic_fail(-ENOTCONN, "the QP is not connected");
}

int qp_abort(struct shunt_hca_work_qp *qp)
{
	lock_device(qp->hca);

	if (!qp->doomed)
		qp_break(qp, -ECANCELED, "it was aborted");
	flush_failing(qp->sends.cq);
	return 0;
}
