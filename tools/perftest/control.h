/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The socket over which the two ends agree on what to run, and tell each other why they gave up.
 * A process has one. Nothing that is measured passes through it.
 */
#ifndef PERFTEST_CONTROL_H
#define PERFTEST_CONTROL_H

#include <stddef.h>
#include <stdint.h>

#include "options.h"

/* Waits for a client, turning away whatever else connects. `address` may be NULL. */
void control_serve(const char *address, uint16_t port);
void control_connect(const char *host, uint16_t port, int timeout_ms);

/* Starts a child to be the server, and returns in both processes. */
enum end control_fork(void);

/* Also waits for such a child, and fails if it did. */
void control_close(void);

/* Only to ask where the partner is. */
int control_socket(void);

void control_set_timeout(int timeout_ms);

/* While control_receive() waits it calls `idle`, as the partner may need our progress. */
void control_set_idle(void (*idle)(void *arg), void *arg);

void control_send(const void *data, size_t length);
void control_receive(void *data, size_t length);
void control_exchange(const void *ours, void *theirs, size_t length);
void control_barrier(void);

/* For waits that would not notice: fails if the partner has gone. */
void control_check(void);

/* Prints the reason, or the partner's if that gave up first, tells the partner, and exits. */
void fatal(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* Fails with Shunt's error text if `result` is negative, and otherwise returns it. */
static inline int must(int result, const char *action)
{
	if (__builtin_expect(result < 0, 0))
		fatal("cannot %s: %s", action, shunt_last_error());
	return result;
}

#endif
