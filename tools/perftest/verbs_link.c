// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Two QPs, connected, with their buffers registered: what the tests on verbs run over. */
#include "verbs_link.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "control.h"
#include "device_choice.h"

#define BATCH 16
#define WANTED_INLINE 256
/* How often a wait looks whether the other process is still there. */
#define WATCH_MS 250

static void count_off(struct verbs_link *link, const struct shunt_wc *completions, int count)
{
	for (const struct shunt_wc *wc = completions; wc < completions + count; wc++) {
		if (wc->status != SHUNT_WC_SUCCESS)
			fatal("a work request failed (%s): %s", shunt_wc_status_name(wc->status),
			      shunt_qp_status(link->qp) ? shunt_last_error() : "the QP is intact");
		if (wc->opcode < SHUNT_WR_RECV) {
			link->sends_pending--;
			continue;
		}
		/* A receive's id is the length that it expects. */
		if (wc->length != wc->id)
			fatal("a message has %" PRIu64 " bytes, not %" PRIu64, wc->length, wc->id);
		link->receives_pending--;
	}
}

static bool reap_briefly(struct verbs_link *link)
{
	struct shunt_wc completions[BATCH];
	int count = shunt_cq_wait(link->cq, completions, BATCH, WATCH_MS);

	if (count == -ETIMEDOUT) {
		control_check();
		return false;
	}
	count_off(link, completions, must(count, "wait for a completion"));
	return true;
}

void verbs_reap(struct verbs_link *link)
{
	for (int waited_ms = WATCH_MS; !reap_briefly(link); waited_ms += WATCH_MS)
		if (waited_ms >= link->timeout_ms)
			fatal("nothing has completed for %d s; --timeout sets the limit",
			      link->timeout_ms / 1000);
}

static void post_send(struct verbs_link *link, const struct shunt_send_wr *wr)
{
	must(shunt_post_send(link->qp, wr, NULL), "post a work request");
	link->sends_pending++;
}

void verbs_post(const struct run *run, enum shunt_opcode opcode, uint32_t slot)
{
	struct verbs_link *link = run->link;
	bool reads = opcode == SHUNT_WR_READ;
	const struct verbs_target *target = reads ? &link->their_out : &link->their_in;
	struct shunt_sge sge = {
		.address = buffer_slot(reads ? &run->in : &run->out, slot),
		.length = run->size,
		.lkey = reads ? link->in.lkey : link->out.lkey,
	};
	struct shunt_send_wr wr = {
		.sges = &sge,
		.nr_sges = !!run->size,
		.opcode = opcode,
		.flags = reads ? 0 : link->inline_flag,
		.remote = target->address + slot * run->in.stride,
		.rkey = target->rkey,
	};

	post_send(link, &wr);
}

static void post_receive(struct verbs_link *link, void *address, size_t length)
{
	struct shunt_sge sge = { address, length, link->in.lkey };
	struct shunt_recv_wr wr = { .id = length, .sges = &sge, .nr_sges = !!length };

	must(shunt_post_recv(link->qp, &wr, NULL), "post a receive");
	link->receives_pending++;
}

void verbs_post_receive(const struct run *run, uint32_t slot)
{
	post_receive(run->link, buffer_slot(&run->in, slot), run->size);
}

void verbs_signal(struct verbs_link *link)
{
	static const struct shunt_send_wr empty = { .opcode = SHUNT_WR_SEND };

	verbs_await_sends(link, 0);
	post_send(link, &empty);
	verbs_await_sends(link, 0);
}

void verbs_await_signal(struct verbs_link *link)
{
	post_receive(link, NULL, 0);
	verbs_await_receives(link, 0);
}

void verbs_serve_until_signal(struct verbs_link *link)
{
	post_receive(link, NULL, 0);
	while (link->receives_pending)
		reap_briefly(link);
}

static void create_queues(struct verbs_link *link, uint32_t depth)
{
	const struct shunt_device_info *info = shunt_device_query(link->device);
	struct shunt_cq_attr cq_attr = { .size = sizeof(cq_attr), .depth = 2 * depth };
	struct shunt_qp_attr qp_attr = {
		.size = sizeof(qp_attr),
		.flags = SHUNT_QP_SIGNAL_ALL,
		.send_depth = depth,
		.recv_depth = depth,
		.max_send_sge = 1,
		.max_recv_sge = 1,
		.max_inline = info->max_inline < WANTED_INLINE ? info->max_inline : WANTED_INLINE,
	};

	must(shunt_cq_create(link->device, &cq_attr, &link->cq), "create a CQ");
	qp_attr.send_cq = link->cq;
	must(shunt_qp_create(link->pd, &qp_attr, &link->qp), "create a QP");
	link->max_inline = qp_attr.max_inline;
}

