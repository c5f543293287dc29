// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Derived datatypes, against what MPI_Pack() and MPI_Unpack() make of them. */
#include "mpix/rank.h"

/* Types reach less than half of this to either side of their origin. */
#define SPAN ((int)(64 * TEST_KIB))
#define ORIGIN (SPAN / 2)

static void read_back(const struct buffer *buffer, char *bytes)
{
	if (kind_on_gpu(buffer->kind))
		require(!cu.cuMemcpy((uintptr_t)bytes, (uintptr_t)buffer->at, SPAN));
	else
		memcpy(bytes, buffer->at, SPAN);
}

static void exchange(const void *out, int out_count, MPI_Datatype out_type, void *in, int in_count,
		     MPI_Datatype in_type, MPI_Status *status)
{
	MPIX_Request requests[2];

	require(!MPIX_Isend_enqueue(out, out_count, out_type, next, 5, MPI_COMM_WORLD, &requests[0],
				    ON_STREAM));
	require(!MPIX_Irecv_enqueue(in, in_count, in_type, previous, 5, MPI_COMM_WORLD,
				    &requests[1], ON_STREAM));
	require(!MPIX_Wait_enqueue(&requests[1], status, ON_STREAM));
	require(!MPIX_Wait_enqueue(&requests[0], MPI_STATUS_IGNORE, ON_STREAM));
	synchronise();
}

/* Packs into plain bytes, and unpacks from them, so that an error in both cannot cancel out. */
static void check_type(const char *name, int count, MPI_Datatype type)
{
	static char source[SPAN], packed[SPAN], expected[SPAN], found[SPAN];
	static int turn;
	const struct buffer *out = &outs[turn % KINDS], *in = &ins[turn++ % KINDS];
	int bytes = 0, position = 0, received;
	MPI_Status status;

	describe("%s, in memory of kind %d", name, out->kind);
	MPI_Type_commit(&type);
	pattern_fill(source, SPAN, previous);
	MPI_Pack(source + ORIGIN, count, type, packed, SPAN, &bytes, MPI_COMM_WORLD);
	buffer_fill(out, 0, SPAN, rank);
	exchange(out->at + ORIGIN, count, type, in->at, SPAN, MPI_PACKED, &status);
	read_back(in, found);
	require(status_is(&status, previous, 5, MPI_SUCCESS, bytes) &&
		!memcmp(found, packed, bytes));

	pattern_fill(expected, SPAN, 99);
	/* MPICH divides by the size. */
	if (bytes)
		MPI_Unpack(source, SPAN, &position, expected + ORIGIN, count, type, MPI_COMM_WORLD);
	buffer_fill(in, 0, SPAN, 99);
	exchange(out->at, bytes, MPI_PACKED, in->at + ORIGIN, count, type, &status);
	read_back(in, found);
	MPI_Get_count(&status, type, &received);
	require(received == (bytes ? count : 0) && !memcmp(found, expected, SPAN));
	MPI_Type_free(&type);
}

/* `call` makes `type`. */
#define CHECK_TYPE(count, call) check_type(#call, count, ((call), type))

static void vectors_and_subarrays(void)
{
	const int sizes[] = { 9, 10, 11 }, starts[] = { 1, 2, 3 };
	MPI_Datatype type, column, narrow;

	CHECK_TYPE(3, MPI_Type_contiguous(5, MPI_DOUBLE, &type));
	CHECK_TYPE(2, MPI_Type_vector(7, 3, 5, MPI_INT, &type));
	CHECK_TYPE(1, MPI_Type_vector(9, 1, -4, MPI_DOUBLE, &type));
	CHECK_TYPE(2, MPI_Type_create_hvector(600, 9, 17, MPI_CHAR, &type));
	CHECK_TYPE(2, MPI_Type_vector(0, 3, 5, MPI_INT, &type));
	CHECK_TYPE(2, MPI_Type_create_subarray(3, sizes, (int[]){ 4, 5, 6 }, starts, MPI_ORDER_C,
					       MPI_FLOAT, &type));
	CHECK_TYPE(1, MPI_Type_create_subarray(3, sizes, (int[]){ 1, 8, 7 }, starts,
					       MPI_ORDER_FORTRAN, MPI_DOUBLE, &type));
	CHECK_TYPE(4, MPI_Type_dup(MPI_DOUBLE_INT, &type));

	MPI_Type_vector(6, 1, 8, MPI_INT, &column);
	MPI_Type_create_resized(column, 0, sizeof(int), &narrow);
	CHECK_TYPE(8, MPI_Type_dup(narrow, &type));
	CHECK_TYPE(2, MPI_Type_vector(3, 2, 5, column, &type));
	MPI_Type_free(&narrow);
	MPI_Type_free(&column);
}

