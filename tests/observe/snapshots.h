/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Taking snapshots, and finding records in them. All of it works in child processes too. */
#ifndef TESTS_OBSERVE_SNAPSHOTS_H
#define TESTS_OBSERVE_SNAPSHOTS_H

#include <shunt/rma.h>
#include <shunt/stat.h>

#include "transport/fixture.h"

#define STAT "bin/shunt_stat"

/* Opens a window at b, and its key at a. */
struct shunt_remote *reach(struct pair *pair, void *memory, size_t length);

/* Replaces the snapshot that the rest read. */
void look_at(pid_t pid);
/* Looks until `holds`. */
void look_until(pid_t pid, bool (*holds)(void));
/* The result of looking, with nothing kept. */
int try_to_look(pid_t pid);

/* These require that there is such a record. */
struct shunt_stat_worker seen_worker(size_t index);
struct shunt_stat_peer seen_peer(size_t index);
struct shunt_stat_operation seen_operation(size_t index);
/* The oldest of its kind. */
struct shunt_stat_operation seen_operation_of(const char *kind);

/* Sums over all peers, or workers; all zero if there is none. */
struct shunt_stat_traffic seen_traffic(const char *kind, enum shunt_protocol protocol);
struct shunt_stat_fallback seen_fallback(const char *kind);

#define assert_contains(text, words) \
	assert_string_equal(strstr(text, words) ? (words) : (text), words)

#endif
