// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Looking a port up: its state, speed, MTU, GID and P_Key. */
#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>

#include "hca/common/ibv/nic.h"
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
static bool read_gid(const struct nic *nic, uint32_t index, struct ibv_gid_entry *entry)
{
	const union ibv_gid *gid = &entry->gid;

	if (ibv_query_gid_ex(nic->context, nic->port_number, index, entry, 0))
		return false;
	return gid->global.interface_id ||
	       (nic_is_roce(nic) && gid->global.subnet_prefix && !is_link_local(gid->raw));
}

static int rank_gid(const struct nic *nic, const struct ibv_gid_entry *entry)
{
	const char *nics = nic->info->settings->nics;
	char text[SHUNT_IP_TEXT_BYTES];
	int rank;

	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
		rank = GID_ROCE_V1;
	else if (is_link_local(entry->gid.raw))
		rank = GID_LINK_LOCAL;
	else
		rank = gid_is_ipv4(entry->gid.raw) ? GID_IPV4 : GID_IPV6;
	if (!*nics)
		return rank;
	if (is_chosen(nics, nic_format_gid(entry->gid.raw, text)))
		return rank + 2 * GID_NAMED;
	if (if_indextoname(entry->ndev_ifindex, text) && is_chosen(nics, text))
		return rank + GID_NAMED;
	return rank;
}

static int choose_gid(struct nic *nic)
{
	uint32_t index = nic->options.gid, count = nic->port.attr.gid_tbl_len;
	struct ibv_gid_entry entry;
	int best = 0;

	if (index == NIC_UNSET && !nic_is_roce(nic))
		index = 0;
	if (index != NIC_UNSET) {
		if (index < count && read_gid(nic, index, &nic->port.gid))
			return 0;
		return nic_fail(-ENXIO,
				"%s has no GID at index %u; correct or drop gid= in SHUNT_RDMA",
				nic->info->name, index);
	}
	/* A QP can name only the first 256. */
	for (index = 0; index < count && index <= UINT8_MAX; index++) {
		int rank = read_gid(nic, index, &entry) ? rank_gid(nic, &entry) : 0;

		if (rank > best) {
			best = rank;
			nic->port.gid = entry;
		}
	}
	if (best)
		return 0;
	return nic_fail(-ENXIO, "%s has no GID; give its network interface an IP address",
			nic->info->name);
}

static bool still_holds(const struct nic *nic, uint32_t index, struct ibv_gid_entry *gid)
{
	struct ibv_gid_entry entry;

	if (!read_gid(nic, index, &entry) || entry.gid_type != gid->gid_type ||
	    memcmp(entry.gid.raw, gid->gid.raw, sizeof(entry.gid.raw)) != 0)
		return false;
	*gid = entry;
	return true;
}

int nic_find_gid_again(struct nic *nic, struct ibv_gid_entry *gid)
{
	char text[SHUNT_IP_TEXT_BYTES];

	if (still_holds(nic, gid->gid_index, gid))
		return 0;
	nic->port_is_stale = true;
	for (int index = 0; index < nic->port.attr.gid_tbl_len && index <= UINT8_MAX; index++)
		if (still_holds(nic, index, gid))
			return 0;
	return nic_fail(-EADDRNOTAVAIL, "%s has lost this QP's address, %s; make a new QP",
			nic->info->name, nic_format_gid(gid->gid.raw, text));
}

/* Takes the first entry, or that of the partition asked for, as a full member if it can. */
static int choose_pkey(struct nic *nic)
{
	uint32_t wanted = nic->options.pkey;
	bool found = false;

	for (int index = 0; index < nic->port.attr.pkey_tbl_len; index++) {
		__be16 raw;

		if (ibv_query_pkey(nic->context, nic->port_number, index, &raw) || !raw ||
		    (wanted != NIC_UNSET && (ntohs(raw) ^ wanted) & ~PKEY_FULL_MEMBER))
			continue;
		nic->port.pkey = ntohs(raw);
		nic->port.pkey_index = index;
		found = true;
		if (wanted == NIC_UNSET || nic->port.pkey & PKEY_FULL_MEMBER)
			break;
	}
	if (found || wanted == NIC_UNSET)
		return 0;
	return nic_fail(-ENXIO, "%s is not in partition %#06x; correct pkey= in SHUNT_RDMA",
			nic->info->name, wanted);
}

