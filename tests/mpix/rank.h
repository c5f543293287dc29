/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the cases of the MPI-ACX test share. Every rank runs each case, on a ring of all ranks. */
#ifndef TESTS_MPIX_RANK_H
#define TESTS_MPIX_RANK_H

#define MPIACX_WITHOUT_CUDA_HEADERS

#include <mpi-acx.h>
#include <string.h>

#include "gpu/driver.h"
#include "util/compiler.h"

#define BUFFER_BYTES (1200 * TEST_KIB)

/* The last two arguments of a call that enqueues. */
#define ON_STREAM MPIX_QUEUE_CUDA_STREAM, &stream

extern int rank, ranks, next, previous;
extern void *stream;

/* Device, pinned and pageable memory. */
#define KINDS 3
#define PINNED 1
extern struct buffer outs[KINDS], ins[KINDS];
/* The pinned ones again. */
extern int *out_ints, *in_ints;

/* What a failure adds to the name of its case. It also counts as progress. */
void describe(const char *format, ...) __attribute__((format(printf, 1, 2)));

void synchronise(void);
/* MPI_Barrier() may spin, which starves ranks that share a core. */
void rest_at_barrier(void);
/* Puts the graphs in a row, in an executable, and destroys them. */
void *instantiate(void **graphs, int count);
bool status_is(const MPI_Status *status, int source, int tag, int error, size_t bytes);

/* stderr is held back between these two. The second says whether it has had the words. */
void hush(void);
bool has_said(const char *words);
bool hushed_text_has(const char *words);

#define require_refusal(call, class, words)            \
	do {                                           \
		int returned = (hush(), (call));       \
		bool is_explained = has_said(words);   \
		require(returned == (class) && #call); \
		require(is_explained && (words));      \
	} while (0)

struct test_case {
	const char *name;
	void (*body)(void);
};

/* clang-format off */
#define CASE(body) { #body, body }
/* clang-format on */

/* Each ends with an empty entry. */
extern const struct test_case message_cases[], communicator_cases[], datatype_cases[],
	partition_cases[], prequest_cases[], refusal_cases[], plain_mpi_cases[], last_cases[];

/* These run outside MPIX_Init() and MPIX_Finalize(). */
void make_early_communicators(void);
void bad_starts_fail_on_every_rank(void);
void failures_that_nothing_asked_for_are_told_at_the_end(void);
void one_request_too_many_is_refused(void);
void mpi_carries_no_more_elements_than_an_int_counts(void);
void a_wait_that_times_out_names_the_setting(void);
void a_peer_needs_no_mpix_at_all(void);
void a_plain_peer_is_told_of_the_setting(void);

#endif
