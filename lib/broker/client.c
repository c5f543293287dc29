// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Turns plug-ins' calls into ioctls on /dev/shunt, and the broker's refusals into error texts. */
#include "broker/client.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/fork.h"
#include "util/log.h"

#define DEVICE_PATH "/dev/shunt"

struct shunt_broker {
	int fd;
	unsigned int generation;
	char name[SHUNT_ABI_NAME_MAX];
};

/* In a child of fork() the descriptor and the mappings are gone, and their numbers reused. */
static bool inherited(const struct shunt_broker *broker)
{
	return broker->generation != fork_generation;
}

static int explain_open(int error)
{
	switch (error) {
	case -ENOENT:
	case -ENODEV:
	case -ENXIO:
		if (!access("/sys/module/shunt", F_OK))
			return fail(-ENOENT,
				    "the shunt kernel module is loaded, but " DEVICE_PATH
				    " is not its device here: give that to this container");
		return fail(-ENOENT, "there is no " DEVICE_PATH
				     ": load the shunt kernel module (modprobe shunt)");
	case -EACCES:
		return fail(error, "cannot open " DEVICE_PATH ", as this user is not permitted to: "
				   "ask to join its group, usually shunt");
	case -EDQUOT:
		return fail(error,
			    "this user has " DEVICE_PATH
			    " open max_files times: raise it in /sys/module/shunt/parameters");
	case -EPERM:
		return fail(error, "cannot open " DEVICE_PATH
				   ", as a container's or a security module's rule forbids it");
	default:
		return fail(error, "cannot open " DEVICE_PATH " for reading and writing: %s",
			    error_describe(error));
	}
}

int broker_dial(uint32_t abi)
{
	struct shunt_abi_version version = { .client = abi };
	int fd = fd_open(open(DEVICE_PATH, O_RDWR | O_CLOEXEC));
	int error;

	if (fd < 0)
		return explain_open(fd);
	if (!ioctl(fd, SHUNT_IOC_VERSION, &version))
		return fd;

	if (errno == EPROTO)
		error = fail(
			-EPROTO,
			"the library speaks broker ABI %u, but the kernel module speaks %u to %u: update the %s",
			abi, version.oldest, version.newest,
			abi < version.oldest ? "library" : "module");
	else
		error = fail_errno(DEVICE_PATH " does not answer as Shunt's broker");
	fd_close(fd);
	return error;
}

/* Finds the driver's HCA called `name`, or without a name its usable HCA number `index`. */
static int search(int fd, const char *driver, const char *name, int index,
		  struct shunt_abi_hca *found)
{
	struct shunt_abi_hca hca = { 0 }, unusable = { 0 };

	for (; !ioctl(fd, SHUNT_IOC_NEXT_HCA, &hca); hca.id++) {
		if (strcmp(hca.driver, driver) != 0)
			continue;
		if (!name && hca.unusable[0]) {
			log_info("%s is not used: %s", hca.name, hca.unusable);
			unusable = hca;
		} else if (name ? !strcmp(hca.name, name) : !index--) {
			*found = hca;
			return 0;
		}
	}
	if (errno != ENOENT)
		return fail_errno("cannot list the broker's devices");
	if (name)
		return fail(-ENODEV, "%s has been removed: list the devices again", name);
	if (unusable.id)
		return fail(-ENODEV, "%s is not used: %s", unusable.name, unusable.unusable);
	return fail(-ENODEV, "the broker has no device left for %s: is its kernel driver loaded?",
		    driver);
}

/* If this fails, the search that follows says that there is no device. */
static void load_driver(int fd, const char *driver)
{
	struct shunt_abi_driver wanted = { 0 };

	snprintf(wanted.name, sizeof(wanted.name), "%s", driver);
	ioctl(fd, SHUNT_IOC_LOAD_DRIVER, &wanted);
}

static int broker_find(const char *driver, int index, struct shunt_abi_hca *hca)
{
	int fd = broker_dial(SHUNT_BROKER_ABI);
	int error;

	if (fd < 0)
		return fd;
	if (!index)
		load_driver(fd, driver);
	error = search(fd, driver, NULL, index, hca);
	fd_close(fd);
	return error;
}

static struct shunt_abi_blob describe(const struct shunt_broker_blob *blob)
{
	if (!blob)
		return (struct shunt_abi_blob){ 0 };
	return (struct shunt_abi_blob){ (uintptr_t)blob->data, blob->length, blob->revision };
}

static int control(struct shunt_broker *broker, unsigned long request, struct shunt_abi_call call,
		   struct shunt_abi_call *answer)
{
	char why[SHUNT_ABI_WHY_MAX] = "";
	int error;

	if (inherited(broker))
		return fail_inherited();
	call.why = (uintptr_t)why;
	if (!ioctl(broker->fd, request, &call)) {
		if (answer)
			*answer = call;
		return 0;
	}
	error = error_from_errno();
	return fail(error, "%s: %s", broker->name, why[0] ? why : error_describe(error));
}

static int accept_output(struct shunt_broker *broker, const struct shunt_abi_blob *got,
			 struct shunt_broker_blob *out)
{
	if (!out)
		return 0;
	if (got->revision < out->revision)
		return fail(
			-EPROTO,
			"%s: the driver has revision %u, but the plug-in needs %u: update the driver",
			broker->name, got->revision, out->revision);
	if (got->length < out->length)
		memset((char *)out->data + got->length, 0, out->length - got->length);
	out->length = got->length;
	out->revision = got->revision;
	return 0;
}

