/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A rank's process: it carries out steps, and guards their buffers. */
#ifndef TESTS_MODEL_RANK_H
#define TESTS_MODEL_RANK_H

#include "model/world.h"

/* What a buffer holds before and after its use, and what lies on both sides of it. */
#define UNTOUCHED 0xa5

struct buffer {
	uint8_t *base, *bytes;
	uint64_t length;
	enum memory memory;
	struct shunt_registration *registration;
};

struct buffer buffer_create(struct shunt_context *context, uint64_t length, enum memory memory,
			    unsigned int misalignment);
/* Overwrites it, so that a late read gets wrong bytes and a late write shows. */
void buffer_retire(const struct buffer *buffer);
/* Returns whether it was still as it had been retired, with its margins whole. */
bool buffer_destroy(struct shunt_context *context, struct buffer *buffer);

/* Fills world->gauges. */
void measure_process(void);

/* For child_start(). */
void rank_main(int socket, void *arg);

#endif
