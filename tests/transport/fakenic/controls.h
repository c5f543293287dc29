/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What tests can see and set of the fakenic plug-in: its symbol `fakenic_controls`. */
#ifndef TESTS_TRANSPORT_FAKENIC_CONTROLS_H
#define TESTS_TRANSPORT_FAKENIC_CONTROLS_H

#include <stdbool.h>
#include <stdint.h>

#define FAKENIC_MAX_DEVICES 8

struct fakenic_controls {
	/* Counted over the process. */
	uint64_t registrations, gpu_registrations, pinned_bytes, gpu_bytes;
	uint64_t sends, inline_sends, signalled_sends;
	/* Pins count against RLIMIT_MEMLOCK, even for root. */
	bool obeys_memlock;
	/* The most GPU memory that can be registered, as through a BAR; 0 for any. */
	uint64_t gpu_window;
	/* Read when a device is listed or a queue is made. */
	bool lacks_srq, lacks_inline;
	/* Otherwise it is on `lo`, and so as near as any. SHUNT_NICS must then name the device. */
	bool lacks_interface;
	/* Of the first device; may be empty. */
	char bus_id[16];
	/* Nothing gets through, and nothing says so. */
	bool is_unplugged;
	/* Requests that have had no answer fail. */
	bool is_out_of_retries;

	/* With FAKENIC_DEVICES=N there are N devices, and each reaches any of the peer's. */

	/* Bits for devices whose cables are cut: what is sent from or to them goes unanswered. */
	uint32_t cut;
	/* If set, the QP of one request in this many breaks, before or after that has taken effect.
	 */
	uint32_t break_one_in;
	uint64_t seed, breaks;
	/* If set, so does the QP of every request that is at least this long. */
	uint64_t break_from_length;
	/* What each device has sent, written and read. */
	uint64_t moved_bytes[FAKENIC_MAX_DEVICES];
};

#endif
