// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Looking a port up: its state, speed, MTU, GID and P_Key. */
#include <net/if.h>
#include <stdio.h>

#include "hca/common/ib/port.h"
#include "util/words.h"

#define PKEY_FULL_MEMBER 0x8000u

/* Of a port's GIDs, the first of the highest rank is taken. */
enum gid_rank {
	GID_ROCE_V1 = 1,
	GID_LINK_LOCAL,
	GID_IPV6,
	GID_IPV4,
	/* Added if SHUNT_NICS names the GID's interface, and twice if it names the address. */
	GID_NAMED = GID_IPV4,
};

const char *nic_format_gid(const uint8_t gid[16], char text[SHUNT_IP_TEXT_BYTES])
{
	struct shunt_ip ip;

	memcpy(ip.bytes, gid, sizeof(ip.bytes));
	return services->inet->format(&ip, text);
}

static bool is_link_local(const uint8_t gid[16])
{
	if (gid_is_ipv4(gid))
		return gid[12] == 169 && gid[13] == 254;
	return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

/* A hole in the table is an error, zeros, or a bare prefix, by the kernel's age and the driver. */
static bool read_gid(struct ib_port *port, uint32_t index, struct ib_gid *gid)
{
	static const uint8_t zeros[sizeof(gid->raw) / 2];

	if (!port->ops->read_gid(port, index, gid))
		return false;
	return memcmp(gid->raw + sizeof(zeros), zeros, sizeof(zeros)) != 0 ||
	       (port->link.is_roce && memcmp(gid->raw, zeros, sizeof(zeros)) != 0 &&
		!is_link_local(gid->raw));
}

static int rank_gid(const struct ib_port *port, const struct ib_gid *entry)
{
	const char *nics = port->info->settings->nics;
	char text[SHUNT_IP_TEXT_BYTES];
	int rank;

	if (!entry->is_roce_v2)
		rank = GID_ROCE_V1;
	else if (is_link_local(entry->raw))
		rank = GID_LINK_LOCAL;
	else
		rank = gid_is_ipv4(entry->raw) ? GID_IPV4 : GID_IPV6;
	if (!*nics)
		return rank;
	if (is_chosen(nics, nic_format_gid(entry->raw, text)))
		return rank + 2 * GID_NAMED;
	if (if_indextoname(entry->ifindex, text) && is_chosen(nics, text))
		return rank + GID_NAMED;
	return rank;
}

static int choose_gid(struct ib_port *port)
{
	uint32_t index = port->options.gid, count = port->link.nr_gids;
	struct ib_gid entry;
	int best = 0;

	if (index == NIC_UNSET && !port->link.is_roce)
		index = 0;
	if (index != NIC_UNSET) {
		if (index < count && read_gid(port, index, &port->gid))
			return 0;
		return nic_fail(-ENXIO,
				"%s has no GID at index %u; correct or drop gid= in SHUNT_RDMA",
				port->info->name, index);
	}
	/* A QP can name only the first 256. */
	for (index = 0; index < count && index <= UINT8_MAX; index++) {
		int rank = read_gid(port, index, &entry) ? rank_gid(port, &entry) : 0;

		if (rank > best) {
			best = rank;
			port->gid = entry;
		}
	}
	if (best)
		return 0;
	return nic_fail(-ENXIO, "%s has no GID; give its network interface an IP address",
			port->info->name);
}

static bool still_holds(struct ib_port *port, uint32_t index, struct ib_gid *gid)
{
	struct ib_gid entry;

	if (!read_gid(port, index, &entry) || entry.is_roce_v2 != gid->is_roce_v2 ||
	    memcmp(entry.raw, gid->raw, sizeof(entry.raw)) != 0)
		return false;
	*gid = entry;
	return true;
}

int ib_port_find_gid_again(struct ib_port *port, struct ib_gid *gid)
{
	char text[SHUNT_IP_TEXT_BYTES];

	if (still_holds(port, gid->index, gid))
		return 0;
	for (uint32_t index = 0; index < port->link.nr_gids && index <= UINT8_MAX; index++)
		if (still_holds(port, index, gid))
			return 0;
	return nic_fail(-EADDRNOTAVAIL, "%s has lost this QP's address, %s; make a new QP",
			port->info->name, nic_format_gid(gid->raw, text));
}

/* Takes the first entry, or that of the partition asked for, as a full member if it can. */
static int choose_pkey(struct ib_port *port)
{
	uint32_t wanted = port->options.pkey;
	bool found = false;

	for (uint32_t index = 0; index < port->link.nr_pkeys; index++) {
		uint16_t pkey = port->ops->read_pkey(port, index);

		if (!pkey || (wanted != NIC_UNSET && (pkey ^ wanted) & ~PKEY_FULL_MEMBER))
			continue;
		port->pkey = pkey;
		port->pkey_index = index;
		found = true;
		if (wanted == NIC_UNSET || port->pkey & PKEY_FULL_MEMBER)
			break;
	}
	if (found || wanted == NIC_UNSET)
		return 0;
	return nic_fail(-ENXIO, "%s is not in partition %#06x; correct pkey= in SHUNT_RDMA",
			port->info->name, wanted);
}

static uint32_t mtu_of(const struct ib_port *port, const struct ib_link *link)
{
	return min_u64(128u << link->active_mtu, port->options.mtu);
}

static uint32_t speed_of(const struct ib_link *link)
{
	/* Both fields have one bit set. The rates are those of SDR to NDR. */
	static const uint32_t lanes[] = { 1, 4, 8, 12, 2 };
	static const uint32_t mbps[] = { 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000 };
	size_t width = __builtin_ffs(link->active_width), rate = __builtin_ffs(link->active_speed);

	if (!width || width > ARRAY_SIZE(lanes) || !rate || rate > ARRAY_SIZE(mbps))
		return mbps[0];
	return lanes[width - 1] * mbps[rate - 1];
}

int ib_port_init(struct ib_port *port, const struct ib_port_ops *ops,
		 const struct shunt_device_info *info)
{
	int error = nic_read_options(info->settings, &port->options);

	if (error)
		services->log(SHUNT_LOG_WARN, "%s is not used: %s", info->name,
			      services->last_error());
	port->ops = ops;
	port->info = info;
	return error;
}

static int fail_inactive(const struct ib_port *port)
{
	static const char *const names[] = {
		[IB_LINK_DOWN] = "down", [IB_LINK_INIT] = "init", [IB_LINK_ARMED] = "armed"
	};
	uint32_t state = port->link.state;

	return nic_fail(-ENETDOWN, "the port of %s is not active, but %s; check its %s",
			port->info->name,
			state && state < ARRAY_SIZE(names) ? names[state] : "in an unknown state",
			state == IB_LINK_DOWN ? "link" : "subnet manager");
}

int ib_port_refresh(struct ib_port *port)
{
	char text[SHUNT_IP_TEXT_BYTES];
	int error = port->ops->read_link(port, &port->link);

	if (error)
		return error;
	if (port->link.state != IB_LINK_ACTIVE)
		return fail_inactive(port);
	port->mtu = mtu_of(port, &port->link);
	error = choose_gid(port) ?: choose_pkey(port);
	if (error)
		return error;
	services->log(SHUNT_LOG_INFO, "%s uses GID %u, %s, and an MTU of %u", port->info->name,
		      port->gid.index, nic_format_gid(port->gid.raw, text), port->mtu);
	return 0;
}

void ib_port_describe(const struct ib_port *port, struct shunt_device_info *info)
{
	const struct nic_options *options = &port->options;
	char address[SHUNT_IP_TEXT_BYTES], link[32];

	if (port->link.is_roce)
		snprintf(link, sizeof(link), "RoCEv%d", port->gid.is_roce_v2 ? 2 : 1);
	else
		snprintf(link, sizeof(link), "InfiniBand lid=%u", port->link.lid);
	snprintf(info->details, sizeof(info->details),
		 "link=%s address=%s gid=%u mtu=%u tc=%u sl=%u pkey=%#06x timeout=%u retries=%u",
		 link, nic_format_gid(port->gid.raw, address), port->gid.index, port->mtu,
		 options->tc, options->sl, port->pkey, options->timeout, options->retries);
	if (!if_indextoname(port->gid.ifindex, info->interface))
		info->interface[0] = 0;
	info->speed_mbps = speed_of(&port->link);
	/* Providers keep lengths in an int. */
	info->max_message = min_u64(port->link.max_message, GIB);
}

int ib_port_query(struct ib_port *port, struct shunt_port_info *info)
{
	struct ib_link link;
	int error = port->ops->read_link(port, &link);

	if (error)
		return error;
	info->state = link.state == IB_LINK_ACTIVE ? SHUNT_PORT_ACTIVE : SHUNT_PORT_DOWN;
	info->speed_mbps = speed_of(&link);
	info->mtu = mtu_of(port, &link);
	return 0;
}
