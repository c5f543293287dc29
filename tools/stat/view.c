// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What both ways of printing work out from the snapshots, and from /proc. */
#include "stat/view.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static const char *state_name(char letter)
{
	switch (letter) {
	case 'R':
		return "running";
	case 'S':
		return "sleeping";
	case 'D':
		return "blocked";
	case 'T':
		return "stopped";
	case 't':
		return "debugged";
	default:
		return "unknown";
	}
}

void view_describe_process(struct view *view)
{
	char path[64], line[128] = "", *first, *last;
	FILE *file;

	view->state = state_name(0);
	snprintf(path, sizeof(path), "/proc/%d/stat", view->pid);
	file = fopen(path, "re");
	if (!file)
		return;
	line[fread(line, 1, sizeof(line) - 1, file)] = 0;
	fclose(file);
	/* "PID (COMMAND) STATE", and the command may hold anything. */
	first = strchr(line, '(');
	last = strrchr(line, ')');
	if (!first || !last || last < first || !last[1])
		return;
	view->state = state_name(last[2]);
	snprintf(view->command, sizeof(view->command), "%.*s", (int)(last - first - 1), first + 1);
	for (char *letter = view->command; *letter; letter++)
		if (iscntrl((unsigned char)*letter))
			*letter = '?';
}

struct rates view_rates(const struct view *view, const struct shunt_stat_traffic *traffic,
			size_t *cursor)
{
	struct shunt_stat_traffic earlier = { .size = sizeof(earlier) };
	uint64_t count = traffic->count, bytes = traffic->bytes;

	if (!view->before)
		return (struct rates){ 0 };
	for (size_t i = *cursor;
	     !shunt_snapshot_traffic(view->before, i, &earlier) && earlier.peer <= traffic->peer;
	     i++) {
		if (earlier.peer < traffic->peer) {
			*cursor = i + 1;
		} else if (earlier.protocol == traffic->protocol &&
			   !strcmp(earlier.kind, traffic->kind)) {
			count -= earlier.count;
			bytes -= earlier.bytes;
		}
	}
	return (struct rates){ count / view->seconds, bytes / view->seconds };
}

const char *peer_state(const struct shunt_stat_peer *peer)
{
	switch (peer->status) {
	case 0:
		return "up";
	case -EINPROGRESS:
		return "connecting";
	case -ENOTCONN:
	case -ECANCELED:
		return "closed";
	default:
		return "failed";
	}
}

const char *rail_state(const struct shunt_rail *rail)
{
	switch (rail->state) {
	case SHUNT_RAIL_CONNECTING:
		return "connecting";
	case SHUNT_RAIL_ACTIVE:
		return "active";
	case SHUNT_RAIL_STANDBY:
		return "standby";
	default:
		return "down";
	}
}
