/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a bond's two ends say on its rails. wire.h has what they say on the link. */
#ifndef TRANSPORT_BOND_FRAME_H
#define TRANSPORT_BOND_FRAME_H

#include "transport/wire.h"

/* What a sender may have sent beyond the last that the peer has confirmed taking. */
#define WINDOW_FRAMES 8192
#define WINDOW_BYTES (8 * MIB)
#define MAX_LENT_KEYS 1024

enum frame_kind {
	FRAME_MESSAGE,
	/* A struct frame_keys. */
	FRAME_KEYS,
	/* Empty, and has no sequence number. */
	FRAME_CONFIRMATION,
};

/* Its sender times the rail by it, so it is confirmed at once, on the same rail. */
#define FRAME_STRIPED 1u

struct frame {
	uint16_t kind, flags;
	uint32_t sequence;
	/* The next that its sender will take, and the striped bytes that it has had on this QP. */
	uint32_t taken, received;
};

/* They replace those that had the name before. */
struct frame_keys {
	uint64_t name;
	struct rail_keys keys;
};

#endif
