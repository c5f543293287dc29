// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What names a listener, and its form as bytes. */
#include "link/address.h"

#include <string.h>

#include "util/log.h"

/* The magic and the version come first in every version. */
struct packed_address {
	char magic[3];
	uint8_t version;
	uint32_t checksum;
	struct link_address address;
	uint8_t zero[LINK_ADDRESS_BYTES - 8 - sizeof(struct link_address)];
};

_Static_assert(sizeof(struct packed_address) == LINK_ADDRESS_BYTES, "an address has no padding");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire formats are little-endian");

static const char address_magic[3] = { 'S', 'h', 'A' };

/* FNV-1a: it is there to catch an address that was copied as a string, or only in part. */
static uint32_t checksum(const struct packed_address *packed)
{
	const uint8_t *bytes = (const uint8_t *)packed;
	uint32_t sum = 2166136261u;

	for (size_t i = offsetof(struct packed_address, address); i < sizeof(*packed); i++)
		sum = (sum ^ bytes[i]) * 16777619u;
	return sum;
}

void link_address_pack(const struct link_address *address, uint8_t bytes[LINK_ADDRESS_BYTES])
{
	struct packed_address packed = { .version = LINK_VERSION, .address = *address };

	memcpy(packed.magic, address_magic, sizeof(packed.magic));
	packed.checksum = checksum(&packed);
	memcpy(bytes, &packed, sizeof(packed));
}

int link_address_unpack(const void *bytes, size_t length, struct link_address *address)
{
	struct packed_address packed = {};

	if (!bytes)
		return fail(-EINVAL, "the address is NULL");
	memcpy(&packed, bytes, min_u64(length, sizeof(packed)));
	if (length >= offsetof(struct packed_address, checksum)) {
		if (memcmp(packed.magic, address_magic, sizeof(packed.magic)) != 0)
			return fail(
				-EINVAL,
				"this is not a Shunt address; pass what shunt_worker_address() gave");
		if (packed.version != LINK_VERSION)
			return fail(
				-EPROTONOSUPPORT,
				"the address is of wire version %u, but Shunt %s speaks version %u; run the same release at both ends",
				packed.version, shunt_version(), LINK_VERSION);
	}
	if (length < sizeof(packed))
		return fail(-EINVAL, "the address is truncated: it has %zu bytes of %zu", length,
			    sizeof(packed));
	if (packed.checksum != checksum(&packed))
		return fail(-EINVAL,
			    "the address is damaged: copy all %zu of its bytes as they are",
			    sizeof(packed));
	*address = packed.address;
	return 0;
}
