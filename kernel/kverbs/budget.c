// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Limiting the device's own queues. Its driver charges a kernel caller's to no one, and they can be
 * many times the size of the mapped ones, which are all that the broker counts.
 */
#include <linux/log2.h>
#include <linux/module.h>
#include <linux/sizes.h>

#include "kverbs.h"

/* No driver tells what it has allocated. These are Soft-RoCE's sizes, taken for every device. */
#define SEND_BYTES 512
#define RECV_HEADER_BYTES 48
#define COMPLETION_BYTES 128

static unsigned long max_device_bytes = SZ_2G;
module_param(max_device_bytes, ulong, 0644);
MODULE_PARM_DESC(max_device_bytes, "Bytes of the device's own queues for each user of a port");

/* Drivers keep one entry spare, and round both numbers up. */
static unsigned long ring_bytes(u32 depth, u32 entry_bytes)
{
	if (!depth)
		return 0;
	return PAGE_ALIGN(roundup_pow_of_two(depth + 1) * roundup_pow_of_two(entry_bytes));
}

unsigned long kverbs_cq_cost(u32 depth)
{
	return ring_bytes(depth, COMPLETION_BYTES);
}

unsigned long kverbs_queue_cost(const struct shunt_kverbs_queue_in *attr)
{
	u32 recv_bytes = RECV_HEADER_BYTES + attr->recv_sge * sizeof(struct ib_sge);

	return ring_bytes(attr->send_depth, SEND_BYTES) + ring_bytes(attr->recv_depth, recv_bytes);
}

int kverbs_charge(struct shunt_object *obj, unsigned long bytes, unsigned long *charged)
{
	atomic_long_t *total = &context_of(obj)->user->device_bytes;
	unsigned long limit = READ_ONCE(max_device_bytes);
	long used = atomic_long_read(total);

	do {
		if (used + bytes > limit)
			return shunt_refuse(
				obj, -EDQUOT,
				"max_device_bytes is %lu, %ld in use by this user, %lu asked: raise it in /sys/module/shunt_kverbs/parameters",
				limit, used, bytes);
	} while (!atomic_long_try_cmpxchg(total, &used, used + bytes));
	*charged = bytes;
	return 0;
}

void kverbs_uncharge(struct kverbs_context *context, unsigned long charged)
{
	atomic_long_sub(charged, &context->user->device_bytes);
}
