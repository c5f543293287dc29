// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The cable plug-in. Each message is a block of its own, so that reading past its end is caught. */
#include <errno.h>
#include <shunt/plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "fuzz/cable/cable.h"
#include "fuzz/rig/tamper.h"
#include "transport/wire.h"
#include "util/list.h"

#define MAX_MESSAGE (16 * KIB)

struct message {
	struct list_head node;
	struct parcel parcel;
};

struct shunt_hca_worker {
	struct list_head qps;
	int bell;
	bool is_armed, has_rung, has_room;
};

struct qp {
	struct shunt_hca_qp base;
	struct shunt_hca_worker *worker;
	struct list_head in_worker, in_all;
	uint64_t name;
	/* The QP that it has been told to connect to, while that exists. */
	struct qp *remote;
	struct list_head messages;
	unsigned int nr_messages;
	uint32_t nr_released;
	/* The status to take once the messages have been read. */
	int ending;
	bool has_news, is_blocked, is_muted;
	uint64_t reserved[MAX_MESSAGE / sizeof(uint64_t)];
};

static const struct shunt_services *services;
static struct list_head all_qps = { &all_qps, &all_qps };

static struct qp *qp_of(struct shunt_hca_qp *base)
{
	return container_of(base, struct qp, base);
}

static void wake(struct shunt_hca_worker *worker)
{
	if (worker->is_armed)
		worker->has_rung = !eventfd_write(worker->bell, 1);
	worker->is_armed = false;
}

static int worker_create(struct shunt_hca *hca, struct shunt_hca_worker **created)
{
	*created = calloc(1, sizeof(**created));
	list_init(&(*created)->qps);
	services->fd_begin();
	(*created)->bell = services->fd_end(eventfd(0, EFD_NONBLOCK));
	return 0;
}

static void worker_destroy(struct shunt_hca_worker *worker)
{
	expect(list_empty(&worker->qps), "a QP outlives its worker");
	services->fd_close(worker->bell);
	free(worker);
}

static int worker_fd(struct shunt_hca_worker *worker)
{
	return worker->bell;
}

static void service(struct shunt_hca_worker *worker)
{
	if (worker->has_rung)
		eventfd_read(worker->bell, &(eventfd_t){ 0 });
	worker->has_rung = false;
}

static bool is_ready(struct qp *qp)
{
	if (qp->ending && !qp->nr_messages && qp->base.status != qp->ending) {
		qp->base.status = qp->ending;
		qp->has_news = true;
	}
	return qp->has_news || qp->nr_messages;
}

static int poll_qps(struct shunt_hca_worker *worker, struct shunt_hca_qp **ready, int max)
{
	struct qp *qp;
	int found = 0;

	list_for_each_entry(qp, &worker->qps, in_worker) {
		if (found < max && is_ready(qp)) {
			ready[found++] = &qp->base;
			qp->has_news = false;
		}
	}
	return found;
}

static int arm(struct shunt_hca_worker *worker)
{
	bool is_busy = worker->has_room;
	struct qp *qp;

	list_for_each_entry(qp, &worker->qps, in_worker)
		is_busy |= is_ready(qp);
	worker->has_room = false;
	worker->is_armed = !is_busy;
	return is_busy ? -EBUSY : 0;
}

static int qp_create(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
		     struct shunt_hca_qp **created)
{
	struct qp *qp = malloc(sizeof(*qp));

	memset(qp, 0, offsetof(struct qp, reserved));
	qp->base = (struct shunt_hca_qp){ .status = -EINPROGRESS, .max_message = MAX_MESSAGE };
	qp->worker = worker;
	list_init(&qp->messages);
	list_add_tail(&qp->in_worker, &worker->qps);
	list_add_tail(&qp->in_all, &all_qps);
	*created = &qp->base;
	return services->random(&qp->name, sizeof(qp->name));
}

static void end(struct qp *qp, int error)
{
	qp->remote = NULL;
	qp->ending = qp->ending ?: error;
	wake(qp->worker);
}

static struct message *oldest(struct qp *qp)
{
	return list_first_entry(&qp->messages, struct message, node);
}

static void release(struct shunt_hca_qp *base)
{
	struct qp *qp = qp_of(base);
	struct message *message = oldest(qp);

	expect(qp->nr_messages, "a message is released twice");
	list_del(&message->node);
	free(message->parcel.bytes);
	free(message);
	qp->nr_messages--;
	qp->nr_released++;
	if (qp->remote && qp->remote->is_blocked) {
		qp->remote->is_blocked = false;
		qp->remote->worker->has_room = true;
		wake(qp->remote->worker);
	}
}

