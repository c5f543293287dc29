// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The world's threads, which take turns. Each call that would block naps and tries again. */
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fuzz/rig/target.h"
#include "fuzz/rig/world.h"
#include "util/compiler.h"

#define MAX_THREADS 40

enum thread_state {
	THREAD_FREE,
	THREAD_ALIVE,
	THREAD_ENDED,
};

static struct thread {
	enum thread_state state;
	sem_t turn;
	pthread_t handle;
	void *(*function)(void *arg);
	void *arg;
} threads[MAX_THREADS] = { { THREAD_ALIVE } };

static struct thread *running = threads;
static unsigned int nr_alive = 1;

unsigned int world_count_threads(void)
{
	return nr_alive;
}

static void hand_over(void)
{
	do
		running = &threads[(running - threads + 1) % MAX_THREADS];
	while (running->state != THREAD_ALIVE);
	sem_post(&running->turn);
}

static void await_turn(struct thread *thread)
{
	while (sem_wait(&thread->turn))
		;
}

void world_take_turns(void)
{
	struct thread *own = running;

	if (nr_alive == 1)
		return;
	hand_over();
	await_turn(own);
}

static void *run(void *arg)
{
	struct thread *own = arg;
	void *result;

	await_turn(own);
	result = own->function(own->arg);
	own->state = THREAD_ENDED;
	nr_alive--;
	hand_over();
	return result;
}

int world_pthread_create(pthread_t *handle, const pthread_attr_t *attr, void *(*function)(void *),
			 void *arg)
{
	struct thread *thread = threads;

	if (nr_alive == 1)
		sem_init(&running->turn, 0, 0);
	while (thread->state != THREAD_FREE)
		expect(++thread < threads + MAX_THREADS, "threads are leaked");
	*thread = (struct thread){ .state = THREAD_ALIVE, .function = function, .arg = arg };
	sem_init(&thread->turn, 0, 0);
	nr_alive++;
	expect(!pthread_create(&thread->handle, attr, run, thread), "no thread can be made");
	*handle = thread->handle;
	return 0;
}

int world_pthread_join(pthread_t handle, void **result)
{
	struct thread *thread = threads + 1;

	while (thread->state == THREAD_FREE || !pthread_equal(thread->handle, handle))
		expect(++thread < threads + MAX_THREADS, "a thread is joined twice");
	while (thread->state != THREAD_ENDED)
		world_nap();
	thread->state = THREAD_FREE;
	return pthread_join(handle, result);
}

int world_pthread_mutex_lock(pthread_mutex_t *mutex)
{
	while (pthread_mutex_trylock(mutex))
		world_nap();
	return 0;
}

/* Any wake-up may be spurious. */
int world_pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
	pthread_mutex_unlock(mutex);
	world_nap();
	return world_pthread_mutex_lock(mutex);
}

int world_sem_wait(sem_t *semaphore)
{
	while (sem_trywait(semaphore))
		world_nap();
	return 0;
}

int world_clock_gettime(clockid_t clock, struct timespec *time);

int world_sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *until)
{
	while (sem_trywait(semaphore)) {
		struct timespec now;

		world_clock_gettime(clock, &now);
		if (now.tv_sec == until->tv_sec ? now.tv_nsec >= until->tv_nsec :
						  now.tv_sec > until->tv_sec) {
			errno = ETIMEDOUT;
			return -1;
		}
		world_nap();
	}
	return 0;
}

/* Like syscall() itself, it takes six arguments however many were given. */
__attribute__((no_sanitize("address"))) long world_syscall(long number, ...)
{
	long args[6];
	va_list list;

	va_start(list, number);
	for (size_t i = 0; i < ARRAY_SIZE(args); i++)
		args[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_futex && (int)args[1] == FUTEX_WAIT_PRIVATE) {
		world_nap();
		return 0;
	}
	/* Taking turns orders everything, and the call would interrupt other programs. */
	if (number == SYS_membarrier)
		return 0;
	return syscall(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}
