// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* As much of a set of ranks as an error has room to name. */
#include "job/rank_set.h"

#include <stdio.h>

static uint32_t nr_named(const struct rank_set *set)
{
	return min_u64(set->count, RANK_SET_NAMED);
}

void rank_set_add(struct rank_set *set, uint32_t rank)
{
	uint32_t at = nr_named(set);

	for (; at && set->lowest[at - 1] > rank; at--)
		if (at < RANK_SET_NAMED)
			set->lowest[at] = set->lowest[at - 1];
	if (at < RANK_SET_NAMED)
		set->lowest[at] = rank;
	set->count++;
}

void rank_set_merge(struct rank_set *set, const struct rank_set *other)
{
	for (uint32_t i = 0; i < nr_named(other); i++)
		rank_set_add(set, other->lowest[i]);
	set->count += other->count - nr_named(other);
}

const char *rank_set_format(const struct rank_set *set, char text[RANK_SET_TEXT_BYTES])
{
	int length = sprintf(text, "rank%s", set->count == 1 ? "" : "s");

	for (uint32_t i = 0; i < nr_named(set); i++) {
		const char *joint = i + 1 == set->count ? " and" : ",";

		length += sprintf(text + length, "%s %u", i ? joint : "", set->lowest[i]);
	}
	if (set->count > RANK_SET_NAMED)
		sprintf(text + length, " and %u more", set->count - RANK_SET_NAMED);
	return text;
}
