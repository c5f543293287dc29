/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A test double of PyTorch's TCPStore, with the requests that jobs make. */
#ifndef TESTS_JOB_STORE_DOUBLE_H
#define TESTS_JOB_STORE_DOUBLE_H

#include "support/support.h"

/* Serves on a port of loopback, from the moment that this returns until child_kill(). */
struct child store_double_start(int port);
/* The bytes in all its values. */
size_t store_double_bytes(struct child *store);

#endif
