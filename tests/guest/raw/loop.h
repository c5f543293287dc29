/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The loop driver without its plug-in. Failures end the process, unless a result is returned. */
#ifndef TESTS_GUEST_RAW_LOOP_H
#define TESTS_GUEST_RAW_LOOP_H

#include <shunt/abi/loop.h>

#include "broker/client.h"
#include "guest/guest.h"

#define BLOB(variable) SHUNT_BROKER_BLOB(variable, SHUNT_LOOP_REVISION)
#define ALL_RIGHTS (SHUNT_LOOP_REMOTE_WRITE | SHUNT_LOOP_REMOTE_READ | SHUNT_LOOP_REMOTE_ATOMIC)
#define SLOT 130

/* A context with one of everything. */
struct end {
	struct shunt_broker *broker;
	struct shunt_broker_object parents;
	uint32_t qp;
	struct shunt_loop_qp_out layout;
	struct shunt_loop_cq *cq;
	struct shunt_loop_queue *queue;
};

struct region {
	uint8_t *bytes;
	uint64_t key;
	uint32_t handle;
};

struct end end_open(void);
void end_close(struct end *end);
void *end_map(struct end *end, struct shunt_loop_area area);

int end_name(struct end *end, struct shunt_loop_address address);
/* These open the ends too. The second is called at both ends of the socket. */
void link_ends(struct end *a, struct end *b);
struct end link_over(int socket);

int try_register(struct end *end, void *bytes, uint64_t length, uint32_t rights,
		 struct region *region);
struct region registered(struct end *end, void *bytes, uint64_t length, uint32_t rights);

/* These two return the request's status. The first runs what is in the queue. */
int end_execute(struct end *end);
int transfer(struct end *end, uint16_t opcode, void *local, uint64_t length, struct region region,
	     int64_t offset);

#endif
