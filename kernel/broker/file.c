// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* /dev/shunt: the device, and the life of an open file. */
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "broker.h"

/* Its own, since users decide how long its work takes, and the system's must not fill with it. */
struct workqueue_struct *broker_workqueue;

int broker_refuse(struct broker_file *file, int err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(file->why, sizeof(file->why), format, args);
	va_end(args);
	return err;
}

int shunt_refuse(struct shunt_object *obj, int err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(to_broker_object(obj)->file->why, SHUNT_ABI_WHY_MAX, format, args);
	va_end(args);
	return err;
}
EXPORT_SYMBOL_GPL(shunt_refuse);

/* Ends the context, whether its file was closed, its owner exited or its device was @removed. */
void broker_file_end(struct broker_file *file, bool removed)
{
	down_write(&file->gate);
	file->ended = true;
	if (file->hca) {
		/* Revoked before the wake-up, so a woken worker sees why it was woken. */
		broker_objects_revoke(file);
		broker_event_gone(file, removed);
		broker_objects_destroy(file);
		broker_hca_detach(file);
	}
	up_write(&file->gate);
}

static void file_free(struct kref *ref)
{
	struct broker_file *file = container_of(ref, struct broker_file, ref);

	xa_destroy(&file->objects);
	xa_destroy(&file->maps);
	broker_uncharge(file->user, QUOTA_FILES, 1);
	broker_user_put(file->user);
	mmdrop(file->owner);
	kfree(file);
}

void broker_file_put(struct broker_file *file)
{
	kref_put(&file->ref, file_free);
}

static void end_after_owner(struct work_struct *work)
{
	broker_file_end(container_of(work, struct broker_file, owner_exit), false);
}

/* A copy of the descriptor in another process must not hide the owner's death. Never blocks. */
static void owner_exited(struct mmu_notifier *watch, struct mm_struct *mm)
{
	queue_work(broker_workqueue,
		   &container_of(watch, struct broker_file, owner_watch)->owner_exit);
}

static const struct mmu_notifier_ops owner_watch_ops = {
	.release = owner_exited,
};

int broker_file_watch_owner(struct broker_file *file)
{
	int err;

	if (file->owner_watch.ops)
		return 0;
	file->owner_watch.ops = &owner_watch_ops;
	err = mmu_notifier_register(&file->owner_watch, file->owner);
	if (err)
		file->owner_watch.ops = NULL;
	return err;
}

static int shunt_open(struct inode *inode, struct file *filp)
{
	struct broker_file *file;
	int err;

	if (!current->mm)
		return -EINVAL;
	file = kzalloc(sizeof(*file), GFP_KERNEL_ACCOUNT);
	if (!file)
		return -ENOMEM;
	file->user = broker_user_get();
	err = file->user ? broker_charge(file, QUOTA_FILES, 1) : -ENOMEM;
	if (err) {
		if (file->user)
			broker_user_put(file->user);
		kfree(file);
		return err;
	}
	file->owner = current->mm;
	mmgrab(file->owner);

	kref_init(&file->ref);
	init_rwsem(&file->gate);
	mutex_init(&file->control);
	xa_init_flags(&file->objects, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	xa_init_flags(&file->maps, XA_FLAGS_ALLOC1 | XA_FLAGS_ACCOUNT);
	broker_events_init(file);
	INIT_WORK(&file->owner_exit, end_after_owner);

	address_space_init_once(&file->mapping);
	file->mapping.host = inode;
	file->mapping.a_ops = inode->i_mapping->a_ops;
	filp->f_mapping = &file->mapping;
	filp->private_data = file;
	return nonseekable_open(inode, filp);
}

static int shunt_release(struct inode *inode, struct file *filp)
{
	struct broker_file *file = filp->private_data;

	broker_file_end(file, false);
	if (file->owner_watch.ops)
		mmu_notifier_unregister(&file->owner_watch, file->owner);
	cancel_work_sync(&file->owner_exit);
	cancel_work_sync(&file->event_work);
	filp->f_mapping = inode->i_mapping;
	broker_file_put(file);
	return 0;
}

static int shunt_mmap(struct file *filp, struct vm_area_struct *vma)
{
	struct broker_file *file = filp->private_data;

	return vma->vm_mm == file->owner ? broker_mmap(file, vma) : -EPERM;
}

static __poll_t shunt_poll(struct file *filp, poll_table *wait)
{
	struct broker_file *file = filp->private_data;

	poll_wait(filp, &file->event_wait, wait);
	return broker_event_poll(file);
}

static const struct file_operations shunt_fops = {
	.owner = THIS_MODULE,
	.open = shunt_open,
	.release = shunt_release,
	.unlocked_ioctl = broker_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = shunt_mmap,
	.poll = shunt_poll,
};

static struct miscdevice shunt_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "shunt",
	.fops = &shunt_fops,
	.mode = 0666,
};

static int __init broker_init(void)
{
	int err;

	broker_workqueue = alloc_workqueue("shunt", WQ_UNBOUND, 0);
	if (!broker_workqueue)
		return -ENOMEM;
	err = misc_register(&shunt_device);
	if (err)
		destroy_workqueue(broker_workqueue);
	return err;
}

static void __exit broker_exit(void)
{
	misc_deregister(&shunt_device);
	destroy_workqueue(broker_workqueue);
}

module_init(broker_init);
module_exit(broker_exit);

module_param_named(mode, shunt_device.mode, ushort, 0444);
MODULE_PARM_DESC(mode, "The mode of /dev/shunt until udev sets another (0666)");

MODULE_DESCRIPTION("Shunt's broker between HCA drivers and their user-space plug-ins");
MODULE_LICENSE("Dual MIT/GPL");
