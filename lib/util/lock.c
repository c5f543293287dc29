// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The contended side of a lock. */
#include "util/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

static void futex(struct lock *lock, int operation, uint32_t value)
{
	int saved = errno;

	syscall(SYS_futex, &lock->state, operation, value, NULL, NULL, 0);
	errno = saved;
}

/* It leaves the lock marked as wanted, since others may still sleep. */
void lock_wait(struct lock *lock)
{
	while (__atomic_exchange_n(&lock->state, LOCK_WANTED, __ATOMIC_ACQUIRE) != LOCK_FREE)
		futex(lock, FUTEX_WAIT_PRIVATE, LOCK_WANTED);
}

void lock_wake(struct lock *lock)
{
	futex(lock, FUTEX_WAKE_PRIVATE, 1);
}
