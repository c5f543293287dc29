// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The lock of a verbs device, between threads that often have to sleep on it. */
#include <pthread.h>

#include "support/unit.h"
#include "util/lock.h"

#define THREADS 4
#define TURNS 2000

static struct lock lock;
static unsigned int total;

static void *count(void *unused)
{
	for (int turn = 0; turn < TURNS; turn++) {
		unsigned int before;

		lock_take(&lock);
		before = total;
		if (turn % 64 == 0)
			test_sleep_us(20);
		total = before + 1;
		lock_give(&lock);
	}
	return NULL;
}

static void no_turn_is_lost_and_no_sleeper_is_left(void **state)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		assert_ok(pthread_create(&threads[i], NULL, count, NULL));
	for (int i = 0; i < THREADS; i++)
		assert_ok(pthread_join(threads[i], NULL));
	assert_int_equal(total, THREADS * TURNS);
	assert_int_equal(lock.state, LOCK_FREE);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_turn_is_lost_and_no_sleeper_is_left),
	};

	return run_selected_tests(tests, argc, argv);
}
