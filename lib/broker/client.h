/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The client of /dev/shunt, as the rest of the library sees it. */
#ifndef BROKER_CLIENT_H
#define BROKER_CLIENT_H

#include <shunt/broker.h>

extern const struct shunt_broker_ops broker_ops;

/* Opens the device and agrees on version `abi`. Returns a descriptor for fd_close(). */
int broker_dial(uint32_t abi);

#endif
