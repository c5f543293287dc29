/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Notes to a peer, and triggers for the proxy. */
#ifndef SHUNT_DEVICE_NOTES_CUH
#define SHUNT_DEVICE_NOTES_CUH

#include <shunt/abi/channel.h>

SHUNT_DEV_INLINE uint64_t shunt_dev_stamped(uint32_t stamp, uint32_t value)
{
	return (uint64_t)stamp << 32 | value;
}

SHUNT_DEV_INLINE bool shunt_dev_has_stamp(const uint64_t *word, uint32_t stamp)
{
	return shunt_dev_load(word) >> 32 == stamp;
}

SHUNT_DEV_INLINE void shunt_dev_write_half_words(uint64_t *pair, uint32_t stamp, uint64_t value)
{
	shunt_dev_store_pair(pair, shunt_dev_stamped(stamp, (uint32_t)value),
			     shunt_dev_stamped(stamp, value >> 32));
}

/* If it tells of other memory, fence first: that pairs with a fence after shunt_dev_read_note(). */
SHUNT_DEV_INLINE void shunt_dev_write_note(struct shunt_dev_note *note, uint32_t stamp,
					   const struct shunt_dev_words *words)
{
	shunt_dev_write_half_words(note->words, stamp, words->kind);
	shunt_dev_write_half_words(note->words + 2, stamp, words->a);
	shunt_dev_write_half_words(note->words + 4, stamp, words->b);
	shunt_dev_write_half_words(note->words + 6, stamp, words->c);
}

SHUNT_DEV_INLINE bool shunt_dev_read_note(const struct shunt_dev_note *note, uint32_t stamp,
					  struct shunt_dev_words *words)
{
	uint64_t raw[8];
	uint32_t differs = 0;

	for (int i = 0; i < 8; i += 2)
		shunt_dev_load_pair(note->words + i, raw + i);
	for (int i = 0; i < 8; i++)
		differs |= (uint32_t)(raw[i] >> 32) ^ stamp;
	words->kind = (uint32_t)raw[0];
	words->a = raw[3] << 32 | (uint32_t)raw[2];
	words->b = raw[5] << 32 | (uint32_t)raw[4];
	words->c = raw[7] << 32 | (uint32_t)raw[6];
	return !differs;
}

/* The stamp of a cell's header, by the count of cells before it. */
SHUNT_DEV_INLINE uint32_t shunt_dev_cell_stamp(uint64_t cell)
{
	return (uint32_t)(cell / SHUNT_DEV_CELLS + 1);
}

SHUNT_DEV_INLINE uint16_t shunt_dev_trigger_stamp(uint64_t ticket)
{
	return (uint16_t)(ticket / SHUNT_DEV_TRIGGERS + 1);
}

/* Takes a place in the ring, which holds up all later ones until it is posted. */
SHUNT_DEV_INLINE uint64_t shunt_dev_reserve_trigger(struct shunt_dev_hub *hub)
{
	uint64_t ticket = shunt_dev_add(&hub->triggers, 1);

	/* Our copy of the proxy's count saves a trip to the host. The proxy never blocks. */
	while (ticket >= shunt_dev_load(&hub->triggers_read) + SHUNT_DEV_TRIGGERS) {
		shunt_dev_raise(&hub->triggers_read, shunt_dev_load(&hub->board->triggers_read));
		shunt_dev_relax();
	}
	return ticket;
}

/* If it tells of other memory, fence the system first: that pairs with the proxy's acquire. */
SHUNT_DEV_INLINE void shunt_dev_post_trigger(struct shunt_dev_board *board, uint64_t ticket,
					     enum shunt_dev_trigger kind, uint32_t index,
					     uint32_t argument)
{
	shunt_dev_store(&board->triggers[ticket % SHUNT_DEV_TRIGGERS],
			(uint64_t)shunt_dev_trigger_stamp(ticket) << SHUNT_DEV_STAMP_SHIFT |
				(uint64_t)kind << SHUNT_DEV_KIND_SHIFT |
				(uint64_t)index << SHUNT_DEV_INDEX_SHIFT | argument);
}

SHUNT_DEV_SLOW void shunt_dev_trigger(struct shunt_dev_hub *hub, enum shunt_dev_trigger kind,
				      uint32_t index, uint32_t argument)
{
	struct shunt_dev_board *board = hub->board;

	shunt_dev_post_trigger(board, shunt_dev_reserve_trigger(hub), kind, index, argument);
}

#endif
