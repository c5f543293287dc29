// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A hub's attributes and settings. */
#include <sched.h>
#include <stdlib.h>

#include "channel/hub.h"
#include "util/settings.h"

#define DEFAULT_TRANSFERS 32768
/* A trigger has no room for more. */
#define MAX_TRANSFERS ((1u << (SHUNT_DEV_KIND_SHIFT - SHUNT_DEV_INDEX_SHIFT)) - 64)

static int read_timeout(struct shunt_hub *hub, int given_ms)
{
	const char *text = setting_text("SHUNT_CHANNEL_TIMEOUT");
	char *end;
	long seconds;

	hub->timeout_ms = given_ms ?: SHUNT_HUB_TIMEOUT_MS;
	if (given_ms || !text)
		return 0;
	seconds = strtol(text, &end, 10);
	if (!strcmp(text, "never"))
		hub->timeout_ms = SHUNT_FOREVER;
	else if (*end || seconds < 1 || seconds > INT_MAX / 1000)
		return fail(-EINVAL,
			    "SHUNT_CHANNEL_TIMEOUT is \"%s\"; give seconds from 1 to %d, or never",
			    text, INT_MAX / 1000);
	else
		hub->timeout_ms = seconds * 1000;
	return 0;
}

int hub_read_options(struct shunt_hub *hub, const struct shunt_hub_attr *attr)
{
	static const char *const paths[] = { "auto", "mapped", "proxy", NULL };
	int path = (int)attr->path ?:
			   setting_choice("SHUNT_CHANNEL_PATH", paths, SHUNT_CHANNEL_PATH_AUTO);

	if (attr->flags & ~(SHUNT_HUB_GPU | SHUNT_HUB_PROXY_CPU | SHUNT_HUB_NO_MEMOPS))
		return fail(-EINVAL, "the hub's flags, %#x, include unknown ones", attr->flags);
	if (attr->path > SHUNT_CHANNEL_PATH_PROXY)
		return fail(-EINVAL, "the hub's path, %u, is no enum shunt_channel_path",
			    attr->path);
	if (path < 0)
		return path;
	if (attr->max_transfers > MAX_TRANSFERS)
		return fail(-EINVAL, "a hub can have at most %u transfers, not %u", MAX_TRANSFERS,
			    attr->max_transfers);
	hub->path = path;
	hub->max_transfers = attr->max_transfers ?: DEFAULT_TRANSFERS;
	return read_timeout(hub, attr->timeout_ms);
}

static bool is_cpu(long cpu)
{
	return cpu >= 0 && cpu < CPU_SETSIZE;
}

int hub_choose_cpu(struct shunt_hub *hub, const struct shunt_hub_attr *attr, int local_rank)
{
	const char *text = setting_text("SHUNT_PROXY_CPU"), *at = text;
	int count = 1;

	hub->proxy_cpu = -1;
	if (attr->flags & SHUNT_HUB_PROXY_CPU) {
		hub->proxy_cpu = attr->proxy_cpu;
		return is_cpu(attr->proxy_cpu) ?
			       0 :
			       fail(-EINVAL, "there is no CPU %d for the proxy", attr->proxy_cpu);
	}
	if (!text)
		return 0;
	for (const char *comma = text; (comma = strchr(comma, ',')); comma++)
		count++;
	for (int i = 0; i < count; i++) {
		char *end;
		long cpu = strtol(at, &end, 10);

		if (end == at || (*end && *end != ',') || !is_cpu(cpu))
			return fail(-EINVAL,
				    "SHUNT_PROXY_CPU is \"%s\"; give a CPU's number, or one for "
				    "each rank on a host, as in 3,7",
				    text);
		if (i == local_rank % count)
			hub->proxy_cpu = cpu;
		at = end + 1;
	}
	return 0;
}
