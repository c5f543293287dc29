// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The registrations that a context keeps, and those that last for one transfer. */
#include "transport/registration.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "transport/bond/bond.h"
#include "transport/context.h"
#include "util/fork.h"
#include "util/log.h"
#include "util/sized.h"

#define BOTH_WAYS (SHUNT_ACCESS_REMOTE_READ | SHUNT_ACCESS_LOCAL_WRITE)
/* Each new GPU registration checks so many old ones, which is cheap beside making it. */
#define CHECKS_PER_ADDITION 32
/* Ranges of VMM chunks can overlap in far more ways than there are chunks. */
#define MAX_SPANS 256
/* Each use of a span checks all its chunks, so a long one serves no buffer under this part of it.
 */
#define SPAN_SHARE 8

enum origin {
	FROM_USER,
	FROM_ALLOCATION,
	FROM_GPU,
};

struct shunt_registration {
	struct buffer range;
	struct range_node by_range;
	struct hash_node by_handle;
	enum origin origin;
	/* Of its GPU memory; if it is the user's, only of that at its first byte. */
	uint64_t gpu_id;
	/* Set if it is FROM_GPU. */
	int nr_chunks;
	unsigned int leases;
	/* It has left the registry, and goes with its last lease. */
	bool is_dropped;
	struct list_head in_origin;
	/* For each device; made on first use, unless it is the user's. */
	struct shunt_hca_mr *mrs[];
};

static bool is_on_gpu(const struct buffer *buffer)
{
	return buffer->kind >= SHUNT_MEMORY_DEVICE;
}

/* Elsewhere a registration is cheap, or its key must open no more than the message. */
static bool keeps_registrations(const struct device *device)
{
	return device->caps & SHUNT_CAP_PINS && device->caps & SHUNT_CAP_ASYNC_READ;
}

static bool can_register(const struct device *device, const struct buffer *buffer)
{
	return device->info->memory_kinds & 1u << buffer->kind;
}

int registry_init(struct registry *registry)
{
	pthread_mutex_init(&registry->lock, NULL);
	list_init(&registry->of_users);
	list_init(&registry->of_allocations);
	list_init(&registry->of_gpus);
	return hash_init(&registry->by_range.table) ?: hash_init(&registry->by_handle);
}

static struct list_head *list_of(struct registry *registry, enum origin origin)
{
	if (origin == FROM_GPU)
		return &registry->of_gpus;
	return origin == FROM_USER ? &registry->of_users : &registry->of_allocations;
}

/* NULL if memory has run out. */
static struct shunt_registration *add(struct shunt_context *context, const struct buffer *range,
				      enum origin origin, uint64_t gpu_id)
{
	struct registry *registry = &context->registry;
	struct shunt_registration *added =
		calloc(1, sizeof(*added) + context->nr_devices * sizeof(struct shunt_hca_mr *));

	if (!added)
		return NULL;
	added->range = *range;
	added->origin = origin;
	added->gpu_id = gpu_id;
	range_add(&registry->by_range, &added->by_range, (uintptr_t)range->address, range->length);
	hash_add(&registry->by_handle, &added->by_handle, (uintptr_t)added);
	list_add_tail(&added->in_origin, list_of(registry, origin));
	if (origin == FROM_GPU)
		WRITE_ONCE(registry->has_gpus, true);
	return added;
}

static bool unpin(struct shunt_context *context, struct shunt_registration *registration)
{
	bool was_pinned = false;

	for (int i = 0; i < context->nr_devices; i++) {
		if (!registration->mrs[i])
			continue;
		context->devices[i].plugin->mr_deregister(registration->mrs[i]);
		registration->mrs[i] = NULL;
		was_pinned = true;
	}
	return was_pinned;
}

static void free_if_unused(struct shunt_context *context, struct shunt_registration *registration)
{
	if (!registration->is_dropped || registration->leases)
		return;
	unpin(context, registration);
	free(registration);
}

static void drop(struct shunt_context *context, struct shunt_registration *dropped)
{
	struct registry *registry = &context->registry;

	range_del(&registry->by_range, &dropped->by_range);
	hash_del(&registry->by_handle, &dropped->by_handle);
	list_del(&dropped->in_origin);
	registry->nr_spans -= dropped->nr_chunks > 1;
	WRITE_ONCE(registry->has_gpus, !list_empty(&registry->of_gpus));
	dropped->is_dropped = true;
	free_if_unused(context, dropped);
}

void registry_destroy(struct shunt_context *context)
{
	struct registry *registry = &context->registry;
	struct shunt_registration *each, *next;

	for (enum origin origin = FROM_USER; origin <= FROM_GPU; origin++) {
		list_for_each_entry_safe(each, next, list_of(registry, origin), in_origin) {
			unpin(context, each);
			free(each);
		}
	}
	hash_destroy(&registry->by_range.table);
	hash_destroy(&registry->by_handle);
	pthread_mutex_destroy(&registry->lock);
}

