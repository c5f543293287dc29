// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What each user may hold. It is counted by user id, so forking does not multiply it. */
#include <linux/capability.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/user_namespace.h>

#include "broker.h"

static DEFINE_MUTEX(users_lock);
static LIST_HEAD(users);

static unsigned long limits[QUOTA_PINNED_BYTES] = {
	[SHUNT_OBJECT_CONTEXT] = 1024, [SHUNT_OBJECT_PD] = 16384,   [SHUNT_OBJECT_CQ] = 16384,
	[SHUNT_OBJECT_MR] = 262144,    [SHUNT_OBJECT_SRQ] = 4096,   [SHUNT_OBJECT_QP] = 16384,
	[QUOTA_FILES] = 4096,	       [QUOTA_QUEUE_BYTES] = SZ_2G,
};

static const char *const limit_names[QUOTA_PINNED_BYTES] = {
	[SHUNT_OBJECT_CONTEXT] = "max_contexts",
	[SHUNT_OBJECT_PD] = "max_pds",
	[SHUNT_OBJECT_CQ] = "max_cqs",
	[SHUNT_OBJECT_MR] = "max_mrs",
	[SHUNT_OBJECT_SRQ] = "max_srqs",
	[SHUNT_OBJECT_QP] = "max_qps",
	[QUOTA_FILES] = "max_files",
	[QUOTA_QUEUE_BYTES] = "max_queue_bytes",
};

module_param_named(max_files, limits[QUOTA_FILES], ulong, 0644);
MODULE_PARM_DESC(max_files, "Open files of /dev/shunt for each user");
module_param_named(max_contexts, limits[SHUNT_OBJECT_CONTEXT], ulong, 0644);
MODULE_PARM_DESC(max_contexts, "Contexts for each user");
module_param_named(max_pds, limits[SHUNT_OBJECT_PD], ulong, 0644);
MODULE_PARM_DESC(max_pds, "Protection domains for each user");
module_param_named(max_cqs, limits[SHUNT_OBJECT_CQ], ulong, 0644);
MODULE_PARM_DESC(max_cqs, "Completion queues for each user");
module_param_named(max_mrs, limits[SHUNT_OBJECT_MR], ulong, 0644);
MODULE_PARM_DESC(max_mrs, "Memory regions for each user");
module_param_named(max_srqs, limits[SHUNT_OBJECT_SRQ], ulong, 0644);
MODULE_PARM_DESC(max_srqs, "Shared receive queues for each user");
module_param_named(max_qps, limits[SHUNT_OBJECT_QP], ulong, 0644);
MODULE_PARM_DESC(max_qps, "Queue pairs for each user");
module_param_named(max_queue_bytes, limits[QUOTA_QUEUE_BYTES], ulong, 0644);
MODULE_PARM_DESC(max_queue_bytes, "Bytes of mappable queue memory for each user");

/* Whoever made a user namespace can take any id in it, so unless that was root, it pays. */
static kuid_t paying_uid(void)
{
	const struct user_namespace *ns;
	kuid_t uid = current_uid();

	for (ns = current_user_ns(); ns; ns = ns->parent)
		if (!uid_eq(ns->owner, GLOBAL_ROOT_UID))
			uid = ns->owner;
	return uid;
}

struct broker_user *broker_user_get(void)
{
	kuid_t uid = paying_uid();
	struct broker_user *user;

	mutex_lock(&users_lock);
	list_for_each_entry(user, &users, node) {
		if (uid_eq(user->uid, uid))
			goto found;
	}
	user = kzalloc(sizeof(*user), GFP_KERNEL);
	if (!user)
		goto unlock;
	user->uid = uid;
	mutex_init(&user->load_lock);
	spin_lock_init(&user->lock);
	list_add(&user->node, &users);
found:
	user->holders++;
unlock:
	mutex_unlock(&users_lock);
	return user;
}

struct broker_user *broker_user_hold(struct broker_user *user)
{
	mutex_lock(&users_lock);
	user->holders++;
	mutex_unlock(&users_lock);
	return user;
}

void broker_user_put(struct broker_user *user)
{
	mutex_lock(&users_lock);
	if (!--user->holders) {
		WARN_ON_ONCE(memchr_inv(user->used, 0, sizeof(user->used)));
		list_del(&user->node);
		kfree(user);
	}
	mutex_unlock(&users_lock);
}

static bool try_charge(struct broker_user *user, unsigned int quota, u64 amount, u64 limit,
		       u64 *used)
{
	bool fits;

	spin_lock(&user->lock);
	*used = user->used[quota];
	fits = amount <= limit && *used <= limit - amount;
	if (fits)
		user->used[quota] += amount;
	spin_unlock(&user->lock);
	return fits;
}

static int charge_pins(struct broker_file *file, u64 bytes)
{
	u64 limit = rlimit(RLIMIT_MEMLOCK);
	u64 used;

	if (!bytes || try_charge(file->user, QUOTA_PINNED_BYTES, bytes, limit, &used))
		return 0;
	if (capable(CAP_IPC_LOCK) &&
	    try_charge(file->user, QUOTA_PINNED_BYTES, bytes, U64_MAX, &used))
		return 0;
	return broker_refuse(
		file, -ENOMEM,
		"RLIMIT_MEMLOCK is %llu KiB, %llu KiB are in use by this user, and %llu KiB more were asked for: raise it (ulimit -l)",
		limit / SZ_1K, used / SZ_1K, bytes / SZ_1K);
}

int broker_charge(struct broker_file *file, unsigned int quota, u64 amount)
{
	u64 limit, used;

	if (quota == QUOTA_PINNED_BYTES)
		return charge_pins(file, amount);
	limit = READ_ONCE(limits[quota]);
	if (try_charge(file->user, quota, amount, limit, &used))
		return 0;
	return broker_refuse(
		file, -EDQUOT,
		"%s is %llu, %llu in use by this user, %llu asked: raise it in /sys/module/shunt/parameters",
		limit_names[quota], limit, used, amount);
}

void broker_uncharge(struct broker_user *user, unsigned int quota, u64 amount)
{
	spin_lock(&user->lock);
	user->used[quota] -= amount;
	spin_unlock(&user->lock);
}

int shunt_charge(struct shunt_object *pub, enum shunt_charge what, u64 bytes)
{
	struct broker_object *obj = to_broker_object(pub);
	u64 before = obj->charged[what];
	int err = 0;

	if (bytes > before)
		err = broker_charge(obj->file, QUOTA_CHARGES + what, bytes - before);
	else if (bytes < before)
		broker_uncharge(obj->file->user, QUOTA_CHARGES + what, before - bytes);
	if (!err)
		obj->charged[what] = bytes;
	return err;
}
EXPORT_SYMBOL_GPL(shunt_charge);
