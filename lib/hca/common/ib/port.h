/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What plug-ins for InfiniBand and RoCE decide alike, with or without libibverbs: their options,
 * a port's GID and P_Key, and the route to a peer.
 */
#ifndef HCA_IB_PORT_H
#define HCA_IB_PORT_H

#include <errno.h>
#include <shunt/plugin.h>
#include <string.h>

#include "util/compiler.h"

#define NIC_MAX_SGE 16
#define NIC_UNSET UINT32_MAX

extern const struct shunt_services *services;

/* The analyser cannot see that the service returns its first argument. */
#define nic_fail(error, ...)                          \
	({                                            \
		int __error = (error);                \
		services->fail(__error, __VA_ARGS__); \
		__error;                              \
	})

/* After a call that returned NULL or -1. */
static inline int nic_errno(void)
{
	int error = -errno;

	return error < 0 ? error : -EIO;
}

/* SHUNT_RDMA. `gid`, `pkey` and `mtu` may be NIC_UNSET. */
struct nic_options {
	uint32_t gid, tc, sl, pkey, timeout, retries, mtu, fallback;
};

enum ib_link_state {
	IB_LINK_DOWN = 1,
	IB_LINK_INIT,
	IB_LINK_ARMED,
	IB_LINK_ACTIVE,
};

/* The first four are in InfiniBand's own codes, which both Linux and libibverbs use. */
struct ib_link {
	uint32_t state, active_mtu, active_width, active_speed;
	uint32_t max_message, nr_gids, nr_pkeys;
	uint16_t lid;
	bool is_roce, needs_global_route;
};

struct ib_gid {
	uint8_t raw[16];
	uint32_t index;
	/* 0 if it has no network interface. */
	uint32_t ifindex;
	bool is_roce_v2;
};

struct ib_port;

struct ib_port_ops {
	int (*read_link)(struct ib_port *port, struct ib_link *link);
	/* These two give false or 0 for an entry that cannot be read. */
	bool (*read_gid)(struct ib_port *port, uint32_t index, struct ib_gid *gid);
	uint16_t (*read_pkey)(struct ib_port *port, uint32_t index);
};

struct ib_port {
	const struct ib_port_ops *ops;
	const struct shunt_device_info *info;
	struct nic_options options;
	/* What a port event may change. */
	struct ib_link link;
	struct ib_gid gid;
	uint16_t pkey, pkey_index;
	uint32_t mtu;
};

static inline bool gid_is_ipv4(const uint8_t gid[16])
{
	static const uint8_t prefix[12] = { [10] = 0xff, [11] = 0xff };

	return !memcmp(gid, prefix, sizeof(prefix));
}

/* The upper half of GPU memory's lkey, by which a request shows that the CPU must not touch it. */
#define NIC_GPU_KEY_MARK 0x47505521ull

static inline bool key_is_gpu(uint64_t lkey)
{
	return lkey >> 32 == NIC_GPU_KEY_MARK;
}

/* options.c */
int nic_read_options(const struct shunt_net_settings *settings, struct nic_options *result);

/* port.c */
/* Reads the options, and warns of a bad one. */
int ib_port_init(struct ib_port *port, const struct ib_port_ops *ops,
		 const struct shunt_device_info *info);
/* Looks the port up, and fails unless it can take a new QP. */
int ib_port_refresh(struct ib_port *port);
/* Where the table has this GID now. */
int ib_port_find_gid_again(struct ib_port *port, struct ib_gid *gid);
void ib_port_describe(const struct ib_port *port, struct shunt_device_info *info);
int ib_port_query(struct ib_port *port, struct shunt_port_info *info);
const char *nic_format_gid(const uint8_t gid[16], char text[SHUNT_IP_TEXT_BYTES]);

/* route.c */
#define IB_HOP_LIMIT 64
/* A send that finds no receive is tried again every 0.64 ms, without end. */
#define IB_RNR_TIMER 12
#define IB_RNR_FOR_EVER 7

/* Our end of a connection. It is fixed when the QP is made, since the peer may have been told. */
struct nic_endpoint {
	struct shunt_ib_address address;
	struct ib_gid gid;
};

struct ib_route {
	struct shunt_ib_address peer;
	/* In InfiniBand's code. */
	uint8_t mtu;
	bool is_global;
};

/* `max_reads` is how many the device serves at once. */
int ib_endpoint_init(const struct ib_port *port, uint32_t qpn, uint32_t max_reads,
		     struct nic_endpoint *own);
/* Checks the address, and brings the index of our GID up to date. */
int ib_route_plan(struct ib_port *port, struct nic_endpoint *own,
		  const struct shunt_qp_address *address, struct ib_route *route);
/* Turns the kernel's error into -EHOSTUNREACH, but -ENOMEM stays: the peer may be reachable. */
int ib_route_fail_errno(const struct ib_port *port, const struct nic_endpoint *own,
			const struct ib_route *route, int error);

/* pinning.c */
/* -ENODEV if the process may pin too little for any use of a NIC. */
int nic_check_memlock(void);
/* Fails with "cannot <what>", and the state of RLIMIT_MEMLOCK if that may be why. */
int nic_fail_pinning(int error, const char *what, uint64_t bytes);
int nic_fail_host_registration(int error, const struct shunt_hca_mr_attr *attr);

#endif