static void open_device(struct verbs_link *link, const char *name)
{
	struct shunt_device_attr attr = { .size = sizeof(attr), .flags = SHUNT_DEVICE_NO_LOCK };
	struct shunt_device_list *devices;

	must(shunt_device_list_create(NULL, &devices), "list the devices");
	if (!name[0])
		name = device_towards(devices, control_socket());
	must(shunt_device_open(devices, name, &attr, &link->device), "open the device");
	shunt_device_list_destroy(devices);
}

static void *link_open(const struct run *run)
{
	struct verbs_link *link = calloc(1, sizeof(*link));
	struct shunt_qp_address ours, theirs;

	if (!link)
		fatal("out of memory");
	link->timeout_ms = run->plan->timeout_ms;
	open_device(link, run->plan->device);
	must(shunt_pd_create(link->device, &link->pd), "create a PD");
	create_queues(link, run->plan->window);
	must(shunt_qp_get_address(link->qp, &ours), "get the QP's address");
	control_exchange(&ours, &theirs, sizeof(ours));
	must(shunt_qp_connect(link->qp, &theirs), "connect the QP");
	return link;
}

static void link_close(void *opaque)
{
	struct verbs_link *link = opaque;

	must(shunt_qp_destroy(link->qp), "destroy the QP");
	must(shunt_cq_destroy(link->cq), "destroy the CQ");
	must(shunt_pd_destroy(link->pd), "destroy the PD");
	must(shunt_device_close(link->device), "close the device");
	free(link);
}

static void share(struct verbs_link *link, const struct buffer *buffer, uint32_t access,
		  struct verbs_buffer *registered, struct verbs_target *theirs)
{
	struct verbs_target ours = { .address = (uintptr_t)buffer->start };

	must(shunt_mr_register(link->pd, buffer->start, buffer->length, access, &registered->mr),
	     "register a buffer");
	registered->lkey = shunt_mr_lkey(registered->mr);
	ours.rkey = shunt_mr_rkey(registered->mr);
	control_exchange(&ours, theirs, sizeof(ours));
}

static void link_attach(const struct run *run)
{
	struct verbs_link *link = run->link;
	const struct shunt_device_info *info = shunt_device_query(link->device);
	bool on_gpu = run->plan->memory == MEMORY_CUDA;

	if (run->size > info->max_message)
		fatal("%s takes messages of up to %s, not %s", info->name,
		      format_bytes(info->max_message).text, format_bytes(run->size).text);
	if (on_gpu && !(info->memory_kinds & 1u << SHUNT_MEMORY_DEVICE))
		fatal("%s cannot register GPU memory; use -m cuda with tag_lat or tag_bw",
		      info->name);
	link->inline_flag = !on_gpu && run->size <= link->max_inline ? SHUNT_SEND_INLINE : 0;
	share(link, &run->out, SHUNT_ACCESS_REMOTE_READ, &link->out, &link->their_out);
	share(link, &run->in, SHUNT_ACCESS_LOCAL_WRITE | SHUNT_ACCESS_REMOTE_WRITE, &link->in,
	      &link->their_in);
}

static void link_detach(const struct run *run)
{
	struct verbs_link *link = run->link;

	must(shunt_mr_deregister(link->out.mr), "deregister a buffer");
	must(shunt_mr_deregister(link->in.mr), "deregister a buffer");
}

/* Between loops no request of ours is pending, but the other end may wait to hear of its own. */
static void link_progress(void *opaque)
{
	struct verbs_link *link = opaque;
	struct shunt_wc none;

	shunt_cq_poll(link->cq, &none, 1);
}

static void link_describe(const struct run *run, struct route *route)
{
	const struct verbs_link *link = run->link;
	const struct shunt_device_info *info = shunt_device_query(link->device);

	memcpy(route->plugin, info->plugin, sizeof(route->plugin));
	memcpy(route->device, info->name, sizeof(route->device));
	route->protocol = "verbs";
}

const struct layer verbs_layer = {
	.open = link_open,
	.close = link_close,
	.attach = link_attach,
	.detach = link_detach,
	.progress = link_progress,
	.describe = link_describe,
};
