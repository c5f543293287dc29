/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Windows and remotes for the tests. In a pair, `a` is the initiator and `b` the target. */
#ifndef TESTS_RMA_FIXTURE_H
#define TESTS_RMA_FIXTURE_H

#include <shunt/rma.h>

#include "transport/fixture.h"

/* What a window holds at first, and what lies on both sides of it. */
#define UNTOUCHED 0x5a
#define MARGIN_BYTES 64

struct target {
	struct shunt_window *window;
	struct shunt_key key;
	char *bytes;
	size_t length;
	bool shared;
};

/* On memory from shunt_alloc() if `shared`, and else from malloc(). */
struct target target_open(struct end *end, size_t length, bool shared, uint32_t flags);
/* Frees the memory of a window that has been destroyed, having checked its margins. */
void target_free(struct end *end, struct target *target);

static inline uint64_t *target_word(const struct target *target, uint64_t offset)
{
	return (uint64_t *)(target->bytes + offset);
}

struct shunt_remote *remote_of(struct end *end, const struct shunt_key *key);
struct shunt_remote_info remote_info(struct shunt_remote *remote);

/* A window at `b` with its remote at `a`. */
struct link_up {
	struct pair *pair;
	struct target target;
	struct shunt_remote *remote;
};

struct link_up link_up(struct pair *pair, size_t length, bool shared, uint32_t flags);
/* Both make progress on both ends. The second also closes the remote and frees the memory. */
void link_revoke(struct link_up *link);
void link_down(struct link_up *link);

/* Each returns the operation's result, whether that came at once or later. */
int pair_put(struct link_up *link, uint64_t offset, const void *buffer, size_t length);
int pair_get(struct link_up *link, uint64_t offset, void *buffer, size_t length);
int pair_atomic(struct link_up *link, uint64_t offset, enum shunt_atomic_op op, uint64_t operand,
		uint64_t compare, uint64_t *old);
int pair_flush(struct pair *pair, struct shunt_peer *peer);

/* For an end whose peer has its own process. */
int flush_peer(struct end *end);
/* Makes progress until the other process has called it too. */
void meet_busily(struct end *end, int socket);
void tell_key(int socket, const struct target *target);
struct shunt_remote *hear_remote(struct end *end, int socket);

/* Whether the device moves one-sided data by RDMA. */
bool device_has_rdma(void);

/* For cmocka: runs the test on each kind of memory, which test_is_shared() tells. */
int private_setup(void **state);
int shared_setup(void **state);
bool test_is_shared(void);

/* clang-format off */
#define on_both_memories(test)                                         \
	{ #test "_in_private_memory", test, private_setup, pair_teardown, NULL }, \
	{ #test "_in_shared_memory", test, shared_setup, pair_teardown, NULL }
/* clang-format on */

#endif
