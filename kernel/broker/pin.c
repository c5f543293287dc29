// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Pins user memory for as long as an object lives. */
#include <linux/export.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "broker.h"

#define PIN_BATCH 4096UL

struct broker_pin {
	struct list_head node;
	size_t count;
	bool writable;
	struct page *pages[];
};

static void unpin(struct broker_pin *pin, size_t count)
{
	size_t i;

	for (i = 0; i < count; i += PIN_BATCH) {
		unpin_user_pages_dirty_lock(pin->pages + i, min(count - i, PIN_BATCH),
					    pin->writable);
		cond_resched();
	}
}

/*
 * Even a read-only pin asks for writing first. Otherwise it could hold the zero page or a file's
 * page, which the owner's next write replaces behind our back.
 */
static int pin_some(struct broker_pin *pin, unsigned long start, size_t done)
{
	unsigned long addr = start + (done << PAGE_SHIFT);
	int count = pin_user_pages_fast(addr, min(pin->count - done, PIN_BATCH),
					FOLL_WRITE | FOLL_LONGTERM, pin->pages + done);

	if (count == -EFAULT && !pin->writable)
		count = pin_user_pages_fast(addr, 1, FOLL_LONGTERM, pin->pages + done);
	return count ?: -EFAULT;
}

static int pin_all(struct shunt_object *obj, struct broker_pin *pin, unsigned long start)
{
	size_t done = 0;

	while (done < pin->count) {
		int count = fatal_signal_pending(current) ? -EINTR : pin_some(pin, start, done);

		if (count < 0) {
			unpin(pin, done);
			if (count == -ENOMEM)
				return count;
			return shunt_refuse(obj, count,
					    "cannot pin %#lx: it must be ordinary, %s memory",
					    start + (done << PAGE_SHIFT),
					    pin->writable ? "writable" : "readable");
		}
		done += count;
		cond_resched();
	}
	return 0;
}

int shunt_pin(struct shunt_object *pub, u64 addr, u64 length, bool writable, struct page ***pages)
{
	struct broker_object *obj = to_broker_object(pub);
	struct broker_pin *pin;
	size_t count;
	int err;

	if (length > TASK_SIZE_MAX || !access_ok(u64_to_user_ptr(addr), length))
		return shunt_refuse(pub, -EFAULT, "%llu bytes at %#llx are not user memory", length,
				    addr);
	count = length ? PFN_UP(offset_in_page(addr) + length) : 0;
	err = broker_charge(obj->file, QUOTA_PINNED_BYTES, count << PAGE_SHIFT);
	if (err)
		return err;

	pin = kvmalloc(struct_size(pin, pages, count), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (pin) {
		pin->count = count;
		pin->writable = writable;
	}
	err = pin ? pin_all(pub, pin, addr & PAGE_MASK) : -ENOMEM;
	if (err) {
		kvfree(pin);
		broker_uncharge(obj->file->user, QUOTA_PINNED_BYTES, count << PAGE_SHIFT);
		return err;
	}
	atomic64_add(count, &obj->file->owner->pinned_vm);
	list_add(&pin->node, &obj->pins);
	*pages = pin->pages;
	return 0;
}
EXPORT_SYMBOL_GPL(shunt_pin);

void broker_pins_free(struct broker_object *obj)
{
	struct broker_pin *pin, *next;

	list_for_each_entry_safe(pin, next, &obj->pins, node) {
		unpin(pin, pin->count);
		atomic64_sub(pin->count, &obj->file->owner->pinned_vm);
		broker_uncharge(obj->file->user, QUOTA_PINNED_BYTES, pin->count << PAGE_SHIFT);
		kvfree(pin);
	}
}
