/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Running the two ends of shunt_rc_pingpong, or of ibv_rc_pingpong, on loopback. */
#ifndef TESTS_TOOLS_PINGPONG_H
#define TESTS_TOOLS_PINGPONG_H

#include "tools/program.h"

#define PINGPONG "bin/shunt_rc_pingpong"
#define PINGPONG_SERVER PINGPONG " -b 127.0.0.1"

extern struct program server, client;

/* Adds -p with a free port to the command, and returns the port once the server listens. */
int start_server(const char *command, const char *flags);
/* Both ends get `flags`, and must end with `status`. */
void play(const char *server_command, const char *client_command, const char *flags, int status);

#endif
