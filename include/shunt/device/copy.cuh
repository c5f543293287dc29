/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Copies, by a group of threads, between a buffer that may be strided and packed memory. */
#ifndef SHUNT_DEVICE_COPY_CUH
#define SHUNT_DEVICE_COPY_CUH

#include <shunt/abi/channel.h>

/* `length` packed bytes, which begin `offset` into the message, and at `flat`. */
struct shunt_dev_copy {
	char *buffer;
	/* NULL for a contiguous buffer. */
	const struct shunt_dev_layout *layout;
	char *flat;
	uint64_t offset, length;
	bool unpacks;
};

struct shunt_dev_vector {
	uint32_t parts[4];
} __attribute__((aligned(16)));

SHUNT_DEV_INLINE uint64_t shunt_dev_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

SHUNT_DEV_INLINE uint64_t shunt_dev_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

SHUNT_DEV_INLINE bool shunt_dev_fits(uint64_t offset, uint64_t length, uint64_t size)
{
	return offset <= size && length <= size - offset;
}

SHUNT_DEV_INLINE bool shunt_dev_leads(enum shunt_scope scope)
{
	return !shunt_dev_group_rank(scope);
}

/* Moves `done` past all whole units. A thread has four loads under way, to cover their latency. */
#define SHUNT_DEV_COPY_UNITS(type)                                            \
	do {                                                                  \
		uint64_t left = (length - done) / sizeof(type);               \
		const type *in = (const type *)(from + done) + rank;          \
		__typeof__(type) *out = (type *)(to + done) + rank;           \
		done += left * sizeof(type);                                  \
		for (; left >= 4 * size; left -= 4 * size) {                  \
			type a = in[0], b = in[size];                         \
			type c = in[2 * size], d = in[3 * size];              \
			out[0] = a;                                           \
			out[size] = b;                                        \
			out[2 * size] = c;                                    \
			out[3 * size] = d;                                    \
			in += 4 * size;                                       \
			out += 4 * size;                                      \
		}                                                             \
		for (uint32_t at = 0; at + rank < (uint32_t)left; at += size) \
			out[at] = in[at];                                     \
	} while (0)

SHUNT_DEV_INLINE void shunt_dev_copy_flat(uint32_t rank, uint32_t size, char *to, const char *from,
					  uint64_t length)
{
	uintptr_t skew = (uintptr_t)to ^ (uintptr_t)from;
	uint32_t unit = skew % 4 ? 1 : skew % 16 ? 4 : 16;
	uint64_t done = shunt_dev_min(-(uintptr_t)to & (unit - 1), length);

	for (uint32_t at = rank; at < done; at += size)
		to[at] = from[at];
	if (unit == 16)
		SHUNT_DEV_COPY_UNITS(struct shunt_dev_vector);
	else if (unit == 4)
		SHUNT_DEV_COPY_UNITS(uint32_t);
	SHUNT_DEV_COPY_UNITS(char);
}

SHUNT_DEV_INLINE uint64_t shunt_dev_divide(uint64_t a, uint64_t b)
{
	/* A GPU divides in software, and 64 bits take it several times as long. */
	return (a | b) >> 32 ? a / b : (uint32_t)a / (uint32_t)b;
}

/* Where a byte of the message lies, from the start of its buffer. */
SHUNT_DEV_SLOW int64_t shunt_dev_place(const struct shunt_dev_layout *layout, uint64_t offset)
{
	uint64_t row = shunt_dev_divide(offset, layout->block);
	int64_t place = offset - row * layout->block;

	for (const struct shunt_stride *level = layout->strides; row; level++) {
		uint64_t outer = row < level->count ? 0 : shunt_dev_divide(row, level->count);

		place += (int64_t)(row - outer * level->count) * level->stride;
		row = outer;
	}
	return place;
}

SHUNT_DEV_INLINE uint64_t shunt_dev_get(const char *from, uint32_t unit)
{
	if (unit == 8)
		return *(const uint64_t *)from;
	return unit == 4 ? *(const uint32_t *)from : (uint8_t)*from;
}

SHUNT_DEV_INLINE void shunt_dev_set(char *to, uint32_t unit, uint64_t value)
{
	if (unit == 8)
		*(uint64_t *)to = value;
	else if (unit == 4)
		*(uint32_t *)to = (uint32_t)value;
	else
		*to = (char)value;
}

SHUNT_DEV_INLINE char *shunt_dev_side(const struct shunt_dev_copy *copy, uint64_t at, bool is_flat)
{
	return is_flat ? copy->flat + at :
			 copy->buffer + shunt_dev_place(copy->layout, copy->offset + at);
}