static int broker_destroy(struct shunt_broker *broker, uint32_t handle)
{
	int error = control(broker, SHUNT_IOC_DESTROY, (struct shunt_abi_call){ .handle = handle },
			    NULL);

	return error == -ENODEV ? 0 : error;
}

static int create(struct shunt_broker *broker, struct shunt_abi_call call,
		  const struct shunt_broker_blob *in, struct shunt_broker_blob *out,
		  uint32_t *handle)
{
	int error;

	call.in = describe(in);
	call.out = describe(out);
	error = control(broker, SHUNT_IOC_CREATE, call, &call);
	if (error)
		return error;
	error = accept_output(broker, &call.out, out);
	if (error)
		broker_destroy(broker, call.handle);
	else
		*handle = call.handle;
	return error;
}

static int broker_create(struct shunt_broker *broker, const struct shunt_broker_object *object,
			 const struct shunt_broker_blob *in, struct shunt_broker_blob *out,
			 uint32_t *handle)
{
	struct shunt_abi_call call = {
		.kind = object->kind,
		.pd = object->pd,
		.send_cq = object->send_cq,
		.recv_cq = object->recv_cq,
		.srq = object->srq,
		.event_fd = object->event_fd,
	};

	return create(broker, call, in, out, handle);
}

static void broker_close(struct shunt_broker *broker)
{
	if (!inherited(broker))
		fd_close(broker->fd);
	free(broker);
}

static int broker_open(const char *driver, const char *name, const struct shunt_broker_blob *in,
		       struct shunt_broker_blob *out, struct shunt_broker **opened)
{
	struct shunt_broker *broker = calloc(1, sizeof(*broker));
	struct shunt_abi_call call = { .kind = SHUNT_OBJECT_CONTEXT };
	struct shunt_abi_hca hca;
	uint32_t handle;
	int error;

	if (!broker)
		return fail(-ENOMEM, "no memory to open %s", name);
	broker->fd = broker_dial(SHUNT_BROKER_ABI);
	broker->generation = fork_generation;
	error = broker->fd < 0 ? broker->fd : search(broker->fd, driver, name, 0, &hca);
	if (!error) {
		memcpy(broker->name, hca.name, sizeof(broker->name));
		call.hca = hca.id;
		error = create(broker, call, in, out, &handle);
	}
	if (error)
		broker_close(broker);
	else
		*opened = broker;
	return error;
}

static int broker_data_in(struct shunt_broker *broker, uint32_t handle,
			  const struct shunt_broker_blob *in)
{
	struct shunt_abi_call call = { .handle = handle, .in = describe(in) };

	return control(broker, SHUNT_IOC_DATA_IN, call, NULL);
}

static int broker_data_out(struct shunt_broker *broker, uint32_t handle,
			   struct shunt_broker_blob *out)
{
	struct shunt_abi_call call = { .handle = handle, .out = describe(out) };
	int error = control(broker, SHUNT_IOC_DATA_OUT, call, &call);

	return error ? error : accept_output(broker, &call.out, out);
}

static int broker_map(struct shunt_broker *broker, uint64_t offset, size_t length, int protection,
		      void **address)
{
	void *mapped;

	if (inherited(broker))
		return fail_inherited();
	mapped = mmap(NULL, length, protection, MAP_SHARED | MAP_POPULATE, broker->fd,
		      (off_t)offset);
	if (mapped == MAP_FAILED)
		return fail_errno("%s: cannot map %zu bytes at offset %#llx", broker->name, length,
				  (unsigned long long)offset);
	*address = mapped;
	return 0;
}

static void broker_unmap(struct shunt_broker *broker, void *address, size_t length)
{
	if (address && !inherited(broker))
		munmap(address, length);
}

static int broker_doorbell(struct shunt_broker *broker, uint32_t handle, uint32_t value)
{
	struct shunt_abi_doorbell bell = { handle, value };

	if (inherited(broker))
		return fail_inherited();
	if (ioctl(broker->fd, SHUNT_IOC_DOORBELL, &bell))
		return fail_errno("%s: the doorbell of handle %u failed", broker->name, handle);
	return 0;
}

static int broker_event_fd(struct shunt_broker *broker)
{
	return inherited(broker) ? fail_inherited() : broker->fd;
}

static int broker_next_event(struct shunt_broker *broker, struct shunt_abi_event *event)
{
	if (inherited(broker))
		return fail_inherited();
	if (ioctl(broker->fd, SHUNT_IOC_NEXT_EVENT, event))
		return errno == EAGAIN ? -EAGAIN : fail_errno("%s: no event", broker->name);
	return 0;
}

const struct shunt_broker_ops broker_ops = {
	.size = sizeof(broker_ops),
	.find = broker_find,
	.open = broker_open,
	.close = broker_close,
	.create = broker_create,
	.destroy = broker_destroy,
	.ci_data_in = broker_data_in,
	.ci_data_out = broker_data_out,
	.map = broker_map,
	.unmap = broker_unmap,
	.doorbell = broker_doorbell,
	.event_fd = broker_event_fd,
	.next_event = broker_next_event,
};
