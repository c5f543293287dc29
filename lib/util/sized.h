/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Size-tagged structs, which a caller may have compiled from an older or a newer release. */
#ifndef UTIL_SIZED_H
#define UTIL_SIZED_H

#include "util/compiler.h"

/* The last field that each had in its first release. A row stays as it is when its struct grows. */
#define FIRST_END_shunt_alloc_attr reserved
#define FIRST_END_shunt_batch signal
#define FIRST_END_shunt_channel_attr driver
#define FIRST_END_shunt_channel_driver cancel
#define FIRST_END_shunt_channel_info pending_receive
#define FIRST_END_shunt_context_attr topo_map
#define FIRST_END_shunt_cq_attr depth
#define FIRST_END_shunt_device_attr flags
#define FIRST_END_shunt_device_list_attr reserved2
#define FIRST_END_shunt_gpu_info memory_bytes
#define FIRST_END_shunt_hub_attr reserved
#define FIRST_END_shunt_ib_address reserved
#define FIRST_END_shunt_job_attr ranks
#define FIRST_END_shunt_message_ops qp_abort
#define FIRST_END_shunt_op_attr after
#define FIRST_END_shunt_path rails
#define FIRST_END_shunt_plugin fallback
#define FIRST_END_shunt_port_info mtu
#define FIRST_END_shunt_qp_attr port
#define FIRST_END_shunt_register_attr flags
#define FIRST_END_shunt_remote_info why
#define FIRST_END_shunt_secret_attr secret_file
#define FIRST_END_shunt_signal value
#define FIRST_END_shunt_snapshot_attr max_operations
#define FIRST_END_shunt_srq_attr reserved
#define FIRST_END_shunt_stat_fallback why
#define FIRST_END_shunt_stat_operation waits_for
#define FIRST_END_shunt_stat_peer rails
#define FIRST_END_shunt_stat_traffic kind
#define FIRST_END_shunt_stat_worker reserved
#define FIRST_END_shunt_topo_attr devices
#define FIRST_END_shunt_trace_attr buffer_bytes
#define FIRST_END_shunt_transfer_attr user
#define FIRST_END_shunt_window_attr flags
#define FIRST_END_shunt_work_ops port_query
#define FIRST_END_shunt_worker_attr nic_group
#define FIRST_END_shunt_worker_stats peer_failures

#define FIRST_SIZE(type)                           \
	(offsetof(struct type, FIRST_END_##type) + \
	 sizeof(__typeof__(((struct type *)0)->FIRST_END_##type)))

struct sized_type {
	const char *name;
	/* A caller's size of 0 stands for the first. */
	uint32_t first_size, size;
};

#define SIZED_TYPE(type) ((struct sized_type){ #type, FIRST_SIZE(type), sizeof(struct type) })

/*
 * Copies the caller's struct into ours, and zeroes what it lacks, or all if it is NULL. A longer
 * one is taken if its extra fields are zero.
 */
int sized_read_as(void *ours, const void *theirs, struct sized_type type);
#define sized_read(ours, theirs, type) sized_read_as(ours, theirs, SIZED_TYPE(type))

/* Copies as much of our struct as the caller's holds, and zeroes the rest. It keeps its size. */
int sized_write_as(void *theirs, const void *ours, struct sized_type type);
#define sized_write(theirs, ours, type) sized_write_as(theirs, ours, SIZED_TYPE(type))

#endif
