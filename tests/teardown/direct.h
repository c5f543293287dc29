/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The broker's ioctls. A copy of its client would hide the library's error texts behind its own. */
#ifndef TESTS_TEARDOWN_DIRECT_H
#define TESTS_TEARDOWN_DIRECT_H

#include <shunt/abi/broker.h>
#include <stdint.h>

#define DIRECT_BLOB(variable, revision) \
	((struct shunt_abi_blob){ (uintptr_t)(&(variable)), sizeof(variable), revision })

/* Each returns a negative errno, or else: a descriptor, the HCA's id, a handle, and 0. */
int direct_open(void);
int direct_find(int fd, const char *hca_name);
int direct_create(int fd, struct shunt_abi_call call);
int direct_destroy(int fd, uint32_t handle);

/* Here and above, the start of a name is enough. */
int direct_create_context(int fd, const char *hca_name);

#endif
