// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The thread that plays the device. Packets wake it, but doorbells cannot, so it naps between
 * looks: for an eighth of the time that it has been idle. It never spins.
 */
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>

#include "connectx/model/model.h"

#define SHORTEST_NAP_NS (20 * NS_PER_US)
#define LONGEST_NAP_NS (10 * NS_PER_MS)
#define TICK_NS (100 * NS_PER_MS)

static pthread_t engine;
static bool must_stop;
static unsigned int rounds;

/* Whether it did anything. `wake` is lowered to when it next wants to. */
static bool run_qp(struct qp *qp, uint64_t now, uint64_t *wake)
{
	bool moved;

	if (qp->state != IBV_QPS_ERR && (qp->send_cq->has_overrun || qp->recv_cq->has_overrun)) {
		raise_event(&qp->object, IBV_EVENT_QP_FATAL);
		qp->state = IBV_QPS_ERR;
	}
	moved = requester_run(qp, now);
	if (qp->state == IBV_QPS_ERR)
		qp_fail(qp);
	else if (qp->answered.block == qp->rung)
		list_del_init(&qp->busy);
	else if (qp->resume_ns > now)
		*wake = min_u64(*wake, qp->resume_ns);
	return moved;
}

static bool run_once(uint64_t now, bool ticks, uint64_t *wake)
{
	struct context *context;
	struct qp *qp, *next;
	bool moved = false;

	list_for_each_entry(context, &model->contexts, link) {
		moved |= doorbells_take(context);
		if (ticks && !connectx_controls.passive)
			doorbells_tick(context);
	}
	moved |= wire_receive();
	list_for_each_entry_safe(qp, next, &model->busy, busy)
		if (run_qp(qp, now, wake))
			*wake = now;
	wire_flush();
	cqs_publish();
	wire_prepare_wait();
	return moved || *wake == now;
}

static void *run(void *unused)
{
	uint64_t active_ns = clock_ns(), tick_ns = active_ns;

	prctl(PR_SET_NAME, "connectx");
	prctl(PR_SET_TIMERSLACK, NS_PER_US);
	for (;;) {
		uint64_t now, nap, wake = UINT64_MAX;
		bool ticks;

		/* The mutex is not fair. */
		while (READ_ONCE(model->lock_waiters))
			sched_yield();
		pthread_mutex_lock(&model->lock);
		if (must_stop)
			break;
		now = clock_ns();
		ticks = now - tick_ns >= TICK_NS;
		tick_ns = ticks ? now : tick_ns;
		if (run_once(now, ticks, &wake))
			active_ns = now;
		rounds++;
		pthread_mutex_unlock(&model->lock);
		nap = min_u64(max_u64((now - active_ns) / 8, SHORTEST_NAP_NS), LONGEST_NAP_NS);
		wire_wait(min_u64(nap, wake - now));
	}
	pthread_mutex_unlock(&model->lock);
	return NULL;
}

int engine_start(void)
{
	sigset_t all, before;
	int error;

	if (connectx_controls.threads || connectx_controls.passive)
		return 0;
	must_stop = false;
	sigfillset(&all);
	/* So that a sanitizer can say where a stray access was. */
	sigdelset(&all, SIGSEGV);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(&engine, NULL, run, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	connectx_controls.threads = !error;
	return -error;
}

void engine_stop(void)
{
	if (!connectx_controls.threads)
		return;
	must_stop = true;
	wire_wake();
	pthread_mutex_unlock(&model->lock);
	pthread_join(engine, NULL);
	pthread_mutex_lock(&model->lock);
	connectx_controls.threads = 0;
}

void engine_catch_up(void)
{
	unsigned int first;

	model_lock();
	/* One round sends, and the next delivers and answers within this process. */
	for (first = rounds; connectx_controls.threads && rounds - first < 2; model_lock()) {
		wire_wake();
		model_unlock();
		usleep(1);
	}
	model_unlock();
}
