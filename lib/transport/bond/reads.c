// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A bond's reads and writes, cut into chunks.
 *
 * A chunk whose rail fails is repeated whole, so some of its bytes may land twice. Nobody can tell,
 * as the operation is still pending; that is why signals and atomics never come this way.
 */
#include <stdlib.h>

#include "transport/bond/state.h"

/*
 * A write that has left our device may still be in the network. It is repeated once the target has
 * destroyed its QP too or, since the target need not be making progress, after this long.
 */
#define PACKET_LIFE_NS (500 * NS_PER_MS)
/* A chunk that was the first to fail on so many rails is likely to be what breaks them. */
#define MAX_REPEATS 16

/* What a read keeps in `for_plugin`. */
struct progress {
	struct list_head node;
	/* The bytes that have been made into chunks, and the chunks that have yet to end. */
	uint64_t issued;
	uint32_t nr_chunks;
	int32_t error;
};

_Static_assert(sizeof(struct progress) <= sizeof(((struct shunt_read *)0)->for_plugin), "fits");

struct chunk {
	/* On its rail's list, or among the orphans. */
	struct list_head node;
	struct shunt_read *whole;
	uint64_t offset, length;
	struct shunt_read part;
	/* Of an orphan. */
	const struct bond_rail *last_rail;
	uint64_t not_before;
	uint32_t last_generation, repeats;
};

static struct progress *progress_of(struct shunt_read *read)
{
	return (struct progress *)read->for_plugin;
}

static struct shunt_read *read_of(struct progress *progress)
{
	return container_of(progress, struct shunt_read, for_plugin);
}

static enum direction direction_of(const struct shunt_read *read)
{
	return read->opcode == SHUNT_COPY_WRITE ? OUTWARD : INWARD;
}

static void set_error(struct shunt_read *read, int error)
{
	progress_of(read)->error = progress_of(read)->error ?: error;
}

static void end_chunk(struct chunk *chunk, int error)
{
	set_error(chunk->whole, error);
	progress_of(chunk->whole)->nr_chunks--;
	list_del(&chunk->node);
	free(chunk);
}

/* Ends the rail's oldest chunks. One that has failed with the rail is left for its abort. */
static bool reap(struct bond *bond, struct bond_rail *rail)
{
	struct chunk *chunk, *next;
	bool worked = false;

	list_for_each_entry_safe(chunk, next, &rail->chunks, node) {
		int status = chunk->part.status;

		if (status == -EINPROGRESS || (status && rail->fault))
			break;
		/* A bad key breaks the QP only on RDMA. */
		if (status == -EACCES ? bond->device.caps & SHUNT_CAP_ASYNC_WRITE :
					status && !progress_of(chunk->whole)->error) {
			rail_fault(bond, rail, status);
			break;
		}
		rail->nr_chunks--;
		rail->has_moved = true;
		rail->total_bytes += status ? 0 : chunk->length;
		meter_finish(&rail->meters[direction_of(chunk->whole)], chunk->length);
		end_chunk(chunk, status);
		worked = true;
	}
	return worked;
}

/* Returns whether the rail has taken it. */
static bool start_on(struct bond *bond, struct bond_rail *rail, struct chunk *chunk)
{
	const struct shunt_read *whole = chunk->whole;
	int error;

	chunk->part.local = (char *)whole->local + chunk->offset;
	chunk->part.remote = whole->remote + chunk->offset;
	chunk->part.length = chunk->length;
	chunk->part.whole_words = whole->whole_words;
	chunk->part.opcode = whole->opcode == BOND_FLUSH ? SHUNT_COPY_READ : whole->opcode;
	if (rail->qp->status || rail->fault)
		return false;
	error = rail->ops->read_start(rail->qp, &chunk->part);
	if (error && error != -EAGAIN)
		rail_fault(bond, rail, error);
	if (error)
		return false;
	list_move_tail(&chunk->node, &rail->chunks);
	rail->nr_chunks++;
	meter_start(&rail->meters[direction_of(whole)], chunk->length);
	rails_expect_answer(bond);
	return true;
}

