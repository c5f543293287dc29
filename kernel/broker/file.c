// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* /dev/shunt: the life of an open file, and the copying of its calls' arguments. */
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "broker.h"

static_assert(sizeof(struct shunt_abi_version) == 16);
static_assert(sizeof(struct shunt_abi_hca) == 360);
static_assert(sizeof(struct shunt_abi_call) == 80);
static_assert(sizeof(struct shunt_abi_event) == 16);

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

static int watch_owner(struct broker_file *file)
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

static long agree_version(struct broker_file *file, void __user *arg)
{
	struct shunt_abi_version version;

	if (copy_from_user(&version, arg, sizeof(version)))
		return -EFAULT;
	version.oldest = SHUNT_BROKER_ABI;
	version.newest = SHUNT_BROKER_ABI;
	if (copy_to_user(arg, &version, sizeof(version)))
		return -EFAULT;
	if (version.client < version.oldest || version.client > version.newest)
		return -EPROTO;
	if (version.reserved)
		return -EINVAL;
	WRITE_ONCE(file->version_agreed, true);
	return 0;
}

static long next_hca(struct shunt_abi_hca __user *arg)
{
	struct shunt_abi_hca info;
	int err;

	if (get_user(info.id, &arg->id))
		return -EFAULT;
	err = broker_hca_next(&info);
	if (err)
		return err;
	return copy_to_user(arg, &info, sizeof(info)) ? -EFAULT : 0;
}

static long load_driver(struct broker_file *file, const void __user *arg)
{
	struct shunt_abi_driver driver;

	if (copy_from_user(&driver, arg, sizeof(driver)))
		return -EFAULT;
	if (!memchr(driver.name, '\0', sizeof(driver.name)))
		return -EINVAL;
	return broker_load_driver(file->user, driver.name);
}

static long next_event(struct broker_file *file, void __user *arg)
{
	struct shunt_abi_event event;
	int err = broker_event_next(file, &event);

	if (err)
		return err;
	return copy_to_user(arg, &event, sizeof(event)) ? -EFAULT : 0;
}

static long doorbell(struct broker_file *file, void __user *arg)
{
	struct shunt_abi_doorbell bell;
	int err;

	if (copy_from_user(&bell, arg, sizeof(bell)))
		return -EFAULT;
	if (down_read_killable(&file->gate))
		return -EINTR;
	err = file->ended ? -ENODEV : broker_object_doorbell(file, bell.handle, bell.value);
	up_read(&file->gate);
	return err;
}

/* A control call in kernel memory. The blob carries the input, and then the output. */
struct request {
	struct shunt_abi_call call;
	char why[SHUNT_ABI_WHY_MAX];
	struct shunt_blob blob;
};

static int create(struct broker_file *file, struct request *req)
{
	int err = watch_owner(file);

	if (!err)
		err = broker_object_create(file, &req->call, &req->blob);
	if (err || !req->call.out.length)
		return err;
	err = broker_object_data_out(file, req->call.handle, &req->blob);
	if (err)
		broker_object_destroy(file, req->call.handle);
	return err;
}

static int dispatch(struct broker_file *file, unsigned int cmd, struct request *req)
{
	if (file->ended)
		return broker_refuse(file, -ENODEV, "the device was removed");

	switch (cmd) {
	case SHUNT_IOC_CREATE:
		return create(file, req);
	case SHUNT_IOC_DESTROY:
		return broker_object_destroy(file, req->call.handle);
	case SHUNT_IOC_DATA_IN:
		return broker_object_data_in(file, req->call.handle, &req->blob);
	default:
		return broker_object_data_out(file, req->call.handle, &req->blob);
	}
}

static int run(struct broker_file *file, unsigned int cmd, struct request *req)
{
	int err = -EINTR;

	if (down_read_killable(&file->gate))
		return err;
	if (!mutex_lock_killable(&file->control)) {
		file->why[0] = '\0';
		err = dispatch(file, cmd, req);
		strscpy(req->why, file->why, sizeof(req->why));
		mutex_unlock(&file->control);
	}
	up_read(&file->gate);
	return err;
}

static int copy_in(struct request *req)
{
	const struct shunt_abi_blob *in = &req->call.in;

	if (req->call.reserved) {
		strscpy(req->why, "a reserved field is not zero", sizeof(req->why));
		return -EINVAL;
	}
	if (in->length > SHUNT_BLOB_MAX) {
		snprintf(req->why, sizeof(req->why), "a blob of %u bytes exceeds the limit of %u",
			 in->length, SHUNT_BLOB_MAX);
		return -E2BIG;
	}
	req->blob.length = in->length;
	req->blob.revision = in->revision;
	return copy_from_user(req->blob.data, u64_to_user_ptr(in->data), in->length) ? -EFAULT : 0;
}

static int copy_out(struct request *req, void __user *arg)
{
	struct shunt_abi_blob *out = &req->call.out;

	if (out->length) {
		if (copy_to_user(u64_to_user_ptr(out->data), req->blob.data,
				 min(out->length, req->blob.length)))
			return -EFAULT;
		out->length = req->blob.length;
		out->revision = req->blob.revision;
	}
	return copy_to_user(arg, &req->call, sizeof(req->call)) ? -EFAULT : 0;
}

static long control(struct broker_file *file, unsigned int cmd, void __user *arg)
{
	/* These two take memory away from a peer, and their callers have no way to fail. */
	bool revokes = cmd == SHUNT_IOC_DESTROY || cmd == SHUNT_IOC_DATA_IN;
	struct request *req =
		kzalloc(sizeof(*req), GFP_KERNEL_ACCOUNT | (revokes ? __GFP_NOFAIL : 0));
	int err;

	if (!req)
		return -ENOMEM;
	err = copy_from_user(&req->call, arg, sizeof(req->call)) ? -EFAULT : copy_in(req);
	if (!err)
		err = run(file, cmd, req);
	if (!err && (cmd == SHUNT_IOC_CREATE || cmd == SHUNT_IOC_DATA_OUT)) {
		err = copy_out(req, arg);
		if (err && cmd == SHUNT_IOC_CREATE)
			run(file, SHUNT_IOC_DESTROY, req);
	}
	if (err && req->why[0] && req->call.why &&
	    copy_to_user(u64_to_user_ptr(req->call.why), req->why, sizeof(req->why)))
		err = -EFAULT;
	kfree(req);
	return err;
}

static long shunt_ioctl(struct file *filp, unsigned int cmd, unsigned long value)
{
	struct broker_file *file = filp->private_data;
	void __user *arg = (void __user *)value;

	if (current->mm != file->owner)
		return -EPERM;
	if (cmd == SHUNT_IOC_VERSION)
		return agree_version(file, arg);
	if (!READ_ONCE(file->version_agreed))
		return -EPROTO;

	switch (cmd) {
	case SHUNT_IOC_DOORBELL:
		return doorbell(file, arg);
	case SHUNT_IOC_NEXT_HCA:
		return next_hca(arg);
	case SHUNT_IOC_LOAD_DRIVER:
		return load_driver(file, arg);
	case SHUNT_IOC_NEXT_EVENT:
		return next_event(file, arg);
	case SHUNT_IOC_CREATE:
	case SHUNT_IOC_DESTROY:
	case SHUNT_IOC_DATA_IN:
	case SHUNT_IOC_DATA_OUT:
		return control(file, cmd, arg);
	default:
		return -ENOTTY;
	}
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
	.unlocked_ioctl = shunt_ioctl,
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
