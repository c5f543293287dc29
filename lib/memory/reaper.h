/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Closing GPU IPC mappings without holding up the caller. */
#ifndef MEMORY_REAPER_H
#define MEMORY_REAPER_H

/* Has a SHARE_GPU_HANDLE mapping closed soon. */
void reaper_unmap(void *context, void *address);

/* Waits until all are closed, and no thread is left. */
void reaper_finish(void);

#endif
