/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the verbs tests share: running on each device, and connected QPs with their buffers.
 * The helpers work in child processes too, so a failure in one ends the program.
 */
#ifndef TESTS_VERBS_FIXTURE_H
#define TESTS_VERBS_FIXTURE_H

#include <shunt/verbs.h>

#include "support/hosts.h"
#include "support/unit.h"
#include "util/compiler.h"

#define ALL_ACCESS                                                                         \
	(SHUNT_ACCESS_LOCAL_WRITE | SHUNT_ACCESS_REMOTE_WRITE | SHUNT_ACCESS_REMOTE_READ | \
	 SHUNT_ACCESS_REMOTE_ATOMIC)

/* Two of these, and a little more, fit in an ordinary user's 8 MiB of locked memory. */
#define BUFFER_BYTES (2 * TEST_MIB)
/* What a new region holds. */
#define UNTOUCHED 0x5a

struct region {
	char *bytes;
	size_t length;
	struct shunt_mr *mr;
	uint64_t lkey, rkey;
};

/* A place in a peer's memory. */
struct target {
	uint64_t address;
	uint64_t rkey;
};

/* One QP, on an open device of its own. */
struct end {
	struct shunt_device *device;
	struct shunt_pd *pd;
	struct shunt_cq *send_cq, *recv_cq;
	struct shunt_qp *qp;
	struct region buffer;
	/* The other end's buffer. */
	struct target remote;
	/* The other end if it is in this process: waiting here makes progress there. */
	struct end *peer;
	/* Creating or connecting a QP needs host_enter() first. */
	int host;
};

struct pair {
	struct end a, b;
};

/* The device that the tests are running on. */
extern const struct shunt_device_info *tested;

/* Runs the tests on every device that has SHUNT_CAP_CONNECTS, and fails if there is none. */
#define run_on_each_device(tests, argc, argv) \
	run_tests_on_each_device(tests, ARRAY_SIZE(tests), argc, argv)
int run_tests_on_each_device(const struct CMUnitTest *tests, size_t count, int argc, char **argv);

/* A test whose `*state` is a connected struct pair. */
#define pair_test(test) cmocka_unit_test_setup_teardown(test, pair_setup, pair_teardown)
int pair_setup(void **state);
int pair_teardown(void **state);

/* The path of a file in the build folder; valid until the next call. */
const char *built(const char *file);

/* Sizes around every boundary that a device may have, up to BUFFER_BYTES / 2; 0 comes first. */
bool next_edge_size(size_t *index, size_t *size);

struct region region_create(struct end *end, size_t length, uint32_t access);
void region_destroy(struct region *region);
struct shunt_sge region_sge(const struct region *region, size_t offset, size_t length);
struct target region_target(const struct region *region, size_t offset);

/* `given` may be NULL. Its CQs, if it names none, and its `user` are set to the end's. */
struct shunt_qp *end_create_qp(struct end *end, const struct shunt_qp_attr *given);
void end_open(struct end *end, uint32_t device_flags);
void end_close(struct end *end);
/* Opens an end, and connects it to the one that the process behind `socket` opens. */
void end_open_across(struct end *end, int socket);
/* Starts connecting a QP of one end to a QP of another, in this process. */
void join(struct end *a, struct shunt_qp *first, struct end *b, struct shunt_qp *second);
/* Gives both ends new, connected QPs. */
void pair_renew(struct pair *pair, const struct shunt_qp_attr *attr);

/* A request of one scatter entry, signalled. */
void post(struct shunt_qp *qp, uint32_t opcode, uint64_t id, struct shunt_sge sge,
	  struct target target);
/* Signalled sends and receives on the end's own buffer. */
void post_send(struct end *end, uint64_t id, size_t offset, size_t length);
void post_recv(struct end *end, uint64_t id, size_t offset, size_t length);
void post_recv_sge(struct shunt_qp *qp, uint64_t id, struct shunt_sge sge);

/* Waits for the next completion, on one of the end's CQs. */
struct shunt_wc next_wc(struct end *end, struct shunt_cq *cq);
/* Waits for the next completion, which must have this id and status. */
struct shunt_wc expect_wc(struct end *end, struct shunt_cq *cq, uint64_t id, uint32_t status);
#define expect_sent(end, id) expect_wc(end, (end)->send_cq, id, SHUNT_WC_SUCCESS)
#define expect_received(end, id) expect_wc(end, (end)->recv_cq, id, SHUNT_WC_SUCCESS)

/* Lets the end and its peer do all that they can. */
void settle(struct end *end);
/* Whether the CQ is empty even after that. */
bool stays_empty(struct end *end, struct shunt_cq *cq);
/* Waits until the QP's status is not `status`, and returns the new one. */
int status_after(struct end *end, struct shunt_qp *qp, int status);

#endif