void registry_add_allocation(struct shunt_context *context, void *address, size_t length)
{
	struct buffer range = { address, length, SHUNT_MEMORY_HOST, BOTH_WAYS };

	/* If this fails, it is registered for each transfer. */
	pthread_mutex_lock(&context->registry.lock);
	add(context, &range, FROM_ALLOCATION, 0);
	pthread_mutex_unlock(&context->registry.lock);
}

static struct shunt_registration *to_registration(struct range_node *range)
{
	return container_of(range, struct shunt_registration, by_range);
}

static bool is_allocation_at(struct range_node *range, void *address)
{
	return to_registration(range)->origin == FROM_ALLOCATION &&
	       range->start == (uintptr_t)address;
}

void registry_remove_allocation(struct shunt_context *context, void *address)
{
	struct registry *registry = &context->registry;
	struct range_node *found;

	pthread_mutex_lock(&registry->lock);
	found = range_find(&registry->by_range, (uintptr_t)address, 0, is_allocation_at, address);
	if (found)
		drop(context, to_registration(found));
	pthread_mutex_unlock(&registry->lock);
}

static bool evict(struct shunt_context *context)
{
	struct shunt_registration *each;
	bool evicted = false;

	for (enum origin origin = FROM_ALLOCATION; origin <= FROM_GPU; origin++)
		list_for_each_entry(each, list_of(&context->registry, origin), in_origin)
			if (!each->leases)
				evicted |= unpin(context, each);
	return evicted;
}

bool registry_evict(struct shunt_context *context)
{
	bool evicted;

	pthread_mutex_lock(&context->registry.lock);
	evicted = evict(context);
	pthread_mutex_unlock(&context->registry.lock);
	return evicted;
}

static bool is_stale(const struct shunt_registration *registration)
{
	const struct buffer *range = &registration->range;
	size_t checked = registration->origin == FROM_GPU ? range->length : 1;
	struct memory_identity now;

	return is_on_gpu(range) && (memory_identify_range(range->address, checked, &now) < 0 ||
				    now.id != registration->gpu_id);
}

static void drop_next_if_stale(struct shunt_context *context)
{
	struct registry *registry = &context->registry;
	struct shunt_registration *next;

	if (list_empty(&registry->of_gpus))
		return;
	next = list_first_entry(&registry->of_gpus, struct shunt_registration, in_origin);
	list_move_tail(&next->in_origin, &registry->of_gpus);
	if (is_stale(next))
		drop(context, next);
}

void registry_sweep(struct shunt_context *context)
{
	struct registry *registry = &context->registry;

	if (!READ_ONCE(registry->has_gpus) || pthread_mutex_trylock(&registry->lock))
		return;
	drop_next_if_stale(context);
	pthread_mutex_unlock(&registry->lock);
}

/* Refuses memory whose GPU could not be made to see what arrives, so that it is staged. */
static int prepare_gpu_memory(const struct device *device, struct shunt_hca_mr_attr *attr)
{
	struct memory_place place;
	int fd, error = memory_classify(attr->address, attr->length, &place);

	if (!error && device->caps & SHUNT_CAP_GPU_FLUSH)
		error = memory_check_flushable(&place);
	if (error || place.kind != SHUNT_MEMORY_DEVICE)
		return error;
	/* Without a dma-buf, the plug-in may have another way. */
	fd = memory_dmabuf(&place, attr->address, attr->length, &attr->offset);
	if (fd >= 0)
		attr->fd = fd;
	else
		log_info("registering %p: %s", attr->address, shunt_last_error());
	return 0;
}

static int register_once(const struct device *device, const struct buffer *buffer,
			 struct shunt_hca_mr **result)
{
	struct shunt_hca_mr_attr attr = {
		.address = buffer->address,
		.length = buffer->length,
		.access = buffer->access,
		.kind = buffer->kind,
		.fd = -1,
	};
	struct shunt_hca_mr *mr;
	int error = buffer->kind == SHUNT_MEMORY_DEVICE ? prepare_gpu_memory(device, &attr) : 0;

	if (error)
		return error;
	error = device->plugin->mr_register(device->pd, &attr, &mr);
	fd_close(attr.fd);
	if (!error)
		*result = mr;
	return error;
}

static bool eviction_may_help(const struct buffer *buffer, int error)
{
	struct rlimit limit;

	return error == -ENOMEM && (is_on_gpu(buffer) || getrlimit(RLIMIT_MEMLOCK, &limit) ||
				    buffer->length <= limit.rlim_cur);
}

