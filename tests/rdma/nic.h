/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The ibverbs plug-in, opened on the mock's device. */
#ifndef TESTS_RDMA_NIC_H
#define TESTS_RDMA_NIC_H

#include <shunt/verbs.h>

#include "rdma/mock.h"
#include "support/unit.h"
#include "util/compiler.h"

#define IPV4_GID "::ffff:192.0.2.1"
#define IPV4_PEER "::ffff:192.0.2.2"

struct opened {
	struct shunt_device *device;
	const struct shunt_device_info *info;
	struct shunt_pd *pd;
	struct shunt_cq *cq;
	struct shunt_qp *qp;
};

extern struct opened nic;

/* The test starts with an empty GID table, and must leave no object of the mock's behind. */
#define mock_test(test) cmocka_unit_test_setup_teardown(test, nic_setup, nic_teardown)
int nic_setup(void **state);
int nic_teardown(void **state);

/* Closes it first. The arguments take the place of SHUNT_RDMA and SHUNT_NICS. */
void nic_open(const char *rdma, const char *nics);
void nic_close(void);
/* The device must be left out, for a reason that has these words. */
void nic_expect_refusal(const char *rdma, const char *words);
/* Replaces `nic.qp`, by NULL if it fails. */
int nic_renew_qp(void);
/* `peer` may be NULL; its QPN and GID are filled in. */
int nic_connect(struct shunt_qp *qp, const char *gid, const struct shunt_ib_address *peer);

#endif
