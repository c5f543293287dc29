// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * What a program passes in as an address. The first byte tells which kind the rest is.
 * The addresses of shm's and tcp's QPs are left to those targets, which find them in packets.
 */
#include <shunt/shunt.h>
#include <shunt/verbs.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz/rig/contexts.h"
#include "fuzz/rig/target.h"
#include "link/address.h"
#include "util/compiler.h"

enum kind {
	WORKER,
	WORKER_MENDED,
	INFINIBAND,
	HOST_AND_PORT,
	NR_KINDS
};

#define CHECKSUM_AT 4
#define CHECKED_FROM 8

static struct shunt_context *context;

/* FNV-1a, as anyone can compute it. */
static void mend_checksum(uint8_t *bytes)
{
	uint32_t sum = 2166136261u;

	for (size_t i = CHECKED_FROM; i < LINK_ADDRESS_BYTES - LINK_SPARE_BYTES; i++)
		sum = (sum ^ bytes[i]) * 16777619u;
	memcpy(bytes + CHECKSUM_AT, &sum, sizeof(sum));
}

static void try_worker_address(const uint8_t *bytes, size_t length)
{
	uint8_t packed[LINK_ADDRESS_BYTES];
	struct link_address first, second;
	struct shunt_worker *worker;
	struct shunt_peer *peer;

	if (checked(link_address_unpack(bytes, length, &first)))
		return;
	link_address_pack(&first, packed);
	expect(!link_address_unpack(packed, sizeof(packed), &second) && first.id == second.id &&
		       first.port == second.port && first.nr_ips == second.nr_ips &&
		       !memcmp(first.ips, second.ips, sizeof(first.ips)),
	       "an address changes as it is passed on");
	expect(!shunt_worker_create(context, NULL, &worker), "no worker can be made");
	checked(shunt_connect(worker, bytes, length, &peer));
	shunt_worker_destroy(worker);
}

static void try_infiniband_address(const uint8_t *bytes, size_t length)
{
	struct shunt_ib_address first = { .size = sizeof(first) }, second = first;
	struct shunt_qp_address address = {};

	memcpy(&address, bytes, min_u64(length, sizeof(address)));
	if (checked(shunt_ib_address_read(&address, &first)))
		return;
	expect(!shunt_ib_address_build(&first, &address) &&
		       !shunt_ib_address_read(&address, &second) &&
		       !memcmp(&first, &second, sizeof(first)),
	       "an address changes as it is passed on");
}

/* The text is the program's own, and errors quote it as it is. */
static void try_host_and_port(const char *text)
{
	struct shunt_secret_attr secret = { .size = sizeof(secret), .secret = text };
	struct shunt_worker *worker;
	struct shunt_peer *peer;

	expect(!shunt_worker_create(context, NULL, &worker), "no worker can be made");
	expect(shunt_connect_host(worker, text, &secret, 0, &peer) < 0, "nobody has answered");
	expect(shunt_listen(worker, text, &secret) <= UINT16_MAX, "a port is out of range");
	shunt_worker_destroy(worker);
}

static void parse(const uint8_t *bytes, size_t length)
{
	enum kind kind = length ? *bytes % NR_KINDS : NR_KINDS;
	uint8_t *rest;

	if (length-- < 2)
		return;
	rest = memcpy(calloc(length + (kind == HOST_AND_PORT), 1), bytes + 1, length);
	if (kind == WORKER_MENDED && length >= LINK_ADDRESS_BYTES)
		mend_checksum(rest);
	if (kind == HOST_AND_PORT)
		try_host_and_port((char *)rest);
	else if (kind == INFINIBAND)
		try_infiniband_address(rest, length);
	else
		try_worker_address(rest, length);
	free(rest);
}

static void prepare(void)
{
	context = context_on(ON_FAR_CABLE);
}

static void save(enum kind kind, const void *bytes, size_t length)
{
	uint8_t seed[1 + LINK_ADDRESS_BYTES] = { kind };

	memcpy(seed + 1, bytes, length);
	seed_save(seed, 1 + length);
}

static void write_seeds(void)
{
	static const char *const texts[] = { "127.0.0.1:4000", "[::1]:0", ":80", "name:65535" };
	struct shunt_ib_address ib = { .size = sizeof(ib), .qpn = 7, .lid = 1, .mtu = 1024 };
	struct link_address address = { .id = 1, .port = 4000 };
	uint8_t packed[LINK_ADDRESS_BYTES];
	struct shunt_qp_address qp;

	link_address_add_ip(&address, &(struct shunt_ip){ { [10] = 0xff, 0xff, 127, 0, 0, 2 } });
	link_address_add_ip(&address, &(struct shunt_ip){ { [15] = 1 } });
	link_address_pack(&address, packed);
	save(WORKER, packed, sizeof(packed));
	save(WORKER_MENDED, packed, sizeof(packed));
	shunt_ib_address_build(&ib, &qp);
	save(INFINIBAND, &qp, sizeof(qp));
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		save(HOST_AND_PORT, texts[i], strlen(texts[i]));
}

const struct target addresses_target = {
	.name = "addresses",
	.reaches = "unpack_fields dial_start ib_address_decode split_host_port take_secret",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.parse = parse,
	.max_length = 1200,
};
