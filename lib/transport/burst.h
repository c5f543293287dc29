/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Bursts of eager sends, on devices that take messages more cheaply together.
 *
 * A send that has completed must travel even if its sender never calls again, so no device may
 * hold it back. Deep in a burst, sends are left pending instead, and leave together.
 */
#ifndef TRANSPORT_BURST_H
#define TRANSPORT_BURST_H

#include "util/clock.h"

/* A burst is this many sends, each posted within BURST_GAP_NS of the last. */
#define BURST_SENDS 32
#define BURST_GAP_NS (2 * NS_PER_US)
#define BURST_MAX_HELD 128

struct burst {
	uint64_t last_sent_at;
	uint32_t nr_sends, nr_held;
};

/* Counts a new send; afterwards `nr_held` is nonzero if that should wait for company. */
static inline void burst_add(struct burst *burst, bool is_eager)
{
	uint64_t now = clock_ns();

	if (!is_eager || now - burst->last_sent_at > BURST_GAP_NS)
		burst->nr_sends = 0;
	burst->last_sent_at = now;
	if (burst->nr_sends < BURST_SENDS) {
		burst->nr_sends++;
		burst->nr_held = 0;
	} else {
		burst->nr_held = (burst->nr_held + 1) % BURST_MAX_HELD;
	}
}

/* The time that the device took is no gap. */
static inline void burst_note_sent(struct burst *burst)
{
	/* A sender that waits for each send gains nothing. */
	if (burst->nr_held == 1)
		burst->nr_sends = 0;
	burst->nr_held = 0;
	burst->last_sent_at = clock_ns();
}

#endif
