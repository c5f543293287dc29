/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The cable: a message plug-in within one process, whose messages a script can tamper with. */
#ifndef TESTS_FUZZ_CABLE_H
#define TESTS_FUZZ_CABLE_H

#include <stdbool.h>
#include <stdint.h>

struct cable_settings {
	/* Read when devices are listed. */
	int nr_devices;
	uint64_t caps;
	/* The messages that a QP holds. */
	unsigned int depth;
	/* Messages are the transport's. They get their numbers anew, so that none is missed. */
	bool renumbers;
};

/* The program's. */
extern struct cable_settings cable_settings;

#endif
