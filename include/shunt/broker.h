/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The client of /dev/shunt, as plug-ins get it in `services->broker`.
 *
 * Every call is thread-safe, and a failing one sets the thread's error text. Once the device has
 * been removed, calls fail with -ENODEV, and mappings stay in place but read as zeros.
 */
#ifndef SHUNT_BROKER_H
#define SHUNT_BROKER_H

#include <shunt/abi/broker.h>
#include <shunt/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One context on one HCA. */
struct shunt_broker;

/*
 * Bytes for or from the driver, at most SHUNT_BLOB_MAX; NULL stands for none. As an output,
 * `length` is the room and `revision` the oldest that the plug-in accepts. Both become the
 * driver's, and room that it does not fill is zeroed.
 */
struct shunt_broker_blob {
	void *data;
	uint32_t length;
	uint32_t revision;
};

#define SHUNT_BROKER_BLOB(variable, revision) \
	(&(struct shunt_broker_blob){ &(variable), sizeof(variable), (revision) })

/* What to create, and the handles that it depends on. */
struct shunt_broker_object {
	/* enum shunt_object_kind */
	uint32_t kind;
	/* MR, SRQ and QP */
	uint32_t pd;
	/* QP; `srq` may be 0. */
	uint32_t send_cq;
	uint32_t recv_cq;
	uint32_t srq;
	/* CQ: an eventfd that its events and the context's asynchronous ones signal, or -1. */
	int32_t event_fd;
};

struct shunt_broker_ops {
	uint32_t size;
	uint32_t reserved;

	/* Describes the driver's usable HCA number `index`; -ENODEV past the last. */
	int (*find)(const char *driver, int index, struct shunt_abi_hca *hca);
	/* Creates the context, whose handle is SHUNT_CONTEXT_HANDLE. */
	int (*open)(const char *driver, const char *name, const struct shunt_broker_blob *in,
		    struct shunt_broker_blob *out, struct shunt_broker **broker);
	/* Destroys what is left. Unmap first. */
	void (*close)(struct shunt_broker *broker);

	/* With `out`, it also does `ci_data_out`. */
	int (*create)(struct shunt_broker *broker, const struct shunt_broker_object *object,
		      const struct shunt_broker_blob *in, struct shunt_broker_blob *out,
		      uint32_t *handle);
	/* -EBUSY while other objects depend on it. It succeeds if the device has been removed. */
	int (*destroy)(struct shunt_broker *broker, uint32_t handle);
	int (*ci_data_in)(struct shunt_broker *broker, uint32_t handle,
			  const struct shunt_broker_blob *in);
	int (*ci_data_out)(struct shunt_broker *broker, uint32_t handle,
			   struct shunt_broker_blob *out);

	/* Maps what a blob described, by its exact length; `protection` is mmap's. */
	int (*map)(struct shunt_broker *broker, uint64_t offset, size_t length, int protection,
		   void **address);
	void (*unmap)(struct shunt_broker *broker, void *address, size_t length);

	/* One system call into the driver, which gives `value` its meaning. */
	int (*doorbell)(struct shunt_broker *broker, uint32_t handle, uint32_t value);

	/* Readable while an asynchronous event waits. It stays the context's. */
	int (*event_fd)(struct shunt_broker *broker);
	/* -EAGAIN if there is none. */
	int (*next_event)(struct shunt_broker *broker, struct shunt_abi_event *event);
};

#ifdef __cplusplus
}
#endif

#endif
