// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The broker's ioctls. A copy of its client would hide the library's error texts behind its own. */
#include "teardown/direct.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

#include "support/support.h"

int direct_open(void)
{
	struct shunt_abi_version version = { .client = SHUNT_BROKER_ABI };
	int fd = open("/dev/shunt", O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	require(!ioctl(fd, SHUNT_IOC_VERSION, &version));
	return fd;
}

int direct_find(int fd, const char *hca_name)
{
	for (struct shunt_abi_hca hca = { 0 }; !ioctl(fd, SHUNT_IOC_NEXT_HCA, &hca); hca.id++)
		if (!strncmp(hca.name, hca_name, strlen(hca_name)))
			return (int)hca.id;
	return -errno;
}

int direct_create(int fd, struct shunt_abi_call call)
{
	return ioctl(fd, SHUNT_IOC_CREATE, &call) ? -errno : (int)call.handle;
}

int direct_destroy(int fd, uint32_t handle)
{
	struct shunt_abi_call call = { .handle = handle };

	return ioctl(fd, SHUNT_IOC_DESTROY, &call) ? -errno : 0;
}

int direct_create_context(int fd, const char *hca_name)
{
	int id = direct_find(fd, hca_name);

	require(id >= 0);
	return direct_create(fd,
			     (struct shunt_abi_call){ .kind = SHUNT_OBJECT_CONTEXT, .hca = id });
}
