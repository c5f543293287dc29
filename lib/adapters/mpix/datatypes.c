// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reduces a datatype to a block and a nest of strides, which the GPU can pack in the stream. */
#include <stdlib.h>
#include <string.h>

#include "acx.h"

/* How a datatype was made, as MPI_Type_get_contents() tells. */
struct recipe {
	int combiner, nr_types;
	int *ints;
	MPI_Aint *addresses;
	MPI_Datatype *types;
};

static int decode(MPI_Datatype datatype, struct layout *layout);

static int irregular(const char *why)
{
	return fail(MPI_ERR_TYPE, "the datatype %s; pack it with a kernel, and send that", why);
}

uint64_t layout_bytes(const struct layout *layout)
{
	uint64_t bytes = layout->block;

	for (int i = 0; i < layout->depth; i++)
		bytes *= layout->strides[i].count;
	return bytes;
}

static int repeat(struct layout *layout, uint64_t count, int64_t stride)
{
	struct shunt_stride *outer = layout->strides + (layout->depth ? layout->depth - 1 : 0);
	int64_t product;

	if (__builtin_mul_overflow(layout_bytes(layout), count, &product) ||
	    __builtin_mul_overflow(stride, count, &product))
		return fail(MPI_ERR_COUNT, "the message would span over 2^63 bytes");
	if (!count || !layout->block)
		*layout = (struct layout){ .element = layout->element };
	else if (count == 1)
		return MPI_SUCCESS;
	else if (!layout->depth && stride == (int64_t)layout->block)
		layout->block *= count;
	else if (layout->depth && stride == outer->stride * (int64_t)outer->count)
		outer->count *= count;
	else if (layout->depth < SHUNT_MAX_STRIDES)
		layout->strides[layout->depth++] = (struct shunt_stride){ count, stride };
	else
		return irregular("has more than four levels of strides, counting the call's own");
	return MPI_SUCCESS;
}

static int64_t extent_of(MPI_Datatype datatype)
{
	MPI_Count lower, extent = 0;

	MPI_Type_get_extent_x(datatype, &lower, &extent);
	return extent;
}

/* It recurses as deeply as the program has nested its types. */
/* NOLINTBEGIN(misc-no-recursion) */

int layout_of(MPI_Datatype datatype, MPI_Count count, struct layout *layout)
{
	int error = MPI_SUCCESS;

	*layout = (struct layout){ .element = MPI_PACKED };
	if (count)
		error = decode(datatype, layout);
	return error ? error : repeat(layout, count, extent_of(datatype));
}

static int decode_vector(const struct recipe *recipe, struct layout *layout)
{
	int error = layout_of(recipe->types[0], recipe->ints[1], layout);
	int64_t stride = recipe->combiner == MPI_COMBINER_HVECTOR ?
				 recipe->addresses[0] :
				 recipe->ints[2] * extent_of(recipe->types[0]);

	return error ? error : repeat(layout, recipe->ints[0], stride);
}

static int decode_subarray(const struct recipe *recipe, struct layout *layout)
{
	const int rank = recipe->ints[0], *sizes = recipe->ints + 1, *counts = sizes + rank;
	const int *starts = counts + rank, order = starts[rank];
	int64_t stride = extent_of(recipe->types[0]);
	int error = decode(recipe->types[0], layout);

	for (int i = 0; !error && i < rank; i++) {
		int axis = order == MPI_ORDER_C ? rank - 1 - i : i;

		layout->offset += starts[axis] * stride;
		error = repeat(layout, counts[axis], stride);
		stride *= sizes[axis];
	}
	return error;
}

/* One entry of an indexed type or a struct. */
static int decode_entry(const struct recipe *recipe, int index, struct layout *entry)
{
	const int kind = recipe->combiner, count = recipe->ints[0];
	bool has_one_length =
		kind == MPI_COMBINER_INDEXED_BLOCK || kind == MPI_COMBINER_HINDEXED_BLOCK;
	MPI_Datatype type = recipe->types[kind == MPI_COMBINER_STRUCT ? index : 0];
	int error = layout_of(type, recipe->ints[1 + (has_one_length ? 0 : index)], entry);

	if (kind == MPI_COMBINER_INDEXED || kind == MPI_COMBINER_INDEXED_BLOCK)
		entry->offset +=
			recipe->ints[1 + (has_one_length ? 1 : count) + index] * extent_of(type);
	else
		entry->offset += recipe->addresses[index];
	return error;
}

/* Repeats `layout` at each of the pieces' offsets, which it uses up. */
static int repeat_at(struct layout *layout, struct layout *pieces, size_t count)
{
	int error = MPI_SUCCESS;

	while (!error && count > 1) {
		int64_t stride = pieces[1].offset - pieces[0].offset;
		size_t run = 2;

		while (run < count && pieces[run].offset - pieces[run - 1].offset == stride)
			run++;
		for (size_t i = 0; i < count; i++) {
			if (count % run ||
			    (i % run && pieces[i].offset - pieces[i - 1].offset != stride))
				return irregular("has blocks that are unevenly spaced");
		}
		count /= run;
		for (size_t i = 0; i < count; i++)
			pieces[i].offset = pieces[i * run].offset;
		error = repeat(layout, run, stride);
	}
	return error;
}