static void regular_lists(void)
{
	const MPI_Datatype members[] = { MPI_INT, MPI_FLOAT, MPI_DOUBLE };
	MPI_Datatype type;

	CHECK_TYPE(2, MPI_Type_indexed(4, (int[]){ 2, 0, 2, 2 }, (int[]){ 3, 50, 8, 13 }, MPI_INT,
				       &type));
	CHECK_TYPE(1, MPI_Type_create_indexed_block(6, 1, (int[]){ 0, 2, 4, 11, 13, 15 }, MPI_SHORT,
						    &type));
	CHECK_TYPE(1, MPI_Type_create_hindexed(3, (int[]){ 1, 1, 2 }, (MPI_Aint[]){ 40, 44, -16 },
					       MPI_INT, &type));
	CHECK_TYPE(3, MPI_Type_create_hindexed_block(2, 3, (MPI_Aint[]){ 8, 40 }, MPI_INT, &type));
	CHECK_TYPE(5, MPI_Type_create_struct(3, (int[]){ 1, 1, 2 }, (MPI_Aint[]){ 8, 12, 16 },
					     members, &type));
}

static void absolute_addresses_and_short_messages(void)
{
	MPI_Aint address;
	MPI_Datatype spaced, absolute;
	MPI_Status status;

	for (int i = 0; i < 8; i++) {
		out_ints[i] = 10 * rank + i;
		in_ints[i] = -1;
	}
	MPI_Get_address(out_ints + 2, &address);
	MPI_Type_create_hindexed_block(1, 3, &address, MPI_INT, &absolute);
	MPI_Type_vector(4, 1, 2, MPI_INT, &spaced);
	MPI_Type_commit(&absolute);
	MPI_Type_commit(&spaced);
	exchange(MPI_BOTTOM, 1, absolute, in_ints, 1, spaced, &status);
	require(status_is(&status, previous, 5, MPI_SUCCESS, 3 * sizeof(int)));
	for (int i = 0; i < 8; i++)
		require(in_ints[i] == (i % 2 || i > 4 ? -1 : 10 * previous + 2 + i / 2));
	MPI_Type_free(&absolute);
	MPI_Type_free(&spaced);
}

static void refuse_type(MPI_Datatype type, const char *words)
{
	MPIX_Request request;

	MPI_Type_commit(&type);
	require_refusal(
		MPIX_Isend_enqueue(out_ints, 1, type, next, 5, MPI_COMM_WORLD, &request, ON_STREAM),
		MPI_ERR_TYPE, words);
	MPI_Type_free(&type);
}

static void irregular_types_are_refused(void)
{
	const int sizes[] = { 3, 3, 3, 3, 3, 3 }, counts[] = { 2, 2, 2, 2, 2, 2 }, starts[6] = {};
	MPI_Datatype type;

	MPI_Type_create_indexed_block(3, 1, (int[]){ 0, 2, 5 }, MPI_INT, &type);
	refuse_type(type, "unevenly spaced");
	MPI_Type_indexed(2, (int[]){ 1, 2 }, (int[]){ 0, 4 }, MPI_INT, &type);
	refuse_type(type, "different lengths");
	MPI_Type_dup(MPI_SHORT_INT, &type);
	refuse_type(type, "different lengths");
	MPI_Type_create_subarray(6, sizes, counts, starts, MPI_ORDER_C, MPI_INT, &type);
	refuse_type(type, "levels of strides");
#if MPI_VERSION >= 4
	MPI_Type_vector_c(2, 1, 2, MPI_INT, &type);
	refuse_type(type, "MPI_Count");
#endif
}

const struct test_case datatype_cases[] = { CASE(vectors_and_subarrays),
					    CASE(regular_lists),
					    CASE(absolute_addresses_and_short_messages),
					    CASE(irregular_types_are_refused),
					    {} };
