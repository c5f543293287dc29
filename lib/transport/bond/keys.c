// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A bond's registrations and keys. Each device has its own for a buffer, and a message has room
 * for one key only. So the keys go ahead in a frame, under a name that the message then gives.
 */
#include <stdlib.h>
#include <string.h>

#include "transport/bond/state.h"

struct bond_mr {
	struct shunt_hca_mr base;
	struct shunt_context *context;
	struct buffer buffer;
	enum bond_hold hold;
	/* The bond that has lent its keys, and their name; or NULL. */
	struct bond *lender;
	uint32_t name;
	/* Bits for the devices that have registered it, and for those that would not. */
	uint64_t registered, refused;
	struct lease leases[];
};

static struct bond_mr *mr_of(const struct shunt_hca_mr *base)
{
	return container_of(base, struct bond_mr, base);
}

static int register_with(struct bond_mr *mr, int number)
{
	const struct device *device = &mr->context->devices[number];
	struct lease *lease = &mr->leases[number];
	int error = 0;

	if (lease->mr)
		return 0;
	if (mr->hold == BOND_LEASE_GET)
		error = lease_get(mr->context, device, &mr->buffer, lease);
	else if (mr->hold == BOND_PIN_APART)
		error = registry_pin_apart(mr->context, device, &mr->buffer, &lease->mr);
	else if (!lease_get_kept(mr->context, device, &mr->buffer, lease))
		error = -ENOTSUP;
	*(error ? &mr->refused : &mr->registered) |= 1ull << number;
	return error;
}

/* Those of the active rails, and the nearest that may soon have one. Others register on demand. */
static uint64_t likely_devices(const struct bond *bond)
{
	const struct bond_rail *rail;
	uint64_t devices = 0;

	for_each_rail(rail, bond) if (bond->active & rail_bit(bond, rail) ||
				      (rail->qp && !bond->distances[rail->local])) devices |=
		1ull << rail->local;
	if (devices && !bond->patient_until)
		return devices;
	for (int i = 0; i < MAX_PORTS; i++)
		if (bond->members >> i & 1 && !bond->distances[i])
			devices |= 1ull << i;
	return devices;
}

int bond_register(struct bond *bond, const struct buffer *buffer, enum bond_hold hold,
		  struct shunt_hca_mr **created)
{
	struct shunt_context *context = bond->peer->worker->context;
	struct bond_mr *mr = calloc(1, sizeof(*mr) + context->nr_devices * sizeof(struct lease));
	int error = -ENODEV;

	if (!mr)
		return fail(-ENOMEM, "no memory for a registration");
	mr->base.lkey = (uintptr_t)mr;
	mr->context = context;
	mr->buffer = *buffer;
	mr->hold = hold;
	for (uint64_t left = likely_devices(bond); left; left &= left - 1)
		error = register_with(mr, __builtin_ctzll(left)) ?: error;
	if (!mr->registered) {
		free(mr);
		return error;
	}
	*created = &mr->base;
	return 0;
}

void bond_deregister(struct shunt_hca_mr *base)
{
	struct bond_mr *mr = mr_of(base);

	for (uint64_t left = mr->registered; left; left &= left - 1) {
		int number = __builtin_ctzll(left);

		lease_put(mr->context, &mr->context->devices[number], &mr->leases[number]);
	}
	if (mr->lender)
		mr->lender->lent[mr->name / 64] &= ~(1ull << mr->name % 64);
	free(mr);
}

bool bond_keeps(const struct shunt_hca_mr *base)
{
	const struct bond_mr *mr = mr_of(base);

	return mr->leases[__builtin_ctzll(mr->registered)].kept;
}

