// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* batch_bw: a buffer goes to the server as blocks in shuffled order, one batch an iteration. */
#include <shunt/batch.h>
#include <stdlib.h>

#include "rma_link.h"

/* Few enough that each is handed to a GPU inside its call, and so counts in the time to post. */
#define MAX_PENDING 4

/* For the size that is being measured. */
static struct {
	struct shunt_layout *layout;
	uint32_t *orders[2];
	struct shunt_batch batch;
} blocks;

static uint32_t *shuffled(uint32_t count, unsigned int seed)
{
	uint32_t *order = calloc(count, sizeof(*order));

	if (!order)
		fatal("out of memory");
	for (uint32_t i = 0; i < count; i++) {
		uint32_t other = rand_r(&seed) % (i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	return order;
}

static void attach(const struct run *run)
{
	struct shunt_stride row = { run->size / run->plan->block, run->plan->block };

	rma_attach(run);
	must(shunt_layout_create_strided(row.stride, &row, 1, &blocks.layout), "create a layout");
	/* A message that is to be read must arrive as it left. */
	blocks.orders[0] = shuffled(row.count, 1);
	blocks.orders[1] = shuffled(row.count, run->plan->data == DATA_IGNORED ? 2 : 1);
	blocks.batch = (struct shunt_batch){ .size = sizeof(blocks.batch),
					     .count = row.count,
					     .local = { blocks.layout, blocks.orders[0] },
					     .remote = { blocks.layout, blocks.orders[1] } };
}

static void detach(const struct run *run)
{
	rma_detach(run);
	shunt_layout_destroy(blocks.layout);
	free(blocks.orders[0]);
	free(blocks.orders[1]);
}

static void put_batches(const struct run *run)
{
	uint32_t slot = 0, window = run->window < MAX_PENDING ? run->window : MAX_PENDING;
	struct shunt_remote *remote = ((struct rma_link *)run->link)->in.theirs;
	struct transport_link *link = run->link;

	stopwatch_start(run->watch);
	for (uint64_t message = run->first; message < run->last; message++) {
		uint64_t began;

		transport_finish(link, slot, "put a batch");
		buffer_produce(&run->out, 0, message);
		began = now_ns();
		must(shunt_put_batch(remote, 0, run->out.start, run->size, &blocks.batch, NULL,
				     &link->requests[slot]),
		     "put a batch");
		run->watch->posting_ns += now_ns() - began;
		if (run->plan->data != DATA_IGNORED) {
			transport_finish(link, slot, "put a batch");
			transport_signal(link);
			transport_await_signal(link);
		}
		slot = next_slot(slot, window);
		stopwatch_tick(run->watch);
	}
	for (slot = 0; slot < window; slot++)
		transport_finish(link, slot, "put a batch");
	stopwatch_stop(run->watch);
	transport_signal(link);
}

static void take_batches(const struct run *run)
{
	for (uint64_t message = run->first; run->plan->data != DATA_IGNORED && message < run->last;
	     message++) {
		transport_await_signal(run->link);
		buffer_consume(&run->in, 0, message);
		transport_signal(run->link);
	}
	transport_await_signal(run->link);
}

static const char *objection(const struct plan *plan)
{
	for (uint32_t i = 0; i < plan->nr_sizes; i++)
		if (!plan->block || !plan->sizes[i] || plan->sizes[i] % plan->block ||
		    plan->sizes[i] / plan->block > RAND_MAX)
			return "needs sizes that are whole multiples of --block";
	return transport_objection(plan);
}

static const struct layer batch_layer = {
	.needs_context = true,
	.open = rma_open,
	.close = transport_close,
	.attach = attach,
	.detach = detach,
	.progress = transport_progress,
	.describe = rma_describe,
};

const struct test batch_bw = {
	.name = "batch_bw",
	.summary = "puts of shuffled blocks, each size as one batch",
	.layer = &batch_layer,
	.pattern = STREAM,
	.objection = objection,
	.loop = { put_batches, take_batches },
};