static uint32_t mtu_of(const struct nic *nic, const struct ibv_port_attr *attr)
{
	return min_u64(128u << attr->active_mtu, nic->options.mtu);
}

static uint32_t speed_of(const struct ibv_port_attr *attr)
{
	/* Both fields have one bit set. The rates are those of SDR to NDR. */
	static const uint32_t lanes[] = { 1, 4, 8, 12, 2 };
	static const uint32_t mbps[] = { 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000 };
	size_t width = __builtin_ffs(attr->active_width), rate = __builtin_ffs(attr->active_speed);

	if (!width || width > ARRAY_SIZE(lanes) || !rate || rate > ARRAY_SIZE(mbps))
		return mbps[0];
	return lanes[width - 1] * mbps[rate - 1];
}

static int read_port(const struct nic *nic, struct ibv_port_attr *attr)
{
	int error = ibv_query_port(nic->context, nic->port_number, attr);

	if (!error)
		return 0;
	return nic_fail(-EIO, "cannot query the port of %s: %s", nic->info->name, strerror(error));
}

int nic_refresh_port(struct nic *nic)
{
	struct nic_port *port = &nic->port;
	char text[SHUNT_IP_TEXT_BYTES];
	int error;

	if (!nic->port_is_stale)
		return 0;
	error = read_port(nic, &port->attr);
	if (error)
		return error;
	if (port->attr.state != IBV_PORT_ACTIVE)
		return nic_fail(-ENETDOWN, "the port of %s is not active, but %s; check its %s",
				nic->info->name, ibv_port_state_str(port->attr.state),
				port->attr.state == IBV_PORT_DOWN ? "link" : "subnet manager");
	port->mtu = mtu_of(nic, &port->attr);
	error = choose_gid(nic) ?: choose_pkey(nic);
	if (error)
		return error;
	services->log(SHUNT_LOG_INFO, "%s uses GID %u, %s, and an MTU of %u", nic->info->name,
		      port->gid.gid_index, nic_format_gid(port->gid.gid.raw, text), port->mtu);
	nic->port_is_stale = false;
	return 0;
}

void nic_describe_port(const struct nic *nic, struct shunt_device_info *info)
{
	const struct nic_options *options = &nic->options;
	const struct nic_port *port = &nic->port;
	char address[SHUNT_IP_TEXT_BYTES], link[32];

	if (nic_is_roce(nic))
		snprintf(link, sizeof(link), "RoCEv%d",
			 port->gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1);
	else
		snprintf(link, sizeof(link), "InfiniBand lid=%u", port->attr.lid);
	snprintf(info->details, sizeof(info->details),
		 "link=%s address=%s gid=%u mtu=%u tc=%u sl=%u pkey=%#06x timeout=%u retries=%u",
		 link, nic_format_gid(port->gid.gid.raw, address), port->gid.gid_index, port->mtu,
		 options->tc, options->sl, port->pkey, options->timeout, options->retries);
	if (!if_indextoname(port->gid.ndev_ifindex, info->interface))
		info->interface[0] = 0;
	info->speed_mbps = speed_of(&port->attr);
	/* Providers keep lengths in an int. */
	info->max_message = min_u64(port->attr.max_msg_sz, GIB);
}

int nic_port_query(struct shunt_hca *hca, uint32_t port, struct shunt_port_info *info)
{
	struct ibv_port_attr attr;
	int error = read_port(nic_of(hca), &attr);

	if (error)
		return error;
	info->state = attr.state == IBV_PORT_ACTIVE ? SHUNT_PORT_ACTIVE : SHUNT_PORT_DOWN;
	info->speed_mbps = speed_of(&attr);
	info->mtu = mtu_of(nic_of(hca), &attr);
	return 0;
}
