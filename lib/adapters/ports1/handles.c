// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Handles, and the replies that complete them. A handle has an operation's place in a table, and
 * above that a count of the place's uses, which tells a stale handle or a late reply.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

#define MAX_OPERATIONS (1 << 20)
#define MAX_ERRNO 4095

/* The table doubles whenever its length is a power of two. */
static int add_operation(void)
{
	int count = runtime->nr_operations;
	struct operation *operation;

	if (count == MAX_OPERATIONS)
		return fail(-EMFILE, "%d handles are pending, which is the most; wait for some",
			    count);
	if (!(count & (count - 1))) {
		void *table = reallocarray(runtime->operations, 2 * count ?: 1, sizeof(void *));

		if (!table)
			return fail(-ENOMEM, "no memory for another handle");
		runtime->operations = table;
	}
	operation = calloc(1, sizeof(*operation));
	if (!operation)
		return fail(-ENOMEM, "no memory for another handle");
	operation->handle = count;
	runtime->operations[runtime->nr_operations++] = operation;
	runtime->free_operations = operation;
	return 0;
}

int operation_create(int rank, struct operation **created)
{
	int error;

	pthread_mutex_lock(&runtime->lock);
	error = runtime->free_operations ? 0 : add_operation();
	if (!error) {
		struct operation *operation = runtime->free_operations;
		int last = operation->handle;

		runtime->free_operations = operation->next_free;
		if (last > INT_MAX - MAX_OPERATIONS)
			last %= MAX_OPERATIONS;
		*operation = (struct operation){ .handle = last + MAX_OPERATIONS,
						 .rank = rank,
						 .is_used = true };
		*created = operation;
	}
	pthread_mutex_unlock(&runtime->lock);
	return error;
}

void operation_free(struct operation *operation)
{
	pthread_mutex_lock(&runtime->lock);
	operation->is_used = false;
	operation->next_free = runtime->free_operations;
	runtime->free_operations = operation;
	pthread_mutex_unlock(&runtime->lock);
}

void operations_destroy(void)
{
	for (int i = 0; i < runtime->nr_operations; i++)
		free(runtime->operations[i]);
	free(runtime->operations);
}

int operation_started(struct operation *operation, int result, int *handle)
{
	bool is_pending = !result && (operation->request || operation->is_action);

	if (!result)
		*handle = is_pending ? operation->handle : 0;
	if (!is_pending)
		operation_free(operation);
	return result;
}

/* Under runtime->lock. */
static struct operation *find(int handle)
{
	struct operation *operation;

	if (handle < 0 || handle % MAX_OPERATIONS >= runtime->nr_operations)
		return NULL;
	operation = runtime->operations[handle % MAX_OPERATIONS];
	return operation->is_used && operation->handle == handle ? operation : NULL;
}

static void take_reply(const struct reply *reply, const struct shunt_am *message)
{
	struct operation *operation = find(reply->handle);

	if (reply->rank < 0 || reply->rank >= runtime->size || reply->result > 0)
		return;
	runtime->members[reply->rank].nr_answered += !!reply->is_to_action;
	if (!reply->handle && !runtime->unclaimed.result)
		runtime->unclaimed = *reply;
	if (!operation || !operation->awaits_reply || operation->rank != reply->rank)
		return;
	operation->awaits_reply = false;
	operation->result = reply->result;
	if (operation->card && message->payload && message->length == sizeof(*operation->card))
		memcpy(operation->card, message->payload, sizeof(*operation->card));
}

void on_reply(void *arg, const struct shunt_am *message)
{
	struct reply reply;

	if (message->header_length != sizeof(reply))
		return;
	reply = *(const struct reply *)message->header;
	if (reply.result < -MAX_ERRNO || reply.result == -EINPROGRESS)
		reply.result = -EPROTO;
	/* From a wait of ours, -ETIMEDOUT says that the operation is still pending. */
	if (reply.result == -ETIMEDOUT)
		reply.result = -ETIME;
	pthread_mutex_lock(&runtime->lock);
	take_reply(&reply, message);
	pthread_mutex_unlock(&runtime->lock);
}

static bool has_reply(void *operation)
{
	return !((struct operation *)operation)->awaits_reply;
}

int operation_await_reply(struct operation *operation)
{
	return await_rank(operation->rank,
			  operation->is_action ? "run an action" : "tell of its shared memory",
			  has_reply, operation);
}

static int test_reply(struct operation *operation)
{
	bool is_there;
	int error;

	shunt_progress(runtime->worker);
	error = check_alive(operation->rank);
	pthread_mutex_lock(&runtime->lock);
	is_there = has_reply(operation);
	pthread_mutex_unlock(&runtime->lock);
	return is_there ? 0 : error ?: -EINPROGRESS;
}

/* These two give whether the operation is over. */

static bool finish_request(struct operation *operation, bool may_wait, int *result)
{
	struct shunt_status status;

	*result = may_wait ? shunt_wait(&operation->request, wait_limit_ms(), &status) :
			     shunt_test(&operation->request, &status);
	if (*result != -EINPROGRESS)
		from_shunt(*result);
	if (operation->request)
		return false;
	if (!*result || *result == -EMSGSIZE)
		translate_status(&status, operation->status);
	return true;
}

/* The reply comes after the send has completed, and a death ends both. */
static bool finish_action(struct operation *operation, bool may_wait, int *result)
{
	*result = test_reply(operation);
	if (*result == -EINPROGRESS && may_wait)
		*result = check_not_in_handler("a wait for an action") ?:
				  operation_await_reply(operation);
	if (*result == -EINPROGRESS || *result == -EDEADLK ||
	    (*result == -ETIMEDOUT && !check_alive(operation->rank)))
		return false;
	shunt_wait(&operation->request, SHUNT_FOREVER, NULL);
	*result = *result ?: action_failed(operation->rank, operation->result);
	return true;
}

static int finish(int *handle, bool may_wait)
{
	struct operation *operation;
	int result = check_running();

	if (result || !handle)
		return result ?: fail(-EINVAL, "the place of the handle is NULL");
	if (!*handle)
		return 0;
	pthread_mutex_lock(&runtime->lock);
	operation = find(*handle);
	pthread_mutex_unlock(&runtime->lock);
	if (!operation)
		return fail(-EBADF, "%d is no handle, or a copy of one that has completed",
			    *handle);
	if ((operation->is_action ? finish_action : finish_request)(operation, may_wait, &result)) {
		operation_free(operation);
		*handle = 0;
	}
	return result;
}

int ports1_Probe(int *handle)
{
	int result = finish(handle, false);

	return result == -EINPROGRESS ? 0 : result ?: 1;
}

int ports1_Wait(int *handle)
{
	return finish(handle, true);
}

void ports_Wait(int *handle)
{
	complain(__func__, finish(handle, true));
}
