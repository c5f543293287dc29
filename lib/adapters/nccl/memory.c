// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Registering NCCL's buffers. It names the same one on many connections, and that is pinned once.
 */
#include <stdlib.h>

#include "net.h"

struct pin {
	LIST_ENTRY(pin) in_net;
	struct shunt_context *context;
	void *address;
	size_t length;
	struct shunt_registration *registration;
	/* With none it waits to be deregistered, and is not given out again. */
	unsigned int nr_regions;
};

static int add_pin(struct pin wanted, struct pin **added)
{
	struct pin *pin = malloc(sizeof(*pin));
	int error = pin ? shunt_register(wanted.context, wanted.address, wanted.length, NULL,
					 &wanted.registration) :
			  -ENOMEM;

	if (error) {
		warn("cannot register %zu bytes at %p: %s", wanted.length, wanted.address,
		     pin ? shunt_last_error() : "out of memory");
		free(pin);
		return error;
	}
	*pin = wanted;
	LIST_INSERT_HEAD(&net.pins, pin, in_net);
	*added = pin;
	return 0;
}

static int get_pin(struct pin wanted, struct pin **found)
{
	struct pin *pin;
	int error;

	pthread_mutex_lock(&net.lock);
	LIST_FOREACH(pin, &net.pins, in_net)
	if (pin->nr_regions && pin->context == wanted.context && pin->address == wanted.address &&
	    pin->length == wanted.length)
		break;
	error = pin ? 0 : add_pin(wanted, &pin);
	if (pin)
		pin->nr_regions++;
	pthread_mutex_unlock(&net.lock);
	*found = pin;
	return error;
}

/*
 * A transfer in another region of the same allocation may have borrowed a registration, for as long
 * as its peer takes. That region goes before the memory does, and then we try again.
 */
static nccl_result put_pin(struct pin *put)
{
	nccl_result result = NCCL_OK;

	pthread_mutex_lock(&net.lock);
	if (put)
		put->nr_regions--;
	for (struct pin *pin = LIST_FIRST(&net.pins), *next; pin; pin = next) {
		int error = pin->nr_regions ? -EBUSY :
					      shunt_deregister(pin->context, pin->registration);

		next = LIST_NEXT(pin, in_net);
		if (error == -EBUSY)
			continue;
		if (error)
			result = fail(error, "cannot deregister memory: %s", shunt_last_error());
		LIST_REMOVE(pin, in_net);
		free(pin);
	}
	pthread_mutex_unlock(&net.lock);
	return result;
}

/* A worker's first operation on a GPU allocates there, which must not happen under a kernel. */
static nccl_result prepare_for_gpu(struct lane *lane, void *address)
{
	struct shunt_request *request;
	nccl_result result = NCCL_OK;
	int error;

	lane_enter(lane);
	error = shunt_tag_recv(lane->worker, SHUNT_ANY_PEER, address, 1, tag_of(0, 0),
			       SHUNT_MASK_EXACT, NULL, &request);
	if (error)
		result = fail(error, "cannot use the GPU memory at %p: %s", address,
			      shunt_last_error());
	else if (!shunt_cancel(request))
		shunt_test(&request, NULL);
	lane_leave(lane);
	return result;
}

nccl_result region_create(void *owner, void *address, size_t length, int kind, void **created)
{
	struct connection *connection = owner;
	const struct device *device = connection->lane->device;
	struct pin wanted = { .context = device->context, .address = address, .length = length };
	bool is_on_gpu = kind == NCCL_MEMORY_GPU;
	struct region *region;
	nccl_result result;
	int error;

	if (kind != NCCL_MEMORY_HOST && !(is_on_gpu && device->is_direct))
		return fail(-EINVAL, "%s does not take memory of kind %d, only host memory",
			    device->name, kind);
	result = is_on_gpu ? prepare_for_gpu(connection->lane, address) : NCCL_OK;
	if (result)
		return result;
	region = calloc(1, sizeof(*region));
	if (!region)
		return fail(-ENOMEM, "no memory for a registration");
	region->is_on_gpu = is_on_gpu;
	error = length ? get_pin(wanted, &region->pin) : 0;
	/* Host memory that is over the limit is copied, unless a GPU's NIC may have to read it. */
	if (error && (error != -ENOMEM || device->is_direct)) {
		free(region);
		return result_of(error);
	}
	LIST_INSERT_HEAD(&connection->regions, region, in_connection);
	*created = region;
	return NCCL_OK;
}

nccl_result region_destroy(void *owner, void *destroyed)
{
	struct connection *connection = owner;
	struct region *region = destroyed;
	nccl_result result;

	if (!region)
		return NCCL_OK;
	/* After an abort, NCCL frees its buffers before it closes their connections. */
	lane_enter(connection->lane);
	transfers_abandon(connection, region);
	lane_leave(connection->lane);
	result = put_pin(region->pin);
	LIST_REMOVE(region, in_connection);
	free(region);
	return result;
}
