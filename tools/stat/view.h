/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Two snapshots of a process, a moment apart, and the two ways to print them. */
#ifndef STAT_VIEW_H
#define STAT_VIEW_H

#include <shunt/stat.h>
#include <stdbool.h>

struct view {
	int pid;
	char command[32];
	/* "running", "sleeping", "stopped" and so on. */
	const char *state;
	/* `before` is NULL if no rates are wanted. */
	struct shunt_snapshot *before, *now;
	double seconds;
};

struct rates {
	double per_s, bytes_per_s;
};

/* Sets `command` and `state`. */
void view_describe_process(struct view *view);

/* Call it for each traffic record in turn. `*cursor` starts at 0. */
struct rates view_rates(const struct view *view, const struct shunt_stat_traffic *traffic,
			size_t *cursor);

const char *peer_state(const struct shunt_stat_peer *peer);
const char *rail_state(const struct shunt_rail *rail);

/* Runs the body with each record of a kind (worker, peer...), and its index `i`. */
#define for_each_record(kind, record, snapshot) \
	for (size_t i = 0;                      \
	     (record).size = sizeof(record), !shunt_snapshot_##kind(snapshot, i, &(record)); i++)

void print_text(const struct view *view);
void print_json(const struct view *view);

#endif
