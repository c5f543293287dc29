// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reading a topology file as text, of a bounded size. */
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "topo/tree.h"

#define MAX_FILE_BYTES (16 * MIB)
#define FIRST_READ_BYTES (MAX_FILE_BYTES / 1024)

/* With room for a NUL. A pipe does not tell its size beforehand. */
static int read_all(FILE *file, char **bytes, size_t *length)
{
	for (size_t room = FIRST_READ_BYTES;; room *= 4) {
		char *grown = realloc(*bytes, room + 1);

		if (!grown)
			return fail(-ENOMEM, "there is no memory to read it");
		*bytes = grown;
		*length += fread(grown + *length, 1, room + 1 - *length, file);
		if (ferror(file))
			return fail_errno("it cannot be read");
		if (*length <= room)
			return 0;
		if (room == MAX_FILE_BYTES)
			return fail(-EFBIG, "it is larger than the limit of %llu MiB",
				    MAX_FILE_BYTES / MIB);
	}
}

static int read_bytes(const char *path, char **bytes, size_t *length)
{
	FILE *file = fopen(path, "re");
	int error;

	if (!file)
		return fail_errno("it cannot be opened");
	error = read_all(file, bytes, length);
	fclose(file);
	return error;
}

static int convert_utf16(char **text, size_t *length)
{
	size_t room = 2 * *length;
	char *converted = malloc(room + 1), *from = *text, *to = converted;
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	bool can_convert = converter != (iconv_t)-1;
	bool is_done = converted && can_convert &&
		       iconv(converter, &from, length, &to, &room) != (size_t)-1;

	if (can_convert)
		iconv_close(converter);
	if (!is_done) {
		free(converted);
		return fail(-EILSEQ, "it is UTF-16 that cannot be converted; save it as UTF-8");
	}
	free(*text);
	*text = converted;
	*length = to - converted;
	return 0;
}

int file_read_text(const char *path, char **result)
{
	char *text = NULL;
	size_t length = 0;
	int error = read_bytes(path, &text, &length);

	if (!error && length >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2)))
		error = convert_utf16(&text, &length);
	if (!error && memchr(text, 0, length))
		error = fail(-EINVAL, "it holds NUL bytes, so it is not XML; is it compressed?");
	if (error) {
		free(text);
		return error;
	}
	text[length] = 0;
	*result = text;
	return 0;
}
