/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The control path of a plug-in on libibverbs: ports, options, events, memory and connecting.
 * It touches no queue, so the plug-in may post and poll in any way. A device is one port.
 */
#ifndef HCA_IBV_NIC_H
#define HCA_IBV_NIC_H

#include <errno.h>
#include <infiniband/verbs.h>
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

/* What a port event may change. */
struct nic_port {
	struct ibv_port_attr attr;
	struct ibv_gid_entry gid;
	uint16_t pkey, pkey_index;
	uint32_t mtu;
};

struct nic {
	struct ibv_context *context;
	const struct shunt_device_info *info;
	struct ibv_device_attr attr;
	struct nic_options options;
	uint8_t port_number;
	/* `port` must be looked up before its next use. */
	bool port_is_stale;
	struct nic_port port;
};

struct shunt_hca_pd {
	struct nic *nic;
	struct ibv_pd *pd;
};

/* The plug-in's struct shunt_hca starts with its struct nic. */
static inline struct nic *nic_of(struct shunt_hca *hca)
{
	return (struct nic *)hca;
}

static inline bool nic_is_roce(const struct nic *nic)
{
	return nic->port.attr.link_layer == IBV_LINK_LAYER_ETHERNET;
}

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
/* Fails unless the port can take a new QP. */
int nic_refresh_port(struct nic *nic);
/* Where the table has this GID now. */
int nic_find_gid_again(struct nic *nic, struct ibv_gid_entry *gid);
const char *nic_format_gid(const uint8_t gid[16], char text[SHUNT_IP_TEXT_BYTES]);
void nic_describe_port(const struct nic *nic, struct shunt_device_info *info);
int nic_port_query(struct shunt_hca *hca, uint32_t port, struct shunt_port_info *info);

/* device.c */
int nic_load(const struct shunt_services *table);
/* Fills in all but the priority. `check`, if not NULL, may refuse the port. */
int nic_query(int index, struct shunt_device_info *info, int (*check)(const struct nic *nic));
int nic_open(const struct shunt_device_info *info, struct nic *nic);
void nic_close(struct nic *nic);
bool nic_sysfs_has(const char *path);
/* Deals with the port's events, and gives `handle` the rest. It does not block. */
void nic_read_events(struct nic *nic, void (*handle)(struct nic *, const struct ibv_async_event *));

/* fork.c. Their descriptors do not block, and a child of fork() inherits nothing of them. */
struct ibv_context *nic_context_open(struct ibv_device *device);
void nic_context_close(struct ibv_context *context);
struct ibv_comp_channel *nic_channel_open(struct ibv_context *context);
void nic_channel_close(struct ibv_comp_channel *channel);

/* memory.c */
/* Fails with "cannot <what>", and the state of RLIMIT_MEMLOCK if that may be why. */
int nic_fail_pinning(int error, const char *what, uint64_t bytes);
uint32_t nic_memory_kinds(struct ibv_pd *pd);
int nic_pd_create(struct shunt_hca *hca, struct shunt_hca_pd **result);
void nic_pd_destroy(struct shunt_hca_pd *pd);
int nic_mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
		    struct shunt_hca_mr **result);
void nic_mr_deregister(struct shunt_hca_mr *keys);

/* connect.c */
/* Our end of a connection. It is fixed when the QP is made, since the peer may have been told. */
struct nic_endpoint {
	struct shunt_ib_address address;
	struct ibv_gid_entry gid;
};

/* Readies a new QP for receives. */
int nic_qp_prepare(struct nic *nic, struct ibv_qp *qp, struct nic_endpoint *own);
/* A failure leaves the QP as it was, unless the device itself refuses the last step. */
int nic_qp_connect(struct nic *nic, struct ibv_qp *qp, struct nic_endpoint *own,
		   const struct shunt_qp_address *address);
int nic_qp_set_state(struct ibv_qp *qp, enum ibv_qp_state state);
bool nic_qp_has_failed(struct ibv_qp *qp);

#endif