static void qp_destroy(struct shunt_hca_qp *base)
{
	struct qp *qp = qp_of(base), *other;

	list_for_each_entry(other, &all_qps, in_all)
		if (other->remote == qp)
			end(other, -ECONNRESET);
	while (qp->nr_messages)
		release(base);
	list_del(&qp->in_worker);
	list_del(&qp->in_all);
	free(qp);
}

static void qp_address(struct shunt_hca_qp *base, struct shunt_qp_address *address)
{
	*address = (struct shunt_qp_address){};
	memcpy(address, &qp_of(base)->name, sizeof(uint64_t));
}

static void come_up(struct qp *qp)
{
	qp->base.status = 0;
	qp->has_news = true;
	wake(qp->worker);
}

static int qp_connect(struct shunt_hca_qp *base, const struct shunt_qp_address *address)
{
	struct qp *qp = qp_of(base), *other;

	list_for_each_entry(other, &all_qps, in_all) {
		if (memcmp(address, &other->name, sizeof(other->name)) != 0)
			continue;
		qp->remote = other;
		if (other->remote == qp) {
			come_up(qp);
			come_up(other);
		}
		return 0;
	}
	return services->fail(-ECONNREFUSED, "no cable has this address");
}

static int qp_abandoned(struct shunt_hca_qp *base)
{
	return qp_of(base)->ending;
}

static void *reserve(struct shunt_hca_qp *base, uint32_t length)
{
	struct qp *qp = qp_of(base);

	expect(length <= MAX_MESSAGE, "a message is too long for its QP");
	qp->is_blocked = qp->remote && qp->remote->nr_messages >= cable_settings.depth;
	return base->status || qp->is_blocked ? NULL : qp->reserved;
}

static void commit(struct shunt_hca_qp *base, uint32_t length)
{
	struct qp *qp = qp_of(base), *remote = qp->remote;
	struct parcel parcel = parcel_gather(&(struct iovec){ qp->reserved, length }, 1);

	tamper(MEDIUM_CABLE, &parcel);
	qp->is_muted |= parcel.held_back;
	for (unsigned int i = 0; remote && !qp->is_muted && i < parcel.copies; i++) {
		struct message *message = malloc(sizeof(*message));

		message->parcel = parcel_gather(
			&(struct iovec){ parcel.bytes, min_u64(parcel.length, MAX_MESSAGE) }, 1);
		list_add_tail(&message->node, &remote->messages);
		remote->nr_messages++;
		wake(remote->worker);
	}
	if (remote && parcel.breaks) {
		end(qp, -EIO);
		end(remote, -ECONNRESET);
	}
	free(parcel.bytes);
}

static const void *peek(struct shunt_hca_qp *base, uint32_t *length)
{
	struct qp *qp = qp_of(base);
	const struct parcel *parcel = &oldest(qp)->parcel;

	if (!qp->nr_messages)
		return NULL;
	if (cable_settings.renumbers && parcel->length >= sizeof(struct wire_header))
		((struct wire_header *)parcel->bytes)->sequence = qp->nr_released;
	*length = parcel->length;
	return parcel->bytes;
}

static const struct shunt_message_ops messages = {
	.size = sizeof(struct shunt_message_ops),
	.worker_create = worker_create,
	.worker_destroy = worker_destroy,
	.worker_fd = worker_fd,
	.service = service,
	.poll = poll_qps,
	.arm = arm,
	.qp_create = qp_create,
	.qp_destroy = qp_destroy,
	.qp_address = qp_address,
	.qp_connect = qp_connect,
	.qp_abandoned = qp_abandoned,
	.reserve = reserve,
	.commit = commit,
	.peek = peek,
	.release = release,
};

static int load(const struct shunt_services *given)
{
	services = given;
	return 0;
}

static int query(int index, struct shunt_device_info *info)
{
	if (index >= cable_settings.nr_devices)
		return -ENODEV;
	snprintf(info->name, sizeof(info->name), "cable%d", index);
	info->priority = 800;
	info->caps = SHUNT_CAP_CONNECTS | SHUNT_CAP_ORDERED | cable_settings.caps;
	info->ports = 1;
	return 0;
}

static int open_device(const struct shunt_device_info *info, struct shunt_hca **hca)
{
	*hca = (struct shunt_hca *)info;
	return 0;
}

static void close_device(struct shunt_hca *hca)
{
}

const struct shunt_plugin shunt_plugin = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(shunt_plugin),
	.name = "cable",
	.load = load,
	.query = query,
	.open = open_device,
	.close = close_device,
	.messages = &messages,
};
