// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Which of our devices gets a rail to which of the peer's. Addresses only suggest what may reach:
 * a pair that does not connect is crossed off, and its devices try other partners.
 */
#include <stdlib.h>
#include <string.h>

#include "transport/bond/state.h"
#include "util/ip.h"

/* A pair that does not reach can take seconds to say so, and a host can have dozens of devices. */
#define TRIES_PER_DEVICE 3
#define FIRST_FORGET_NS (8 * NS_PER_S)
#define LONGEST_FORGET_NS (512 * NS_PER_S)

enum end {
	OURS,
	THEIRS
};

/* Places in pairing->devices, by enum end. */
struct pair {
	uint32_t at[2];
};

static bool shares_subnet(const struct wire_device *own, const struct wire_device *theirs)
{
	return own->flags & theirs->flags & DEVICE_HAS_IP &&
	       ip_common_bits(&own->ip, &theirs->ip) >= own->prefix_bits;
}

/* Two hosts' docker0 have one address. */
static bool has_our_ip(struct bond_devices own, const struct wire_device *theirs)
{
	for (uint32_t i = 0; i < own.count; i++)
		if (own.list[i].flags & theirs->flags & DEVICE_HAS_IP &&
		    !memcmp(&own.list[i].ip, &theirs->ip, sizeof(theirs->ip)))
			return true;
	return false;
}

/* A device that shares a subnet with any of the other end's is paired only with those. */
static uint32_t find_possible(struct bond_devices own, struct bond_devices theirs,
			      uint64_t possible[MAX_PORTS])
{
	uint64_t elsewhere = 0, neighbours = 0;
	uint32_t count = 0;

	for (uint32_t j = 0; j < theirs.count; j++)
		elsewhere |= (uint64_t)(theirs.list[j].flags & DEVICE_NEEDS_NO_IP ||
					!has_our_ip(own, &theirs.list[j]))
			     << j;
	for (uint32_t i = 0; i < own.count; i++) {
		possible[i] = 0;
		for (uint32_t j = 0; j < theirs.count; j++)
			possible[i] |= (uint64_t)shares_subnet(&own.list[i], &theirs.list[j]) << j;
		neighbours |= possible[i];
	}
	for (uint32_t i = 0; i < own.count; i++) {
		possible[i] = (possible[i] ?: ~neighbours) & elsewhere;
		count += __builtin_popcountll(possible[i]);
	}
	return count;
}

/* Whether a single QP would be tried on it first. */
static bool is_first_choice(struct bond_devices devices, uint32_t at)
{
	for (uint32_t i = 0; i < devices.count; i++)
		if (devices.list[i].flags & DEVICE_CARRIES_LINK)
			return i == at;
	return !at;
}

bool bond_is_worthwhile(struct bond_devices own, struct bond_devices theirs)
{
	uint64_t possible[MAX_PORTS];
	uint32_t count = find_possible(own, theirs, possible);

	for (uint32_t i = 0; i < own.count && count == 1; i++)
		if (possible[i])
			return !is_first_choice(own, i) ||
			       !is_first_choice(theirs, __builtin_ctzll(possible[i]));
	return count;
}

struct pairing *pairing_create(struct bond_devices own, struct bond_devices theirs)
{
	struct pairing *pairing = calloc(1, sizeof(*pairing));

	if (!pairing)
		return NULL;
	pairing->counts[OURS] = own.count;
	pairing->counts[THEIRS] = theirs.count;
	memcpy(pairing->devices[OURS], own.list, own.count * sizeof(*own.list));
	memcpy(pairing->devices[THEIRS], theirs.list, theirs.count * sizeof(*theirs.list));
	find_possible(own, theirs, pairing->possible);
	pairing->forget_pause = FIRST_FORGET_NS;
	return pairing;
}

void pairing_cross_off(struct pairing *pairing, const struct bond_rail *rail)
{
	for (uint32_t i = 0; i < pairing->counts[OURS]; i++)
		for (uint32_t j = 0; j < pairing->counts[THEIRS]; j++)
			if (pairing->devices[OURS][i].number == rail->local &&
			    pairing->devices[THEIRS][j].number == rail->remote)
				pairing->failed[i] |= 1ull << j;
	pairing->forget_at = clock_ns() + pairing->forget_pause;
}

bool pairing_forgive(struct pairing *pairing, uint64_t now)
{
	if (!pairing->forget_at || now < pairing->forget_at)
		return false;
	memset(pairing->failed, 0, sizeof(pairing->failed));
	pairing->forget_at = 0;
	pairing->forget_pause = min_u64(2 * pairing->forget_pause, LONGEST_FORGET_NS);
	return true;
}

/* What the rails, and the failures so far, amount to for each device. */
struct census {
	struct bond *bond;
	struct pairing *pairing;
	uint8_t rails[2][MAX_PORTS], failures[2][MAX_PORTS];
	/* As pairing->possible, less the pairs that have failed or have a rail. */
	uint64_t open[MAX_PORTS];
	uint32_t nr_healthy;
};

static uint8_t number_of(const struct census *census, enum end end, uint32_t at)
{
	return census->pairing->devices[end][at].number;
}

static uint32_t distance_of(const struct census *census, enum end end, uint32_t at)
{
	const struct bond *bond = census->bond;

	return (end == OURS ? bond->distances : bond->their_distances)[number_of(census, end, at)];
}

static void count_pair(struct census *census, struct pair pair, bool is_healthy)
{
	census->open[pair.at[OURS]] &= ~(1ull << pair.at[THEIRS]);
	census->nr_healthy += is_healthy;
	for (enum end end = OURS; end <= THEIRS; end++)
		(is_healthy ? census->rails : census->failures)[end][pair.at[end]]++;
}

