// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Windows: opening them, and taking them back. */
#include "transport/rma/window.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/threads.h"
#include "util/secret.h"
#include "util/sized.h"

/* The kernel ors 0 into the word that holds the byte, atomically, or says that it cannot. */
static bool is_writable(const char *byte)
{
	const char *word = byte - (uintptr_t)byte % sizeof(uint32_t);
	uint32_t nobody = 0;

	return syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
		       FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_LT, 0)) >= 0 ||
	       errno != EFAULT;
}

/* A peer's first put would crash us. */
static int check_host_memory(char *address, size_t length, bool is_read_only)
{
	size_t lead = (uintptr_t)address % sysconf(_SC_PAGESIZE);

	if (length && msync(address - lead, lead + length, MS_ASYNC) && errno == ENOMEM)
		return fail(-EFAULT, "the %zu bytes at %p are not all mapped", length, address);
	if (length && !is_read_only &&
	    (!is_writable(address) || !is_writable(address + length - 1)))
		return fail(-EFAULT,
			    "the %zu bytes at %p are not writable; see SHUNT_WINDOW_READ_ONLY",
			    length, address);
	return 0;
}

/* Host memory only if one region holds it, so that it is mapped in one piece. */
static bool is_mappable(struct shunt_window *window)
{
	struct memory_region *region;
	uint64_t reach;

	if (!window->key.length || memory_export(&window->place, window->address, &region))
		return false;
	window->hold.base = region->base;
	reach = region->base + region->handle.length - window->address;
	memory_region_put(region);
	return window->queue || reach >= window->key.length;
}

static int describe(struct shunt_window *window, size_t length,
		    const struct shunt_window_attr *given)
{
	struct shunt_worker *worker = window->worker;
	struct window_key *key = &window->key;
	struct shunt_window_attr attr;
	int error = sized_read(&attr, given, shunt_window_attr);

	if (error)
		return error;
	if (attr.flags & ~SHUNT_WINDOW_READ_ONLY)
		return fail(-EINVAL, "the window's flags, %#x, include unknown ones", attr.flags);
	if ((!window->address && length) ||
	    !range_within((uintptr_t)window->address, length, PTRDIFF_MAX))
		return fail(-EINVAL, "%zu bytes at %p are no range of memory", length,
			    window->address);
	error = context_classify(worker->context, window->address, length, &window->place);
	if (!error && memory_on_gpu(&window->place))
		error = gpu_queue_get(&worker->gpu_queues, &window->place, &window->queue);
	else if (!error)
		error = check_host_memory(window->address, length,
					  attr.flags & SHUNT_WINDOW_READ_ONLY);
	if (error)
		return error;
	if (window->queue && !(attr.flags & SHUNT_WINDOW_READ_ONLY))
		memory_prepare_gpu(&window->place);
	key->worker_id = worker->listener.address.id;
	key->kind = window->place.kind;
	key->address = (uintptr_t)window->address;
	key->length = length;
	key->flags = (attr.flags & SHUNT_WINDOW_READ_ONLY ? KEY_READ_ONLY : 0) |
		     (is_mappable(window) ? KEY_MAPPABLE : 0);
	return random_bytes(&key->secret, sizeof(key->secret));
}

static bool grow_slots(struct rma_worker *rma, uint32_t capacity)
{
	struct shunt_window **windows =
		reallocarray(rma->windows, capacity, sizeof(struct shunt_window *));
	uint32_t *free_slots = reallocarray(rma->free_slots, capacity, sizeof(uint32_t));

	rma->windows = windows ?: rma->windows;
	rma->free_slots = free_slots ?: rma->free_slots;
	return windows && free_slots;
}

static int take_slot(struct shunt_worker *worker, uint32_t *slot)
{
	struct rma_worker *rma = rma_worker_get(worker);
	uint32_t count;

	if (!rma)
		return -ENOMEM;
	if (rma->nr_free_slots) {
		*slot = rma->free_slots[--rma->nr_free_slots];
		return 0;
	}
	count = rma->nr_slots;
	if (count == MAX_WINDOWS)
		return fail(-ENOSPC,
			    "a worker has at most %d windows; destroy some, or use more workers",
			    MAX_WINDOWS);
	/* The tables double whenever their count is a power of two. */
	if (!(count & (count - 1)) && !grow_slots(rma, 2 * count ?: 1))
		return fail(-ENOMEM, "no memory for a window");
	rma->windows[count] = NULL;
	*slot = rma->nr_slots++;
	return 0;
}

