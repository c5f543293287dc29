// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reading a topology file as text, of a bounded size. */
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "topo/tree.h"

#define MAX_FILE_BYTES (16 * MIB)

/* Pages that are not read into cost nothing. A pipe does not tell its size beforehand. */
static int read_bytes(const char *path, char *bytes, size_t *length)
{
	FILE *file = fopen(path, "re");
	int error = 0;

	if (!file)
		return fail_errno("it cannot be opened");
	*length = fread(bytes, 1, MAX_FILE_BYTES + 1, file);
	if (ferror(file))
		error = fail_errno("it cannot be read");
	else if (*length > MAX_FILE_BYTES)
		error = fail(-EFBIG, "it is larger than the limit of %llu MiB",
			     MAX_FILE_BYTES / MIB);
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
	char *text = malloc(MAX_FILE_BYTES + 1);
	size_t length = 0;
	int error;

	if (!text)
		return fail(-ENOMEM, "there is no memory to read it");
	error = read_bytes(path, text, &length);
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
