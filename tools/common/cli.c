// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the tools' command lines share: exit codes, complaints, sizes and JSON strings. */
#include "common/cli.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *const units[] = { "B", "KiB", "MiB", "GiB" };

void complain(const char *format, ...)
{
	char message[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
}

void usage_error(const char *format, ...)
{
	char message[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	complain("%s\nSee '%s --help'.", message, program_invocation_short_name);
	exit(EXIT_USAGE);
}

void option_error(int code, char **argv)
{
	const char *word = argv[optind - 1];

	if (code == ':')
		usage_error("%s needs a value", word);
	/* Inside a cluster such as -xy, `word` may be the previous argument. */
	if (optopt > 0 && optopt < 128)
		usage_error("unknown option -%c", optopt);
	if (optopt)
		usage_error("%.*s takes no value", (int)strcspn(word, "="), word);
	usage_error("unknown option %s", word);
}

int finish_output(int status)
{
	if (!fflush(stdout) && !ferror(stdout))
		return status;
	complain("cannot write the output: %s", strerror(errno));
	return EXIT_FAILURE;
}

/* Returns what follows the digits, or NULL. */
static const char *parse_digits(const char *text, uint64_t *number)
{
	char *end;

	if (*text < '0' || *text > '9')
		return NULL;
	errno = 0;
	*number = strtoull(text, &end, 10);
	return errno ? NULL : end;
}

bool parse_number(const char *text, uint64_t *number)
{
	const char *rest = parse_digits(text, number);

	return rest && !*rest;
}

bool parse_bytes(const char *text, uint64_t *bytes)
{
	const char *suffix = parse_digits(text, bytes);

	if (!suffix || !*suffix)
		return suffix;
	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		const char *rest = suffix + 1;

		if (strncasecmp(suffix, units[i], 1) != 0)
			continue;
		if (*rest && (!i || (strcasecmp(rest, "B") != 0 && strcasecmp(rest, "iB") != 0)))
			return false;
		return !__builtin_mul_overflow(*bytes, 1ull << 10 * i, bytes);
	}
	return false;
}

struct bytes_text format_bytes(uint64_t bytes)
{
	struct bytes_text result;
	size_t unit = 0;

	for (; bytes && bytes % 1024 == 0 && unit + 1 < ARRAY_SIZE(units); unit++)
		bytes /= 1024;
	snprintf(result.text, sizeof(result.text), "%" PRIu64 " %s", bytes, units[unit]);
	return result;
}

/* The length of the character at `bytes`, or 0 if it is not valid UTF-8. */
static int character_length(const unsigned char *bytes)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	int length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
	uint32_t code = bytes[0] & (0x7f >> length);

	if (bytes[0] < 0x80)
		return 1;
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return 0;
	for (int i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	return length;
}

static void json_string(const char *text)
{
	const unsigned char *at = (const unsigned char *)text;

	putchar('"');
	while (*at) {
		int length = character_length(at);

		if (!length)
			fputs("\\ufffd", stdout);
		else if (*at == '"' || *at == '\\')
			printf("\\%c", *at);
		else if (*at < ' ')
			printf("\\u%04x", *at);
		else
			fwrite(at, 1, length, stdout);
		at += length ? length : 1;
	}
	putchar('"');
}

void json_member(const char *before, const char *key, const char *text)
{
	printf("%s\"%s\":", before, key);
	json_string(text);
}
