/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which of a context's devices may reach a peer, and in what order to try them. */
#ifndef TRANSPORT_CANDIDATES_H
#define TRANSPORT_CANDIDATES_H

#include "transport/bond/bond.h"
#include "transport/worker.h"

enum promise {
	CANNOT_REACH,
	MAY_REACH,
	REACHES_AS_THE_LINK_DOES
};

enum promise promise_of(const struct shunt_peer *peer, const struct device *device);
/* The index of the plug-in's most promising device that has not failed, or -1. */
int pick_device(const struct shunt_peer *peer, const char *plugin);
/* Its index in the hello, or -1. */
int find_plugin(const struct packet_hello *hello, const char *plugin);
/* The plug-ins that are left to try, the best first. */
struct packet_hello make_hello(const struct shunt_peer *peer);

bool may_be_bonded(const struct shunt_peer *peer, const struct device *device);
/* Those of the hello's plug-ins that could be one of several rails. Returns their number. */
uint32_t list_bondable(const struct shunt_peer *peer, const struct packet_hello *hello,
		       struct wire_device list[MAX_PORTS]);
/* Shortens `list` to the devices of the hello's plug-in number `plugin`. */
struct bond_devices keep_plugin(struct wire_device *list, uint32_t count, uint32_t plugin);

#endif
