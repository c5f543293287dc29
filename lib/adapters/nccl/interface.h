/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The binary interface between NCCL and a network plug-in, in versions 10 and 11. */
#ifndef NCCL_INTERFACE_H
#define NCCL_INTERFACE_H

#include <stddef.h>
#include <stdint.h>

#define NCCL_HANDLE_BYTES 128
/* Pending on one connection. */
#define NCCL_MAX_REQUESTS 32

typedef enum {
	NCCL_OK = 0,
	NCCL_SYSTEM_ERROR = 2,
	NCCL_INVALID_ARGUMENT = 4,
	NCCL_INVALID_USAGE = 5,
	NCCL_REMOTE_ERROR = 6,
} nccl_result;

enum nccl_level {
	NCCL_LEVEL_WARN = 2,
	NCCL_LEVEL_INFO = 3,
};

/* What NCCL_DEBUG_SUBSYS selects among. */
#define NCCL_TOPIC_INIT 0x1ul
#define NCCL_TOPIC_NET 0x10ul
#define NCCL_TOPIC_ALL (~0ul)

typedef void nccl_logger(enum nccl_level level, unsigned long topics, const char *file, int line,
			 const char *format, ...);

enum nccl_memory {
	NCCL_MEMORY_HOST = 1,
	NCCL_MEMORY_GPU = 2,
};

struct nccl_properties_v10 {
	const char *name;
	const char *pci_path;
	/* Devices with the same one share a chip. */
	uint64_t chip;
	/* A mask of enum nccl_memory. */
	int memory_kinds;
	int registrations_are_global;
	int always_flush;
	int speed_mbps;
	int port;
	float latency_us;
	int max_connections;
	/* In one receive. */
	int max_buffers;
	/* For plug-ins that bring code for the GPU. */
	int offload_kind, offload_version;
	/* The devices that NCCL has merged into this one. */
	int nr_parts, parts[4];
	size_t max_send_bytes, max_collective_bytes;
};

struct nccl_properties_v11 {
	struct nccl_properties_v10 common;
	int max_joined_requests;
};

/* What follows `connect` in both versions. A call that is NULL is not offered. */
struct nccl_connection_calls {
	/* Like `connect`, it sets `*receiver` to NULL until there is a connection. */
	nccl_result (*accept)(void *listener, void **receiver, void **offload);
	nccl_result (*register_memory)(void *connection, void *address, size_t length, int kind,
				       void **region);
	void *register_dmabuf;
	nccl_result (*deregister_memory)(void *connection, void *region);
	/* These two set `*request` to NULL if they must be called again. */
	nccl_result (*send)(void *sender, void *buffer, size_t length, int tag, void *region,
			    void *profile, void **request);
	nccl_result (*receive)(void *receiver, int count, void **buffers, size_t *lengths,
			       int *tags, void **regions, void **profiles, void **request);
	/* Here NULL means that it is done. */
	nccl_result (*flush)(void *receiver, int count, void **buffers, int *lengths,
			     void **regions, void **request);
	nccl_result (*test)(void *request, int *is_done, int *lengths);
	nccl_result (*close_sender)(void *sender);
	nccl_result (*close_receiver)(void *receiver);
	nccl_result (*close_listener)(void *listener);
	void *region_for_offload, *offload_has_consumed, *merge_devices;
};

struct nccl_plugin_v10 {
	const char *name;
	nccl_result (*init)(nccl_logger *logger, void *profiler);
	nccl_result (*count_devices)(int *count);
	nccl_result (*describe)(int device, struct nccl_properties_v10 *properties);
	nccl_result (*listen)(int device, void *handle, void **listener);
	nccl_result (*connect)(int device, void *config, void *handle, void **sender,
			       void **offload);
	struct nccl_connection_calls calls;
};

/* Each communicator has a session, from `init` to `finalize`, which also follows a failed `init`.
 */
struct nccl_plugin_v11 {
	const char *name;
	nccl_result (*init)(void **session, uint64_t communicator, void *config,
			    nccl_logger *logger, void *profiler);
	nccl_result (*count_devices)(int *count);
	nccl_result (*describe)(int device, struct nccl_properties_v11 *properties);
	nccl_result (*listen)(void *session, int device, void *handle, void **listener);
	nccl_result (*connect)(void *session, int device, void *handle, void **sender,
			       void **offload);
	struct nccl_connection_calls calls;
	nccl_result (*finalize)(void *session);
	void *take_hints;
};

#endif
