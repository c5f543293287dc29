/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a packed key holds. */
#ifndef TRANSPORT_RMA_KEY_H
#define TRANSPORT_RMA_KEY_H

#include <shunt/rma.h>

#include "util/compiler.h"

#define MAX_WINDOWS 131072
#define KEY_DEVICES 10

enum key_flag {
	KEY_READ_ONLY = 1u << 0,
	/* Peers that may map are offered all of it. */
	KEY_MAPPABLE = 1u << 1,
};

/* The window's registration with one device, and that of its token; see expose.c. */
struct key_device {
	uint64_t rkey, token_rkey;
};

struct window_key {
	uint32_t magic;
	uint16_t version, flags;
	uint64_t worker_id;
	/* The window's place in its worker. Later windows reuse it, with other secrets. */
	uint32_t slot;
	/* enum shunt_memory_kind */
	uint32_t kind;
	uint64_t secret;
	uint64_t address, length;
	uint64_t token_address;
	uint64_t reserved[2];
	uint8_t nr_devices;
	/* Their places in the target's context. */
	uint8_t device_numbers[15];
	struct key_device devices[KEY_DEVICES];
	/* A hash of all the above. It is never 0, and does not give the secret away. */
	uint64_t token;
};

_Static_assert(sizeof(struct window_key) == SHUNT_KEY_BYTES, "a key is this struct");

static inline bool key_is_on_gpu(const struct window_key *key)
{
	return key->kind >= SHUNT_MEMORY_DEVICE;
}

/* Fills in the magic, the version and the token. */
void key_seal(struct window_key *key);
int key_unpack(const void *bytes, size_t length, struct window_key *key);

#endif
