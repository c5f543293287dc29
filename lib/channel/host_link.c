// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The proxy's end of its link with the GPU: the host's requests, and puts for other proxies. */
#include <stdlib.h>

#include "channel/cpu.h"
#include "channel/transfer.h"

#include <shunt/device/notes.cuh>

#define MAX_OUTGOING 64

/* A cell on its way between proxies. */
struct put_message {
	struct list_head node;
	struct shunt_request *request;
	uint64_t sent_at;
	/* These travel. */
	struct shunt_dev_words header;
	char bytes[];
};

static const struct shunt_op_attr on_host = { .size = sizeof(on_host),
					      .flags = SHUNT_OP_HOST_MEMORY };

static size_t payload_of(const struct shunt_dev_words *header)
{
	return header->kind == SHUNT_DEV_CELL_PUT ? min_u64(header->c, SHUNT_DEV_HOST_CELL_BYTES) :
						    0;
}

static int listen_for_put(struct shunt_hub *hub)
{
	struct put_message *message = hub->link.incoming;

	return shunt_tag_recv(hub->worker, SHUNT_ANY_PEER, &message->header,
			      sizeof(message->header) + SHUNT_DEV_HOST_CELL_BYTES, TAG_PUTS,
			      SHUNT_MASK_EXACT, &on_host, &message->request);
}

int host_link_open(struct shunt_hub *hub)
{
	hub->link.incoming = calloc(1, sizeof(struct put_message) + SHUNT_DEV_HOST_CELL_BYTES);
	return hub->link.incoming ? listen_for_put(hub) : fail(-ENOMEM, "no memory for a hub");
}

void host_link_close(struct shunt_hub *hub)
{
	struct put_message *message, *next;

	list_for_each_entry_safe(message, next, &hub->link.outgoing, node)
		free(message);
	free(hub->link.incoming);
}

static bool cell_has_ended(const struct shunt_hub *hub, uint64_t cell)
{
	/* Pairs with the fence in shunt_dev_end_cell(). */
	return load_acquire(&hub->board->to_proxy.laps_freed[cell % SHUNT_DEV_CELLS]) >
	       cell / SHUNT_DEV_CELLS;
}

/* A request waits for all before it, so the last tells of them all. */
bool host_link_has_passed(const struct shunt_hub *hub, uint64_t count)
{
	return !count || cell_has_ended(hub, count - 1);
}

bool host_link_has_room(const struct shunt_hub *hub)
{
	return hub->link.posted < SHUNT_DEV_CELLS ||
	       cell_has_ended(hub, hub->link.posted - SHUNT_DEV_CELLS);
}

static void post(struct shunt_hub *hub, const struct shunt_dev_words *header)
{
	uint64_t cell = hub->link.posted++;

	shunt_dev_write_note(&hub->board->to_gpu.headers[cell % SHUNT_DEV_CELLS],
			     shunt_dev_cell_stamp(cell), header);
	/* Pairs with the fence in shunt_dev_claim_cell(). */
	store_release(&hub->board->cells_posted, hub->link.posted);
}

bool host_link_ask(struct shunt_hub *hub, const struct shunt_dev_words *request)
{
	bool has_room = host_link_has_room(hub);

	if (has_room)
		post(hub, request);
	courier_call(hub);
	return has_room;
}

static bool receive_put(struct shunt_hub *hub)
{
	struct put_message *message = hub->link.incoming;
	const struct shunt_dev_words *header = &message->header;
	uint64_t length;
	int result;

	/* Had it no memory for a request, it tries again. */
	if (!message->request) {
		listen_for_put(hub);
		return false;
	}
	if (message->request->state != REQUEST_DONE || !host_link_has_room(hub))
		return false;
	result = run_test(&message->request, &length);
	if (!result && length == sizeof(*header) + payload_of(header) &&
	    header->kind >= SHUNT_DEV_CELL_PUT && header->kind <= SHUNT_DEV_CELL_SIGNAL_ADD) {
		memcpy(hub->board->cells_to_gpu[hub->link.posted % SHUNT_DEV_CELLS], message->bytes,
		       payload_of(header));
		post(hub, header);
	}
	listen_for_put(hub);
	return true;
}

