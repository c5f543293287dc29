/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The broker's own structures.
 *
 * Locks, outermost first:
 *   file->gate        read: any call into the driver; write: tearing the context down
 *   file->control     one control call at a time
 *   user->load_lock   one modprobe at a time for each user
 *   hcas_lock         the registry
 *   file->cqs_lock    the CQs that have an eventfd
 *   mmap_lock         taken by pinning, and by drivers that touch user memory
 *   map->lock         a fault against revocation
 *   users_lock        the quotas' users; taken by munmap
 *   hca->files_lock   the contexts on an HCA; irq-safe
 *   file->event_lock  queued events; irq-safe
 * mmap and faults take neither gate nor control, and arguments are copied outside both.
 */
#ifndef SHUNT_BROKER_PRIVATE_H
#define SHUNT_BROKER_PRIVATE_H

#include <linux/fs.h>
#include <linux/kfifo.h>
#include <linux/kref.h>
#include <linux/mmu_notifier.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>
#include <shunt/driver.h>

/* The first quotas are the object kinds. */
#define QUOTA_FILES SHUNT_OBJECT_KINDS
#define QUOTA_CHARGES (QUOTA_FILES + 1)
#define QUOTA_QUEUE_BYTES (QUOTA_CHARGES + SHUNT_CHARGE_QUEUE_BYTES)
#define QUOTA_PINNED_BYTES (QUOTA_CHARGES + SHUNT_CHARGE_PINNED_BYTES)
#define QUOTAS (QUOTA_CHARGES + SHUNT_CHARGES)

#define QUEUED_EVENTS 64

struct broker_user {
	struct list_head node;
	kuid_t uid;
	unsigned int holders; /* files and maps; under users_lock */
	struct mutex load_lock; /* see the lock order */
	spinlock_t lock; /* guards used */
	u64 used[QUOTAS];
};

struct shunt_hca {
	const struct shunt_hca_ops *ops;
	void *data;
	struct shunt_abi_hca info;
	spinlock_t files_lock; /* guards files */
	struct list_head files;
};

struct broker_file {
	struct kref ref;
	struct mm_struct *owner;
	struct broker_user *user;
	bool version_agreed;

	struct rw_semaphore gate;
	bool ended; /* under gate */
	struct mutex control; /* see the lock order */
	char why[SHUNT_ABI_WHY_MAX]; /* under control */

	struct shunt_hca *hca;
	struct list_head hca_node;
	struct xarray objects;
	u32 next_handle;

	struct address_space mapping; /* its own, so that revoking touches no other file */
	struct xarray maps;
	u32 next_map;

	spinlock_t event_lock; /* guards the next three */
	DECLARE_KFIFO(events, struct shunt_abi_event, QUEUED_EVENTS);
	bool events_dropped;
	bool gone;
	wait_queue_head_t event_wait;
	struct mutex cqs_lock; /* guards cqs */
	struct list_head cqs;
	struct work_struct event_work;

	struct mmu_notifier owner_watch; /* registered while its ops are set */
	struct work_struct owner_exit;
};

struct broker_object {
	struct shunt_object public;
	struct broker_file *file;
	u32 handle;
	atomic_t users; /* dependants and running doorbells */
	struct list_head maps;
	struct list_head pins;
	u64 charged[SHUNT_CHARGES]; /* by shunt_charge() */
	struct eventfd_ctx *eventfd;
	struct list_head cq_node;
	u8 data[] __aligned(16);
};

static inline struct broker_object *to_broker_object(struct shunt_object *obj)
{
	return container_of(obj, struct broker_object, public);
}

/* file.c */
extern struct workqueue_struct *broker_workqueue;
__printf(3, 4) int broker_refuse(struct broker_file *file, int err, const char *format, ...);
void broker_file_end(struct broker_file *file, bool removed);
void broker_file_put(struct broker_file *file);
int broker_file_watch_owner(struct broker_file *file);

/* ioctl.c */
long broker_ioctl(struct file *filp, unsigned int cmd, unsigned long value);

/* hca.c */
int broker_hca_next(struct shunt_abi_hca *info);
int broker_load_driver(struct broker_user *user, const char *driver);
int broker_hca_attach(struct broker_file *file, u32 id);
void broker_hca_detach(struct broker_file *file);

/* object.c */
int broker_object_create(struct broker_file *file, struct shunt_abi_call *call,
			 struct shunt_blob *in);
int broker_object_destroy(struct broker_file *file, u32 handle);
int broker_object_data_in(struct broker_file *file, u32 handle, const struct shunt_blob *in);
int broker_object_data_out(struct broker_file *file, u32 handle, struct shunt_blob *out);
int broker_object_doorbell(struct broker_file *file, u32 handle, u32 value);
void broker_objects_revoke(struct broker_file *file);
void broker_objects_destroy(struct broker_file *file);

/* map.c */
int broker_mmap(struct broker_file *file, struct vm_area_struct *vma);
void broker_maps_revoke(struct broker_object *obj);
void broker_maps_free(struct broker_object *obj);

/* pin.c */
void broker_pins_free(struct broker_object *obj);

/* event.c */
void broker_events_init(struct broker_file *file);
int broker_cq_attach(struct broker_object *cq, int fd);
void broker_cq_detach(struct broker_object *cq);
void broker_event_gone(struct broker_file *file, bool removed);
int broker_event_next(struct broker_file *file, struct shunt_abi_event *event);
__poll_t broker_event_poll(struct broker_file *file);

/* quota.c */
struct broker_user *broker_user_get(void);
struct broker_user *broker_user_hold(struct broker_user *user);
void broker_user_put(struct broker_user *user);
int broker_charge(struct broker_file *file, unsigned int quota, u64 amount);
void broker_uncharge(struct broker_user *user, unsigned int quota, u64 amount);

#endif
