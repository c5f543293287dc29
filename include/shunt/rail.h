/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A peer's rails, as shunt_path_query() and shunt_stat tell of them. */
#ifndef SHUNT_RAIL_H
#define SHUNT_RAIL_H

#include <shunt/base.h>

#define SHUNT_MAX_RAILS 16

enum shunt_rail_state {
	SHUNT_RAIL_CONNECTING,
	/* Long transfers are split over these. */
	SHUNT_RAIL_ACTIVE,
	/* Connected, but farther than the active ones. */
	SHUNT_RAIL_STANDBY,
	/* It has failed, and is tried again every few seconds. */
	SHUNT_RAIL_DOWN,
};

struct shunt_rail {
	/* At this end. */
	char device[SHUNT_NAME_MAX];
	/* enum shunt_rail_state */
	uint32_t state;
	uint32_t failures;
	/* In Mbit/s, as this end has measured them while striping; 0 if it has not. */
	uint32_t send_mbps, read_mbps;
	/* What this end has sent, written and read over it; 0 for a peer's only possible rail. */
	uint64_t bytes;
	uint64_t reserved[2];
};

#endif
