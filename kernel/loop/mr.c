// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Memory regions: pinned pages behind a random key. */
#include <linux/random.h>

#include "loop.h"

#define WRITE_RIGHTS (SHUNT_LOOP_REMOTE_WRITE | SHUNT_LOOP_REMOTE_ATOMIC)
#define ALL_RIGHTS (WRITE_RIGHTS | SHUNT_LOOP_REMOTE_READ)

static int compare_key(const void *key, const struct rb_node *node)
{
	u64 a = *(const u64 *)key, b = rb_entry(node, struct loop_mr, node)->key;

	return (a > b) - (a < b);
}

static int compare_regions(struct rb_node *a, const struct rb_node *b)
{
	return compare_key(&rb_entry(a, struct loop_mr, node)->key, b);
}

int loop_mr_create(struct shunt_object *obj, const struct shunt_blob *in)
{
	struct loop_pd *pd = obj->pd->data;
	struct loop_mr *mr = obj->data;
	struct shunt_loop_mr_in attr;
	int err = shunt_blob_get(obj, in, &attr, sizeof(attr), sizeof(attr));

	if (err)
		return err;
	if ((attr.rights & ~ALL_RIGHTS) || attr.reserved)
		return shunt_refuse(obj, -EINVAL, "unknown rights %#x, or a reserved field is set",
				    attr.rights);
	err = shunt_pin(obj, attr.address, attr.length, attr.rights & WRITE_RIGHTS, &mr->pages);
	if (err)
		return err;
	mr->address = attr.address;
	mr->length = attr.length;
	mr->rights = attr.rights;

	write_lock(&pd->lock);
	do {
		mr->key = get_random_u64();
	} while (!mr->key || rb_find_add(&mr->node, &pd->regions, compare_regions));
	write_unlock(&pd->lock);
	return 0;
}

/* Waits out the bounded stretch that a peer may be copying; its next one finds no key. */
void loop_mr_destroy(struct shunt_object *obj)
{
	struct loop_pd *pd = obj->pd->data;
	struct loop_mr *mr = obj->data;

	write_lock(&pd->lock);
	rb_erase(&mr->node, &pd->regions);
	write_unlock(&pd->lock);
}

/* The region, if @key grants @right on every byte of the range. Valid while pd->lock is held. */
struct loop_mr *loop_mr_check(struct loop_pd *pd, u64 key, u64 address, u64 length, u32 right)
{
	struct loop_mr *mr =
		rb_entry_safe(rb_find(&key, &pd->regions, compare_key), struct loop_mr, node);

	lockdep_assert_held(&pd->lock);
	if (!mr || !(mr->rights & right) || address < mr->address || length > mr->length ||
	    address - mr->address > mr->length - length)
		return NULL;
	return mr;
}
