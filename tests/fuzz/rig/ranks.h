/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Ranks of a job, as threads of the world. */
#ifndef TESTS_FUZZ_RANKS_H
#define TESTS_FUZZ_RANKS_H

#include <shunt/job.h>

#define MAX_RANKS 3

/* Runs `body` for each rank, and returns once all have. */
void ranks_run(int size, void (*body)(int rank));

/* For a job of those ranks. Each one's card is a record that a script can tamper with. */
struct shunt_job_attr ranks_allgather(int rank);

#endif