/* Puts the keys for it in `part`. NULL if the piece must wait, or if the read has failed. */
static struct bond_rail *choose_rail(struct bond *bond, struct shunt_read *read,
				     struct piece *piece, struct shunt_read *part)
{
	while (bond->up && !bond->patient_until) {
		uint32_t usable = keys_rails_for(bond, read);
		struct bond_rail *rail;

		if (!usable) {
			set_error(read, -EXDEV);
			break;
		}
		rail = pace_choose(bond, rails_nearest(bond, usable), direction_of(read), piece);
		if (!rail || keys_translate(read, rail, part))
			return rail;
	}
	return NULL;
}

static struct chunk *create_chunk(struct bond *bond, struct shunt_read *read, uint64_t offset,
				  uint64_t length)
{
	struct chunk *chunk = malloc(sizeof(*chunk));

	if (!chunk) {
		set_error(read, -ENOMEM);
		return NULL;
	}
	*chunk = (struct chunk){ .whole = read, .offset = offset, .length = length };
	list_add_tail(&chunk->node, &bond->orphans);
	progress_of(read)->nr_chunks++;
	return chunk;
}

/* Returns whether any has moved on. */
static bool place_orphans(struct bond *bond)
{
	struct chunk *chunk, *next;
	bool worked = false;

	list_for_each_entry_safe(chunk, next, &bond->orphans, node) {
		struct piece piece = { chunk->length, chunk->length, .is_chunk = true };
		struct bond_rail *rail;

		if (chunk->not_before && !bond_time_has_come(bond, chunk->not_before, clock_ns()))
			continue;
		rail = progress_of(chunk->whole)->error ?
			       NULL :
			       choose_rail(bond, chunk->whole, &piece, &chunk->part);
		if (progress_of(chunk->whole)->error)
			end_chunk(chunk, 0);
		else if (!rail || !start_on(bond, rail, chunk))
			continue;
		worked = true;
	}
	return worked;
}

/* Each device pushes only its own writes ahead of a read. */
static void issue_flush(struct bond *bond, struct shunt_read *read)
{
	uint32_t usable = keys_rails_for(bond, read);
	struct bond_rail *rail;

	for_each_rail_in(rail, bond, usable)
	{
		struct chunk *chunk = create_chunk(bond, read, 0, read->length);

		if (chunk && keys_translate(read, rail, &chunk->part))
			start_on(bond, rail, chunk);
	}
	if (!usable)
		set_error(read, -EXDEV);
	progress_of(read)->issued = read->length;
}

/* Returns false if the rails can take no more for now. */
static bool issue(struct bond *bond, struct shunt_read *read)
{
	struct progress *progress = progress_of(read);

	while (progress->issued < read->length && !progress->error) {
		struct piece piece = { read->length, read->length - progress->issued,
				       .may_split = true, .is_chunk = true };
		struct shunt_read part = {};
		struct bond_rail *rail = choose_rail(bond, read, &piece, &part);
		struct chunk *chunk =
			rail ? create_chunk(bond, read, progress->issued, piece.length) : NULL;

		if (!chunk)
			return progress->error;
		chunk->part = part;
		if (!start_on(bond, rail, chunk)) {
			end_chunk(chunk, 0);
			return false;
		}
		progress->issued += piece.length;
	}
	return true;
}

static bool end_if_over(struct shunt_read *read)
{
	struct progress *progress = progress_of(read);

	if (progress->nr_chunks || (progress->issued < read->length && !progress->error))
		return false;
	list_del(&progress->node);
	read->status = progress->error;
	return true;
}

