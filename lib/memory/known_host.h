/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Setting up memory_known_host(). */
#ifndef MEMORY_KNOWN_HOST_H
#define MEMORY_KNOWN_HOST_H

/* Finds the heap and the program's data. Call it once, before memory_known_host(). */
void known_host_survey(void);

#endif
