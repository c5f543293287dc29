/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding devices: what each plug-in offers, and why the others were skipped. */
#ifndef SHUNT_DEVICES_H
#define SHUNT_DEVICES_H

#include <shunt/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Reliable QPs reach other processes, so the transport can use the device. */
#define SHUNT_CAP_CONNECTS (1ull << 0)
#define SHUNT_CAP_ATOMICS (1ull << 1)
/* RDMA and atomics complete only while the target calls into Shunt. */
#define SHUNT_CAP_NEEDS_TARGET_PROGRESS (1ull << 2)
/* Peers trust each other enough to map each other's buffers. */
#define SHUNT_CAP_PEERS_MAY_MAP (1ull << 3)
/* A work request's data has landed before that of the next one on its QP. */
#define SHUNT_CAP_ORDERED (1ull << 4)
/* For plug-ins: `copy` reads, writes and does atomics, and the device checks its key. */
#define SHUNT_CAP_KEYED_COPY (1ull << 5)
/* For plug-ins: `copy` reads any address of the peer, with no key, if the system permits. */
#define SHUNT_CAP_PLAIN_READ (1ull << 6)
/* It reaches only processes on this host. */
#define SHUNT_CAP_SAME_HOST (1ull << 7)
/* For plug-ins: `read_start` brings a peer's registered memory straight into ours. */
#define SHUNT_CAP_ASYNC_READ (1ull << 8)
/* Registering pins memory: it is slow, counts against RLIMIT_MEMLOCK, and outlives a remapping. */
#define SHUNT_CAP_PINS (1ull << 9)
/* A peer that has gone is noticed only by a request to it, once its retries have run out. */
#define SHUNT_CAP_SILENT_DEATH (1ull << 10)
/*
 * For plug-ins: `read_start` also writes, and neither needs the peer's process. A bad key may break
 * the QP at both ends.
 */
#define SHUNT_CAP_ASYNC_WRITE (1ull << 11)
/* A completion may overtake its data on the way to a GPU: see shunt_mr_flush(). */
#define SHUNT_CAP_GPU_FLUSH (1ull << 12)
/* Opening tests it. If that fails, the open device may name another `plugin` than the list does. */
#define SHUNT_CAP_SELF_TEST (1ull << 13)

struct shunt_net_settings;

struct shunt_device_info {
	uint32_t size;
	/* Of the devices that reach a peer, the transport takes the highest. */
	uint32_t priority;
	char name[SHUNT_NAME_MAX];
	char plugin[SHUNT_NAME_MAX];
	/* As in "0000:3b:00.0"; empty for a software device. */
	char bus_id[SHUNT_NAME_MAX];
	uint64_t caps;
	/* The longest work request. */
	uint64_t max_message;
	/* Bit N is set if memory of enum shunt_memory_kind N can be registered. */
	uint32_t memory_kinds;
	uint32_t ports;
	/* Of one port; 0 if only memory bandwidth limits it. */
	uint32_t speed_mbps;
	uint32_t max_qp_depth;
	uint32_t max_cq_depth;
	uint32_t max_sge;
	uint32_t max_inline;
	uint32_t reserved;
	/* The network interface that it sends through, if any. */
	char interface[SHUNT_NAME_MAX];
	/* For people: its addresses and the options in force, as "name=value ...". */
	char details[256];
	/* For plug-ins. Set before `query`, and valid until `close`. */
	const struct shunt_net_settings *settings;
	/* The transport connects devices that have the same. By default the plug-in's name. */
	char wire[SHUNT_NAME_MAX];
};

/* A field that is set takes the place of its environment variable. */
struct shunt_device_list_attr {
	uint32_t size;
	uint32_t reserved;
	/* The plug-ins to use, comma-separated (SHUNT_PLUGINS). */
	const char *plugins;
	/* Folders searched before Shunt's own, colon-separated (SHUNT_PLUGIN_PATH). */
	const char *plugin_path;
	/* A folder through which containers on one host reach each other (SHUNT_SOCKET_DIR). */
	const char *socket_dir;
	/* Interfaces, their IP addresses, and RDMA devices to use, comma-separated (SHUNT_NICS). */
	const char *nics;
	/* The TCP ports to listen on, as "FIRST-LAST" (SHUNT_PORTS). By default any. */
	const char *ports;
	/* Options for RDMA devices, as "NAME=VALUE,..." (SHUNT_RDMA). */
	const char *rdma;
	/* A peer whose host is silent this long is dead (SHUNT_PEER_TIMEOUT). By default 30. */
	uint32_t peer_timeout_s;
	uint32_t reserved2;
};

struct shunt_device_list;

/* Loads the plug-ins and lists their devices. An empty list is no error. */
SHUNT_API int shunt_device_list_create(const struct shunt_device_list_attr *attr,
				       struct shunt_device_list **list);

/* Frees a list. Devices that were opened from it stay open. */
SHUNT_API void shunt_device_list_destroy(struct shunt_device_list *list);

/*
 * Returns a listed device, or NULL past the last. They come by falling priority, and the list owns
 * them.
 */
SHUNT_API const struct shunt_device_info *
shunt_device_list_get(const struct shunt_device_list *list, int index);

/* Names a plug-in that gave no device, and tells why; -ENOENT past the last one. */
SHUNT_API int shunt_device_list_skipped(const struct shunt_device_list *list, int index,
					const char **plugin, const char **why);

#ifdef __cplusplus
}
#endif

#endif