int shunt_window_create(struct shunt_worker *worker, void *address, size_t length,
			const struct shunt_window_attr *attr, struct shunt_window **created)
{
	guard_worker(worker);
	int error = worker_check(worker);
	struct shunt_window *window;
	struct shunt_peer *peer;

	if (error)
		return error;
	if (!created)
		return fail(-EINVAL, "the place for the new window is NULL");
	window = calloc(1, sizeof(*window));
	if (!window)
		return fail(-ENOMEM, "no memory for a window");
	window->worker = worker;
	window->address = address;
	error = describe(window, length, attr) ?: take_slot(worker, &window->key.slot);
	if (error) {
		free(window);
		return error;
	}
	context_hold(worker->context, &window->hold);
	window_expose(window);
	key_seal(&window->key);
	window_publish(window);
	worker->rma->windows[window->key.slot] = window;
	list_for_each_entry(peer, &worker->peers, node)
		offers_send(peer, window->key.slot);
	*created = window;
	return 0;
}

int shunt_window_key(struct shunt_window *window, struct shunt_key *key)
{
	int error = window ? worker_check(window->worker) : fail(-EINVAL, "the window is NULL");

	if (error)
		return error;
	if (!key)
		return fail(-EINVAL, "the key to fill is NULL");
	memcpy(key, &window->key, sizeof(*key));
	return 0;
}

static void revoke_key(struct shunt_window *window)
{
	struct rma_flow *flow;
	bool was_offered = false;

	window->revoked_at = clock_ns();
	list_for_each_entry(flow, &window->worker->rma->flows, node)
		was_offered |= offer_withdraw(flow, window->key.slot);
	if (was_offered)
		gates_fence();
	window_recall(window);
}

/* NULL once nothing can touch its memory. */
static const char *who_uses(struct shunt_window *window)
{
	struct rma_flow *flow;

	list_for_each_entry(flow, &window->worker->rma->flows, node)
		if (offer_is_in_use(flow, window->key.slot))
			return "a peer is in the middle of an access; it has stopped, or has yet to see its GPU's copy end";
	if (window->ticket && gpu_queue_test(window->queue, window->ticket) == -EINPROGRESS)
		return "a copy on the GPU is under way";
	return window_awaits_answers(window) ? "a peer has yet to answer that its RDMA is over" :
					       NULL;
}

static bool is_unused(void *window)
{
	return !who_uses(window);
}

static void free_window(struct shunt_window *window)
{
	struct rma_worker *rma = window->worker->rma;
	uint32_t slot = window->key.slot;
	struct rma_flow *flow;

	list_for_each_entry(flow, &rma->flows, node)
		offer_free(flow, slot);
	window_unexpose(window);
	context_release(window->worker->context, &window->hold);
	rma->windows[slot] = NULL;
	rma->free_slots[rma->nr_free_slots++] = slot;
	free(window);
}

int shunt_window_destroy(struct shunt_window *window, int timeout_ms)
{
	guard_worker(window ? window->worker : NULL);
	int error = window ? worker_check_may_wait(window->worker) : 0;
	const char *user;

	if (error || !window)
		return error;
	if (!window->revoked_at)
		revoke_key(window);
	if (!worker_watch_until(window->worker, is_unused, window, timeout_ms)) {
		user = who_uses(window);
		if (user)
			return fail(-EBUSY, "after %d ms the window's memory is still in use: %s",
				    timeout_ms, user);
	}
	free_window(window);
	return 0;
}

/* The worker has no peer left. */
void windows_destroy(struct shunt_worker *worker)
{
	struct rma_worker *rma = worker->rma;

	for (uint32_t slot = 0; slot < rma->nr_slots; slot++)
		if (rma->windows[slot])
			free_window(rma->windows[slot]);
	free(rma->windows);
	free(rma->free_slots);
}
