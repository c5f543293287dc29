/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What tests can see and set of the fakenic plug-in: its symbol `fakenic_controls`. */
#ifndef TESTS_TRANSPORT_FAKENIC_CONTROLS_H
#define TESTS_TRANSPORT_FAKENIC_CONTROLS_H

#include <stdbool.h>
#include <stdint.h>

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
	/* Nothing gets through, and nothing says so. */
	bool is_unplugged;
	/* Requests that have had no answer fail. */
	bool is_out_of_retries;
};

#endif
