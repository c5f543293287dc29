// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Starting and ending, errors, and the names of contexts. */
#include "runtime.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct runtime *runtime;

static __thread char error_text[ERROR_BYTES];

void set_error(const char *format, ...)
{
	char text[ERROR_BYTES] = "";
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	memcpy(error_text, text, sizeof(text));
}

const char *ports1_LastError(void)
{
	return error_text;
}

int from_shunt(int result)
{
	return result < 0 ? fail(result, "%s", shunt_last_error()) : result;
}

int complain(const char *call, int result)
{
	if (result < 0)
		fprintf(stderr, "%s: %s\n", call, error_text);
	return result;
}

int check_buffer(const void *buffer, int length)
{
	if (length < 0)
		return fail(-EINVAL, "the length, %d, is negative", length);
	if (length && !buffer)
		return fail(-EINVAL, "the buffer is NULL, but its length is %d", length);
	return check_running();
}

int peer_of(int rank, struct shunt_peer **peer)
{
	return from_shunt(shunt_job_peer(runtime->job, rank, peer));
}

int check_alive(int rank)
{
	struct shunt_peer *peer;
	int status = peer_of(rank, &peer);

	if (status)
		return status;
	status = shunt_peer_status(peer);
	if (!status || status == -EINPROGRESS)
		return 0;
	return fail(status, "rank %d is gone: %s", rank, shunt_last_error());
}

void note_busy(void)
{
	__atomic_store_n(&runtime->was_busy, true, __ATOMIC_RELEASE);
}

/* Hosts are numbered in the order of their lowest ranks, so there are no more than ranks. */
static int number_contexts(void)
{
	int size = shunt_job_size(runtime->job);
	struct member *members = calloc(size, sizeof(*members));
	int *starts = calloc(size + 1, sizeof(*starts));

	runtime->node_starts = starts;
	runtime->ranks = calloc(size, sizeof(*runtime->ranks));
	if (!members || !starts || !runtime->ranks) {
		free(members);
		return fail(-ENOMEM, "no memory for %d contexts", size);
	}
	for (int rank = 0; rank < size; rank++) {
		int node = shunt_job_host(runtime->job, rank);

		members[rank].context = (OwnerContext){ node, starts[node + 1]++ };
		runtime->nr_nodes += node == runtime->nr_nodes;
	}
	for (int node = 0; node < runtime->nr_nodes; node++)
		starts[node + 1] += starts[node];
	for (int rank = 0; rank < size; rank++) {
		OwnerContext context = members[rank].context;

		runtime->ranks[starts[context.nodenumber] + context.contextnumber] = rank;
	}
	runtime->rank = shunt_job_rank(runtime->job);
	pthread_mutex_lock(&runtime->lock);
	runtime->members = members;
	runtime->size = size;
	pthread_mutex_unlock(&runtime->lock);
	return 0;
}

static int join(void)
{
	static shunt_am_fn const handlers[] = {
		[AM_ACTION] = on_action,
		[AM_LOOK_UP] = on_look_up,
		[AM_REPLY] = on_reply,
		[AM_BARRIER] = on_arrival,
	};
	const struct shunt_worker_attr attr = { .size = sizeof(attr),
						.flags = SHUNT_WORKER_PROGRESS_THREAD };
	int error = shunt_context_create(NULL, &runtime->context);

	error = error ?: shunt_worker_create(runtime->context, &attr, &runtime->worker);
	for (size_t id = 0; !error && id < sizeof(handlers) / sizeof(handlers[0]); id++)
		error = shunt_am_set_handler(runtime->worker, id, handlers[id], NULL);
	error = error ?: shunt_job_join(runtime->worker, NULL, wait_limit_ms(), &runtime->job);
	return from_shunt(error);
}

/* Returns `error`, or else the result of leaving the job. */
static int end(int error)
{
	actions_stop();
	if (runtime->job) {
		int result = shunt_job_leave(runtime->job, error ? 0 : wait_limit_ms());

		error = error ?: from_shunt(result);
	}
	shunt_context_destroy(runtime->context);
	actions_destroy();
	replies_destroy();
	far_segments_destroy();
	segments_destroy();
	operations_destroy();
	pthread_cond_destroy(&runtime->has_actions);
	pthread_mutex_destroy(&runtime->lock);
	free(runtime->node_starts);
	free(runtime->ranks);
	free(runtime->members);
	free(runtime);
	runtime = NULL;
	return error;
}

/* A child has none of the threads, and may have a copy of a lock that is held. */
static void forget_in_child(void)
{
	runtime = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

int ports1_Init(void)
{
	bool was_busy;
	int error;

	if (runtime)
		return fail(-EALREADY, "PORTS1 is running already");
	runtime = calloc(1, sizeof(*runtime));
	if (!runtime)
		return fail(-ENOMEM, "no memory for PORTS1");
	pthread_mutex_init(&runtime->lock, NULL);
	pthread_cond_init(&runtime->has_actions, NULL);
	STAILQ_INIT(&runtime->actions);
	/* The barrier keeps requests away from a context that cannot serve them yet. */
	error = join() ?: number_contexts() ?: actions_start() ?: barrier(&was_busy);
	return error ? end(error) : 0;
}

int ports1_Finalize(void)
{
	int result, error = check_running() ?: check_not_in_handler("ports1_Finalize()");
	char why[ERROR_BYTES] = "";
	bool was_busy = true;

	if (error)
		return error;
	/*
	 * A handler may start more. All is over once no context has started anything between two
	 * barriers. A failed operation of our own is no reason to leave the others early.
	 */
	while (was_busy) {
		result = barrier(&was_busy);
		if (result && !error) {
			error = result;
			memcpy(why, error_text, sizeof(why));
		}
		if (runtime->is_out_of_step)
			return end(fail(error, "%s", why));
	}
	result = end(0);
	return error ? fail(error, "%s", why) : result;
}

int ports1_Rank(void)
{
	return check_running() ?: runtime->rank;
}

int ports1_Size(void)
{
	return check_running() ?: runtime->size;
}

OwnerContext ports1_ContextOf(int rank)
{
	if (check_running() || from_shunt(shunt_job_host(runtime->job, rank)) < 0)
		return (OwnerContext){ -1, -1 };
	return runtime->members[rank].context;
}

int ports1_RankOf(OwnerContext context)
{
	int node = context.nodenumber, number = context.contextnumber, error = check_running();
	int count;

	if (error)
		return error;
	if (node < 0 || node >= runtime->nr_nodes)
		return fail(-EINVAL, "there is no node %d: the job has nodes 0 to %d", node,
			    runtime->nr_nodes - 1);
	count = runtime->node_starts[node + 1] - runtime->node_starts[node];
	if (number < 0 || number >= count)
		return fail(-EINVAL, "there is no context %d on node %d, which has 0 to %d", number,
			    node, count - 1);
	return runtime->ranks[runtime->node_starts[node] + number];
}

int ports1_SameContext(OwnerContext a, OwnerContext b)
{
	return a.nodenumber == b.nodenumber && a.contextnumber == b.contextnumber;
}

GlobalPointer ports1_toGlobalPointer(LocalPointer address)
{
	return (GlobalPointer){ address, ports1_ContextOf(ports1_Rank()) };
}

LocalPointer ports1_toLocalPointer(GlobalPointer pointer)
{
	return pointer.P;
}
