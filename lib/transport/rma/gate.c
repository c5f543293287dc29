// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The owner's fence at a gate. */
#include "transport/rma/gate.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/clock.h"

bool gates_have_membarrier(void)
{
	return !syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0);
}

void gates_fence(void)
{
	static const struct timespec drain = { .tv_nsec = NS_PER_MS };

	smp_mb();
	/* A seccomp filter may have come since peers were told. No store stays buffered so long. */
	if (syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0))
		nanosleep(&drain, NULL);
}
