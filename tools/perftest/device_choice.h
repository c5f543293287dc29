/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The device of a verbs test that was given no -d. */
#ifndef PERFTEST_DEVICE_CHOICE_H
#define PERFTEST_DEVICE_CHOICE_H

#include <shunt/devices.h>

/*
 * The best device that is likely to reach the host at the other end of `socket`. NULL if that is
 * this host, for which the first will do. Exits if there is none.
 */
const char *device_towards(const struct shunt_device_list *devices, int socket);

#endif