/* Under the lock. */
static int pin(struct shunt_context *context, struct shunt_registration *registration, int index)
{
	const struct device *device = &context->devices[index];
	struct shunt_hca_mr **mr = &registration->mrs[index];
	int error = *mr ? 0 : register_once(device, &registration->range, mr);

	if (eviction_may_help(&registration->range, error) && evict(context))
		error = register_once(device, &registration->range, mr);
	return error;
}

static bool suits(const struct shunt_registration *registration, const struct buffer *buffer)
{
	const struct buffer *range = &registration->range;

	return range->kind == buffer->kind && !(buffer->access & ~range->access) &&
	       (registration->nr_chunks <= SPAN_SHARE ||
		buffer->length >= range->length / SPAN_SHARE);
}

struct choice {
	const struct buffer *buffer;
	int index;
	struct shunt_registration *best;
};

/* Returns whether none could be better. */
static bool consider(struct range_node *range, void *arg)
{
	struct shunt_registration *next = to_registration(range);
	struct choice *choice = arg;

	if (!suits(next, choice->buffer) || is_stale(next))
		return false;
	choice->best = next;
	return next->mrs[choice->index];
}

/* Prefers one that device number `index` has pinned. */
static struct shunt_registration *find(struct registry *registry, const struct buffer *buffer,
				       int index)
{
	struct choice choice = { buffer, index, NULL };

	range_find(&registry->by_range, (uintptr_t)buffer->address, buffer->length, consider,
		   &choice);
	return choice.best;
}

static void drop_a_span(struct shunt_context *context)
{
	struct shunt_registration *next;

	list_for_each_entry(next, &context->registry.of_gpus, in_origin) {
		if (next->nr_chunks > 1) {
			drop(context, next);
			return;
		}
	}
}

/* For the whole of the allocation, or of the VMM chunks, that the buffer lies in. */
static struct shunt_registration *add_gpu_memory(struct shunt_context *context,
						 const struct buffer *buffer)
{
	struct registry *registry = &context->registry;
	struct shunt_registration *added;
	struct memory_identity whole;
	int nr_chunks = memory_identify_range(buffer->address, buffer->length, &whole);

	if (nr_chunks < 0)
		return NULL;
	/* A program can free memory far faster than registry_sweep() is called. */
	for (size_t i = min_u64(registry->by_handle.count, CHECKS_PER_ADDITION); i; i--)
		drop_next_if_stale(context);
	if (nr_chunks > 1 && registry->nr_spans == MAX_SPANS)
		drop_a_span(context);
	added = add(context, &(struct buffer){ whole.base, whole.length, buffer->kind, BOTH_WAYS },
		    FROM_GPU, whole.id);
	if (added) {
		added->nr_chunks = nr_chunks;
		registry->nr_spans += nr_chunks > 1;
	}
	return added;
}

static bool lease_kept(struct shunt_context *context, int index, const struct buffer *buffer,
		       struct lease *lease)
{
	struct registry *registry = &context->registry;
	struct shunt_registration *kept;

	pthread_mutex_lock(&registry->lock);
	kept = find(registry, buffer, index);
	if (!kept && is_on_gpu(buffer))
		kept = add_gpu_memory(context, buffer);
	if (kept && !pin(context, kept, index)) {
		kept->leases++;
		*lease = (struct lease){ kept->mrs[index], kept };
	}
	pthread_mutex_unlock(&registry->lock);
	return lease->mr;
}

bool lease_get_kept(struct shunt_context *context, const struct device *device,
		    const struct buffer *buffer, struct lease *lease)
{
	*lease = (struct lease){};
	if (device->bond)
		return !bond_register(device->bond, buffer, BOND_LEASE_GET_KEPT, &lease->mr);
	return can_register(device, buffer) && keeps_registrations(device) &&
	       lease_kept(context, (int)(device - context->devices), buffer, lease);
}

int registry_pin_apart(struct shunt_context *context, const struct device *device,
		       const struct buffer *buffer, struct shunt_hca_mr **mr)
{
	int error;

	if (device->bond)
		return bond_register(device->bond, buffer, BOND_PIN_APART, mr);
	error = register_once(device, buffer, mr);
	if (eviction_may_help(buffer, error) && registry_evict(context))
		error = register_once(device, buffer, mr);
	return error;
}

int lease_get(struct shunt_context *context, const struct device *device,
	      const struct buffer *buffer, struct lease *lease)
{
	int error;

	*lease = (struct lease){};
	if (device->bond)
		return bond_register(device->bond, buffer, BOND_LEASE_GET, &lease->mr);
	if (lease_get_kept(context, device, buffer, lease))
		return 0;
	if (!can_register(device, buffer))
		return fail(-ENOTSUP, "%s cannot register this kind of memory", device->info->name);
	if (device->caps & SHUNT_CAP_PINS && !is_on_gpu(buffer) &&
	    buffer->length < MIN_PINNED_BYTES)
		return fail(
			-ENOTSUP,
			"pinning less than %llu bytes for one transfer does not pay; see shunt_register()",
			MIN_PINNED_BYTES);
	error = registry_pin_apart(context, device, buffer, &lease->mr);
	return error == -ENOTSUP ? -EIO : error;
}