static void fail_put(struct shunt_hub *hub, int rank, int error)
{
	member_fail(hub, rank,
		    fail(error, "a put to rank %d failed: %s", rank, shunt_last_error()));
}

static void forward(struct shunt_hub *hub, const struct shunt_dev_words *header, const char *bytes)
{
	uint32_t rank = header->a >> 32;
	struct shunt_peer *peer = rank < (uint32_t)hub->size ? member_peer(hub, rank) : NULL;
	size_t length = payload_of(header);
	struct put_message *message = peer ? malloc(sizeof(*message) + length) : NULL;
	int error;

	if (!message) {
		if (peer)
			fail_put(hub, rank, fail(-ENOMEM, "out of memory"));
		return;
	}
	memset(message, 0, sizeof(*message));
	message->sent_at = clock_coarse_ns();
	message->header.kind = header->kind;
	message->header.a = header->a;
	message->header.b = header->b;
	message->header.c = header->c;
	memcpy(message->bytes, bytes, length);
	list_add_tail(&message->node, &hub->link.outgoing);
	hub->link.nr_outgoing++;
	error = shunt_tag_send(peer, &message->header, sizeof(*header) + length, TAG_PUTS, &on_host,
			       &message->request);
	if (error)
		fail_put(hub, rank, error);
}

static bool read_put(const struct shunt_hub *hub, struct shunt_dev_words *header)
{
	uint64_t cell = hub->link.taken;
	const struct shunt_dev_note *note = &hub->board->to_proxy.headers[cell % SHUNT_DEV_CELLS];

	return shunt_dev_has_stamp(note->words, shunt_dev_cell_stamp(cell)) &&
	       shunt_dev_read_note(note, shunt_dev_cell_stamp(cell), header);
}

static bool send_puts(struct shunt_hub *hub)
{
	struct host_link *link = &hub->link;
	struct put_message *message, *next;
	struct shunt_dev_words header;
	bool worked = false;

	while (link->nr_outgoing < MAX_OUTGOING && read_put(hub, &header)) {
		uint64_t cell = link->taken++;

		forward(hub, &header, hub->board->cells_to_proxy[cell % SHUNT_DEV_CELLS]);
		store_release(&hub->board->to_gpu.laps_freed[cell % SHUNT_DEV_CELLS],
			      cell / SHUNT_DEV_CELLS + 1);
		worked = true;
	}
	list_for_each_entry_safe(message, next, &link->outgoing, node) {
		uint64_t length;
		int result = run_test(&message->request, &length);

		if (result == -EINPROGRESS)
			continue;
		if (result)
			fail_put(hub, message->header.a >> 32, result);
		list_del(&message->node);
		link->nr_outgoing--;
		free(message);
	}
	return worked;
}

bool host_link_work(struct shunt_hub *hub)
{
	bool has_sent = send_puts(hub);

	return receive_put(hub) || has_sent;
}

void host_link_tick(struct shunt_hub *hub, uint64_t now)
{
	struct host_link *link = &hub->link;

	if (!host_link_has_passed(hub, link->posted))
		courier_call(hub);
	/* Puts to every rank stand behind it. */
	if (link->nr_outgoing == MAX_OUTGOING) {
		struct put_message *oldest =
			list_first_entry(&link->outgoing, struct put_message, node);

		if (now >= deadline_after(oldest->sent_at, hub->timeout_ms))
			watch_timed_out(hub, oldest->header.a >> 32, NULL);
	}
}

bool host_link_is_quiet(const struct shunt_hub *hub)
{
	struct shunt_dev_words header;

	return !hub->link.nr_outgoing && !read_put(hub, &header);
}
