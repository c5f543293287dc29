// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Completion queues: polling, arming and waiting. */
#include <poll.h>
#include <stdlib.h>

#include "util/clock.h"
#include "util/sized.h"
#include "verbs/objects.h"

#define DEFAULT_DEPTH 1024
/* About what a sleep and a wake-up cost, so spinning at most doubles the price of a wait. */
#define SPIN_NS (20 * NS_PER_US)
#define POLLS_PER_CLOCK_READ 8

int shunt_cq_create(struct shunt_device *device, const struct shunt_cq_attr *user_attr,
		    struct shunt_cq **result)
{
	struct shunt_cq_attr attr;
	struct shunt_cq *cq;
	int error;

	if (!device || !result)
		return fail_null("the device, or the place for the CQ,");
	error = sized_read(&attr, user_attr, shunt_cq_attr);
	if (!error)
		error = device_fit(device, "the CQ's depth", &attr.depth, DEFAULT_DEPTH,
				   device->info->max_cq_depth);
	if (!error)
		error = device_enter(device);
	if (error)
		return error;
	cq = calloc(1, sizeof(*cq));
	error = cq ? device->work.cq_create(device->hca, attr.depth, &cq->hca) :
		     fail(-ENOMEM, "no memory for a CQ");
	if (error) {
		free(cq);
		return device_leave(device, error);
	}
	cq->device = device;
	device->users++;
	*result = cq;
	return device_leave(device, 0);
}

int shunt_cq_destroy(struct shunt_cq *cq)
{
	struct shunt_device *device;
	int error;

	if (!cq)
		return 0;
	device = cq->device;
	error = device_enter(device);
	if (error)
		return error;
	if (cq->users)
		return device_leave(
			device, fail(-EBUSY, "%u work queues still complete on the CQ", cq->users));
	device->work.cq_destroy(cq->hca);
	device->users--;
	free(cq);
	return device_leave(device, 0);
}

int shunt_cq_poll(struct shunt_cq *cq, struct shunt_wc *wc, int max)
{
	int error;

	if (unlikely(!wc || max <= 0))
		return fail(-EINVAL, "polling needs room for at least one completion");
	error = object_enter(cq);
	return error ? error : device_leave(cq->device, cq->device->work.cq_poll(cq->hca, wc, max));
}

int shunt_cq_fd(struct shunt_cq *cq)
{
	int error = object_enter(cq);

	return error ? error : device_leave(cq->device, cq->device->work.cq_fd(cq->hca));
}

int shunt_cq_arm(struct shunt_cq *cq)
{
	int error = object_enter(cq);

	return error ? error : device_leave(cq->device, cq->device->work.cq_arm(cq->hca));
}

static int spin(struct shunt_cq *cq, struct shunt_wc *wc, int max, uint64_t until)
{
	do {
		for (int i = 0; i < POLLS_PER_CLOCK_READ; i++) {
			int count = shunt_cq_poll(cq, wc, max);

			if (count)
				return count;
			cpu_relax();
		}
	} while (clock_ns() < until);
	return 0;
}

/* Returns 0 when it is worth polling again. The lock is not held while asleep. */
static int doze(struct shunt_cq *cq, uint64_t deadline)
{
	struct pollfd event = { .fd = shunt_cq_fd(cq), .events = POLLIN };
	int error = event.fd < 0 ? event.fd : shunt_cq_arm(cq);

	if (error)
		return error == -EBUSY ? 0 : error;
	if (poll(&event, 1, deadline_timeout_ms(clock_ns(), deadline)) < 0 && errno != EINTR)
		return fail_errno("cannot sleep on the CQ's descriptor");
	return 0;
}

int shunt_cq_wait(struct shunt_cq *cq, struct shunt_wc *wc, int max, int timeout_ms)
{
	int result = shunt_cq_poll(cq, wc, max);
	uint64_t now, deadline;

	if (result)
		return result;
	now = clock_ns();
	deadline = deadline_after(now, timeout_ms);
	for (; now < deadline; now = clock_ns()) {
		result = spin(cq, wc, max, now + SPIN_NS);
		if (!result)
			result = doze(cq, deadline);
		if (!result)
			result = shunt_cq_poll(cq, wc, max);
		if (result)
			return result;
	}
	return fail(-ETIMEDOUT, "no completion came in %d ms", timeout_ms);
}
