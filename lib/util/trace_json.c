// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Events as lines of the Trace Event Format. printf() would take most of the writer's time. */
#include "util/trace_json.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "util/settings.h"

#define put(at, literal) ((char *)mempcpy(at, literal, sizeof(literal) - 1))

static char *put_unsigned(char *at, uint64_t value)
{
	char digits[40], *first = digits + 20;

	for (; value >= 100; value /= 100) {
		unsigned int pair = value % 100;

		*--first = '0' + pair % 10;
		*--first = '0' + pair / 10;
	}
	if (value >= 10)
		*--first = '0' + value % 10;
	*--first = '0' + (value >= 10 ? value / 10 : value);
	/* A fixed length is the quicker copy, and the buffer has room to spare. */
	memcpy(at, first, 20);
	return at + (digits + 20 - first);
}

static char *put_signed(char *at, uint64_t value)
{
	return (int64_t)value < 0 ? put_unsigned(put(at, "-"), -value) : put_unsigned(at, value);
}

static char *put_hex(char *at, uint64_t value)
{
	at = put(at, "\"0x");
	for (int shift = (63 - __builtin_clzll(value | 1)) & ~3; shift >= 0; shift -= 4)
		*at++ = "0123456789abcdef"[value >> shift & 15];
	return put(at, "\"");
}

/* Names come from the system and from peers, so all but printable ASCII is replaced. */
static char *put_string(char *at, const char *text)
{
	*at++ = '"';
	for (int i = 0; text[i] && i < TRACE_MAX_TEXT_BYTES; i++) {
		if (text[i] == '"' || text[i] == '\\')
			*at++ = '\\';
		*at++ = text[i] >= ' ' && text[i] <= '~' ? text[i] : '?';
	}
	return put(at, "\"");
}

static char *put_ids(char *at, uint32_t process, uint32_t thread)
{
	at = put_unsigned(put(at, ",\"pid\":"), process);
	return put_unsigned(put(at, ",\"tid\":"), process + thread);
}

uint32_t trace_json_process_id(void)
{
	static uint64_t salt;
	struct timespec now;

	if (!salt) {
		clock_gettime(CLOCK_REALTIME, &now);
		salt = (uint64_t)now.tv_sec << 32 | now.tv_nsec;
	}
	/* 30 bits, which leaves room for the threads that are numbered after it. */
	return ((salt + ((uint64_t)getpid() << 32)) * 0x9e3779b97f4a7c15ull >> 34) + 1;
}

/* -1 if no launcher has told it. */
static long find_rank(void)
{
	static const char *const names[] = { "RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const char *text = setting_text(names[i]);

		if (text && *text >= '0' && *text <= '9')
			return strtol(text, NULL, 10);
	}
	return -1;
}

static char *put_name(char *at, const char *what, uint32_t process, uint32_t thread,
		      const char *name)
{
	at = put_string(put(at, ",{\"name\":"), what);
	at = put_ids(put(at, ",\"ph\":\"M\""), process, thread);
	return put(put_string(put(at, ",\"args\":{\"name\":"), name), "}}\n");
}

char *trace_json_process(char *at, uint32_t process, int job_rank)
{
	char host[HOST_NAME_MAX + 1] = "", name[256];
	long rank = job_rank < 0 ? find_rank() : job_rank;
	int used = rank < 0 ? 0 : snprintf(name, sizeof(name), "rank %ld: ", rank);

	gethostname(host, sizeof(host) - 1);
	snprintf(name + used, sizeof(name) - used, "%.64s (process %d on %s)",
		 program_invocation_short_name, getpid(), host);
	return put_name(at, "process_name", process, 0, name);
}

char *trace_json_thread(char *at, uint32_t process, const struct trace_thread *thread)
{
	char name[64];

	snprintf(name, sizeof(name), "%s (thread %d)", thread->name, thread->tid);
	return put_name(at, "thread_name", process, thread->number, name);
}

static const char *as_constant(const uint64_t *value)
{
	return *(const char *const *)value;
}

/* The name, and the id if there is one. */
static char *put_title(char *at, const struct trace_event *event)
{
	const struct trace_type *type = event->type;
	const uint64_t *number = NULL, *id = NULL;
	const char *name = type->name;

	for (int i = 0; i < TRACE_MAX_ARGS && type->args[i].format; i++) {
		if (type->args[i].format == TRACE_TITLE)
			name = as_constant(&event->args[i]);
		else if (type->args[i].format == TRACE_TITLE_NUMBER)
			number = &event->args[i];
		else if (type->args[i].format == TRACE_ID)
			id = &event->args[i];
	}
	at = stpcpy(put(at, ",{\"name\":\""), name);
	if (number)
		at = put_signed(put(at, " "), *number);
	at = put(at, "\"");
	if (id)
		at = put(put_hex(put(at, ",\"cat\":\"shunt\",\"id2\":{\"local\":"), *id), "}");
	return at;
}

static char *put_value(char *at, enum trace_format format, const uint64_t *value)
{
	switch (format) {
	case TRACE_UNSIGNED:
		return put_unsigned(at, *value);
	case TRACE_HEX:
		return put_hex(at, *value);
	case TRACE_CONSTANT:
		return put_string(at, as_constant(value));
	case TRACE_TEXT:
		return put_string(at, (const char *)value);
	default:
		return put_signed(at, *value);
	}
}

static char *put_args(char *at, const struct trace_event *event)
{
	const struct trace_arg *args = event->type->args;

	at = put(at, ",\"args\":{");
	for (int i = 0; i < TRACE_MAX_ARGS && args[i].format; i++) {
		if (!args[i].name)
			continue;
		if (at[-1] != '{')
			*at++ = ',';
		at = put(stpcpy(put(at, "\""), args[i].name), "\":");
		at = put_value(at, args[i].format, &event->args[i]);
	}
	return put(at, "}");
}

char *trace_json_event(char *at, uint32_t process, const struct trace_thread *thread,
		       const struct trace_event *event, uint64_t ns)
{
	char *point;

	at = put(put_title(at, event), ",\"ph\":\"");
	*at++ = event->type->phase;
	/* Microseconds. The 1 that keeps the fraction's zeros becomes its point. */
	point = put_unsigned(put(at, "\",\"ts\":"), ns / 1000);
	at = put_unsigned(point, 1000 + ns % 1000);
	*point = '.';
	at = put_ids(at, process, thread->number);
	return put(put_args(at, event), "}\n");
}
