// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The courier: a thread that launches a kernel to move what no wait on the GPU is moving. The
 * driver may hold it up for as long as the GPU waits, which is why the proxy does not do this.
 */
#include <sys/prctl.h>

#include "channel/hub.h"
#include "channel/kernel.h"
#include "memory/accelerator.h"
#include "util/thread.h"

/* On the mapped path the next piece is often just about to come. */
#define PATIENCE_NS (30 * NS_PER_US)
#define SHORTEST_NAP_NS (5 * NS_PER_US)
#define LONGEST_NAP_NS NS_PER_MS

static int deliver(struct shunt_hub *hub)
{
	struct batch batch = { .hub = hub->device };
	struct gpu_launch launch = { .kernel = hub->kernels[KERNEL_GENERAL],
				     .parameter = &batch,
				     .blocks = 1,
				     .threads = KERNEL_THREADS };
	struct timespec nap = { .tv_nsec = SHORTEST_NAP_NS };
	int error;

	if (hub->nr_links > 1) {
		batch.patience_ns = hub->is_time_sliced ? 0 : PATIENCE_NS;
		launch.blocks = min_u64(LINGERING_BLOCKS, hub->processors);
	}
	error = accelerator->stream_launch(hub->gpu.context, hub->courier_stream, &launch);
	/* The driver's own wait would spin, perhaps on the proxy's core. */
	while (!error && (error = accelerator->stream_test(hub->gpu.context,
							   hub->courier_stream)) == -EINPROGRESS) {
		nanosleep(&nap, NULL);
		nap.tv_nsec = min_u64(nap.tv_nsec * 5 / 4, LONGEST_NAP_NS);
		error = 0;
	}
	return error;
}

/* Nothing on this GPU will end a run again, so the other ranks must hear of it. */
static void give_up(struct shunt_hub *hub, int error)
{
	hub_lock(hub);
	hub->has_lost_gpu = true;
	for (int rank = 0; rank <= hub->size; rank++)
		member_fail(hub, rank, error);
	hub_unlock(hub);
}

static void *run_courier(void *arg)
{
	struct shunt_hub *hub = arg;
	int error = 0;

	pthread_setname_np(pthread_self(), "shunt-courier");
	prctl(PR_SET_TIMERSLACK, NS_PER_US);
	while (!error && !sem_wait(&hub->courier_bell) && READ_ONCE(hub->has_courier)) {
		/* Before the kernel looks, so that no call is missed. */
		__atomic_store_n(&hub->courier_is_called, false, __ATOMIC_SEQ_CST);
		error = deliver(hub);
	}
	if (error)
		give_up(hub, error);
	return NULL;
}

void courier_call(struct shunt_hub *hub)
{
	if (!__atomic_exchange_n(&hub->courier_is_called, true, __ATOMIC_SEQ_CST))
		sem_post(&hub->courier_bell);
}

int courier_start(struct shunt_hub *hub)
{
	int error;

	sem_init(&hub->courier_bell, 0, 0);
	hub->has_courier = true;
	error = thread_start(&hub->courier, run_courier, hub, -1);
	if (!error)
		return 0;
	hub->has_courier = false;
	return fail(error, "cannot start a hub's thread: %s", error_describe(error));
}

void courier_stop(struct shunt_hub *hub)
{
	if (!hub->has_courier)
		return;
	WRITE_ONCE(hub->has_courier, false);
	sem_post(&hub->courier_bell);
	pthread_join(hub->courier, NULL);
}
