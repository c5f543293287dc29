// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The job API: joining, ranks and their peers, and leaving. */
#include "job/job.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "transport/observe.h"
#include "transport/threads.h"
#include "util/sized.h"
#include "util/siphash.h"

#define SHARED_NAP_NS NS_PER_MS

static uint64_t hash_of_host(void)
{
	static const uint8_t key[SIPHASH_KEY_BYTES];
	char name[HOST_NAME_MAX + 1] = "";

	gethostname(name, sizeof(name) - 1);
	return siphash(key, name, strlen(name));
}

int job_place(struct shunt_job *job, int rank, int size)
{
	struct card *own;
	int error;

	job->rank = rank;
	job->size = size;
	job->cards = calloc(size, sizeof(*job->cards));
	job->members = calloc(size, sizeof(*job->members));
	if (!job->cards || !job->members)
		return fail(-ENOMEM, "no memory for a job of %d ranks", size);
	own = &job->cards[rank];
	own->rank = rank;
	own->size = size;
	own->host = hash_of_host();
	error = shunt_worker_address(job->worker, &own->worker);
	if (error || size == 1)
		return error;
	error = shunt_worker_create(job->worker->context, NULL, &job->control);
	return error ?: shunt_worker_address(job->control, &own->control);
}

static int rank_of_id(const struct shunt_job *job, uint64_t id)
{
	struct hash_node *node = hash_find(&job->by_id, id);

	return node ? container_of(node, struct member, by_id) - job->members : -ENOENT;
}

static int enrol(struct shunt_job *job, int rank)
{
	const struct card *card = &job->cards[rank];
	struct link_address address;
	int twin, error;

	if (card->rank != (uint32_t)rank || card->size != (uint32_t)job->size)
		return fail(-EINVAL,
			    "in the place of rank %d of %d came the bytes of rank %u of %u", rank,
			    job->size, card->rank, card->size);
	error = link_address_unpack(&card->worker, sizeof(card->worker), &address);
	if (error)
		return fail(error, "rank %d: %s", rank, shunt_last_error());
	twin = rank_of_id(job, address.id);
	if (twin >= 0)
		return fail(-EINVAL, "ranks %d and %d are one worker; each needs its own", twin,
			    rank);
	hash_add(&job->by_id, &job->members[rank].by_id, address.id);
	return 0;
}

int job_assemble(struct shunt_job *job)
{
	int error = hash_init(&job->by_id);

	for (int rank = 0; !error && rank < job->size; rank++)
		error = enrol(job, rank);
	if (error || job->size == 1)
		return error;
	error = tree_create(job) ?: barrier_create(job);
	return error ?: barrier_pass(job, TAG_JOIN) ?: time_line_agree(job);
}

/* What happens on the user's worker is still news to the user's next wait. */
static bool arm_quietly(struct shunt_worker *worker)
{
	bool had_news = worker->has_news, is_armed;

	worker->has_news = false;
	is_armed = !shunt_worker_arm(worker);
	worker->has_news = had_news || !is_armed;
	return is_armed;
}

bool job_sleep(struct shunt_job *job, int fd, short events, uint64_t until)
{
	struct pollfd fds[] = {
		{ .fd = fd, .events = events },
		{ .fd = shunt_worker_fd(job->control), .events = POLLIN },
		{ .fd = -1, .events = POLLIN },
	};
	const struct sharing *sharing = job->worker->sharing;
	bool may_sleep = true;

	if (!sharing) {
		fds[2].fd = shunt_worker_fd(job->worker);
		may_sleep = arm_quietly(job->worker);
	} else if (!sharing_has_thread(sharing)) {
		/* The descriptor may be another thread's. */
		may_sleep = shunt_progress(job->worker) <= 0;
		until = min_u64(until, clock_ns() + SHARED_NAP_NS);
	}
	may_sleep &= !shunt_worker_arm(job->control);
	poll(fds, ARRAY_SIZE(fds), may_sleep ? deadline_timeout_ms(clock_ns(), until) : 0);
	return fds[0].revents;
}

static int check_may_wait(struct shunt_worker *worker)
{
	guard_worker(worker);

	return worker_check_may_wait(worker);
}

static void begin_call(struct shunt_job *job, int timeout_ms)
{
	job->timeout_ms = timeout_ms;
	job->deadline = deadline_after(clock_ns(), timeout_ms);
}

