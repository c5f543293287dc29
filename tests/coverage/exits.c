// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Saves the counts of a process that leaves by _exit(), as forked children do. Each program and
 * library has counts of its own, and so a copy of this.
 */
#include <stdlib.h>

void __gcov_dump(void);
void __wrap__exit(int status);

/* dlclose() saves a library's counts, and drops its handler. */
__attribute__((constructor)) static void watch_exits(void)
{
	at_quick_exit(__gcov_dump);
}

void __wrap__exit(int status)
{
	quick_exit(status);
}
