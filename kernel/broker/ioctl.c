// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The calls on /dev/shunt: copying their arguments in and out, and taking the file's locks. */
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "broker.h"

static_assert(sizeof(struct shunt_abi_version) == 16);
static_assert(sizeof(struct shunt_abi_hca) == 360);
static_assert(sizeof(struct shunt_abi_call) == 80);
static_assert(sizeof(struct shunt_abi_event) == 16);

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
	int err = broker_file_watch_owner(file);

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

long broker_ioctl(struct file *filp, unsigned int cmd, unsigned long value)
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
