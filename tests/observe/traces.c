// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A folder for a test's traces, and a reader of them. */
#include "observe/traces.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#define TEMPLATE "/tmp/shunt-test-XXXXXX"

char trace_folder[sizeof(TEMPLATE)], trace_path[sizeof(TEMPLATE) + 16];

/* Each line ends in a zero, in place of its newline. */
static char *text, *text_end;

int trace_setup(void **state)
{
	memcpy(trace_folder, TEMPLATE, sizeof(TEMPLATE));
	require(mkdtemp(trace_folder));
	snprintf(trace_path, sizeof(trace_path), "%s/trace.json", trace_folder);
	return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

int trace_teardown(void **state)
{
	shunt_trace_close();
	unsetenv("SHUNT_TRACE");
	unsetenv("SHUNT_TRACE_BYTES");
	free(text);
	text = NULL;
	return nftw(trace_folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void read_trace(const char *path)
{
	FILE *file = fopen(path, "re");
	size_t room = 0;
	char *line;

	assert_present(file);
	free(text);
	text = NULL;
	assert_present(getdelim(&text, &room, 0, file) > 0);
	fclose(file);
	for (line = text; strcmp(line, "]\n") != 0; line[-1] = 0) {
		assert_result(*line, line == text ? '[' : ',');
		line = (char *)json_line(line + 1);
	}
	text_end = line;
}

const char *next_event(const char *after, const char *name, char phase, const char *words)
{
	char start[64], kind[16];
	size_t length = snprintf(start, sizeof(start), "{\"name\":\"%s\",", name);

	snprintf(kind, sizeof(kind), "\"ph\":\"%c\"", phase);
	for (const char *at = after ? strchr(after, 0) + 2 : text + 1; at < text_end;
	     at = strchr(at, 0) + 2)
		if (!strncmp(at, start, length) && strstr(at, kind) && strstr(at, words))
			return at;
	return NULL;
}

const char *find_event(const char *name, char phase, const char *words)
{
	const char *event = next_event(NULL, name, phase, words);

	if (!event)
		print_error("the trace has no \"%s\" of phase %c with %s\n", name, phase, words);
	assert_present(event);
	return event;
}

size_t count_events(const char *name, char phase, const char *words)
{
	size_t count = 0;

	for (const char *at = NULL; (at = next_event(at, name, phase, words));)
		count++;
	return count;
}
