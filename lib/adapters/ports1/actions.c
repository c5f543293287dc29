// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Remote actions. A handler of active messages may not wait, but the program's must be able to
 * fetch an argument that was passed by reference. So actions are queued for a thread of their own.
 */
#include <limits.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

/* An asker waits rather than have more than this pending at one context, which bounds its queue. */
#define MAX_PENDING 1024
#define RETRY_MS 10

#pragma weak ports1_RemoteActionHandler

/* The header of AM_ACTION. */
struct call {
	int32_t type, handle, asker, target;
};

struct action {
	STAILQ_ENTRY(action) node;
	struct call call;
	struct shunt_peer *peer;
	struct shunt_request *fetch;
	int length, result;
	alignas(max_align_t) char buffer[];
};

static __thread bool is_handler_thread;

int check_not_in_handler(const char *what)
{
	if (is_handler_thread)
		return fail(-EDEADLK, "%s could last for ever inside the handler of an action",
			    what);
	return 0;
}

int action_failed(int rank, int result)
{
	if (result == -ENOENT)
		return fail(result, "rank %d's program defines no ports1_RemoteActionHandler()",
			    rank);
	if (result == -ETIME)
		return fail(result,
			    "rank %d's time limit passed while it fetched an action's buffer",
			    rank);
	if (result)
		return fail(result, "rank %d could not take an action: %s", rank,
			    strerror(-result));
	return 0;
}

/* Takes the result of a send with no request, and waits a little if it should be tried again. */
static bool make_room(int result, double began)
{
	int limit = wait_limit_ms();

	if (result != -ENOBUFS || (limit >= 0 && (ports1_WallClock() - began) * 1000 >= limit))
		return false;
	shunt_worker_wait(runtime->worker, RETRY_MS);
	return true;
}

static struct reply reply_to(const struct call *call, int result)
{
	return (struct reply){ call->handle, call->target, result, true };
}

static int send_reply(struct shunt_peer *peer, const struct call *call, int result)
{
	const struct reply reply = reply_to(call, result);

	return shunt_am_send(peer, AM_REPLY, &reply, sizeof(reply), NULL, 0, NULL, NULL);
}

void on_action(void *arg, const struct shunt_am *message)
{
	const struct call *call = message->header;
	struct action *action;

	if (message->header_length != sizeof(*call) || message->length > INT_MAX)
		return;
	action = malloc(sizeof(*action) + message->length);
	if (!action) {
		const struct reply reply = reply_to(call, -ENOMEM);

		reply_without_waiting(message->peer, &reply, NULL);
		return;
	}
	*action =
		(struct action){ .call = *call, .peer = message->peer, .length = message->length };
	if (!ports1_RemoteActionHandler)
		action->result = -ENOENT;
	else if (message->length)
		action->result = shunt_am_fetch(message, action->buffer, message->length, NULL,
						&action->fetch);
	pthread_mutex_lock(&runtime->lock);
	STAILQ_INSERT_TAIL(&runtime->actions, action, node);
	pthread_mutex_unlock(&runtime->lock);
	pthread_cond_signal(&runtime->has_actions);
}

static struct action *take_action(void)
{
	struct action *action = NULL;

	pthread_mutex_lock(&runtime->lock);
	while (!runtime->is_stopping && STAILQ_EMPTY(&runtime->actions))
		pthread_cond_wait(&runtime->has_actions, &runtime->lock);
	if (!runtime->is_stopping) {
		action = STAILQ_FIRST(&runtime->actions);
		STAILQ_REMOVE_HEAD(&runtime->actions, node);
	}
	pthread_mutex_unlock(&runtime->lock);
	return action;
}

static void run(struct action *action)
{
	const struct call *call = &action->call;
	int result = action->result ?: await_request(&action->fetch, NULL);
	double began;
	int error;

	if (!result && (call->asker < 0 || call->asker >= runtime->size))
		result = -EPROTO;
	if (!result)
		ports1_RemoteActionHandler(runtime->members[call->asker].context, call->type,
					   action->buffer, action->length);
	began = ports1_WallClock();
	do {
		error = send_reply(action->peer, call, result);
		/* The asker would wait for ever, and nobody here can take the error. */
	} while (make_room(error == -ENOMEM ? -ENOBUFS : error, began));
}

