// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One bug for each detector of the debug kernel. Writing its name to the parameter commits it. */
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/slab.h>

#define BLOCK_BYTES 200
#define LEAKED_BLOCKS 8

static DEFINE_MUTEX(first);
static DEFINE_MUTEX(second);
static DEFINE_SPINLOCK(atomic_section);

/* Only this module refers to them, so they are lost once it is unloaded. */
static void *blocks[LEAKED_BLOCKS];

static void use_after_free(void)
{
	u8 *block = kzalloc(BLOCK_BYTES, GFP_KERNEL), *stale = block;

	OPTIMIZER_HIDE_VAR(stale);
	kfree(block);
	if (stale)
		WRITE_ONCE(stale[BLOCK_BYTES - 1], 1);
}

static void shift_too_far(void)
{
	int bits = 40;

	OPTIMIZER_HIDE_VAR(bits);
	pr_info("%d\n", 1 << bits);
}

static void lock_both(struct mutex *outer, struct mutex *inner)
{
	mutex_lock(outer);
	mutex_lock(inner);
	mutex_unlock(inner);
	mutex_unlock(outer);
}

static void invert_locks(void)
{
	lock_both(&first, &second);
	lock_both(&second, &first);
}

static void sleep_while_atomic(void)
{
	spin_lock(&atomic_section);
	might_sleep();
	spin_unlock(&atomic_section);
}

/* Several, since a stale copy of a pointer hides its block. */
static void leak(void)
{
	size_t i;

	for (i = 0; i < ARRAY_SIZE(blocks); i++)
		WRITE_ONCE(blocks[i], kzalloc(BLOCK_BYTES, GFP_KERNEL));
}

static int commit(const char *name, const struct kernel_param *unused)
{
	static const struct {
		const char *name;
		void (*commit)(void);
	} bugs[] = {
		{ "use_after_free", use_after_free },
		{ "shift_too_far", shift_too_far },
		{ "invert_locks", invert_locks },
		{ "sleep_while_atomic", sleep_while_atomic },
		{ "leak", leak },
	};
	size_t i;

	for (i = 0; i < ARRAY_SIZE(bugs); i++) {
		if (sysfs_streq(name, bugs[i].name)) {
			bugs[i].commit();
			return 0;
		}
	}
	return -EINVAL;
}

module_param_call(commit, commit, NULL, NULL, 0200);

MODULE_DESCRIPTION("Bugs that show that a debug kernel's detectors work");
MODULE_LICENSE("Dual MIT/GPL");
