// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Broken QPs: finding them, having the kernel stop them, and telling why. */
#include "hca/common/ib/status.h"
#include "hca/kverbs/kverbs.h"
#include "util/clock.h"

/* It takes system calls, which a caller that spins must not make at every turn. */
#define QUERY_PERIOD_NS (20 * NS_PER_MS)

static bool cq_has_overrun(const struct shunt_hca_work_qp *qp)
{
	return READ_ONCE(qp->sends.queue.cq->shared->overrun) ||
	       READ_ONCE(qp->recvs.queue.cq->shared->overrun);
}

static uint32_t fault_of(const struct shunt_hca_work_qp *qp)
{
	uint32_t fault = READ_ONCE(qp->mapped.shared->fault);

	return fault || !qp->srq ? fault : READ_ONCE(qp->srq->mapped.shared->fault);
}

static int find_cause(const struct shunt_hca_work_qp *qp, const char **cause)
{
	const struct shunt_kverbs_queue *shared = qp->mapped.shared;
	uint32_t code = READ_ONCE(shared->first_error);
	uint32_t status = code ? ib_wc_status_of(code, shared->error_was_recv) : SHUNT_WC_FLUSHED;

	if (hca_is_gone(qp->mapped.hca)) {
		*cause = "its device has failed, or was removed";
		return -ENODEV;
	}
	if (cq_has_overrun(qp)) {
		*cause = "its CQ has overrun";
		return -EOVERFLOW;
	}
	if (status == SHUNT_WC_PEER_GONE) {
		*cause = IB_PEER_GONE_CAUSE;
		return -ECONNRESET;
	}
	if (status != SHUNT_WC_FLUSHED)
		*cause = "a request has failed; its completion tells how";
	else if (fault_of(qp) == SHUNT_KVERBS_FAULT_MALFORMED)
		*cause = "the kernel found its mapped queue corrupt";
	else if (fault_of(qp) == SHUNT_KVERBS_FAULT_REFUSED)
		*cause = "the device's driver refused a request";
	else
		*cause = "the device stopped it, as after a bad request at either end";
	return -EIO;
}

void qp_break(struct shunt_hca_work_qp *qp, int error, const char *cause)
{
	struct shunt_kverbs_qp_command stop = { .command = SHUNT_KVERBS_STOP };

	if (qp->error)
		return;
	/* If the device is being removed, this fails once nothing can land any more. */
	services->broker->ci_data_in(qp->mapped.hca->broker, qp->mapped.handle, BLOB(stop));
	qp->cause = cause;
	qp->error = cause ? error : find_cause(qp, &qp->cause);
	cq_flush_later(&qp->sends);
	cq_flush_later(&qp->recvs);
}

static void break_if_faulty(struct shunt_hca_work_qp *qp)
{
	if (!qp->error && (fault_of(qp) || cq_has_overrun(qp) || hca_is_gone(qp->mapped.hca)))
		qp_break(qp, 0, NULL);
}

void cq_break_faulty_qps(struct shunt_hca_cq *cq)
{
	struct queue *queue;

	list_for_each_entry(queue, &cq->queues, by_number)
		break_if_faulty(queue->qp);
}

int qp_status(struct shunt_hca_work_qp *qp)
{
	struct shunt_hca *hca = qp->mapped.hca;
	uint64_t now = clock_coarse_ns();
	struct shunt_kverbs_queue_out unused;

	/* Not every device raises an event, but asking makes the kernel look. */
	if (qp->connected && !qp->error && now >= qp->next_query_ns) {
		qp->next_query_ns = now + QUERY_PERIOD_NS;
		services->broker->ci_data_out(hca->broker, qp->mapped.handle, BLOB(unused));
		hca_read_events(hca);
	}
	break_if_faulty(qp);
	if (qp->error)
		return nic_fail(qp->error, "the QP is broken: %s", qp->cause);
	return qp->connected ? 0 : nic_fail(-ENOTCONN, "the QP is not connected");
}

int qp_abort(struct shunt_hca_work_qp *qp)
{
	break_if_faulty(qp);
	qp_break(qp, -ECANCELED, "it was aborted");
	return 0;
}