static void count_what_became_of(struct census *census, struct pair pair)
{
	const struct bond_rail *rail;

	if (census->pairing->failed[pair.at[OURS]] >> pair.at[THEIRS] & 1)
		count_pair(census, pair, false);
	for_each_rail(rail,
		      census->bond) if (rail->phase != RAIL_FREE &&
					rail->local == number_of(census, OURS, pair.at[OURS]) &&
					rail->remote == number_of(census, THEIRS, pair.at[THEIRS]))
		count_pair(census, pair, rail->phase == RAIL_UP || !rail->was_up);
}

static void take_census(struct census *census)
{
	const struct pairing *pairing = census->pairing;

	memcpy(census->open, pairing->possible, sizeof(census->open));
	for (uint32_t i = 0; i < pairing->counts[OURS]; i++)
		for (uint32_t j = 0; j < pairing->counts[THEIRS]; j++)
			count_what_became_of(census, (struct pair){ { i, j } });
}

static bool is_open(const struct census *census, struct pair pair)
{
	for (enum end end = OURS; end <= THEIRS; end++)
		if (census->failures[end][pair.at[end]] >= TRIES_PER_DEVICE &&
		    !census->rails[end][pair.at[end]])
			return false;
	return census->open[pair.at[OURS]] >> pair.at[THEIRS] & 1;
}

/* Hosts that are built alike have their like-numbered devices on the same switch. */
static uint32_t cost_of_partner(const struct census *census, struct pair pair, enum end end)
{
	uint32_t at = pair.at[end];

	return distance_of(census, end, at) << 24 | census->failures[end][at] << 16 |
	       census->rails[end][at] << 8 | abs((int)at - (int)pair.at[!end]);
}

/* Returns whether the device has a partner left. */
static bool find_partner(const struct census *census, enum end end, uint32_t at, struct pair *best)
{
	uint64_t least = UINT64_MAX;
	struct pair pair;

	pair.at[end] = at;
	for (pair.at[!end] = 0; pair.at[!end] < census->pairing->counts[!end]; pair.at[!end]++) {
		if (is_open(census, pair) && cost_of_partner(census, pair, !end) < least) {
			least = cost_of_partner(census, pair, !end);
			*best = pair;
		}
	}
	return least != UINT64_MAX;
}

/* A free place, or else that of the farthest rail if that is farther than `distance`. */
static struct bond_rail *find_place(struct bond *bond, uint32_t distance)
{
	struct bond_rail *farthest = NULL;

	for (struct bond_rail *rail = bond->rails; rail < bond->rails + SHUNT_MAX_RAILS; rail++) {
		if (rail->phase == RAIL_FREE)
			return rail;
		if (pair_distance(bond, rail->local, rail->remote) > distance &&
		    rail != bond->first) {
			distance = pair_distance(bond, rail->local, rail->remote);
			farthest = rail;
		}
	}
	return farthest;
}

static void add_rail(struct census *census, struct pair pair)
{
	uint8_t local = number_of(census, OURS, pair.at[OURS]);
	uint8_t remote = number_of(census, THEIRS, pair.at[THEIRS]);
	struct bond *bond = census->bond;
	struct bond_rail *rail = find_place(bond, pair_distance(bond, local, remote));

	if (!rail)
		return;
	rail_abort(bond, rail);
	rail_offer(bond, rail, local, remote);
	count_pair(census, pair, rail->qp);
}

/* The least distance of the devices that may yet get a rail, or have one if those count. */
static uint32_t nearest_with_hope(const struct census *census, enum end end, bool counts_rails)
{
	uint32_t least = UINT32_MAX;
	struct pair pair;

	for (uint32_t at = 0; at < census->pairing->counts[end]; at++)
		if (census->rails[end][at] ? counts_rails : find_partner(census, end, at, &pair))
			least = min_u64(least, distance_of(census, end, at));
	return least;
}

static void serve_devices(struct census *census, enum end end, uint32_t within, uint32_t most)
{
	struct pair pair;

	for (uint32_t at = 0; at < census->pairing->counts[end] && census->nr_healthy < most; at++)
		if (!census->rails[end][at] && distance_of(census, end, at) <= within &&
		    find_partner(census, end, at, &pair))
			add_rail(census, pair);
}

/* These two are known to reach each other, so the first message need not wait for the rest. */
static void serve_devices_of_link(struct census *census)
{
	const struct pairing *pairing = census->pairing;
	struct pair pair = {};

	for (enum end end = OURS; end <= THEIRS; end++) {
		while (!(pairing->devices[end][pair.at[end]].flags & DEVICE_CARRIES_LINK))
			if (++pair.at[end] == pairing->counts[end])
				return;
	}
	if (is_open(census, pair) &&
	    (!census->rails[OURS][pair.at[OURS]] || !census->rails[THEIRS][pair.at[THEIRS]]))
		add_rail(census, pair);
}

void pairing_fill(struct bond *bond)
{
	struct census census = { .bond = bond, .pairing = bond->pairing };
	/* Trying the distances in turn would take seconds for each. */
	bool tries_all = !bond->up && bond->pairing->forget_at;

	take_census(&census);
	for (enum end end = OURS; end <= THEIRS; end++)
		serve_devices(&census, end,
			      tries_all ? UINT32_MAX : nearest_with_hope(&census, end, true),
			      UINT32_MAX);
	serve_devices_of_link(&census);
	/* A lone rail gets a standby: it is not given up for its silence until there is another. */
	for (enum end end = OURS; end <= THEIRS; end++)
		serve_devices(&census, end, nearest_with_hope(&census, end, false), 2);
}
