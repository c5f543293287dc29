// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Two ranks' hubs on the CUDA double: cards, offers of memory, the places of tags, pieces of
 * partitions, and puts, as far as the kernel that lands them. Both ranks go through the script.
 *
 * Nothing is written outside a receive or a segment. Packets are left alone, as in gpu.c.
 */
#include <errno.h>
#include <shunt/channel.h>
#include <stdlib.h>
#include <string.h>

#include "channel/hub.h"
#include "fuzz/cable/cable.h"
#include "fuzz/rig/contexts.h"
#include "fuzz/rig/ranks.h"
#include "fuzz/rig/tamper.h"
#include "support/support.h"

#define TIMEOUT_MS 300
#define SEGMENT_BYTES 4096
#define GUARD_BYTES 64
#define PARTITIONS 4
#define MAX_PARTITION_BYTES 8192
/* As the choices' `how`: seldom, since a mailbox takes long to clear. */
#define MAPPED 77
/* In the choices' `which`: the edits of the script count from before the hubs are made. */
#define FROM_THE_START 1

static const struct step *chosen;
static struct shunt_context *contexts[2];
static char *pinned[2];

static __thread struct rank {
	int number;
	struct shunt_hub *hub;
	struct shunt_segment *segment;
	char *buffers[MAX_STEPS];
	int nr_buffers;
} own;

static int check_call(int result)
{
	expect(checked(result) >= 0 || has_tampered(), "honest ranks fail");
	return result;
}

static void edit(const struct step *step)
{
	if (!own.number && (chosen->which & FROM_THE_START ? !own.hub : !!own.hub))
		edit_cable(step);
}

/* From rank `end`, with the tag `value`. It has partitions if `how` is odd. */
static void transfer(const struct step *step)
{
	struct shunt_channel_attr kind = { sizeof(kind), step->how & SHUNT_CHANNEL_PARTITIONED };
	struct shunt_transfer_attr attr = { sizeof(attr), kind.flags ? PARTITIONS : 0 };
	size_t length = step->where % MAX_PARTITION_BYTES * PARTITIONS;
	bool sends = (step->end & 1) == own.number;
	struct shunt_transfer_status status = {};
	struct shunt_transfer *transfer;
	struct shunt_channel *channel;
	char *buffer;
	int error;

	if (!own.hub ||
	    check_call(shunt_channel_open(own.hub, !own.number, step->value % 4, &kind, &channel)))
		return;
	buffer = own.buffers[own.nr_buffers++] = calloc(length ?: 1, 1);
	error = sends ? shunt_send_create(channel, buffer, length, &attr, &transfer) :
			shunt_recv_create(channel, buffer, length, &attr, &transfer);
	if (check_call(error))
		return;
	error = check_call(shunt_transfer_start(&transfer, 1));
	for (uint32_t i = attr.partitions; sends && !error && i--;)
		error = check_call(shunt_partition_ready(transfer, i, 1));
	if (!error)
		check_call(shunt_transfer_wait(transfer, TIMEOUT_MS, &status));
	expect(status.length <= length, "more was received than fits");
	shunt_transfer_destroy(transfer);
}

static void bind_segment(const struct step *step)
{
	if (own.hub && !own.segment)
		check_call(shunt_segment_create(own.hub, pinned[own.number] + GUARD_BYTES,
						SEGMENT_BYTES, TIMEOUT_MS, &own.segment));
}

/* As rank `end`'s proxy would for a kernel: a cell of the kind `how`, at `value`, of `where`. */
static void send_cell(const struct step *step)
{
	struct {
		struct shunt_dev_words header;
		char bytes[2 * SEGMENT_BYTES];
	} cell = { { step->how % 16, step->which % 2, step->value, step->where } };
	size_t length =
		cell.header.kind == SHUNT_DEV_CELL_PUT ? step->where % sizeof(cell.bytes) : 0;
	struct shunt_request *request = NULL;
	struct shunt_peer *peer;

	if (!own.hub || (step->end & 1) != own.number)
		return;
	tamper_note();
	hub_lock(own.hub);
	peer = member_peer(own.hub, !own.number);
	if (peer &&
	    !shunt_tag_send(peer, &cell, sizeof(cell.header) + length, TAG_PUTS, NULL, &request) &&
	    shunt_wait(&request, TIMEOUT_MS, NULL) == -ETIMEDOUT) {
		member_fail(own.hub, !own.number, -ECANCELED);
		shunt_wait(&request, SHUNT_FOREVER, NULL);
	}
	hub_unlock(own.hub);
	nanosleep(&(struct timespec){ .tv_nsec = 20000000 }, NULL);
}

static void be_rank(int rank)
{
	struct shunt_job_attr job = ranks_allgather(rank);
	struct shunt_hub_attr attr = {
		.size = sizeof(attr),
		.flags = SHUNT_HUB_GPU,
		.job = &job,
		.path = chosen->how == MAPPED ? SHUNT_CHANNEL_PATH_MAPPED :
						SHUNT_CHANNEL_PATH_PROXY,
		.timeout_ms = TIMEOUT_MS,
		.max_transfers = MAX_STEPS,
	};

	own = (struct rank){ .number = rank };
	script_play();
	if (check_call(shunt_hub_create(contexts[rank], &attr, TIMEOUT_MS, &own.hub)))
		return;
	script_play();
	check_call(shunt_hub_destroy(own.hub, TIMEOUT_MS));
	while (own.nr_buffers)
		free(own.buffers[--own.nr_buffers]);
	expect(bytes_all_equal(pinned[rank], GUARD_BYTES, 0xff) &&
		       bytes_all_equal(pinned[rank] + GUARD_BYTES + SEGMENT_BYTES, GUARD_BYTES,
				       0xff),
	       "a put has landed outside its segment");
}

static void play(const struct step *choices)
{
	chosen = choices;
	ranks_run(2, be_rank);
}

static void prepare(void)
{
	setenv("CUDA_DOUBLE_MPS", "1", 1);
	use_gpu();
	cable_settings.renumbers = true;
	for (int rank = 0; rank < 2; rank++) {
		contexts[rank] = context_on(ON_LOCAL_CABLE);
		pinned[rank] = pinned_alloc(SEGMENT_BYTES + 2 * GUARD_BYTES);
		memset(pinned[rank], 0xff, SEGMENT_BYTES + 2 * GUARD_BYTES);
	}
}

static void write_seeds(void)
{
	for (int i = 0; i < 4; i++) {
		script_begin(.which = i == 2, .how = i == 3 ? MAPPED : 0);
		if (i)
			script_add(edit, .which = i == 2 ? 24 : 4, .how = EDIT_ADD_64, .where = 16,
				   .value = 8);
		script_add(transfer, 1, .how = 1, .where = 100, .value = 1);
		script_add(transfer, 0, .where = 5000);
		script_add(bind_segment, 0);
		script_add(send_cell, 0, 0, SHUNT_DEV_CELL_PUT, 64, SEGMENT_BYTES - 64);
		script_add(send_cell, 1, 0, SHUNT_DEV_CELL_SIGNAL_ADD, 1, 8);
		script_save();
	}
}

const struct target channels_target = {
	.name = "channels",
	.reaches = "members_meet exchange_map on_question on_tags accept_piece count_arrivals "
		   "bind_parts shunt_dev_write_note",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = play,
	.verbs = (verb_fn *const[]){ transfer, bind_segment, send_cell, edit, edit, edit, NULL },
};
