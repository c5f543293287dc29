/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The verbs handles: each wraps a plug-in's object with a lock, a fork check and a use count. */
#ifndef VERBS_OBJECTS_H
#define VERBS_OBJECTS_H

#include <shunt/plugin.h>

#include "memory/memory.h"
#include "util/fork.h"
#include "util/lock.h"
#include "util/log.h"

struct shunt_device {
	unsigned int generation;
	bool has_lock;
	/* Guards every call into the plug-in, and all objects' `users`. */
	struct lock lock;
	struct shunt_work_ops work;
	/* The plug-in itself, or software verbs in front of it. */
	const struct shunt_plugin *plugin;
	struct shunt_hca *hca;
	unsigned int users;
	struct shunt_device_list *list;
	const struct shunt_device_info *info;
	/* For the user: `info`, but with the plug-in that really drives it. */
	struct shunt_device_info shown;
};

struct shunt_pd {
	struct shunt_device *device;
	struct shunt_hca_pd *hca;
	unsigned int users;
};

struct shunt_mr {
	struct shunt_pd *pd;
	struct shunt_hca_mr *hca;
	struct memory_place place;
};

struct shunt_cq {
	struct shunt_device *device;
	struct shunt_hca_cq *hca;
	unsigned int users;
};

struct shunt_srq {
	struct shunt_device *device;
	struct shunt_hca_srq *hca;
	struct shunt_pd *pd;
	unsigned int users;
};

struct shunt_qp {
	struct shunt_device *device;
	struct shunt_hca_work_qp *hca;
	struct shunt_srq *srq;
	struct shunt_pd *pd;
	struct shunt_cq *send_cq, *recv_cq;
	bool connected;
};

/* Takes the lock, unless the device is a parent's, whose lock may be held for ever. */
static __force_inline int device_enter(struct shunt_device *device)
{
	if (unlikely(device->generation != fork_generation)) {
		fail_inherited();
		return -ECHILD;
	}
	if (device->has_lock)
		lock_take(&device->lock);
	return 0;
}

/* Passes `result` through. */
static __force_inline int device_leave(struct shunt_device *device, int result)
{
	if (device->has_lock)
		lock_give(&device->lock);
	return result;
}

#define fail_null(what) fail(-EINVAL, "%s: %s is NULL", __func__, what)

/* device_enter() for an object that may be NULL. */
#define object_enter(object) (likely(object) ? device_enter((object)->device) : fail_null(#object))

#define fail_unsupported(device, what) \
	fail(-EOPNOTSUPP, "device %s does not support %s", (device)->info->name, what)

/* Puts `fallback`, cut to the limit, in place of 0, and fails if `*value` exceeds the limit. */
int device_fit(const struct shunt_device *device, const char *field, uint32_t *value,
	       uint32_t fallback, uint32_t limit);

#endif
