// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Enough of a strict JSON reader to check the tools' output, which has no white space. */
#include "tools/json.h"

#include <stdio.h>

#include "support/unit.h"

#define DIGITS "0123456789"
#define MAX_DEPTH 16

/* Each skip_ function returns what follows its part, or NULL if that is malformed. */

static const char *skip_string(const char *at)
{
	if (*at++ != '"')
		return NULL;
	for (; *at != '"'; at++) {
		if ((unsigned char)*at < ' ')
			return NULL;
		if (*at != '\\')
			continue;
		at++;
		if (*at == 'u' ? strspn(at + 1, DIGITS "abcdef") < 4 :
				 !*at || !strchr("\"\\/bfnrt", *at))
			return NULL;
	}
	return at + 1;
}

static const char *skip_digits(const char *at)
{
	return strspn(at, DIGITS) ? at + strspn(at, DIGITS) : NULL;
}

static const char *skip_scalar(const char *at)
{
	if (*at == '"')
		return skip_string(at);
	if (!strncmp(at, "true", 4) || !strncmp(at, "null", 4))
		return at + 4;
	if (!strncmp(at, "false", 5))
		return at + 5;
	at += *at == '-';
	at = *at == '0' ? at + 1 : skip_digits(at);
	return at && *at == '.' ? skip_digits(at + 1) : at;
}

static const char *skip_key(const char *at)
{
	at = skip_string(at);
	return at && *at == ':' ? at + 1 : NULL;
}

static const char *skip_value(const char *at)
{
	char closers[MAX_DEPTH];
	int depth = 0;

	for (;;) {
		if (depth && closers[depth - 1] == '}')
			at = skip_key(at);
		if (!at || depth == MAX_DEPTH)
			return NULL;
		if (*at == '{' || *at == '[') {
			closers[depth++] = *at++ == '{' ? '}' : ']';
			if (*at != closers[depth - 1])
				continue;
		} else {
			at = skip_scalar(at);
		}
		for (; at && depth && *at == closers[depth - 1]; depth--)
			at++;
		if (!at || !depth)
			return at;
		if (*at++ != ',')
			return NULL;
	}
}

static void __attribute__((noreturn)) reject(const char *what, const char *detail, const char *text)
{
	fprintf(stderr, "%s%s in: %s\n", what, detail, text);
	fail();
	abort();
}

const char *json_line(const char *text)
{
	const char *end = skip_value(text);

	if (!end || *end != '\n')
		reject("no line of JSON", "", text);
	return end + 1;
}

const char *json_value(const char *object, const char *key)
{
	size_t length = strlen(key);

	for (const char *at = object; at && *at == (at == object ? '{' : ',');) {
		const char *name = at + 2, *value = skip_key(at + 1);

		if (value && !strncmp(name, key, length) && name[length] == '"')
			return value;
		at = value ? skip_value(value) : NULL;
	}
	reject("no member ", key, object);
}

double json_number(const char *object, const char *key)
{
	const char *value = json_value(object, key);

	if (!skip_digits(value))
		reject("no number for ", key, object);
	return strtod(value, NULL);
}

void assert_json(const char *object, const char *key, const char *expected)
{
	const char *value = json_value(object, key);
	size_t length = strlen(expected);

	if (strncmp(value, expected, length) != 0 || skip_value(value) != value + length)
		reject("a member is not ", expected, object);
}
