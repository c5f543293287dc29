/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The shapes that most stand-ins have. `parameters` and `arguments` come in their brackets. */
#ifndef TESTS_SHORTAGE_STAND_IN_H
#define TESTS_SHORTAGE_STAND_IN_H

#include <errno.h>
#include <stddef.h>

#include "shortage/hooks.h"
#include "shortage/ledger.h"
#include "shortage/refusal.h"

#define note_taken(resource, handle) \
	ledger_add(resource, (uintptr_t)(handle), __builtin_return_address(0))
#define note_given_back(resource, handle) ledger_remove(resource, (uintptr_t)(handle))

/* NOLINTBEGIN(bugprone-macro-parentheses): these are parts of declarations and calls. */

/* Returns `failure`, with `error` in errno, if it is refused. */
#define MAY_FAIL(name, error, failure, parameters, arguments)                  \
	static __typeof__(failure) stand_in_##name parameters                  \
	{                                                                      \
		return is_refused(#name, error) ? (failure) : (name)arguments; \
	}

/* Returns a pointer that must be given back, or NULL. */
#define TAKES(resource, name, error, parameters, arguments)                      \
	static void *stand_in_##name parameters                                  \
	{                                                                        \
		void *taken = is_refused(#name, error) ? NULL : (name)arguments; \
                                                                                 \
		note_taken(resource, taken);                                     \
		return taken;                                                    \
	}

/* Returns 0, and `handle` must then be given back. */
#define TAKES_INTO(resource, handle, name, error, failure, parameters, arguments)    \
	static int stand_in_##name parameters                                        \
	{                                                                            \
		int result = is_refused(#name, error) ? (failure) : (name)arguments; \
                                                                                     \
		if (!result)                                                         \
			note_taken(resource, handle);                                \
		return result;                                                       \
	}

/* Its first parameter is called `handle`. */
#define GIVES_BACK(resource, type, name, parameters, arguments) \
	static type stand_in_##name parameters                  \
	{                                                       \
		note_given_back(resource, handle);              \
		return (name)arguments;                         \
	}

/* NOLINTEND(bugprone-macro-parentheses) */

#endif
