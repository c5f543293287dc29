/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which of the system's limits an error comes from. */
#ifndef UTIL_SHORTAGE_H
#define UTIL_SHORTAGE_H

#include "util/compiler.h"

/*
 * Writes the limit behind a negative errno, and how to raise it. Returns false if it knows of
 * none. It allocates nothing, and leaves errno alone.
 */
bool shortage_explain(int error, char *text, size_t size);
/* Whether the text names such a limit already. */
bool shortage_is_explained(const char *text);

#endif
