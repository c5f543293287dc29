// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Putting every rank's trace on rank 0's time of day, whether or not one is open yet.
 *
 * A rank asks its parent the time. The parent read its clock between question and answer, which
 * bounds the difference between the two. If the bounds allow that there is none, the rank takes the
 * parent's correction as it is: so the ranks of one host, whose messages are quicker than this
 * measurement is exact, stay exactly in step.
 */
#include "job/job.h"
#include "util/clock.h"
#include "util/trace.h"

#define NR_QUESTIONS 8

static const struct shunt_op_attr in_host_memory = { .flags = SHUNT_OP_HOST_MEMORY };

/* Spins at first, since a sleep would widen the bounds. */
static int finish(struct shunt_job *job, struct shunt_request **request)
{
	int result = shunt_wait(request, 1, NULL);

	while (*request && clock_ns() < job->deadline) {
		job_sleep(job, -1, 0, job->deadline);
		result = shunt_test(request, NULL);
	}
	return *request ? fail(-ETIMEDOUT, "it did not answer within %d ms", job->timeout_ms) :
			  result;
}

static int say(struct shunt_job *job, const struct neighbour *neighbour, size_t length)
{
	struct shunt_request *request;

	return shunt_tag_send(neighbour->peer, &job->reading, length, TAG_TIME, &in_host_memory, &request) ?:
		       finish(job, &request);
}

static int hear(struct shunt_job *job, const struct neighbour *neighbour, size_t length)
{
	struct shunt_request *request;

	return shunt_tag_recv(job->control, neighbour->peer, &job->reading, length, TAG_TIME, SHUNT_MASK_EXACT, &in_host_memory, &request) ?:
		       finish(job, &request);
}

static int ask(struct shunt_job *job, const struct neighbour *parent, int64_t *correction_ns)
{
	int64_t least = INT64_MIN, most = INT64_MAX;

	for (int i = 0; i < NR_QUESTIONS; i++) {
		int64_t asked_at = time_of_day_ns(), after, before;
		int error = say(job, parent, 0) ?: hear(job, parent, sizeof(job->reading));

		if (error)
			return error;
		after = job->reading.time_ns - time_of_day_ns();
		before = job->reading.time_ns - asked_at;
		least = after > least ? after : least;
		most = before < most ? before : most;
	}
	*correction_ns =
		job->reading.correction_ns + (least > 0 || most < 0 ? least / 2 + most / 2 : 0);
	log_debug("rank %d's clock is from %lld to %lld ns ahead of ours", parent->rank,
		  (long long)least, (long long)most);
	return 0;
}

static int answer(struct shunt_job *job, const struct neighbour *child, int64_t correction_ns)
{
	int error = 0;

	for (int i = 0; !error && i < NR_QUESTIONS; i++) {
		error = hear(job, child, 0);
		job->reading = (struct clock_reading){ time_of_day_ns(), correction_ns };
		error = error ?: say(job, child, sizeof(job->reading));
	}
	return error;
}

int time_line_agree(struct shunt_job *job)
{
	int64_t correction_ns = trace_correction_ns();

	for (int i = 0; i < job->nr_neighbours; i++) {
		const struct neighbour *neighbour = &job->neighbours[i];
		int error = job->rank && !i ? ask(job, neighbour, &correction_ns) :
					      answer(job, neighbour, correction_ns);

		if (error)
			return fail(error, "lost rank %d while joining the job: %s",
				    neighbour->rank, shunt_last_error());
	}
	trace_set_place(job->rank, correction_ns);
	return 0;
}
