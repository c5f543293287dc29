// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Explaining why the kernel would not pin memory for a NIC. */
#include <inttypes.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hca/common/ib/port.h"

#define USELESS_MEMLOCK_BYTES (32 * KIB)

int nic_check_memlock(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur > USELESS_MEMLOCK_BYTES ||
	    syscall(SYS_capget, &header, sets) ||
	    sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK))
		return 0;
	return nic_fail(
		-ENODEV,
		"the limit on locked memory (RLIMIT_MEMLOCK) is %llu KiB, too little for any RDMA device; raise 'ulimit -l' where the process is started",
		limit.rlim_cur / KIB);
}

/* What the kernel compares with RLIMIT_MEMLOCK. */
static uint64_t pinned_kib(void)
{
	static const char label[] = "VmPin:";
	FILE *status = fopen("/proc/self/status", "re");
	uint64_t kib = 0;
	char line[128];

	if (!status)
		return 0;
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, label, strlen(label)))
			kib = strtoull(line + strlen(label), NULL, 10);
	fclose(status);
	return kib;
}

int nic_fail_pinning(int error, const char *what, uint64_t bytes)
{
	struct rlimit limit;
	char asked[64] = "";

	/* A limit of 0 gives EPERM. */
	if ((error != -ENOMEM && error != -EPERM) || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    limit.rlim_cur == RLIM_INFINITY)
		return nic_fail(error, "cannot %s: %s", what, strerror(-error));
	if (bytes)
		snprintf(asked, sizeof(asked), ", and %llu KiB more were asked for",
			 (bytes + KIB - 1) / KIB);
	return nic_fail(
		-ENOMEM,
		"cannot %s: the limit on locked memory (RLIMIT_MEMLOCK) is %llu KiB, %" PRIu64
		" KiB are in use%s; raise 'ulimit -l' where the process is started",
		what, limit.rlim_cur / KIB, pinned_kib(), asked);
}

int nic_fail_host_registration(int error, const struct shunt_hca_mr_attr *attr)
{
	if (error == -EFAULT)
		return nic_fail(error, "the %" PRIu64 " bytes at %p are not all mapped and %s",
				attr->length, attr->address,
				attr->access & SHUNT_ACCESS_LOCAL_WRITE ? "writable" : "readable");
	return nic_fail_pinning(error, "register memory", attr->length);
}
