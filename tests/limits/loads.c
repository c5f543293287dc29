// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the loads share. */
#include "limits/loads.h"

#include <errno.h>
#include <stdlib.h>

void loner_create(struct loner *loner, const char *plugin)
{
	struct shunt_context_attr attr = { sizeof(attr), .plugins = plugin };

	require(!shunt_context_create(&attr, &loner->context));
	require(!shunt_worker_create(loner->context, NULL, &loner->worker));
}

void loner_open(struct loner *loner, const char *plugin)
{
	struct shunt_address address;

	loner_create(loner, plugin);
	require(!shunt_worker_address(loner->worker, &address));
	require(!shunt_connect(loner->worker, &address, sizeof(address), &loner->self));
	while (shunt_peer_status(loner->self) == -EINPROGRESS)
		require(!shunt_worker_wait(loner->worker, TEST_TIMEOUT_MS));
	require(!shunt_peer_status(loner->self));
}

int complete(struct shunt_request **request, struct shunt_status *status)
{
	for (int polls = 0; polls < 100; polls++) {
		int result = shunt_test(request, status);

		if (result != -EINPROGRESS)
			return result;
	}
	return shunt_wait(request, TEST_TIMEOUT_MS, status);
}

void *new_array(size_t count, size_t size)
{
	void *array = calloc(count ?: 1, size);

	require(array);
	return array;
}

size_t *reversed(size_t count)
{
	size_t *order = new_array(count, sizeof(*order));

	for (size_t i = 0; i < count; i++)
		order[i] = count - 1 - i;
	return order;
}

size_t *shuffled(size_t count, uint64_t seed)
{
	size_t *order = new_array(count, sizeof(*order));

	for (size_t i = 0; i < count; i++) {
		size_t other = test_random(&seed) % (i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	return order;
}