/* Returns `result`, and keeps its text. */
static int free_job(struct shunt_job *job, int result)
{
	char why[ERROR_TEXT_BYTES];

	snprintf(why, sizeof(why), "%s", shunt_last_error());
	shunt_worker_destroy(job->control);
	free(job->barrier);
	hash_destroy(&job->by_id);
	free(job->members);
	free(job->cards);
	free(job);
	return result ? fail(result, "%s", why) : 0;
}

static int check_attr(const struct shunt_job_attr *attr)
{
	if (attr->reserved)
		return fail(-EINVAL, "the reserved field of struct shunt_job_attr is not 0");
	if (strlen(attr->name) > JOB_MAX_NAME)
		return fail(-EINVAL, "the job's name is longer than %d bytes", JOB_MAX_NAME);
	if (!attr->allgather && (attr->rank || attr->ranks))
		return fail(-EINVAL,
			    "rank and ranks are set, but not the allgather that they need");
	if (attr->allgather && (attr->ranks < 1 || attr->ranks > JOB_MAX_RANKS))
		return fail(-EINVAL, "ranks is %d; it must be from 1 to %d", attr->ranks,
			    JOB_MAX_RANKS);
	if (attr->allgather && (attr->rank < 0 || attr->rank >= attr->ranks))
		return fail(-EINVAL, "rank is %d; it must be from 0 to %d", attr->rank,
			    attr->ranks - 1);
	return 0;
}

int shunt_job_join(struct shunt_worker *worker, const struct shunt_job_attr *given, int timeout_ms,
		   struct shunt_job **joined)
{
	struct shunt_job_attr attr;
	struct shunt_job *job;
	int error = check_may_wait(worker) ?: sized_read(&attr, given, shunt_job_attr);

	if (error)
		return error;
	if (!joined)
		return fail(-EINVAL, "the place for the new job is NULL");
	attr.name = attr.name ?: "";
	error = check_attr(&attr);
	if (error)
		return error;
	job = calloc(1, sizeof(*job));
	if (!job)
		return fail(-ENOMEM, "no memory for a job");
	job->worker = worker;
	begin_call(job, timeout_ms);
	error = launcher_join(job, &attr);
	if (error)
		return free_job(job, error);
	*joined = job;
	return 0;
}

static int job_check(const struct shunt_job *job)
{
	return job ? worker_check(job->worker) : fail(-EINVAL, "the job is NULL");
}

int shunt_job_leave(struct shunt_job *job, int timeout_ms)
{
	int error;

	if (!job)
		return 0;
	error = job_check(job) ?: check_may_wait(job->worker);
	if (error)
		return error;
	begin_call(job, timeout_ms);
	return free_job(job, job->size > 1 ? barrier_pass(job, TAG_LEAVE) : 0);
}

int shunt_job_rank(const struct shunt_job *job)
{
	return job_check(job) ?: job->rank;
}

int shunt_job_size(const struct shunt_job *job)
{
	return job_check(job) ?: job->size;
}

static int check_rank(const struct shunt_job *job, int rank)
{
	int error = job_check(job);

	if (!error && (rank < 0 || rank >= job->size))
		return fail(-EINVAL, "there is no rank %d: the job has ranks 0 to %d", rank,
			    job->size - 1);
	return error;
}

int shunt_job_host(const struct shunt_job *job, int rank)
{
	return check_rank(job, rank) ?: job->members[rank].host;
}

int shunt_job_peer(struct shunt_job *job, int rank, struct shunt_peer **peer)
{
	guard_worker(job ? job->worker : NULL);
	int error = check_rank(job, rank);
	struct member *member;

	if (error)
		return error;
	if (!peer)
		return fail(-EINVAL, "the place for the peer is NULL");
	member = &job->members[rank];
	if (!member->peer || member->peer->serial != member->serial) {
		error = shunt_connect(job->worker, &job->cards[rank].worker, SHUNT_ADDRESS_BYTES,
				      &member->peer);
		if (error)
			return fail(error, "rank %d: %s", rank, shunt_last_error());
		member->serial = member->peer->serial;
		observe_peer_rank(member->peer, rank);
	}
	*peer = member->peer;
	return 0;
}

int shunt_job_rank_of(const struct shunt_job *job, const struct shunt_peer *peer)
{
	guard_worker(job ? job->worker : NULL);
	int rank, error = job_check(job) ?: peer_check(peer);

	if (error)
		return error;
	rank = rank_of_id(job, peer->address.id);
	return rank >= 0 ? rank : fail(-ENOENT, "this peer is none of the job's ranks");
}
