/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The bytes of an InfiniBand or RoCE QP's address, which every such plug-in shares.
 *
 * Numbers are big-endian. The layout never changes. The bytes after it are zero, and readers ignore
 * them, so a later field must mean "not known" by zero.
 */
#ifndef HCA_IB_ADDRESS_H
#define HCA_IB_ADDRESS_H

#include <endian.h>
#include <shunt/verbs.h>
#include <stdbool.h>
#include <string.h>

#define IB_ADDRESS_MAGIC 0x49425243 /* "IBRC" */
#define IB_MAX_24_BITS 0xffffffu
#define IB_MIN_MTU 256u
#define IB_MAX_MTU 4096u

struct ib_wire_address {
	uint32_t magic;
	uint32_t qpn;
	uint32_t psn;
	uint16_t lid;
	uint16_t mtu;
	uint8_t gid[16];
	uint8_t link;
	uint8_t max_reads;
};

static inline bool ib_mtu_is_valid(uint32_t mtu)
{
	return mtu >= IB_MIN_MTU && mtu <= IB_MAX_MTU && !(mtu & (mtu - 1));
}

/* What is wrong with it, or NULL. */
static inline const char *ib_address_fault(const struct shunt_ib_address *ib)
{
	static const uint8_t no_gid[sizeof(ib->gid)];

	if (ib->qpn < 2 || ib->qpn > IB_MAX_24_BITS)
		return "its QPN is not between 2 and 0xffffff";
	if (ib->psn > IB_MAX_24_BITS)
		return "its PSN has more than 24 bits";
	if (ib->mtu && !ib_mtu_is_valid(ib->mtu))
		return "its MTU is not 256, 512, 1024, 2048 or 4096";
	if (ib->link > SHUNT_IB_LINK_ETHERNET)
		return "its link layer is unknown";
	if (!ib->lid && !memcmp(ib->gid, no_gid, sizeof(no_gid)))
		return "it has neither a LID nor a GID";
	return NULL;
}

static inline void ib_address_encode(const struct shunt_ib_address *ib,
				     struct shunt_qp_address *address)
{
	struct ib_wire_address wire;

	memset(&wire, 0, sizeof(wire));
	wire.magic = htobe32(IB_ADDRESS_MAGIC);
	wire.qpn = htobe32(ib->qpn);
	wire.psn = htobe32(ib->psn);
	wire.lid = htobe16(ib->lid);
	wire.mtu = htobe16(ib->mtu);
	memcpy(wire.gid, ib->gid, sizeof(wire.gid));
	wire.link = ib->link;
	wire.max_reads = ib->max_reads;
	memset(address, 0, sizeof(*address));
	memcpy(address->bytes, &wire, sizeof(wire));
}

/* Returns what is wrong with it, or NULL. */
static inline const char *ib_address_decode(const struct shunt_qp_address *address,
					    struct shunt_ib_address *ib)
{
	struct ib_wire_address wire;

	memcpy(&wire, address->bytes, sizeof(wire));
	*ib = (struct shunt_ib_address){
		.size = sizeof(*ib),
		.qpn = be32toh(wire.qpn),
		.psn = be32toh(wire.psn),
		.lid = be16toh(wire.lid),
		.mtu = be16toh(wire.mtu),
		.link = wire.link,
		.max_reads = wire.max_reads,
	};
	memcpy(ib->gid, wire.gid, sizeof(ib->gid));
	if (be32toh(wire.magic) != IB_ADDRESS_MAGIC)
		return "it is not that of an InfiniBand or RoCE QP";
	return ib_address_fault(ib);
}

#endif
