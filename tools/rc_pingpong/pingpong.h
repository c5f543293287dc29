/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the parts of shunt_rc_pingpong share. Each failure ends the program. */
#ifndef RC_PINGPONG_H
#define RC_PINGPONG_H

#include <shunt/verbs.h>
#include <stdlib.h>

#include "common/cli.h"

#define PATIENCE_S 60
#define NOT_GIVEN UINT64_MAX

#define give_up(...) (complain(__VA_ARGS__), exit(EXIT_FAILURE))

struct options {
	/* NULL in the server. */
	const char *server;
	const char *bind;
	const char *device;
	uint64_t port, ib_port, size, mtu, rx_depth, iters, sl, gid_index;
	bool sleeps, checks, json;
};

/* A QP, as the handshake tells of it. */
struct endpoint {
	/* All zeros unless it is on InfiniBand or RoCE. */
	struct shunt_ib_address ib;
	struct shunt_qp_address address;
};

static inline bool is_rdma(const struct endpoint *endpoint)
{
	return endpoint->ib.qpn;
}

void parse_options(int argc, char **argv, struct options *options);

/* Returns a socket to the partner. */
int meet_partner(const struct options *options);
void send_endpoint(int socket, const struct endpoint *endpoint);
struct endpoint receive_endpoint(int socket);
/* The client's last word. */
void send_done(int socket);
void receive_done(int socket);

#endif
