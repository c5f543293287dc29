/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A QP of the tcp plug-in on loopback, whose peer is a plain socket that the test drives. */
#ifndef TESTS_TCP_RIG_H
#define TESTS_TCP_RIG_H

#include "hca/tcp/wire.h"
#include "support/unit.h"

struct rig {
	struct shunt_device_list *devices;
	void *library;
	const struct shunt_plugin *plugin;
	const struct shunt_message_ops *ops;
	struct shunt_hca *hca;
	struct shunt_hca_pd *pd;
	struct shunt_hca_worker *worker;
	struct shunt_hca_qp *qp;
	struct tcp_address address;
	/* The peer's end of the connection, or -1. */
	int socket;
};

/* For cmocka: `*state` is a connected struct rig. */
int rig_setup(void **state);
int rig_teardown(void **state);
#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* Replaces the QP by a new one, which has yet to be connected. */
void rig_renew(struct rig *rig);
/* Listens as the peer, at the IP address that is `nth` among the QP's own. Returns the socket. */
int rig_listen(const struct rig *rig, int nth, struct shunt_qp_address *opaque);
/* Takes the QP's dial from that socket, which it closes, and completes the handshake. */
void rig_answer(struct rig *rig, int listener);
/* Both, with the QP's dial between. */
void rig_connect(struct rig *rig, int nth);
void rig_reconnect(struct rig *rig);
/* A new connection to the port on which the QP's worker listens. */
int rig_dial(const struct rig *rig);

/* Lets the worker work once. Fails the test if that has gone on for too long. */
void rig_turn(struct rig *rig);
/* These take turns until they are done; false if the QP has hung up. */
bool rig_tell(struct rig *rig, const void *bytes, size_t length);
bool rig_hear(struct rig *rig, int socket, void *bytes, size_t length);
/* A whole frame, with its padding. */
bool rig_tell_frame(struct rig *rig, uint16_t type, const void *payload, uint32_t length);
/* Waits for the QP's next message, which must hold the pattern of `seed`. */
void rig_expect_message(struct rig *rig, uint32_t length, uint64_t seed);
/* Waits for the QP to end, with no message before that, and returns its status. */
int rig_await_end(struct rig *rig);

#endif
