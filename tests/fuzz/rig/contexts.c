// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Contexts on the devices that the fuzzer has. */
#include "fuzz/rig/contexts.h"

#include <stdlib.h>

#include "fuzz/cable/cable.h"
#include "fuzz/rig/target.h"
#include "fuzz/rig/world.h"
#include "hca/common/soft_verbs.h"
#include "hca/common/wr_messages.h"
#include "transport/context.h"

#define NICS "lo,cable0,cable1,cable2"

struct cable_settings cable_settings = { .depth = 64 };

static const struct shunt_plugin *cable;

static int open_soft_nic(const struct shunt_device_info *info, struct shunt_hca **hca)
{
	return soft_verbs_open(cable, info, hca);
}

static bool reclaim_nothing(void *arg)
{
	return false;
}

/* The transport then meets it as it does an RDMA device: with credits, keys and reads. */
static void make_nic(struct device *device)
{
	struct shunt_device_info *info = (struct shunt_device_info *)device->info;
	static struct shunt_plugin nic;

	cable = device->plugin;
	nic = soft_verbs;
	nic.open = open_soft_nic;
	info->caps &= ~SHUNT_CAP_NEEDS_TARGET_PROGRESS;
	device->plugin = &wr_messages;
	device->caps = wr_messages_caps(info);
	expect(!wr_messages_open(&nic, info, (struct wr_reclaimer){ reclaim_nothing },
				 &device->hca) &&
		       !wr_messages.pd_create(device->hca, &device->pd),
	       "no NIC can be made");
}

struct shunt_context *context_on(enum medium_kind kind)
{
	struct shunt_context_attr attr = {
		.size = sizeof(attr),
		.flags = world_await_outsiders ? 0 : SHUNT_CONTEXT_NO_GPU,
		.plugins = kind == ON_SHM ? "shm" :
			   kind == ON_TCP ? "tcp" :
					    "cable",
		.nics = NICS,
		.unexpected_bytes = UNEXPECTED_BYTES,
		.peer_timeout_s = 4,
	};
	struct shunt_context *context;

	cable_settings.nr_devices = kind == ON_THREE_NICS ? 3 : 1;
	cable_settings.caps =
		kind == ON_LOCAL_CABLE ? SHUNT_CAP_SAME_HOST | SHUNT_CAP_PEERS_MAY_MAP : 0;
	expect(!shunt_context_create(&attr, &context), "no context can be made");
	for (int i = 0; (kind == ON_NIC || kind == ON_THREE_NICS) && i < context->nr_devices; i++)
		make_nic(&context->devices[i]);
	return context;
}

void choose_cable_by_environment(uint64_t caps)
{
	cable_settings.nr_devices = 1;
	cable_settings.caps = caps;
	cable_settings.renumbers = true;
	setenv("SHUNT_PLUGINS", "cable", 1);
	setenv("SHUNT_NICS", NICS, 1);
	setenv("SHUNT_GPU", "off", 1);
}
