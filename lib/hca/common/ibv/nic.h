/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The control path of a plug-in on libibverbs: ports, events, memory and connecting.
 * It touches no queue, so the plug-in may post and poll in any way. A device is one port.
 */
#ifndef HCA_IBV_NIC_H
#define HCA_IBV_NIC_H

#include <infiniband/verbs.h>

#include "hca/common/ib/port.h"

struct nic {
	struct ibv_context *context;
	const struct shunt_device_info *info;
	struct ibv_device_attr attr;
	uint8_t port_number;
	/* `port` must be looked up before its next use. */
	bool port_is_stale;
	struct ib_port port;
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

/* port.c */
extern const struct ib_port_ops nic_port_ops;
/* Fails unless the port can take a new QP. */
int nic_refresh_port(struct nic *nic);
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
uint32_t nic_memory_kinds(struct ibv_pd *pd);
int nic_pd_create(struct shunt_hca *hca, struct shunt_hca_pd **result);
void nic_pd_destroy(struct shunt_hca_pd *pd);
int nic_mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
		    struct shunt_hca_mr **result);
void nic_mr_deregister(struct shunt_hca_mr *keys);

/* connect.c */
/* Readies a new QP for receives. */
int nic_qp_prepare(struct nic *nic, struct ibv_qp *qp, struct nic_endpoint *own);
/* A failure leaves the QP as it was, unless the device itself refuses the last step. */
int nic_qp_connect(struct nic *nic, struct ibv_qp *qp, struct nic_endpoint *own,
		   const struct shunt_qp_address *address);
int nic_qp_set_state(struct ibv_qp *qp, enum ibv_qp_state state);
bool nic_qp_has_failed(struct ibv_qp *qp);

#endif
