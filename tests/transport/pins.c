// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What devices have pinned, and the controls of the fakenic plug-in. */
#include "transport/pins.h"

#include <dlfcn.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "connectx/controls.h"

bool uses_fakenic(void)
{
	return strstr(getenv("SHUNT_PLUGINS") ?: "", "fakenic");
}

bool pins_are_only_counted(void)
{
	return uses_fakenic() || connectx();
}

/* It stays loaded, so that its counts outlive the contexts. */
static struct fakenic_controls *find_controls(void)
{
	struct fakenic_controls *controls;
	char path[PATH_MAX];
	void *plugin;

	snprintf(path, sizeof(path), "%s/shunt-fakenic.so", getenv("SHUNT_PLUGIN_PATH"));
	plugin = dlopen(path, RTLD_NOW);
	require(plugin);
	controls = dlsym(plugin, "fakenic_controls");
	require(controls);
	return controls;
}

struct fakenic_controls *fakenic_choose(void)
{
	static const char folder[] = "/plugins";
	char path[PATH_MAX + sizeof(folder)] = "";

	require(readlink("/proc/self/exe", path, PATH_MAX - 1) > 0);
	memcpy(strrchr(path, '/'), folder, sizeof(folder));
	require(!setenv("SHUNT_PLUGIN_PATH", path, 1) && !setenv("SHUNT_PLUGINS", "fakenic", 1));
	require(!setenv("SHUNT_NICS", "lo", 1));
	return find_controls();
}

uint64_t pinned_bytes(void)
{
	static const char label[] = "VmPin:";
	uint64_t kib = 0;
	char line[128];
	FILE *status;

	if (uses_fakenic())
		return find_controls()->pinned_bytes;
	if (connectx())
		return connectx()->pinned_bytes;
	status = fopen("/proc/self/status", "re");
	require(status);
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, label, strlen(label)))
			kib = strtoull(line + strlen(label), NULL, 10);
	fclose(status);
	return kib * TEST_KIB;
}

void limit_pinning(uint64_t bytes)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	require(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ bytes, bytes }));
	require(!syscall(SYS_capget, &header, sets));
	sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
	require(!syscall(SYS_capset, &header, sets));
	if (uses_fakenic())
		find_controls()->obeys_memlock = true;
	if (connectx())
		connectx()->obeys_memlock = true;
}
