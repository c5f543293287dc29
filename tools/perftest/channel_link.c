// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A hub of two ranks, and a size's transfers: what the tests on channels run over. */
#include "channel_link.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu.h"
#include "transport_link.h"

#define DATA_TAG 0x5eed

_Static_assert(KERNEL_STAMPS == KEPT_LAPS, "a logbook's stamps become a stopwatch's");

const char *channel_objection(const struct plan *plan)
{
	if (plan->memory != MEMORY_CUDA)
		return "runs on a GPU, and takes only -m cuda";
	if (plan->nr_idle_peers)
		return "takes no --idle-peers";
	return transport_objection(plan);
}

static int gather(void *arg, const void *own, void *all, size_t length, int timeout_ms)
{
	const struct run *run = arg;

	memcpy((char *)all + run->end * length, own, length);
	control_exchange(own, (char *)all + !run->end * length, length);
	return 0;
}

static void *link_open(const struct run *run)
{
	static const char *const names[NR_KERNELS] = KERNEL_NAMES;
	struct channel_link *link = calloc(1, sizeof(*link));
	struct shunt_job_attr job = { .size = sizeof(job),
				      .allgather = gather,
				      .allgather_arg = (void *)run,
				      .rank = run->end,
				      .ranks = 2 };
	struct shunt_hub_attr attr = { .size = sizeof(attr),
				       .job = &job,
				       .timeout_ms = run->plan->timeout_ms };

	if (!link)
		fatal("out of memory");
	link->timeout_ms = run->plan->timeout_ms;
	gpu_load_kernels(names, link->kernels, NR_KERNELS);
	link->log = gpu_alloc(sizeof(*link->log));
	link->stream = gpu_stream_create();
	shunt_cuda_on_stream(&link->queue, link->stream);
	must(shunt_hub_create(run->context, &attr, link->timeout_ms, &link->hub), "create a hub");
	must(shunt_channel_open(link->hub, !run->end, DATA_TAG, NULL, &link->channel),
	     "open a channel");
	return link;
}

static void link_close(void *opaque)
{
	struct channel_link *link = opaque;

	must(shunt_hub_destroy(link->hub, link->timeout_ms), "destroy the hub");
	gpu_stream_destroy(link->stream);
	gpu_free(link->log);
	free(link);
}

/* In a stream of messages, all that comes back is an empty one at the end. */
static size_t length_from(const struct run *run, enum end sender)
{
	return run->test->pattern == STREAM && sender == SERVER ? 0 : run->size;
}

static void link_attach(const struct run *run)
{
	struct channel_link *link = run->link;

	if (!run->plan->is_unbound)
		must(shunt_segment_create(link->hub, run->in.start, run->in.length,
					  link->timeout_ms, &link->segment),
		     "bind the receive buffer");
	must(shunt_send_create(link->channel, run->out.start, length_from(run, run->end), NULL,
			       &link->transfers[SEND]),
	     "make a send");
	for (uint32_t slot = 0; slot < run->window; slot++)
		must(shunt_recv_create(link->channel, buffer_slot(&run->in, slot),
				       length_from(run, !run->end), NULL,
				       &link->transfers[RECEIVE + slot]),
		     "make a receive");
}

static void link_detach(const struct run *run)
{
	struct channel_link *link = run->link;

	if (link->long_graph) {
		gpu_graph_destroy(link->long_graph);
		gpu_graph_destroy(link->short_graph);
		link->long_graph = NULL;
	}
	for (uint32_t i = 0; i < RECEIVE + run->window; i++)
		shunt_transfer_destroy(link->transfers[i]);
	if (!run->plan->is_unbound)
		must(shunt_segment_destroy(link->segment, link->timeout_ms),
		     "unbind the receive buffer");
}

static void link_describe(const struct run *run, struct route *route)
{
	const struct channel_link *link = run->link;
	struct shunt_channel_info info = { .size = sizeof(info) };
	uint64_t deadline = now_ns() + link->timeout_ms * NS_PER_MS;
	int gpu = run->plan->gpu[run->end];

	/* A mapped channel need not wait for the proxies, which connect or fail by themselves. */
	do {
		must(shunt_hub_status(link->hub, SHUNT_ANY_RANK), "go on");
		must(shunt_channel_query(link->channel, &info), "query the channel");
	} while (!info.plugin[0] && now_ns() < deadline && !usleep(1000));
	memcpy(route->plugin, info.plugin, sizeof(route->plugin));
	snprintf(route->device, sizeof(route->device), "gpu%d", gpu == UNSET ? 0 : gpu);
	route->protocol = info.path == SHUNT_CHANNEL_PATH_MAPPED ? "mapped" : "proxy";
}

void channel_begin_loop(const struct run *run)
{
	const struct channel_link *link = run->link;
	struct logbook log = { .position = { .message = run->first, .iters_left = 1 } };

	gpu_copy(link->log, &log, offsetof(struct logbook, stamps));
	control_barrier();
	stopwatch_start(run->watch);
}

static void check_transfer(struct shunt_transfer *transfer, size_t length, const char *action)
{
	struct shunt_transfer_status status;

	must(shunt_transfer_result(transfer, &status), action);
	if (status.length != length)
		fatal("a message has %" PRIu64 " bytes, not %zu", status.length, length);
}

void channel_end_loop(const struct run *run)
{
	const struct channel_link *link = run->link;
	struct logbook log;

	gpu_stream_wait(link->stream);
	stopwatch_stop(run->watch);
	must(shunt_hub_status(link->hub, SHUNT_ANY_RANK), "go on");
	check_transfer(link->transfers[SEND], length_from(run, run->end), "send");
	check_transfer(link->transfers[RECEIVE], length_from(run, !run->end), "receive");
	gpu_copy(&log, link->log, sizeof(log));
	if (log.wrong_message)
		buffer_blame_word(&run->in, log.wrong_message, log.wrong_index, log.wrong_word);
	stopwatch_adopt(run->watch, log.stamps, log.position.nr_stamps);
}

const struct layer channel_layer = {
	.needs_context = true,
	.is_on_channels = true,
	.most_in_flight = CHANNEL_WINDOW,
	.open = link_open,
	.close = link_close,
	.attach = link_attach,
	.detach = link_detach,
	.describe = link_describe,
};
