/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the tools' command lines share: exit codes, complaints, sizes and JSON strings. */
#ifndef TOOLS_CLI_H
#define TOOLS_CLI_H

#include <stdbool.h>
#include <stdint.h>

#define EXIT_USAGE 2

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* Prints "TOOL: message" on stderr. */
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Complains, points to --help, and exits with EXIT_USAGE. */
void usage_error(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* For the '?' or ':' of getopt_long(), whose option string must begin with ':'. */
void option_error(int code, char **argv) __attribute__((noreturn));

/* Returns `status`, or complains and returns EXIT_FAILURE if stdout could not be written. */
int finish_output(int status);

/* A decimal number and nothing else. */
bool parse_number(const char *text, uint64_t *number);

/* Likewise, but K, M or G may follow, and then B or iB: all are powers of 1024. */
bool parse_bytes(const char *text, uint64_t *bytes);

struct bytes_text {
	char text[32];
};

/* In the largest unit that divides it: "8 B", "64 KiB". */
struct bytes_text format_bytes(uint64_t bytes);

/* Prints `before`, then "key":"text". A byte that is not part of valid UTF-8 becomes U+FFFD. */
void json_member(const char *before, const char *key, const char *text);

#endif
