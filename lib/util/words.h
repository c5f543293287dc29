/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Lists of names in settings. */
#ifndef UTIL_WORDS_H
#define UTIL_WORDS_H

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

/* A piece of a longer string. */
struct word {
	const char *start;
	int length;
};

/* Takes the next word that is not blank from `*rest`, without the spaces around it. */
static inline bool next_word(const char **rest, char separator, struct word *word)
{
	const char *start = *rest, *end;

	while (*start == separator || isspace((unsigned char)*start))
		start++;
	end = *rest = strchrnul(start, separator);
	while (end > start && isspace((unsigned char)end[-1]))
		end--;
	word->start = start;
	word->length = end - start;
	return word->length;
}

static inline bool word_is(const struct word *word, const char *name)
{
	return !strncmp(word->start, name, word->length) && !name[word->length];
}

/* A choice that names nothing limits nothing. */
static inline bool is_chosen(const char *chosen, const char *name)
{
	struct word word;
	bool limited = false;

	while (next_word(&chosen, ',', &word)) {
		if (word_is(&word, name))
			return true;
		limited = true;
	}
	return !limited;
}

#endif
