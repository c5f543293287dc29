// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Waits, and their one time limit. */
#include "runtime.h"

#define DEFAULT_LIMIT_MS (10 * 60 * 1000)

static int limit_ms = DEFAULT_LIMIT_MS;

void ports1_SetTimeout(int timeout_ms)
{
	__atomic_store_n(&limit_ms, timeout_ms < 0 ? SHUNT_FOREVER : timeout_ms, __ATOMIC_RELAXED);
}

int wait_limit_ms(void)
{
	return __atomic_load_n(&limit_ms, __ATOMIC_RELAXED);
}

static bool ask(bool (*is_ready)(void *arg), void *arg)
{
	bool answer;

	pthread_mutex_lock(&runtime->lock);
	answer = is_ready(arg);
	pthread_mutex_unlock(&runtime->lock);
	return answer;
}

int await_rank(int rank, const char *to_do, bool (*is_ready)(void *arg), void *arg)
{
	int limit = wait_limit_ms();
	double began = 0;

	while (!ask(is_ready, arg)) {
		int error = check_alive(rank);
		double now = ports1_WallClock() * 1000, left;

		/* Its last words may have come with the news of its end. */
		if (error)
			return ask(is_ready, arg) ? 0 : error;
		began = began ?: now;
		left = began + limit - now;
		if (limit != SHUNT_FOREVER && left <= 0)
			return fail(-ETIMEDOUT, "waited %d ms for rank %d to %s", limit, rank,
				    to_do);
		shunt_worker_wait(runtime->worker, limit == SHUNT_FOREVER ? limit : (int)left ?: 1);
	}
	return 0;
}

int await_request(struct shunt_request **request, struct shunt_status *status)
{
	int result = from_shunt(shunt_wait(request, wait_limit_ms(), status));

	if (!*request)
		return result;
	shunt_cancel(*request);
	result = shunt_wait(request, SHUNT_FOREVER, status);
	return result == -ECANCELED ? -ETIMEDOUT : from_shunt(result);
}
