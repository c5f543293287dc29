// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "util/thread.h"

#include <sched.h>
#include <signal.h>

int thread_start(pthread_t *thread, void *(*function)(void *arg), void *arg, int cpu)
{
	pthread_attr_t attr;
	sigset_t all, old;
	cpu_set_t cpus;
	int error = pthread_attr_init(&attr);

	if (error)
		return -error;
	if (cpu >= 0) {
		CPU_ZERO(&cpus);
		CPU_SET(cpu, &cpus);
		error = pthread_attr_setaffinity_np(&attr, sizeof(cpus), &cpus);
	}
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	if (!error)
		error = pthread_create(thread, &attr, function, arg);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	pthread_attr_destroy(&attr);
	return -error;
}
