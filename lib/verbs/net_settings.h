/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The network settings that a device list hands to its plug-ins. */
#ifndef VERBS_NET_SETTINGS_H
#define VERBS_NET_SETTINGS_H

#include <shunt/plugin.h>

int net_settings_read(const struct shunt_device_list_attr *attr,
		      struct shunt_net_settings *settings);

#endif
