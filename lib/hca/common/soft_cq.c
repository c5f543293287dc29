// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Software verbs: completion queues and their event descriptors. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "hca/common/soft.h"
#include "util/fork.h"

int soft_cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **created)
{
	uint32_t capacity = soft_ring_capacity(depth);
	struct soft_cq *cq = calloc(1, sizeof(*cq));

	if (cq)
		cq->entries = aligned_alloc(CACHE_LINE,
					    align_up(capacity * sizeof(*cq->entries), CACHE_LINE));
	if (!cq || !cq->entries) {
		free(cq);
		return fail(-ENOMEM, "no memory for a CQ of depth %u", depth);
	}
	cq->device = (struct soft_device *)hca;
	cq->depth = depth;
	cq->mask = capacity - 1;
	cq->event_fd = cq->epoll = -1;
	list_init(&cq->armed);
	*created = (struct shunt_hca_cq *)cq;
	return 0;
}

static void close_descriptors(struct soft_cq *cq)
{
	fd_close(cq->epoll);
	fd_close(cq->event_fd);
	cq->event_fd = cq->epoll = -1;
}

void soft_cq_destroy(struct shunt_hca_cq *handle)
{
	struct soft_cq *cq = (struct soft_cq *)handle;

	list_del(&cq->armed);
	close_descriptors(cq);
	free(cq->entries);
	free(cq);
}

static void progress_for(struct soft_cq *cq)
{
	struct soft_device *device = cq->device;

	device->polled = cq;
	soft_device_progress(device);
	device->polled = NULL;
}

static int fail_overrun(const struct soft_cq *cq)
{
	return fail(-EOVERFLOW, "the CQ has overrun its depth of %u; make it hold all its queues",
		    cq->depth);
}

int soft_cq_poll(struct shunt_hca_cq *handle, struct shunt_wc *wc, int max)
{
	struct soft_cq *cq = (struct soft_cq *)handle;
	uint32_t count;

	progress_for(cq);
	soft_device_settle(cq->device);
	if (!cq->count)
		return unlikely(cq->overrun) ? fail_overrun(cq) : 0;

	count = min_u64(cq->count, max);
	for (uint32_t i = 0; i < count; i++) {
		const struct soft_cqe *entry = &cq->entries[(cq->first + i) & cq->mask];

		wc[i] = entry->wc;
		*entry->room += entry->places;
	}
	cq->taken += count;
	cq->count -= count;
	/* Starting over keeps a deep CQ's working set small. */
	cq->first = cq->count ? cq->first + count : 0;
	return count;
}

void soft_cq_purge(struct soft_cq *cq, const struct soft_qp *qp)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < cq->count; i++) {
		const struct soft_cqe *entry = &cq->entries[(cq->first + i) & cq->mask];

		if (entry->qp == qp)
			*entry->room += entry->places;
		else
			cq->entries[(cq->first + kept++) & cq->mask] = *entry;
	}
	cq->taken += cq->count - kept;
	cq->count = kept;
}

static int watch(int epoll, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) ? error_from_errno() : 0;
}

static int open_descriptors(struct soft_cq *cq)
{
	int error;

	cq->event_fd = fd_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (cq->event_fd < 0)
		return cq->event_fd;
	cq->epoll = fd_open(epoll_create1(EPOLL_CLOEXEC));
	if (cq->epoll < 0)
		return cq->epoll;
	error = watch(cq->epoll, cq->event_fd);
	return error ? error : watch(cq->epoll, cq->device->ops.worker_fd(cq->device->worker));
}

int soft_cq_fd(struct shunt_hca_cq *handle)
{
	struct soft_cq *cq = (struct soft_cq *)handle;
	int error = cq->epoll < 0 ? open_descriptors(cq) : 0;

	if (!error)
		return cq->epoll;
	close_descriptors(cq);
	return fail(error, "cannot make the CQ's descriptor: %s", error_describe(error));
}

void soft_cq_signal(struct soft_cq *cq)
{
	list_del_init(&cq->armed);
	eventfd_write(cq->event_fd, 1);
	cq->signalled = true;
}

int soft_cq_arm(struct shunt_hca_cq *handle)
{
	struct soft_cq *cq = (struct soft_cq *)handle;
	struct soft_device *device = cq->device;
	int fd = soft_cq_fd(handle);
	eventfd_t events;

	if (fd < 0)
		return fd;
	list_del_init(&cq->armed);
	if (cq->signalled)
		eventfd_read(cq->event_fd, &events);
	cq->signalled = false;

	soft_device_service(device);
	progress_for(cq);
	soft_device_settle(device);
	if (cq->count || cq->overrun || device->unfinished || device->ops.arm(device->worker)) {
		/* An arm that fails may leave the worker disarmed under the other CQs' sleepers. */
		soft_device_settle(device);
		return -EBUSY;
	}
	list_add_tail(&cq->armed, &device->armed);
	return 0;
}
