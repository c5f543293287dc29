// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The caller's choices: environment variables and size-tagged structs. */
#include "util/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util/log.h"

/* Beyond this a size field is more likely to be uninitialised than new. */

const char *setting_text(const char *name)
{
	const char *text = secure_getenv(name);

	return text && *text ? text : NULL;
}

const char *setting_or_field(const char *name, const char *field)
{
	return field ?: setting_text(name) ?: "";
}

int setting_choice(const char *name, const char *const *choices, int fallback)
{
	const char *text = setting_text(name);
	char listed[128] = "";

	if (!text)
		return fallback;
	for (int i = 0; choices[i]; i++) {
		size_t used = strlen(listed);

		if (!strcasecmp(text, choices[i]))
			return i;
		snprintf(listed + used, sizeof(listed) - used, "%s%s", i ? ", " : "", choices[i]);
	}
	return fail(-EINVAL, "%s is '%.64s'; use one of: %s", name, text, listed);
}

static const char *const switches[] = { "off", "on", "no", "yes", "false", "true", "0", "1", NULL };

int switch_value(const char *text)
{
	for (int i = 0; switches[i]; i++)
		if (!strcasecmp(text, switches[i]))
			return i % 2;
	return -1;
}

int setting_switch(const char *name, bool fallback)
{
	int choice = setting_choice(name, switches, fallback);

	return choice < 0 ? choice : choice % 2;
}

int setting_bytes(const char *name, uint64_t *bytes)
{
	static const char units[] = "KMG";
	const char *text = setting_text(name), *unit;
	unsigned long long value;
	int shift = 0;
	char *end;

	if (!text)
		return 0;
	errno = 0;
	value = strtoull(text, &end, 10);
	unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
	if (unit) {
		shift = 10 * (unit - units + 1);
		end++;
		if (!strcasecmp(end, "B") || !strcasecmp(end, "iB"))
			end += strlen(end);
	}
	if (!isdigit((unsigned char)*text) || *end || errno || value > UINT64_MAX >> shift)
		return fail(-EINVAL, "%s is '%.64s'; use a number of bytes such as 65536 or 64M",
			    name, text);
	*bytes = value << shift;
	return 0;
}