void lease_add_spare_keys(struct shunt_context *context, const struct lease *lease,
			  uint64_t devices, struct rail_keys *keys)
{
	if (!lease->kept || !devices)
		return;
	/* No device unpins a registration that has a lease. */
	pthread_mutex_lock(&context->registry.lock);
	for (; devices && keys->count < ARRAY_SIZE(keys->keys); devices &= devices - 1) {
		const struct shunt_hca_mr *mr = lease->kept->mrs[__builtin_ctzll(devices)];

		if (!mr)
			continue;
		keys->devices[keys->count] = __builtin_ctzll(devices) | KEY_IS_SPARE;
		keys->keys[keys->count++] = mr->rkey;
	}
	pthread_mutex_unlock(&context->registry.lock);
}

void lease_put(struct shunt_context *context, const struct device *device, struct lease *lease)
{
	if (lease->kept) {
		pthread_mutex_lock(&context->registry.lock);
		lease->kept->leases--;
		free_if_unused(context, lease->kept);
		pthread_mutex_unlock(&context->registry.lock);
	} else if (lease->mr) {
		device->plugin->mr_deregister(lease->mr);
	}
	*lease = (struct lease){};
}

static int pin_everywhere(struct shunt_context *context, struct shunt_registration *registration)
{
	const struct buffer *range = &registration->range;

	for (int i = 0; i < context->nr_devices; i++) {
		const struct device *device = &context->devices[i];
		int error;

		if (!keeps_registrations(device) || !can_register(device, range))
			continue;
		error = pin(context, registration, i);
		if (error)
			return fail(error, "cannot register %p with %s: %s", range->address,
				    device->info->name, shunt_last_error());
	}
	return 0;
}

static int describe_range(struct shunt_context *context, const struct shunt_register_attr *given,
			  struct buffer *range, struct memory_identity *identity)
{
	struct shunt_register_attr attr;
	struct memory_place place;
	int error = sized_read(&attr, given, shunt_register_attr);

	if (error)
		return error;
	if (attr.flags & ~SHUNT_REGISTER_READ_ONLY)
		return fail(-EINVAL, "the registration's flags, %#x, include unknown ones",
			    attr.flags);
	if (!range->address || !range->length ||
	    !range_within((uintptr_t)range->address, range->length, PTRDIFF_MAX))
		return fail(-EINVAL, "cannot register %llu bytes at %p: that is no range of memory",
			    (unsigned long long)range->length, range->address);
	range->access =
		attr.flags & SHUNT_REGISTER_READ_ONLY ? SHUNT_ACCESS_REMOTE_READ : BOTH_WAYS;
	error = context_classify(context, range->address, range->length, &place);
	if (error || !memory_on_gpu(&place))
		return error;
	range->kind = place.kind;
	return memory_identify(range->address, identity);
}

int shunt_register(struct shunt_context *context, void *address, size_t length,
		   const struct shunt_register_attr *attr, struct shunt_registration **created)
{
	struct buffer range = { address, length, SHUNT_MEMORY_HOST, 0 };
	struct memory_identity identity = {};
	struct shunt_registration *added;
	int error = context_check(context) ?: describe_range(context, attr, &range, &identity);

	if (error)
		return error;
	if (!created)
		return fail(-EINVAL, "the place for the new registration is NULL");
	pthread_mutex_lock(&context->registry.lock);
	added = add(context, &range, FROM_USER, identity.id);
	error = added ? pin_everywhere(context, added) :
			fail(-ENOMEM, "no memory for a registration");
	if (!error)
		*created = added;
	else if (added)
		drop(context, added);
	pthread_mutex_unlock(&context->registry.lock);
	return error;
}

int shunt_deregister(struct shunt_context *context, struct shunt_registration *registration)
{
	int error = context_check(context);

	if (error || !registration)
		return error;
	pthread_mutex_lock(&context->registry.lock);
	if (!hash_find(&context->registry.by_handle, (uintptr_t)registration) ||
	    registration->origin != FROM_USER)
		error = fail(-EINVAL, "this is no registration of this context, or no longer");
	else if (registration->leases)
		error = fail(
			-EBUSY,
			"%u pending transfers use the registration; finish or cancel them first",
			registration->leases);
	else
		drop(context, registration);
	pthread_mutex_unlock(&context->registry.lock);
	return error;
}
