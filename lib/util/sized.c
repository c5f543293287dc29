// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "util/sized.h"

#include <string.h>

#include "util/log.h"

#define SIZED_MAX 4096

static int their_size(const void *theirs, struct sized_type type)
{
	uint32_t claimed = *(const uint32_t *)theirs ?: type.first_size;

	if (claimed < type.first_size || claimed > SIZED_MAX)
		return fail(-EINVAL, "the size field of struct %s is %u; set it to sizeof, %u",
			    type.name, claimed, type.size);
	return claimed;
}

int sized_read_as(void *ours, const void *theirs, struct sized_type type)
{
	int claimed;

	memset(ours, 0, type.size);
	if (!theirs)
		return 0;
	claimed = their_size(theirs, type);
	if (claimed < 0)
		return claimed;
	for (int i = type.size; i < claimed; i++)
		if (((const uint8_t *)theirs)[i])
			return fail(-E2BIG,
				    "struct %s sets byte %d, but Shunt %s knows only its first %u",
				    type.name, i, shunt_version(), type.size);
	memcpy(ours, theirs, min_u64(claimed, type.size));
	return 0;
}

int sized_write_as(void *theirs, const void *ours, struct sized_type type)
{
	const size_t tag = sizeof(uint32_t);
	size_t common;
	int claimed;

	if (!theirs)
		return fail(-EINVAL, "the struct %s to fill is NULL", type.name);
	claimed = their_size(theirs, type);
	if (claimed < 0)
		return claimed;
	common = min_u64(claimed, type.size);
	memcpy((char *)theirs + tag, (const char *)ours + tag, common - tag);
	memset((char *)theirs + common, 0, claimed - common);
	return 0;
}