bool bond_lend_keys(struct bond *bond, struct shunt_hca_mr *base, uint64_t *name)
{
	struct bond_mr *mr = mr_of(base);
	struct frame_keys frame = {};
	struct rail_keys *keys = &frame.keys;
	size_t word = 0;

	while (!~bond->lent[word])
		if (++word == ARRAY_SIZE(bond->lent))
			return false;
	frame.name = 64 * word + __builtin_ctzll(~bond->lent[word]);
	for (uint64_t left = mr->registered; left && keys->count < ARRAY_SIZE(keys->keys);
	     left &= left - 1) {
		keys->devices[keys->count] = __builtin_ctzll(left);
		keys->keys[keys->count++] = mr->leases[__builtin_ctzll(left)].mr->rkey;
	}
	/* After a failover, a buffer with no key for the new rail would be staged by CUDA calls. */
	if (mr->buffer.kind != SHUNT_MEMORY_HOST)
		lease_add_spare_keys(mr->context, &mr->leases[__builtin_ctzll(mr->registered)],
				     bond->members & ~mr->registered, keys);
	if (!sender_post(bond, FRAME_KEYS, &frame, sizeof(frame)))
		return false;
	bond->lent[word] |= 1ull << frame.name % 64;
	mr->lender = bond;
	*name = mr->name = frame.name;
	return true;
}

int keys_borrow(struct bond *bond, const void *bytes, uint32_t length)
{
	struct frame_keys frame = { .name = MAX_LENT_KEYS };
	struct rail_keys **place;

	if (length == sizeof(frame))
		memcpy(&frame, bytes, sizeof(frame));
	if (frame.name >= MAX_LENT_KEYS || frame.keys.count > ARRAY_SIZE(frame.keys.keys))
		return peer_violation(bond->peer, "malformed keys");
	bond->borrowed = bond->borrowed ?: calloc(MAX_LENT_KEYS, sizeof(struct rail_keys *));
	place = bond->borrowed ? &bond->borrowed[frame.name] : NULL;
	/* They never move, as a read may point to them. */
	if (place && !*place)
		*place = malloc(sizeof(**place));
	if (!place || !*place)
		return peer_end(bond->peer, fail(-ENOMEM, "no memory for its keys"));
	**place = frame.keys;
	return 0;
}

uint64_t bond_borrowed_keys(const struct bond *bond, uint64_t name)
{
	static const struct rail_keys none;
	const struct rail_keys *keys =
		bond->borrowed && name < MAX_LENT_KEYS ? bond->borrowed[name] : NULL;

	return (uintptr_t)(keys ?: &none);
}

/* `flag` is 0 or KEY_IS_SPARE. */
static const uint64_t *find_key(const struct rail_keys *keys, const struct bond_rail *rail,
				uint8_t flag)
{
	const uint8_t *found = memchr(keys->devices, rail->remote | flag, keys->count);

	return found ? &keys->keys[found - keys->devices] : NULL;
}

bool bond_can_use(const struct bond *bond, const struct rail_keys *keys)
{
	const struct bond_rail *rail;

	/* While none is up, an operation waits for any. */
	for_each_rail_in(rail, bond, bond->up) if (find_key(keys, rail, 0)) return true;
	return !bond->up && keys->count;
}

static uint32_t rails_with_keys(const struct bond *bond, const struct shunt_read *read,
				uint8_t flag)
{
	const struct rail_keys *keys = (struct rail_keys *)(uintptr_t)read->rkey;
	const struct bond_mr *mr = (struct bond_mr *)(uintptr_t)read->lkey;
	const struct bond_rail *rail;
	uint32_t usable = 0;

	for_each_rail_in(rail, bond, bond->up)
	{
		if (!(mr->refused >> rail->local & 1) && find_key(keys, rail, flag))
			usable |= rail_bit(bond, rail);
	}
	return usable;
}

uint32_t keys_rails_for(const struct bond *bond, const struct shunt_read *read)
{
	return rails_with_keys(bond, read, 0) ?: rails_with_keys(bond, read, KEY_IS_SPARE);
}

bool keys_translate(const struct shunt_read *read, const struct bond_rail *rail,
		    struct shunt_read *chunk)
{
	const struct rail_keys *keys = (struct rail_keys *)(uintptr_t)read->rkey;
	const uint64_t *rkey = find_key(keys, rail, 0) ?: find_key(keys, rail, KEY_IS_SPARE);
	struct bond_mr *mr = (struct bond_mr *)(uintptr_t)read->lkey;

	if (!rkey || register_with(mr, rail->local))
		return false;
	chunk->lkey = mr->leases[rail->local].mr->lkey;
	chunk->rkey = *rkey;
	return true;
}

void keys_destroy(struct bond *bond)
{
	for (int i = 0; bond->borrowed && i < MAX_LENT_KEYS; i++)
		free(bond->borrowed[i]);
	free(bond->borrowed);
	bond->borrowed = NULL;
}