static int join_pieces(struct layout *pieces, size_t count, struct layout *layout)
{
	*layout = pieces[0];
	for (size_t i = 1; i < count; i++) {
		if (pieces[i].block != layout->block ||
		    memcmp(pieces[i].strides, layout->strides, sizeof(layout->strides)) != 0)
			return irregular("has blocks of different lengths or shapes");
		if (pieces[i].element != layout->element)
			layout->element = MPI_PACKED;
	}
	return repeat_at(layout, pieces, count);
}

static int decode_list(const struct recipe *recipe, struct layout *layout)
{
	struct layout *pieces = calloc(recipe->ints[0], sizeof(*pieces));
	int error = pieces ? MPI_SUCCESS : fail(MPI_ERR_NO_MEM, "out of memory");
	size_t count = 0;

	for (int i = 0; !error && i < recipe->ints[0]; i++) {
		struct layout *entry = &pieces[count], *last = count ? entry - 1 : NULL;

		error = decode_entry(recipe, i, entry);
		if (last && entry->block && !last->depth && !entry->depth &&
		    entry->offset == last->offset + (int64_t)last->block) {
			last->block += entry->block;
			if (last->element != entry->element)
				last->element = MPI_PACKED;
		} else if (entry->block) {
			count++;
		}
	}
	if (!error)
		error = join_pieces(pieces, count, layout);
	free(pieces);
	return error;
}

static int follow(const struct recipe *recipe, struct layout *layout)
{
	switch (recipe->combiner) {
	case MPI_COMBINER_DUP:
	case MPI_COMBINER_RESIZED:
		return decode(recipe->types[0], layout);
	case MPI_COMBINER_CONTIGUOUS:
		return layout_of(recipe->types[0], recipe->ints[0], layout);
	case MPI_COMBINER_VECTOR:
	case MPI_COMBINER_HVECTOR:
		return decode_vector(recipe, layout);
	case MPI_COMBINER_SUBARRAY:
		return decode_subarray(recipe, layout);
	case MPI_COMBINER_INDEXED:
	case MPI_COMBINER_HINDEXED:
	case MPI_COMBINER_INDEXED_BLOCK:
	case MPI_COMBINER_HINDEXED_BLOCK:
	case MPI_COMBINER_STRUCT:
		return decode_list(recipe, layout);
	default:
		return irregular("is a distributed array, or has counts of type MPI_Count");
	}
}

/* Sets the combiner, which is MPI_UNDEFINED for a type that only the large-count calls explain. */
static void read_envelope(MPI_Datatype datatype, struct recipe *recipe, int *nr_ints,
			  int *nr_addresses)
{
#if MPI_VERSION >= 4
	MPI_Count ints, addresses, large_counts, types;

	MPI_Type_get_envelope_c(datatype, &ints, &addresses, &large_counts, &types,
				&recipe->combiner);
	if (large_counts) {
		recipe->combiner = MPI_UNDEFINED;
		return;
	}
#endif
	MPI_Type_get_envelope(datatype, nr_ints, nr_addresses, &recipe->nr_types,
			      &recipe->combiner);
}

static bool is_predefined(MPI_Datatype datatype)
{
	struct recipe recipe = {};
	int nr_ints, nr_addresses;

	read_envelope(datatype, &recipe, &nr_ints, &nr_addresses);
	return recipe.combiner == MPI_COMBINER_NAMED || recipe.combiner == MPI_COMBINER_F90_REAL ||
	       recipe.combiner == MPI_COMBINER_F90_COMPLEX ||
	       recipe.combiner == MPI_COMBINER_F90_INTEGER;
}

static int decode_derived(MPI_Datatype datatype, struct layout *layout)
{
	int nr_ints = 0, nr_addresses = 0, error;
	struct recipe recipe = {};

	read_envelope(datatype, &recipe, &nr_ints, &nr_addresses);
	if (recipe.combiner == MPI_UNDEFINED)
		return follow(&recipe, layout);
	recipe.ints = calloc(nr_ints + 1, sizeof(int));
	recipe.addresses = calloc(nr_addresses + 1, sizeof(MPI_Aint));
	recipe.types = calloc(recipe.nr_types + 1, sizeof(MPI_Datatype));
	if (recipe.ints && recipe.addresses && recipe.types) {
		MPI_Type_get_contents(datatype, nr_ints, nr_addresses, recipe.nr_types, recipe.ints,
				      recipe.addresses, recipe.types);
		error = follow(&recipe, layout);
		for (int i = 0; i < recipe.nr_types; i++)
			if (!is_predefined(recipe.types[i]))
				MPI_Type_free(&recipe.types[i]);
	} else {
		error = fail(MPI_ERR_NO_MEM, "out of memory");
	}
	free(recipe.ints);
	free(recipe.addresses);
	free(recipe.types);
	return error;
}

static int decode(MPI_Datatype datatype, struct layout *layout)
{
	MPI_Count size = 0, lower, span;

	MPI_Type_size_x(datatype, &size);
	*layout = (struct layout){ .element = MPI_PACKED };
	if (!size)
		return MPI_SUCCESS;
	if (!is_predefined(datatype))
		return decode_derived(datatype, layout);
	/* The pairs for MPI_MAXLOC have padding: within, or at the end. */
	MPI_Type_get_true_extent_x(datatype, &lower, &span);
	if (span != size)
		return irregular("has blocks of different lengths or shapes");
	layout->block = size;
	if (extent_of(datatype) == size)
		layout->element = datatype;
	return MPI_SUCCESS;
}

/* NOLINTEND(misc-no-recursion) */
