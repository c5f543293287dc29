// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Two connected workers with windows on their buffers. */
#include "rma_link.h"

#include "common/cli.h"

static void expose(struct rma_link *link, struct exposure *exposure, void *start, size_t length)
{
	struct shunt_key ours, theirs;

	must(shunt_window_create(link->transport.worker, start, length, NULL, &exposure->ours),
	     "create a window");
	must(shunt_window_key(exposure->ours, &ours), "get a window's key");
	control_exchange(&ours, &theirs, sizeof(ours));
	must(shunt_remote_open(link->transport.peer, &theirs, sizeof(theirs), &exposure->theirs),
	     "open the partner's window");
}

void *rma_open(const struct run *run)
{
	return transport_open(run, sizeof(struct rma_link));
}

void rma_attach(const struct run *run)
{
	struct rma_link *link = run->link;
	void *word;

	must(shunt_alloc(run->context, sizeof(*link->signal_word), NULL, &word), "allocate a word");
	link->signal_word = word;
	expose(link, &link->in, run->in.start, run->in.length);
	expose(link, &link->out, run->out.start, run->out.length);
	expose(link, &link->signal, word, sizeof(*link->signal_word));
}

void rma_detach(const struct run *run)
{
	struct rma_link *link = run->link;
	struct exposure *all[] = { &link->in, &link->out, &link->signal };

	for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
		shunt_remote_close(all[i]->theirs);
		must(shunt_window_destroy(all[i]->ours, link->transport.timeout_ms),
		     "destroy a window");
	}
	must(shunt_free(run->context, link->signal_word), "free a word");
}

void rma_describe(const struct run *run, struct route *route)
{
	const struct rma_link *link = run->link;
	struct shunt_remote_info info = { .size = sizeof(info) };

	transport_layer.describe(run, route);
	must(shunt_remote_query(link->in.theirs, run->out.start, run->size, &info),
	     "query the path");
	route->protocol = shunt_protocol_name(info.protocol);
}

const struct layer rma_layer = {
	.needs_context = true,
	.open = rma_open,
	.close = transport_close,
	.attach = rma_attach,
	.detach = rma_detach,
	.progress = transport_progress,
	.describe = rma_describe,
};
