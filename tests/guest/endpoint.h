/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* One QP with all that it needs, through the public verbs API. Failures end the process. */
#ifndef TESTS_GUEST_ENDPOINT_H
#define TESTS_GUEST_ENDPOINT_H

#include <shunt/verbs.h>

#include "guest/guest.h"

#define ALL_ACCESS                                                                         \
	(SHUNT_ACCESS_LOCAL_WRITE | SHUNT_ACCESS_REMOTE_WRITE | SHUNT_ACCESS_REMOTE_READ | \
	 SHUNT_ACCESS_REMOTE_ATOMIC)

struct endpoint {
	struct shunt_device *device;
	struct shunt_pd *pd;
	struct shunt_cq *cq;
	struct shunt_qp *qp;
	/* Registered for local use, and filled with zeros. */
	uint8_t *buffer;
	struct shunt_mr *mr;
};

/* Opens the plug-in's first device. Plug-ins are also sought beside the edu module. */
int first_device_open(const char *plugin, struct shunt_device **device);

struct endpoint endpoint_open(const char *plugin, size_t buffer_bytes);
/* Both ends call it; it returns once they are connected. */
void endpoint_connect(struct endpoint *end, int socket);
void endpoint_close(struct endpoint *end);

/* Posts one signalled request on the start of the buffer. */
int endpoint_post(struct endpoint *end, uint32_t opcode, size_t length, uint64_t remote,
		  uint64_t rkey);
/* The status of the next completion. */
uint32_t endpoint_wait(struct endpoint *end);

#endif
