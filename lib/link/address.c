// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What names a listener, and its form as bytes. */
#include "link/address.h"

#include <string.h>

#include "link/inet.h"
#include "util/log.h"

#define IP_ROOM 66

/* The magic and the version come first in every version. */
struct packed_address {
	char magic[3];
	uint8_t version;
	uint32_t checksum;
	uint64_t id;
	uint8_t secret[LINK_SECRET_BYTES];
	uint8_t socket_name[SHUNT_LOCAL_NAME_BYTES];
	uint16_t port;
	uint16_t nr_ips;
	/* Bit N is set if IP address N takes 16 bytes rather than 4. */
	uint16_t is_v6;
	uint8_t ips[IP_ROOM];
	uint8_t spare[LINK_SPARE_BYTES];
};

_Static_assert(sizeof(struct packed_address) == LINK_ADDRESS_BYTES, "an address has no padding");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire formats are little-endian");

static const char address_magic[3] = { 'S', 'h', 'A' };

/* FNV-1a: it is there to catch an address that was copied as a string, or only in part. */
static uint32_t checksum(const struct packed_address *packed)
{
	const uint8_t *bytes = (const uint8_t *)packed;
	uint32_t sum = 2166136261u;

	for (bytes += offsetof(struct packed_address, id); bytes < packed->spare; bytes++)
		sum = (sum ^ *bytes) * 16777619u;
	return sum;
}

static size_t ip_bytes(bool is_v6)
{
	return is_v6 ? sizeof(struct shunt_ip) : 4;
}

bool link_address_add_ip(struct link_address *address, const struct shunt_ip *ip)
{
	size_t used = ip_bytes(!ip_is_v4(ip));

	for (int i = 0; i < address->nr_ips; i++)
		used += ip_bytes(!ip_is_v4(&address->ips[i]));
	if (used > IP_ROOM || address->nr_ips == LINK_MAX_IPS)
		return false;
	address->ips[address->nr_ips++] = *ip;
	return true;
}

void link_address_pack(const struct link_address *address, uint8_t bytes[LINK_ADDRESS_BYTES])
{
	struct packed_address packed = {
		.version = LINK_VERSION,
		.id = address->id,
		.port = address->port,
		.nr_ips = address->nr_ips,
	};
	size_t at = 0;

	memcpy(packed.magic, address_magic, sizeof(packed.magic));
	memcpy(packed.secret, address->secret, sizeof(packed.secret));
	memcpy(packed.socket_name, address->socket_name, sizeof(packed.socket_name));
	for (int i = 0; i < address->nr_ips; i++) {
		const struct shunt_ip *ip = &address->ips[i];
		size_t size = ip_bytes(!ip_is_v4(ip));

		packed.is_v6 |= !ip_is_v4(ip) << i;
		memcpy(packed.ips + at, ip->bytes + sizeof(*ip) - size, size);
		at += size;
	}
	packed.checksum = checksum(&packed);
	memcpy(bytes, &packed, sizeof(packed));
}

static int unpack_fields(const struct packed_address *packed, struct link_address *address)
{
	size_t at = 0;

	*address = (struct link_address){ .id = packed->id, .port = packed->port };
	memcpy(address->secret, packed->secret, sizeof(packed->secret));
	memcpy(address->socket_name, packed->socket_name, sizeof(packed->socket_name));
	for (int i = 0; i < packed->nr_ips; i++) {
		struct shunt_ip ip = { { [10] = 0xff, [11] = 0xff } };
		size_t size = ip_bytes(packed->is_v6 >> i & 1);

		if (i == LINK_MAX_IPS || at + size > IP_ROOM)
			return fail(-EINVAL,
				    "the address is damaged: it lists too many IP addresses");
		memcpy(ip.bytes + sizeof(ip) - size, packed->ips + at, size);
		address->ips[address->nr_ips++] = ip;
		at += size;
	}
	return 0;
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
	return unpack_fields(&packed, address);
}
