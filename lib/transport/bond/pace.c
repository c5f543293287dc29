// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Measuring rails, and sharing work among them. Each piece goes to the rail that would finish it
 * first. A rail that has been underrated drains early, and so gets more until its figure is right.
 */
#include "transport/bond/state.h"

/* A figure rests on at least the first, and older ones fade beyond either of the others. */
#define LEAST_MEASURED_BYTES (128 * KIB)
#define MOST_MEASURED_BYTES (256 * MIB)
#define MOST_MEASURED_NS (250 * NS_PER_MS)
/* 1 Gbit/s, until some rail has been measured. */
#define GUESSED_BYTES_PER_MS 125000
/* A rail that has been passed over for this long gets a piece, in case it has become faster. */
#define RETEST_NS NS_PER_S

#define LEAST_CHUNK_BYTES (16 * KIB)
#define MOST_CHUNK_BYTES MIB
#define CHUNK_MS 8
/* What a rail is given ahead. The rest waits, to go wherever room comes first. */
#define AHEAD_MS 50
#define LEAST_AHEAD_BYTES (512 * KIB)
#define MAX_CHUNKS 16

void meter_start(struct meter *meter, uint64_t bytes)
{
	meter->used_at = clock_ns();
	if (!meter->queued)
		meter->busy_since = meter->used_at;
	meter->queued += bytes;
}

void meter_finish(struct meter *meter, uint64_t bytes)
{
	uint64_t now = clock_ns();

	/* A longer wait was for a process, not for the rail. */
	meter->ns += min_u64(now - meter->busy_since, MOST_MEASURED_NS) + 1;
	meter->busy_since = now;
	meter->bytes += bytes;
	meter->queued -= bytes;
	if (meter->bytes >= LEAST_MEASURED_BYTES || meter->ns >= MOST_MEASURED_NS)
		meter->bytes_per_ms = meter->bytes * NS_PER_MS / meter->ns ?: 1;
	if (meter->bytes > MOST_MEASURED_BYTES || meter->ns > MOST_MEASURED_NS) {
		meter->bytes /= 2;
		meter->ns /= 2;
	}
}

uint32_t rails_nearest(const struct bond *bond, uint32_t set)
{
	uint32_t least = UINT32_MAX, nearest = 0;
	const struct bond_rail *rail;

	for_each_rail_in(rail, bond, set)
	{
		uint32_t distance = pair_distance(bond, rail->local, rail->remote);

		if (distance < least)
			nearest = 0;
		least = min_u64(least, distance);
		if (distance == least)
			nearest |= rail_bit(bond, rail);
	}
	return nearest;
}

/* Half the rail's share of the transfer, so that the second round can even out the first. */
static uint64_t length_for(const struct piece *piece, double speed, double total_speed)
{
	double share = (double)piece->whole * speed / total_speed / 2;
	uint64_t length = share < speed * CHUNK_MS ? share : speed * CHUNK_MS;

	length = min_u64(max_u64(align_up(length, 4 * KIB), LEAST_CHUNK_BYTES), MOST_CHUNK_BYTES);
	return !piece->may_split || piece->left < length + LEAST_CHUNK_BYTES ? piece->left : length;
}

static bool has_enough(const struct bond_rail *rail, const struct meter *meter, bool is_chunk)
{
	return is_chunk &&
	       (rail->nr_chunks == MAX_CHUNKS ||
		meter->queued >= max_u64(LEAST_AHEAD_BYTES, meter->bytes_per_ms * AHEAD_MS));
}

struct bond_rail *pace_choose(struct bond *bond, uint32_t set, enum direction direction,
			      struct piece *piece)
{
	uint64_t fastest = 0, total = 0, now = clock_coarse_ns();
	struct bond_rail *rail, *best = NULL;
	double soonest = 0;

	for_each_rail_in(rail, bond, set) fastest =
		max_u64(fastest, rail->meters[direction].bytes_per_ms);
	fastest = fastest ?: GUESSED_BYTES_PER_MS;
	for_each_rail_in(rail, bond, set) total += rail->meters[direction].bytes_per_ms ?: fastest;
	for_each_rail_in(rail, bond, set)
	{
		const struct meter *meter = &rail->meters[direction];
		double speed = meter->bytes_per_ms ?: fastest;
		uint64_t length = length_for(piece, speed, total);
		double finish = (double)(meter->queued + length) / speed;

		if (!meter->queued && now > meter->used_at + RETEST_NS)
			finish = 0;
		if (!best || finish < soonest) {
			best = rail;
			soonest = finish;
			piece->length = length;
		}
	}
	return best && !has_enough(best, &best->meters[direction], piece->is_chunk) ? best : NULL;
}
