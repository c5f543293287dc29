/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the broker offers to HCA drivers.
 *
 * On one context, create, destroy, ci_data_in and ci_data_out (the control calls) run one at a
 * time. Doorbells run beside them and beside each other, but never on an object that is being
 * created or destroyed. All but destroy run in the system call of the context's owner, and all
 * may sleep.
 *
 * Mappings and pins belong to an object. When it ends, the broker revokes its mappings, calls
 * destroy, and only then frees the memory and unpins; a failed create is cleaned up likewise,
 * without the call to destroy.
 */
#ifndef SHUNT_DRIVER_H
#define SHUNT_DRIVER_H

#include <linux/bits.h>
#include <linux/compiler.h>
#include <linux/types.h>
#include <linux/uidgid.h>
#include <shunt/abi/broker.h>

#define SHUNT_DRIVER_API 1

/* Has the module loaded when the plug-in of this name first looks for its devices. */
#define MODULE_ALIAS_SHUNT_DRIVER(name) MODULE_ALIAS("shunt-driver-" name)

struct device;
struct page;
struct shunt_hca;

/* Constant for the object's life. What it points to outlives it. */
struct shunt_object {
	enum shunt_object_kind kind;
	void *data; /* the driver's: data_size[kind] bytes, zeroed */
	void *hca_data; /* from struct shunt_hca_desc */
	struct shunt_object *context;
	struct shunt_object *pd; /* MR, SRQ, QP */
	struct shunt_object *send_cq; /* QP */
	struct shunt_object *recv_cq; /* QP */
	struct shunt_object *srq; /* QP, or NULL */
	kuid_t user; /* whose limits it counts against */
};

/* A kernel copy of a blob, valid during the call. Its contents are untrusted. */
struct shunt_blob {
	u32 length;
	u32 revision;
	u8 data[SHUNT_BLOB_MAX] __aligned(8);
};

/* Errors are negative errno. A missing call answers EOPNOTSUPP. */
struct shunt_hca_ops {
	u32 api; /* SHUNT_DRIVER_API */
	const char *driver; /* lower-case letters, digits and '_'; selects the plug-in */
	size_t data_size[SHUNT_OBJECT_KINDS];

	int (*create)(struct shunt_object *obj, const struct shunt_blob *in);
	/* On return the device no longer touches the object's memory, nor raises its events. */
	void (*destroy)(struct shunt_object *obj);
	int (*ci_data_in)(struct shunt_object *obj, const struct shunt_blob *in);
	int (*ci_data_out)(struct shunt_object *obj, struct shunt_blob *out);
	int (*doorbell)(struct shunt_object *obj, u32 value);
	/* Whether the calling process may see the HCA, say from its network namespace. */
	bool (*visible)(void *hca_data);
};

struct shunt_hca_desc {
	const struct shunt_hca_ops *ops;
	const char *name;
	const char *bus_id; /* optional */
	const char *unusable; /* optional: the HCA is listed with this reason, and never opened */
	u32 flags; /* SHUNT_HCA_* */
	void *hca_data;
};

/*
 * Offers an HCA to user space. It copies @desc and its strings, but not its ops. Returns an ERR_PTR
 * on failure.
 */
struct shunt_hca *shunt_hca_register(const struct shunt_hca_desc *desc);
/* Revokes and destroys every object on the HCA. No call into the driver follows its return. */
void shunt_hca_unregister(struct shunt_hca *hca);

/* Raises an event. These may be called from any context, interrupts included. */
void shunt_cq_event(struct shunt_object *cq);
void shunt_object_event(struct shunt_object *obj, enum shunt_abi_event_type type, u32 detail);
void shunt_hca_event(struct shunt_hca *hca, enum shunt_abi_event_type type, u32 port);

/* Everything below is for control calls only. */

/* Gives the user the reason for a failure, and returns @err. */
__printf(3, 4) int shunt_refuse(struct shunt_object *obj, int err, const char *format, ...);

/*
 * Reads a blob that grows at its end. One shorter than @size is padded with zeros, down to
 * @min_size, and a longer one is accepted if the rest is zero.
 */
int shunt_blob_get(struct shunt_object *obj, const struct shunt_blob *in, void *to, size_t size,
		   size_t min_size);

/* Fills the blob that ci_data_out returns. */
int shunt_blob_put(struct shunt_blob *out, const void *from, size_t size, u32 revision);

/*
 * Mappings. Each call yields an offset that the plug-in passes to mmap with the exact size, which
 * is a whole number of pages. Once revoked, a mapping reads as zeros and keeps writes to itself.
 * An object's mappings are revoked in the order in which they were made.
 */

#define SHUNT_MAP_READ_ONLY BIT(0)
#define SHUNT_MAP_WRITE_COMBINE BIT(1) /* MMIO */
#define SHUNT_MAP_KEEP_CONTENTS BIT(2) /* pages: once revoked it is a private copy, not zeros */

/*
 * Offers pages for mapping. It takes its own references, so one page can be mapped into several
 * contexts.
 */
int shunt_map_pages(struct shunt_object *obj, struct page **pages, size_t count, u32 flags,
		    u64 *offset);
/* Allocates zeroed memory that the kernel sees at *@cpu. */
int shunt_map_alloc(struct shunt_object *obj, size_t size, u32 flags, void **cpu, u64 *offset);
/* Allocates zeroed, contiguous memory that the cache-coherent device @dev sees at *@dma. */
int shunt_map_dma(struct shunt_object *obj, struct device *dev, size_t size, u32 flags, void **cpu,
		  dma_addr_t *dma, u64 *offset);

/* Offers a device's registers for mapping. */
int shunt_map_mmio(struct shunt_object *obj, phys_addr_t start, size_t size, u32 flags,
		   u64 *offset);

/* Pins the caller's pages under a range, against the user's RLIMIT_MEMLOCK. */
int shunt_pin(struct shunt_object *obj, u64 addr, u64 length, bool writable, struct page ***pages);

enum shunt_charge {
	SHUNT_CHARGE_QUEUE_BYTES,
	SHUNT_CHARGE_PINNED_BYTES,
	SHUNT_CHARGES
};

/*
 * Counts against the user's limits what the object holds besides its mappings and pins, such as
 * pages that the driver's own subsystem pins. It replaces the last such count, and ends with the
 * object. Lowering it cannot fail.
 */
int shunt_charge(struct shunt_object *obj, enum shunt_charge what, u64 bytes);

#endif
