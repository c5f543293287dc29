/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Workers for the transport's tests, on whichever plug-in SHUNT_PLUGINS leaves. All of it uses
 * require(), so that it works in child processes too.
 */
#ifndef TESTS_TRANSPORT_FIXTURE_H
#define TESTS_TRANSPORT_FIXTURE_H

#include <shunt/devices.h>
#include <shunt/shunt.h>

#include "support/hosts.h"
#include "support/unit.h"

/* The longest message that is sent eagerly, and one that is surely not. */
#define EAGER_BYTES (8 * TEST_KIB)
#define LONG_BYTES (3 * TEST_MIB + 5)

struct end {
	struct shunt_context *context;
	struct shunt_worker *worker;
	struct shunt_peer *peer;
	struct shunt_address address;
	/* Calls that may make sockets, as connecting does, need host_enter() first. */
	int host;
};

void end_open(struct end *end, const struct shunt_context_attr *attr);
void end_open_on(struct end *end, int host, const struct shunt_context_attr *attr);
void end_close(struct end *end);
struct shunt_peer *end_dial(struct end *end, const struct shunt_address *address);
/* Opens an end, and connects it to the process at the other end of `socket`, which does too. */
void end_join(struct end *end, int socket, const struct shunt_context_attr *attr);
struct shunt_worker_stats end_stats(struct end *end);

/* That of a short message. */
struct shunt_path path_to(struct shunt_peer *peer);
int count_rails(struct shunt_peer *peer, enum shunt_rail_state state);

/* Two connected workers that one thread drives. */
struct pair {
	struct end a, b;
};

void pair_open(struct pair *pair, const struct shunt_context_attr *attr);
/* Connects ends that are open. */
void pair_connect(struct pair *pair);
void pair_close(struct pair *pair);
/* A nap with no progress: a NIC needs time rather than turns, and Soft-RoCE our core too. */
void let_the_device_work(void);
/* Makes progress on both once, and returns whether there was any. The deadline must not pass. */
bool pair_turn(struct pair *pair, uint64_t deadline);
/* Makes progress on both until neither has any to make. */
void pair_settle(struct pair *pair);
/* Makes progress on both until the request completes, and returns its result. */
int pair_wait(struct pair *pair, struct shunt_request **request, struct shunt_status *status);
/* Likewise, until the peer's status is other than `from`; returns it. */
int pair_await_change(struct pair *pair, struct shunt_peer *peer, int from);

/* Finishes a request that an earlier call, which gave `result`, may have finished already. */
static inline int pair_wait_on(struct pair *pair, struct shunt_request **request, int result)
{
	bool is_pending = *request;
	int late = pair_wait(pair, request, NULL);

	return is_pending ? late : result;
}

/*
 * Between two guests, an end's peer is in a twin of the test: see twins/twin.h. Twins must make the
 * same calls of these and of the waits above, whatever the timing. Elsewhere these do nothing.
 */
/* Waits until the twin has come this far. */
void twins_meet(void);
/* Likewise, making progress on both ends meanwhile. */
void twins_meet_serving(struct pair *pair);
/* For what one end has found and its peer is checked against: the twin's value. */
int64_t of_twin(int64_t value);

static inline bool in_both_twins(bool condition)
{
	return of_twin(condition) && condition;
}

/* For cmocka: `*state` is a struct pair. */
int pair_setup(void **state);
int pair_teardown(void **state);
#define pair_test(test) cmocka_unit_test_setup_teardown(test, pair_setup, pair_teardown)

struct shunt_request *start_send(struct end *end, const void *buffer, size_t length, uint64_t tag);
struct shunt_request *start_recv(struct end *end, void *buffer, size_t length, uint64_t tag);
int finish(struct shunt_request *request);
/* A message that holds the pattern of its tag. */
void send_pattern(struct end *end, size_t length, uint64_t tag);
void recv_pattern(struct end *end, size_t length, uint64_t tag);

/* From shunt_alloc() or from malloc(). */
void *buffer_new(struct end *end, size_t length, bool shared);
void buffer_free(struct end *end, void *buffer, bool shared);

/* Of the device that peers on this host get. */
bool device_has_cap(uint64_t cap);

/* Whether that device reads long messages out of their sender's buffer. */
bool device_reads(void);

/* In a child: makes it fail with EPERM from now on. */
void forbid_system_call(int system_call);

/* Counts the log's warnings from now on, rather than printing them. */
void count_warnings(void);
int warnings_counted(void);

/* Runs `body` in `size` processes, each with a peer for every rank, itself included. */
struct rank {
	int number, size;
	struct end end;
	struct shunt_peer **peers;
};

void run_ranks(int size, void (*body)(struct rank *rank));

/* Runs `body` in a child process, and requires that it succeeds. */
void run_in_child(void (*body)(int socket, void *arg), void *arg);

#endif
