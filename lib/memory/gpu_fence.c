// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Waiting for the user's GPU work from the host, so that no copy of ours queues behind it. */
#include <stdlib.h>

#include "memory/accelerator.h"
#include "memory/gpu_queue.h"
#include "util/log.h"

struct gpu_fence {
	void *context;
	/* NULL if the work was done from the start. */
	void *event;
};

int gpu_fence_create(const struct memory_place *place, void *stream_or_event, bool is_event,
		     struct gpu_fence **fence)
{
	int error = accelerator_require();
	struct gpu_fence *made;

	if (error)
		return error;
	made = calloc(1, sizeof(*made));
	if (!made)
		return fail(-ENOMEM, "out of memory for a GPU fence");
	made->context = place ? place->context : NULL;
	error = accelerator->snapshot(&made->context, stream_or_event, is_event, &made->event);
	if (error)
		free(made);
	else
		*fence = made;
	return error;
}

int gpu_fence_test(struct gpu_fence *fence)
{
	return fence->event ? accelerator->event_test(fence->context, fence->event) : 0;
}

void gpu_fence_destroy(struct gpu_fence *fence)
{
	if (fence && fence->event)
		accelerator->event_destroy(fence->context, fence->event);
	free(fence);
}
