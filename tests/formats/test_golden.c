// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The bytes that other releases will read and write. A format changes only with its version. */
#include <shunt/verbs.h>
#include <stdio.h>

#include "hca/common/ring.h"
#include "job/seal.h"
#include "link/handshake.h"
#include "support/unit.h"
#include "transport/rma/key.h"

#define WORKER_ID 0x1122334455667788ull

static void assert_bytes(const void *bytes, size_t length, const char *golden)
{
	char hex[2 * SHUNT_KEY_BYTES + 1];

	for (size_t i = 0; i < length; i++)
		snprintf(hex + 2 * i, 3, "%02x", ((const uint8_t *)bytes)[i]);
	assert_string_equal(hex, golden);
}

static void an_address_keeps_its_bytes(void **state)
{
	const struct link_address address = {
		.id = WORKER_ID,
		.secret = "0123456789abcdef",
		.socket_name = "socket-name-here",
		.port = 40000,
		.nr_ips = 2,
		.ips = { { { [10] = 0xff, 0xff, 192, 0, 2, 1 } },
			 { { 0x20, 0x01, 0x0d, 0xb8, [15] = 1 } } },
	};
	uint8_t packed[LINK_ADDRESS_BYTES];
	struct link_address read;

	link_address_pack(&address, packed);
	assert_bytes(packed, sizeof(packed),
		     "53684101956da22a887766554433221130313233343536373839616263646566"
		     "736f636b65742d6e616d652d68657265409c02000200c000020120010db80000"
		     "0000000000000000000100000000000000000000000000000000000000000000"
		     "0000000000000000000000000000000000000000000000000000000000000000");
	assert_ok(link_address_unpack(packed, sizeof(packed), &read));
	assert_memory_equal(&read, &address, offsetof(struct link_address, ips[2]));
}

static void a_key_keeps_its_bytes(void **state)
{
	struct window_key read, key = {
		.flags = KEY_MAPPABLE,
		.worker_id = WORKER_ID,
		.slot = 7,
		.kind = SHUNT_MEMORY_DEVICE,
		.secret = 0x0102030405060708,
		.address = 0x7f0000001000,
		.length = 4096,
		.token_address = 0x7f0000002000,
		.nr_devices = 1,
		.device_numbers = { 3 },
		.devices = { { .rkey = 0xabcd, .token_rkey = 0xef01 } },
	};

	key_seal(&key);
	assert_bytes(&key, sizeof(key),
		     "73686e7701000200887766554433221107000000020000000807060504030201"
		     "00100000007f0000001000000000000000200000007f00000000000000000000"
		     "000000000000000001030000000000000000000000000000cdab000000000000"
		     "01ef000000000000000000000000000000000000000000000000000000000000"
		     "0000000000000000000000000000000000000000000000000000000000000000"
		     "0000000000000000000000000000000000000000000000000000000000000000"
		     "0000000000000000000000000000000000000000000000000000000000000000"
		     "00000000000000000000000000000000000000000000000011ada4cda7083e1b");
	assert_ok(key_unpack(&key, sizeof(key), &read));
}

static void a_handshake_keeps_its_bytes(void **state)
{
	struct handshake handshake = { .greeting = greeting_make(1, 2),
				       .challenge.nonce = "listener's nonce" };
	uint8_t mask[LINK_ADDRESS_BYTES] = {};
	struct proof proof;

	memcpy(handshake.greeting.bytes, "dialler's nonce!", LINK_SECRET_BYTES);
	assert_bytes(&handshake.greeting, sizeof(handshake.greeting),
		     "5368756e742d4c0a010000000000000001000000000000000200000000000000"
		     "6469616c6c65722773206e6f6e636521");
	secret_from_text("open sesame", 11, handshake.secret);
	assert_bytes(handshake.secret, LINK_SECRET_BYTES, "92c053581772d59e247b55eee7013f47");

	handshake.challenge.proof = handshake_proof(&handshake, LISTENER_PROVES);
	assert_bytes(&handshake.challenge, sizeof(handshake.challenge),
		     "6c697374656e65722773206e6f6e6365749e799218f2151d0c3a9325bb18a0f4");
	proof = handshake_proof(&handshake, DIALLER_PROVES);
	assert_bytes(&proof, sizeof(proof), "ecf7362b6a2241a90c9085dcdbb63fea");
	handshake_mask(&handshake, mask);
	assert_bytes(mask, sizeof(mask),
		     "18ed13c12162d9c186742caf13cf82fb2fadc21b8f686d15a3836601af8ee74c"
		     "e9898cb6be0843d4fd224435f7bbb45e011247539e4ad2114e0a4c2578d7b588"
		     "20522f163a69134f5854915566ac99a59963ac1b985d514898189323b50360ef"
		     "0b299f4a1b8357fa788f18b01f078f26ad9940ac661fc3c221eebf374a7e4ce9");
}

static void a_nics_address_keeps_its_bytes(void **state)
{
	const struct shunt_ib_address ib = {
		.size = sizeof(ib),
		.qpn = 0x010203,
		.psn = 0x040506,
		.lid = 0x0708,
		.mtu = 1024,
		.gid = { 0xfe, 0x80, [15] = 9 },
		.link = SHUNT_IB_LINK_ETHERNET,
		.max_reads = 16,
	};
	struct shunt_ib_address read = { .size = sizeof(read) };
	struct shunt_qp_address address;

	assert_ok(shunt_ib_address_build(&ib, &address));
	assert_bytes(&address, sizeof(address),
		     "49425243000102030004050607080400fe800000000000000000000000000009"
		     "0210000000000000000000000000000000000000000000000000000000000000"
		     "0000000000000000000000000000000000000000000000000000000000000000");
	assert_ok(shunt_ib_address_read(&address, &read));
	assert_memory_equal(&read, &ib, sizeof(ib));
}

static void what_was_sealed_still_opens(void **state)
{
	const struct seal seal = { .nonce = { 1, 2 }, .tag = 0xeeba330057a6db11 };
	uint8_t key[SIPHASH_KEY_BYTES],
		bytes[] = { 0x2f, 0x3d, 0xf4, 0x22, 0x11, 0xb5, 0x45, 0x7f, 0x6f, 0xbb, 0xc8 };

	seal_key((const uint8_t *)"0123456789abcdef", "a job", key);
	assert_true(seal_open(key, &seal, bytes, sizeof(bytes)));
	assert_memory_equal(bytes, "rank's card", sizeof(bytes));
}

static void a_rings_records_keep_their_bytes(void **state)
{
	static char area[RING_CONTROL_BYTES + 64 * KIB] __aligned(4096);
	const char *records = area + RING_CONTROL_BYTES;
	struct ring_producer ring;

	ring_producer_init(&ring, area, sizeof(area) - RING_CONTROL_BYTES);
	memset(ring_reserve(&ring, 57), 0xab, 57);
	ring_commit(&ring, 57);
	memcpy(ring_reserve(&ring, 3), "two", 3);
	ring_commit(&ring, 3);
	assert_bytes(records, 10, "3900000000000080abab");
	assert_bytes(records + 128, 11, "030020000000008074776f");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_address_keeps_its_bytes),
		cmocka_unit_test(a_key_keeps_its_bytes),
		cmocka_unit_test(a_handshake_keeps_its_bytes),
		cmocka_unit_test(a_nics_address_keeps_its_bytes),
		cmocka_unit_test(what_was_sealed_still_opens),
		cmocka_unit_test(a_rings_records_keep_their_bytes),
	};

	return run_selected_tests(tests, argc, argv);
}
