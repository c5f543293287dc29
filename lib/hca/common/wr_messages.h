/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Messages over work requests: what makes a verbs-native plug-in look like a message plug-in. */
#ifndef HCA_COMMON_WR_MESSAGES_H
#define HCA_COMMON_WR_MESSAGES_H

#include <shunt/plugin.h>
#include <stdbool.h>

/* What `wr_messages` adds to the device's own capabilities, and takes from them. */
static inline uint64_t wr_messages_caps(const struct shunt_device_info *info)
{
	return (info->caps | SHUNT_CAP_ASYNC_READ | SHUNT_CAP_ASYNC_WRITE) &
	       ~(SHUNT_CAP_KEYED_COPY | SHUNT_CAP_PLAIN_READ);
}

/* Unpins what its owner can spare, and returns whether there was any. Called with no lock held. */
struct wr_reclaimer {
	bool (*reclaim)(void *arg);
	void *arg;
};

/*
 * Opens a verbs-native device. From then on, `wr_messages` takes the plug-in's place. A worker's
 * QPs share one PD, and it has one reservation at a time.
 */
int wr_messages_open(const struct shunt_plugin *plugin, const struct shunt_device_info *info,
		     struct wr_reclaimer reclaimer, struct shunt_hca **hca);

extern const struct shunt_plugin wr_messages;

#endif
