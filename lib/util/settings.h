/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Settings from the environment. It is read
 * only in calls that create a context, a device list, a hub or a trace, and never in setuid
 * programs.
 */
#ifndef UTIL_SETTINGS_H
#define UTIL_SETTINGS_H

#include "util/compiler.h"

/* NULL if the variable is unset or empty. */
const char *setting_text(const char *name);

/* The index of its value in `choices`, which ends in NULL. */
int setting_choice(const char *name, const char *const *choices, int fallback);

/* 1 or 0, from on/off, yes/no, true/false or 1/0. */
int setting_switch(const char *name, bool fallback);
/* Likewise for a text, and -1 if it is none of those. */
int switch_value(const char *text);

/* The field if it is set, or else the variable, or else "". */
const char *setting_or_field(const char *name, const char *field);

/* A number with an optional K, M or G. `*bytes` is left alone if the variable is unset. */
int setting_bytes(const char *name, uint64_t *bytes);

#endif
