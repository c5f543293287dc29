/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The two values through which ranks meet at MASTER_PORT: rank 0's notice, and a roll to which
 * each rank appends an entry. PyTorch's TCPStore keeps them if it holds the port. If nobody does,
 * rank 0 keeps them, and answers just those requests of TCPStore's that the other ranks make.
 *
 * A request is a byte of enum store_verb, then strings: each a 64-bit length, and its bytes.
 */
#ifndef JOB_STORE_H
#define JOB_STORE_H

#include <shunt/plugin.h>

#include "job/job.h"

#define STORE_MAX_IPS 8
#define STORE_KEY_BYTES 384
#define STORE_MAX_VALUE_BYTES 512
#define STORE_REQUEST_BYTES (STORE_KEY_BYTES + STORE_MAX_VALUE_BYTES + 32)

enum store_verb {
	STORE_VALIDATE = 0,
	STORE_SET = 1,
	/* Of "" with "": this reads a value, and unlike GET does not mind if there is none. */
	STORE_COMPARE_SET = 2,
	STORE_APPEND = 9,
};

enum store_key {
	KEY_NOTICE,
	KEY_ROLL,
	NR_STORE_KEYS
};

struct store_request {
	size_t length;
	uint8_t bytes[STORE_REQUEST_BYTES];
};

struct store_value {
	uint8_t *bytes;
	size_t length;
};

struct store {
	/* Set by the owner, who zeroes the rest. */
	struct shunt_job *job;
	const struct shunt_net_settings *settings;
	const char *host;
	uint16_t port;
	char keys[NR_STORE_KEYS][STORE_KEY_BYTES];
	size_t entry_bytes, max_roll_bytes;
	bool may_serve;
	/* Rank 0 would serve if nobody else does, and no secret is given or waived. */
	bool is_unguarded;
	/* Whether an entry comes from one of the job's ranks. */
	bool (*admits)(struct store *store, const void *entry);

	struct shunt_ip ips[STORE_MAX_IPS];
	int nr_ips, next_ip;
	/* Nobody listened at one of those that have been tried. */
	bool was_vacant;
	/* An open store has one of these. */
	bool is_connected;
	struct store_server *server;
	int fd;
	/* As last read; or, with a server, the values themselves. */
	struct store_value values[NR_STORE_KEYS];
};

/* store.c. After a failure the store is closed, and may be opened again. */

/* One attempt. -EPERM if the store would be unguarded beyond loopback. */
int store_open(struct store *store);
void store_close(struct store *store);
int store_write(struct store *store, enum store_verb verb, enum store_key key, const void *bytes,
		size_t length);
/* Brings store->values[key] up to date. */
int store_read(struct store *store, enum store_key key);
/* Sleeps; or serves, and returns early if a rank has come or gone. */
int store_idle(struct store *store, uint64_t until);

/* `key` is NULL for STORE_VALIDATE, and `bytes` too for STORE_COMPARE_SET. */
void store_compose(struct store_request *request, enum store_verb verb, const char *key,
		   const void *bytes, size_t length);

/* store_server.c */

/* On all addresses if `ip` is NULL. */
int server_open(struct store *store, const struct shunt_ip *ip);
void server_close(struct store *store);
int server_run(struct store *store, uint64_t until);
/* Whether any rank is still connected. */
bool server_has_ranks(const struct store *store);

#endif