static void *run_actions(void *unused)
{
	struct action *action;

	pthread_setname_np(pthread_self(), "ports1-handler");
	is_handler_thread = true;
	while ((action = take_action())) {
		run(action);
		free(action);
	}
	return NULL;
}

/* The thread takes none of the program's signals, but for the faults of the program's handler. */
int actions_start(void)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL };
	sigset_t blocked, old;
	int error;

	sigfillset(&blocked);
	for (size_t i = 0; i < sizeof(faults) / sizeof(faults[0]); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_SETMASK, &blocked, &old);
	error = pthread_create(&runtime->handler_thread, NULL, run_actions, NULL);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	runtime->has_handler_thread = !error;
	return error ? fail(-error, "cannot start the thread for actions: %s", strerror(error)) : 0;
}

void actions_stop(void)
{
	pthread_mutex_lock(&runtime->lock);
	runtime->is_stopping = true;
	pthread_mutex_unlock(&runtime->lock);
	pthread_cond_signal(&runtime->has_actions);
	if (runtime->has_handler_thread)
		pthread_join(runtime->handler_thread, NULL);
}

void actions_destroy(void)
{
	for (struct action *at = STAILQ_FIRST(&runtime->actions), *next; at; at = next) {
		next = STAILQ_NEXT(at, node);
		free(at);
	}
}

static bool has_room(void *arg)
{
	const struct member *member = arg;

	return member->nr_asked < member->nr_answered + MAX_PENDING;
}

static void count_asked(struct member *member, int change)
{
	pthread_mutex_lock(&runtime->lock);
	member->nr_asked += change;
	pthread_mutex_unlock(&runtime->lock);
}

static int send_call(const struct call *call, const void *buffer, int length,
		     struct shunt_request **request)
{
	struct member *member = &runtime->members[call->target];
	double began = ports1_WallClock();
	struct shunt_peer *peer;
	int error = peer_of(call->target, &peer);

	/* Two handlers that waited for room at each other would never make any. */
	if (!error && !is_handler_thread)
		error = await_rank(call->target, "catch up with its actions", has_room, member);
	if (error)
		return error;
	count_asked(member, 1);
	do {
		error = shunt_am_send(peer, AM_ACTION, call, sizeof(*call), buffer, length, NULL,
				      request);
	} while (make_room(error, began));
	if (error)
		count_asked(member, -1);
	note_busy();
	return from_shunt(error);
}

int ports1_RemoteAction(OwnerContext C, int type, const LocalAddress *buffer, int length,
			int *handle)
{
	int error, rank = check_buffer(buffer, length) ?: ports1_RankOf(C);
	struct call call = { .type = type, .target = rank };
	struct operation *operation;

	if (rank < 0)
		return rank;
	call.asker = runtime->rank;
	if (!handle)
		return send_call(&call, buffer, length, NULL);
	error = operation_create(rank, &operation);
	if (error)
		return error;
	operation->is_action = true;
	operation->awaits_reply = true;
	call.handle = operation->handle;
	error = send_call(&call, buffer, length, &operation->request);
	return operation_started(operation, error, handle);
}

struct flush {
	const struct member *member;
	/* The actions that had been asked at the first look: threads may go on asking. */
	uint64_t goal;
};

static bool is_flushed(void *arg)
{
	struct flush *flush = arg;

	if (flush->goal > flush->member->nr_asked)
		flush->goal = flush->member->nr_asked;
	return flush->member->nr_answered >= flush->goal;
}

int actions_flush(void)
{
	struct reply failure;

	for (int rank = 0; rank < runtime->size; rank++) {
		struct flush flush = { &runtime->members[rank], UINT64_MAX };
		int error = await_rank(rank, "run its actions", is_flushed, &flush);

		if (error)
			return error;
	}
	pthread_mutex_lock(&runtime->lock);
	failure = runtime->unclaimed;
	runtime->unclaimed.result = 0;
	pthread_mutex_unlock(&runtime->lock);
	return action_failed(failure.rank, failure.result);
}
