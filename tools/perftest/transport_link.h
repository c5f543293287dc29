/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Two workers, connected: what the tests on the transport run over. */
#ifndef PERFTEST_TRANSPORT_LINK_H
#define PERFTEST_TRANSPORT_LINK_H

#include "test.h"

struct transport_link {
	struct shunt_worker *worker;
	struct shunt_peer *peer;
	int timeout_ms;
	uint64_t bytes_per_idle_peer;
	/* By slot; all NULL between loops. */
	struct shunt_request *requests[MAX_WINDOW];
};

extern const struct layer transport_layer;

/* An empty message, by which the server says that it is ready, or that it has everything. */
void transport_signal(const struct transport_link *link);
void transport_await_signal(const struct transport_link *link);

const char *transport_objection(const struct plan *plan);

#endif
