/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Two made-up hosts for each test, and what it asks of the workers on them. */
#ifndef TESTS_NET_NETWORK_H
#define TESTS_NET_NETWORK_H

#include "transport/fixture.h"

#define CONTEXT(...) \
	(&(struct shunt_context_attr){ sizeof(struct shunt_context_attr), __VA_ARGS__ })

extern int west, east;

/* Makes both anew, with nothing between them. */
int network_setup(void **state);
#define network_test(test) cmocka_unit_test_setup(test, network_setup)

/* A cable, and the addresses PREFIX1 in the west and PREFIX2 in the east. */
void lay_cable(const char *name, const char *prefix);
/* An interface that has this address, and leads nowhere. */
void add_dead_end(int host, const char *name, const char *address);
/* The bytes that it has sent, by the kernel's count. */
uint64_t sent_through(int host, const char *interface);

/* Opens `a` in the west and `b` in the east. */
void pair_open_apart(struct pair *pair, const struct shunt_context_attr *attr);
/* `a` alone dials. Returns the status in which its connection settles; with 0, `b` has a peer. */
int pair_dial(struct pair *pair);
/* Short and long messages, both ways. */
void pair_exchange(struct pair *pair);
struct shunt_path path_of(struct end *end);

#endif
