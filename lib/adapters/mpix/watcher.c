// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Explains, or ends, the hang of a program whose peer answers with plain MPI calls, which never
 * meet ours.
 *
 * Once a second, a thread tells peers of the first envelopes that this rank has used. A rank that
 * is told of one, and for long makes no request to match it, names the setting that would help.
 * A receive that stays pending beside a plain message with its envelope is proof, and fails.
 */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "acx.h"

#define PATIENCE_S 5
#define MAX_NOTICES 64
#define USED_BITS 65536

struct notice {
	uint64_t channel_tag;
	int rank, tag, is_send, age_s;
};

/* A receive that has been seen pending beside a plain message, in this many looks in a row. */
struct suspect {
	uint64_t receive;
	int looks;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t stop_asked = PTHREAD_COND_INITIALIZER;

static struct {
	pthread_t thread;
	bool has_thread, must_stop, has_warned;
	/* By a hash of the use. A collision only hides a warning. */
	uint8_t used[USED_BITS / 8];
	/* Those below `nr_noted` do not change. */
	struct notice ours[MAX_NOTICES], theirs[MAX_NOTICES];
	MPI_Request sends[MAX_NOTICES];
	/* For `ours`. Other communicators than MPI_COMM_WORLD may be freed during a probe. */
	bool is_probed[MAX_NOTICES];
	struct suspect suspects[MAX_NOTICES];
	int nr_noted, nr_sent, nr_theirs;
} watcher;

static bool was_used(int rank, uint64_t channel_tag, bool is_send, bool is_now)
{
	uint64_t bit = hash_pair(channel_tag, 2ull * rank + is_send) % USED_BITS;

	return __atomic_fetch_or(&watcher.used[bit / 8], is_now << bit % 8, __ATOMIC_RELAXED) >>
		       bit % 8 &
	       1;
}

/* The lock on routes keeps callers apart. */
void watcher_note_use(int rank, uint64_t channel_tag, const struct message *message)
{
	int count = watcher.nr_noted;

	if (was_used(rank, channel_tag, message->is_send, true) || count == MAX_NOTICES)
		return;
	watcher.ours[count] =
		(struct notice){ channel_tag, rank, message->tag, message->is_send, 0 };
	watcher.is_probed[count] = !message->is_send && message->comm == MPI_COMM_WORLD;
	/* Pairs with the load in send_notices(). */
	__atomic_store_n(&watcher.nr_noted, count + 1, __ATOMIC_RELEASE);
}

static void send_notices(void)
{
	for (; watcher.nr_sent < __atomic_load_n(&watcher.nr_noted, __ATOMIC_ACQUIRE);
	     watcher.nr_sent++) {
		const struct notice *notice = &watcher.ours[watcher.nr_sent];

		MPI_Issend(notice, sizeof(*notice), MPI_BYTE, notice->rank, 0, runtime.world,
			   &watcher.sends[watcher.nr_sent]);
	}
}

static void receive_notices(void)
{
	/* A probe that finds nothing may yet bring a message in. */
	for (int misses = 0; misses < 2;) {
		struct notice notice;
		MPI_Status status;
		int is_found = 0;

		MPI_Iprobe(MPI_ANY_SOURCE, 0, runtime.world, &is_found, &status);
		misses += !is_found;
		if (!is_found)
			continue;
		MPI_Recv(&notice, sizeof(notice), MPI_BYTE, status.MPI_SOURCE, 0, runtime.world,
			 MPI_STATUS_IGNORE);
		notice.rank = status.MPI_SOURCE;
		if (watcher.nr_theirs < MAX_NOTICES &&
		    !was_used(notice.rank, notice.channel_tag, !notice.is_send, false))
			watcher.theirs[watcher.nr_theirs++] = notice;
	}
}

static void age_notices(void)
{
	for (int i = watcher.nr_theirs; i-- && !watcher.has_warned;) {
		struct notice *notice = &watcher.theirs[i];

		if (was_used(notice->rank, notice->channel_tag, !notice->is_send, false)) {
			*notice = watcher.theirs[--watcher.nr_theirs];
		} else if (++notice->age_s > PATIENCE_S) {
			report("rank %d enqueued a %s this rank with tag %d over %d s "
			       "ago, and nothing is enqueued here to meet it. Plain MPI "
			       "calls meet it only if you set " USE_MPI_SETTING "=1",
			       notice->rank, notice->is_send ? "send to" : "receive from",
			       notice->tag, PATIENCE_S);
			watcher.has_warned = true;
		}
	}
}

/* The name of a pending receive that MPI would have matched with a plain message, or 0. */
static uint64_t find_passed_by(const struct notice *receive)
{
	struct shunt_channel_info info = { .size = sizeof(info) };
	struct shunt_channel *channel;
	int is_found = 0;

	MPI_Iprobe(receive->rank, receive->tag, MPI_COMM_WORLD, &is_found, MPI_STATUS_IGNORE);
	if (!is_found ||
	    shunt.channel_open(runtime.hub, receive->rank, receive->channel_tag, NULL, &channel))
		return 0;
	shunt.channel_query(channel, &info);
	shunt.channel_close(channel);
	return info.pending_receive;
}

static void probe_receives(void)
{
	for (int i = 0; i < watcher.nr_sent; i++) {
		const struct notice *notice = &watcher.ours[i];
		uint64_t receive = watcher.is_probed[i] ? find_passed_by(notice) : 0;
		struct suspect *suspect = &watcher.suspects[i];
		char why[256];

		/* Receives that come and go are being answered, whatever else has their tag. */
		if (receive != suspect->receive)
			*suspect = (struct suspect){ .receive = receive };
		if (receive && ++suspect->looks == PATIENCE_S) {
			snprintf(why, sizeof(why),
				 "rank %d sent tag %d with a plain MPI call, which meets rank %d's "
				 "enqueued receive only if you set " USE_MPI_SETTING "=1",
				 notice->rank, notice->tag, runtime.rank);
			shunt.hub_abandon(runtime.hub, notice->rank, why);
		}
	}
}

static void *watch(void *unused)
{
	struct timespec tick;

	pthread_mutex_lock(&lock);
	while (!watcher.must_stop) {
		clock_gettime(CLOCK_MONOTONIC, &tick);
		tick.tv_sec++;
		if (!pthread_cond_clockwait(&stop_asked, &lock, CLOCK_MONOTONIC, &tick))
			continue;
		send_notices();
		receive_notices();
		age_notices();
		probe_receives();
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

/* It only shortens hangs, so the program can run without it. */
void watcher_start(void)
{
	sigset_t all, before;

	memset(&watcher, 0, sizeof(watcher));
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	watcher.has_thread = !pthread_create(&watcher.thread, NULL, watch, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void watcher_stop(void)
{
	MPI_Request barrier;
	int is_done;

	pthread_mutex_lock(&lock);
	watcher.must_stop = true;
	pthread_cond_signal(&stop_asked);
	pthread_mutex_unlock(&lock);
	if (watcher.has_thread)
		pthread_join(watcher.thread, NULL);

	/* Leaves no notice in flight: a rank enters the barrier once all of its own are received.
	 */
	for (int i = 0; i <= watcher.nr_sent; i++) {
		if (i == watcher.nr_sent)
			MPI_Ibarrier(runtime.world, &barrier);
		do {
			receive_notices();
			MPI_Test(i < watcher.nr_sent ? &watcher.sends[i] : &barrier, &is_done,
				 MPI_STATUS_IGNORE);
		} while (!is_done);
	}
}
