// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Giving back the memory of rings whose long messages have paused. Each end trims what it writes.
 */
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "hca/shm/shm.h"

/* Setting the timer anew is also what makes it unreadable. */
static void set_timer(struct shunt_hca_worker *worker, bool on)
{
	struct itimerspec when = { .it_value.tv_nsec = on ? RING_PAUSE_NS : 0 };

	timerfd_settime(worker->timer.fd, 0, &when, NULL);
	worker->is_timer_set = on;
}

void shm_start_timer(struct shunt_hca_worker *worker)
{
	if (!worker->is_timer_set)
		set_timer(worker, true);
}

void shm_widened(struct ring_qp *rings)
{
	shm_start_timer(to_shm_qp(&rings->base)->worker);
}

/* Frees the whole pages between two offsets of the ring, in both processes. */
static void punch(const struct shm_qp *qp, uint64_t start, uint64_t end)
{
	uint64_t page = sysconf(_SC_PAGESIZE);

	start = align_up(RING_CONTROL_BYTES + start, page);
	end = (RING_CONTROL_BYTES + end) / page * page;
	if (start < end)
		madvise((char *)qp->tx_area + start, end - start, MADV_REMOVE);
}

/* Returns whether it needs no further look. */
static bool trim_qp(struct shm_qp *qp)
{
	struct ring_span live;

	if (qp->rings.base.status || qp->rings.ending || qp->rings.tx.is_narrow)
		return true;
	if (!ring_narrow(&qp->rings.tx, &live))
		return false;
	if (live.start < live.end) {
		punch(qp, 0, live.start);
		punch(qp, live.end, SHM_RING_BYTES);
	} else {
		punch(qp, live.end, live.start);
	}
	return true;
}

void shm_trim(struct shunt_hca_worker *worker)
{
	bool is_done = true;

	for (uint32_t number = 0; number < worker->nr_slots; number++)
		if (worker->qps[number])
			is_done &= trim_qp(worker->qps[number]);
	set_timer(worker, !is_done);
}