SHUNT_DEV_SLOW void shunt_dev_copy_strided(uint32_t rank, uint32_t size,
					   const struct shunt_dev_copy *copy)
{
	uint64_t skew = (uintptr_t)copy->buffer | (uintptr_t)copy->flat | copy->offset |
			copy->length | copy->layout->block;
	uint32_t unit, step;

	for (int i = 0; i < SHUNT_MAX_STRIDES; i++)
		skew |= copy->layout->strides[i].stride;
	unit = skew % 4 ? 1 : skew % 8 ? 4 : 8;
	step = size * unit;
	for (uint64_t at = rank * unit; at < copy->length; at += 4 * step) {
		const char *from[4];
		uint64_t values[4];

		for (uint32_t i = 0; i < 4; i++)
			from[i] = shunt_dev_side(copy,
						 at + i * step < copy->length ? at + i * step : at,
						 copy->unpacks);
		for (uint32_t i = 0; i < 4; i++)
			values[i] = shunt_dev_get(from[i], unit);
		for (uint32_t i = 0; i < 4; i++)
			if (at + i * step < copy->length)
				shunt_dev_set(shunt_dev_side(copy, at + i * step, !copy->unpacks),
					      unit, values[i]);
	}
}

/* All of the group pass the same copy, and have synced since its bytes were written. */
SHUNT_DEV_SLOW void shunt_dev_copy_bytes(enum shunt_scope scope, const struct shunt_dev_copy *copy)
{
	uint32_t rank = shunt_dev_group_rank(scope), size = shunt_dev_group_size(scope);
	char *there = copy->buffer + copy->offset;

	if (copy->layout)
		shunt_dev_copy_strided(rank, size, copy);
	else
		shunt_dev_copy_flat(rank, size, copy->unpacks ? there : copy->flat,
				    copy->unpacks ? copy->flat : there, copy->length);
	shunt_dev_group_sync(scope);
}

/* The same for a copy that only the leader knows. */
SHUNT_DEV_INLINE void shunt_dev_copy_for_leader(enum shunt_scope scope, struct shunt_dev_copy *copy)
{
	copy->length = shunt_dev_group_share(scope, copy->length);
	if (!copy->length)
		return;
	copy->buffer = (char *)shunt_dev_group_share(scope, (uintptr_t)copy->buffer);
	copy->layout = (const struct shunt_dev_layout *)shunt_dev_group_share(
		scope, (uintptr_t)copy->layout);
	copy->flat = (char *)shunt_dev_group_share(scope, (uintptr_t)copy->flat);
	copy->offset = shunt_dev_group_share(scope, copy->offset);
	copy->unpacks = shunt_dev_group_share(scope, copy->unpacks);
	shunt_dev_copy_bytes(scope, copy);
}

SHUNT_DEV_INLINE void shunt_dev_copy_nothing(struct shunt_dev_copy *copy)
{
	const struct shunt_dev_copy nothing = { NULL, NULL, NULL, 0, 0, false };

	*copy = nothing;
}

/* Out of a send's buffer, or into a receive's. */
SHUNT_DEV_INLINE void shunt_dev_copy_of(const struct shunt_kernel_transfer *transfer, char *flat,
					uint64_t offset, uint64_t length,
					struct shunt_dev_copy *copy)
{
	copy->buffer = transfer->buffer;
	copy->layout = transfer->flags & SHUNT_DEV_STRIDED ? &transfer->layout : NULL;
	copy->flat = flat;
	copy->offset = offset;
	copy->length = length;
	copy->unpacks = !(transfer->flags & SHUNT_DEV_SEND);
}

/* A part of a staged transfer, to or from its place in the staging memory. */
SHUNT_DEV_INLINE void shunt_dev_stage(enum shunt_scope scope,
				      const struct shunt_kernel_transfer *transfer, uint64_t offset,
				      uint64_t length)
{
	struct shunt_dev_copy copy;

	shunt_dev_copy_of(transfer, transfer->staging + offset, offset, length, &copy);
	shunt_dev_copy_bytes(scope, &copy);
}

/* Up to 8 of the bytes from `at` on, of a short message. */
SHUNT_DEV_INLINE uint64_t shunt_dev_gather(const char *from, uint32_t at, uint32_t length)
{
	uint64_t word = 0;

	if (at + 8 <= length && !((uintptr_t)from % 8))
		return *(const uint64_t *)(from + at);
	for (uint32_t i = 0; i < 8 && at + i < length; i++)
		word |= (uint64_t)(uint8_t)from[at + i] << 8 * i;
	return word;
}

SHUNT_DEV_INLINE void shunt_dev_scatter(char *to, uint32_t at, uint32_t length, uint64_t word)
{
	if (at + 8 <= length && !((uintptr_t)to % 8)) {
		*(uint64_t *)(to + at) = word;
		return;
	}
	for (uint32_t i = 0; i < 8 && at + i < length; i++)
		to[at + i] = (char)(word >> 8 * i);
}

#endif
