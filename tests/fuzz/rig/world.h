/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The world in which the library is fuzzed. The build renames each of WORLD_CALLS to world_NAME,
 * in the library and in the targets, so that an input always takes the same course and takes no
 * time:
 *
 * - The clock moves only as it is read, and as threads sleep. The longer nothing is sent, the
 *   faster it goes, so a timeout of minutes passes in a few dozen naps.
 * - One thread runs at a time, until it would block.
 * - Random bytes come from a seed.
 * - A socket can reach only this process's own listeners, and names are never looked up. So no
 *   address in an input leads anywhere else.
 */
#ifndef TESTS_FUZZ_WORLD_H
#define TESTS_FUZZ_WORLD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Higher ones would be leaks. */
#define WORLD_MAX_FDS 512

/* world_time.c */

/* Before each input. */
void world_restart_time(void);
void world_pass_time(uint64_t ns);
/* Lets the other threads run, and some time pass. Fails an input that never stops napping. */
void world_nap(void);
/* Something has been sent, so time slows down again. */
void world_note_activity(void);
void world_forget_timer(int fd);
/* If set, it runs in each nap: for threads that are not the world's, as the CUDA double's. */
extern void (*world_await_outsiders)(void);

/* world_threads.c */

/* Runs each other thread until it would block. */
void world_take_turns(void);
unsigned int world_count_threads(void);

/* world_sockets.c */

/* Sends the end of a write that tampering has held back. */
void world_flush(void);
unsigned int world_count_descriptors(void);

/* world_memory.c */

void world_seed(uint64_t seed);
size_t world_mapped_bytes(void);
/* One of the mappings that peers share, by any number; NULL if there is none. */
char *world_shared_mapping(unsigned int number, size_t *length);

#endif
