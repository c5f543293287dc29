// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * What shunt_stat reads: a copy of a real worker's arena, with a bond and with pending operations,
 * which a script edits. Every text that comes out ends, and is safe to print.
 */
#include <shunt/stat.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuzz/rig/duet.h"
#include "transport/peer.h"
#include "transport/worker.h"
#include "util/memfd.h"

#define MAX_BLOCKS 8

/* The arena as it was, and where the snapshot finds it. */
static char *original, *published;
static size_t arena_bytes, nr_blocks;
static struct {
	size_t offset, length;
} blocks[MAX_BLOCKS];

/* Within block `which`, from its header on. The arena's own header counts as the first. */
static void edit_block(const struct step *step)
{
	size_t at = step->which % nr_blocks;

	edit_in_place(published + blocks[at].offset, blocks[at].length, step);
}

/* The same with `how` words of the byte `value`, so that a field is soon hit. */
static void smear_block(const struct step *step)
{
	size_t at = step->which % nr_blocks, start = 8ull * step->where % blocks[at].length;

	memset(published + blocks[at].offset + start, (uint8_t)step->value,
	       min_u64(8 * step->how, blocks[at].length - start));
}

#define check_text(text) check_text_within(text, sizeof(text))

static void check_text_within(const char *text, size_t size)
{
	expect(memchr(text, 0, size), "a text has no end");
	expect_tame(text);
}

static void check_peer(const struct shunt_stat_peer *peer)
{
	check_text(peer->host);
	check_text(peer->plugin);
	check_text(peer->device);
	check_text(peer->why);
	expect(peer->nr_rails <= SHUNT_MAX_RAILS, "there are too many rails");
	for (uint64_t i = 0; i < peer->nr_rails; i++)
		check_text(peer->rails[i].device);
}

static void check_snapshot(const struct shunt_snapshot *snapshot)
{
	struct shunt_stat_operation operation = { .size = sizeof(operation) };
	struct shunt_stat_fallback fallback = { .size = sizeof(fallback) };
	struct shunt_stat_peer peer = { .size = sizeof(peer) };

	for (size_t i = 0; !shunt_snapshot_peer(snapshot, i, &peer); i++)
		check_peer(&peer);
	for (size_t i = 0; !shunt_snapshot_fallback(snapshot, i, &fallback); i++)
		check_text(fallback.why);
	for (size_t i = 0; !shunt_snapshot_operation(snapshot, i, &operation); i++) {
		check_text(operation.kind);
		check_text(operation.waits_for);
	}
}

static void play(const struct step *choices)
{
	struct shunt_snapshot_attr attr = { sizeof(attr), choices->which % 4 };
	struct shunt_snapshot *snapshot;

	memcpy(published, original, arena_bytes);
	script_play();
	if (checked(shunt_snapshot_create(getpid(), &attr, &snapshot)))
		return;
	check_snapshot(snapshot);
	shunt_snapshot_destroy(snapshot);
}

/* A worker is the first block of its arena. */
static void copy_arena(const struct shunt_worker *worker)
{
	const struct arena_header *header =
		(const struct arena_header *)((const struct arena_block *)worker - 1) - 1;

	arena_bytes = header->used;
	original = memcpy(aligned_alloc(CACHE_LINE, arena_bytes), header, arena_bytes);
	blocks[nr_blocks++].length = sizeof(*header);
	for (size_t at = sizeof(*header); at < arena_bytes; at += blocks[nr_blocks++].length) {
		const struct arena_block *block = (const struct arena_block *)(original + at);

		blocks[nr_blocks].offset = at;
		blocks[nr_blocks].length = sizeof(*block) + align_up(block->bytes, CACHE_LINE);
	}
}

static void prepare(void)
{
	const struct step choices = {};

	duet_prepare(ON_THREE_NICS);
	duet_begin(&choices);
	send_active(&(struct step){ .end = END_B, .value = HANDLER_NONE });
	send_tagged(&(struct step){ .end = END_B, .value = 1 });
	open_window(&(struct step){ .end = END_B, .where = 64 });
	receive_tagged(&(struct step){ .end = END_A });
	send_tagged(&(struct step){ .end = END_A, .where = 20000 });
	change_word(&(struct step){ .end = END_A | HOLD_BACK });
	copy_arena(ends[END_A].worker);
	duet_finish(&choices);
	expect(published_memfd_create(ARENA_NAME, arena_bytes, (void **)&published) >= 0,
	       "no arena can be made");
}

static void write_seeds(void)
{
	for (size_t block = 0; block < nr_blocks; block++) {
		script_begin(.which = block);
		script_add(edit_block, .which = block, .how = EDIT_ADD_64, .where = 200,
			   .value = 1);
		script_add(smear_block, .which = block, .how = 1, .where = 30, .value = 1);
		script_save();
	}
}

const struct target stat_target = {
	.name = "stat",
	.reaches = "next_in_segment record_worker record_peer record_request read_note keep_oldest",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = play,
	.verbs = (verb_fn *const[]){ edit_block, smear_block, NULL },
};