bool reads_work(struct bond *bond)
{
	bool worked = false, has_room = !bond->peer->ending;
	struct progress *progress, *next;
	struct bond_rail *rail;

	if (list_empty(&bond->reads))
		return false;
	for_each_rail_in(rail, bond, bond->up) worked |= reap(bond, rail);
	worked |= has_room && place_orphans(bond);
	list_for_each_entry_safe(progress, next, &bond->reads, node) {
		struct shunt_read *read = read_of(progress);
		uint64_t issued = progress->issued;

		if (has_room && read->opcode != BOND_FLUSH)
			has_room = issue(bond, read);
		else if (has_room && !issued && bond->up && bond->reads.next == &progress->node)
			issue_flush(bond, read);
		worked |= progress->issued != issued;
		worked |= end_if_over(read);
	}
	return worked;
}

int bond_read_start(struct shunt_hca_qp *qp, struct shunt_read *read)
{
	struct bond *bond = bond_of(qp);
	struct progress *last = container_of(bond->reads.prev, struct progress, node);
	bool is_next = list_empty(&bond->reads) || last->issued == read_of(last)->length;

	*progress_of(read) = (struct progress){};
	read->status = -EINPROGRESS;
	list_add_tail(&progress_of(read)->node, &bond->reads);
	if (is_next && read->opcode != BOND_FLUSH)
		issue(bond, read);
	peer_schedule(bond->peer);
	return 0;
}

void bond_read_cancel(struct shunt_hca_qp *qp, struct shunt_read *read)
{
	struct bond *bond = bond_of(qp);
	struct chunk *chunk, *next;
	struct bond_rail *rail;

	set_error(read, -ECANCELED);
	for_each_rail_in(rail, bond, bond->up)
	{
		list_for_each_entry(chunk, &rail->chunks, node)
			if (chunk->whole == read && chunk->part.status == -EINPROGRESS)
				rail->ops->read_cancel(rail->qp, &chunk->part);
		/* These may be behind chunks that will not end until the peer's process runs. */
		list_for_each_entry_safe(chunk, next, &rail->chunks, node) {
			if (chunk->whole != read || chunk->part.status == -EINPROGRESS)
				continue;
			rail->nr_chunks--;
			rail->meters[direction_of(read)].queued -= chunk->length;
			end_chunk(chunk, 0);
		}
	}
	peer_schedule(bond->peer);
}

void reads_leave_rail(struct bond *bond, struct bond_rail *rail)
{
	uint64_t quiet_at = rail->peer_has_closed ? 0 : clock_ns() + PACKET_LIFE_NS;
	struct chunk *chunk, *next;
	bool is_first_failure = true;

	list_for_each_entry_safe(chunk, next, &rail->chunks, node) {
		if (!chunk->part.status) {
			end_chunk(chunk, 0);
			continue;
		}
		/* Its key would break each rail in turn. Those behind it only share its status. */
		if (is_first_failure && chunk->part.status == -EACCES)
			set_error(chunk->whole, -EACCES);
		if (is_first_failure && ++chunk->repeats > MAX_REPEATS)
			set_error(chunk->whole, -EIO);
		is_first_failure = false;
		chunk->last_rail = rail;
		chunk->last_generation = rail->generation;
		chunk->not_before = direction_of(chunk->whole) == OUTWARD ? quiet_at : 0;
		list_move_tail(&chunk->node, &bond->orphans);
	}
	rail->nr_chunks = 0;
}

void reads_rail_is_closed(struct bond *bond, const struct bond_rail *rail, uint32_t generation)
{
	struct chunk *chunk;

	list_for_each_entry(chunk, &bond->orphans, node)
		if (chunk->last_rail == rail && chunk->last_generation == generation)
			chunk->not_before = 0;
}

void reads_destroy(struct bond *bond)
{
	struct chunk *chunk, *next;
	struct bond_rail *rail;

	for_each_rail(rail, bond) list_splice_tail_init(&rail->chunks, &bond->orphans);
	list_for_each_entry_safe(chunk, next, &bond->orphans, node)
		free(chunk);
	list_init(&bond->orphans);
	list_init(&bond->reads);
}
