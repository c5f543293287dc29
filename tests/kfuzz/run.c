// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The fuzzer's threads, and what each does in a round. */
#include <pthread.h>
#include <sched.h>

#include "kfuzz/fuzz.h"

#define THREADS SLOTS
/* A thread goes on for up to this many times its rounds while some call was never accepted. */
#define OVERTIME 20

const struct target *target;
static struct tallies *tallies;
static uint64_t first_seed;
static size_t rounds_each;
/* The QP that had work last, and so the one to disturb. */
static struct record *busiest;

bool tally(unsigned int what, bool accepted)
{
	__atomic_fetch_add(&(accepted ? tallies->accepted : tallies->refused)[what], 1,
			   __ATOMIC_RELAXED);
	return accepted;
}

unsigned int first_unreached(const struct target *of, const struct tallies *counts)
{
	unsigned int what = 0;

	while (what < TALLIES && ((of->lacks & ONE(what)) || READ_ONCE(counts->accepted[what])))
		what++;
	return what;
}

static bool make_end(struct record *qp)
{
	qp->region = record_at(qp->file, SHUNT_OBJECT_MR, qp->slot);
	return call_create(qp, NULL, one_in(16)) && call_create(qp->region, qp->pd, one_in(16));
}

static void connect_anew(struct record *qp)
{
	struct record *peer = record_at(below(FILES), SHUNT_OBJECT_QP, qp->slot);

	if (!make_end(qp) || (peer != qp && !make_end(peer)))
		return;
	qp->peer = peer;
	peer->peer = qp;
	call_data_in(qp, one_in(12));
	if (peer != qp)
		call_data_in(peer, one_in(12));
	call_data_out(qp, false);
}

/* Returns the QP to go on with. Each thread keeps to one slot, or no pair would last. */
static struct record *work(struct record *qp)
{
	if (one_in(8)) {
		target->traffic(READ_ONCE(busiest));
		return qp;
	}
	WRITE_ONCE(busiest, qp);
	do {
		if (!qp->alive || !target->traffic(qp)) {
			qp = record_at(below(FILES), SHUNT_OBJECT_QP, qp->slot);
			connect_anew(qp);
		}
	} while (!one_in(4));
	return qp;
}

/* Mostly an object that exists, and often one that another thread's work is using. */
static struct record *some_victim(void)
{
	struct record *qp = READ_ONCE(busiest), *end = one_in(2) ? qp : qp->peer;
	struct record *const near[] = { end, end, end->cq, end->region,
					record_at(end->file, SHUNT_OBJECT_CONTEXT, 0) };
	int tries = one_in(3) ? 1 : 100;
	struct record *any;

	if (target->traffic && one_in(3))
		return near[below(ARRAY_SIZE(near))];
	do
		any = some_record(below(FILES), below(SHUNT_OBJECT_KINDS));
	while (!any->alive && --tries);
	return any;
}

static void disturb(struct record *record)
{
	unsigned int choice = below(100);
	bool damaged = !one_in(3);

	if (choice < 22) {
		scribble_on(record);
		__atomic_fetch_add(&tallies->scribbles, 1, __ATOMIC_RELAXED);
	} else if (choice < 40) {
		call_create(record, NULL, damaged);
	} else if (choice < 48) {
		call_destroy(record, damaged);
	} else if (choice < 56) {
		record->peer = one_in(4) ? some_victim() : record->peer;
		call_data_in(record, damaged);
	} else if (choice < 64) {
		call_data_out(record, damaged);
	} else if (choice < 72) {
		call_doorbell(record, below(3), damaged);
	} else if (choice < 84) {
		map_badly(record);
	} else if (choice < 92) {
		reshape(record);
	} else if (choice < 99) {
		call_another(record);
	} else {
		file_reopen(record->file);
	}
}

static bool goes_on(size_t round)
{
	return round < rounds_each ||
	       (round < OVERTIME * rounds_each && first_unreached(target, tallies) < TALLIES);
}

static void *run_thread(void *first_qp)
{
	struct record *qp = first_qp;
	/* Far apart, since a sequence counts up from its seed. */
	uint64_t start = first_seed * THREADS + qp->slot;

	seed_thread(test_random(&start));
	for (size_t round = 0; goes_on(round); round++) {
		if (target->traffic && one_in(3))
			qp = work(qp);
		else
			disturb(some_victim());
		/* On one CPU the threads would hardly meet otherwise. */
		if (one_in(8))
			sched_yield();
	}
	return NULL;
}

void fuzz(const struct target *chosen, uint64_t seed, size_t rounds, struct tallies *counts)
{
	pthread_t threads[THREADS];

	target = chosen;
	tallies = counts;
	rounds_each = (rounds + THREADS - 1) / THREADS;
	memory_lay_out();
	files_open();
	busiest = record_at(0, SHUNT_OBJECT_QP, 0);
	first_seed = seed;
	for (int i = 0; i < THREADS; i++)
		require(!pthread_create(&threads[i], NULL, run_thread,
					record_at(0, SHUNT_OBJECT_QP, i)));
	for (int i = 0; i < THREADS; i++)
		require(!pthread_join(threads[i], NULL));
}
