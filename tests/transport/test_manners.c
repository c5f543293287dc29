// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The library as a guest in its process: what it leaves alone, and how it meets bad input. */
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "connectx/controls.h"
#include "transport/fixture.h"

struct surroundings {
	struct {
		void (*handler)(int);
		int flags;
	} signals[NSIG];
	sigset_t blocked;
	cpu_set_t cores;
	uint64_t environment;
	int threads;
};

static int count_entries(const char *path)
{
	DIR *folder = opendir(path);
	int count = 0;

	require(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void survey(struct surroundings *found)
{
	memset(found, 0, sizeof(*found));
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = {};

		sigaction(number, NULL, &action);
		found->signals[number].handler = action.sa_handler;
		found->signals[number].flags = action.sa_flags;
	}
	pthread_sigmask(SIG_BLOCK, NULL, &found->blocked);
	sched_getaffinity(0, sizeof(found->cores), &found->cores);
	for (char **variable = environ; *variable; variable++)
		for (const char *c = *variable; *c; c++)
			found->environment = found->environment * 31 + *c;
	found->threads = count_entries("/proc/self/task") - (connectx() ? connectx()->threads : 0);
}

static void transfer(struct pair *pair, size_t length, bool shared)
{
	char *from = buffer_new(&pair->a, length, shared),
	     *to = buffer_new(&pair->b, length, shared);
	struct shunt_request *send, *recv;

	pattern_fill(from, length, 1);
	send = start_send(&pair->a, from, length, 1);
	recv = start_recv(&pair->b, to, length, 1);
	require(!pair_wait(pair, &recv, NULL) && !pair_wait(pair, &send, NULL));
	require(pattern_matches(to, length, 1));
	buffer_free(&pair->a, from, shared);
	buffer_free(&pair->b, to, shared);
}

static void signals_environment_and_affinity_stay_as_they_were(void **state)
{
	static struct surroundings before, during;
	int descriptors = count_entries("/proc/self/fd");
	struct shunt_request *send;
	struct pair pair;

	survey(&before);
	pair_open(&pair, NULL);
	transfer(&pair, LONG_BYTES, false);
	transfer(&pair, LONG_BYTES, true);
	/* Writing to a peer that has gone must raise no SIGPIPE. */
	shunt_worker_arm(pair.b.worker);
	end_close(&pair.b);
	shunt_tag_send(pair.a.peer, "", 1, 1, NULL, &send);
	survey(&during);
	assert_memory_equal(&before, &during, sizeof(before));
	pair_close(&pair);
	assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

/* Any getenv() would crash. */
static void work_with_a_poisoned_environment(int socket, void *arg)
{
	struct pair pair;
	struct end *ends[] = { &pair.a, &pair.b };
	struct shunt_device_list *list;
	char **sound = environ;

	/* It keeps the plug-ins loaded: in a build for coverage, unloading calls getenv(). */
	require(!shunt_device_list_create(NULL, &list));
	end_open(&pair.a, NULL);
	end_open(&pair.b, NULL);
	environ = (char **)sizeof(char *);
	for (int i = 0; i < 2; i++) {
		host_enter(ends[i]->host);
		require(!shunt_worker_create(ends[i]->context, NULL, &ends[i]->worker));
		require(!shunt_worker_address(ends[i]->worker, &ends[i]->address));
	}
	for (int i = 0; i < 2; i++)
		ends[i]->peer = end_dial(ends[i], &ends[!i]->address);
	transfer(&pair, LONG_BYTES, false);
	transfer(&pair, LONG_BYTES, true);
	pair_close(&pair);
	environ = sound;
	shunt_device_list_destroy(list);
}

static void environment_is_read_only_while_a_context_is_created(void **state)
{
	if (connectx()) {
		print_message("libmlx5 itself reads the environment whenever it makes a queue\n");
		skip();
	}
	run_in_child(work_with_a_poisoned_environment, NULL);
}

/* Set beforehand, because test_count() reads the environment. */
static size_t transfers_per_thread;

static void *drive_two_workers(void *context)
{
	struct pair pair = { { .context = context }, { .context = context } };

	require(!shunt_worker_create(context, NULL, &pair.a.worker));
	require(!shunt_worker_create(context, NULL, &pair.b.worker));
	require(!shunt_worker_address(pair.a.worker, &pair.a.address));
	require(!shunt_worker_address(pair.b.worker, &pair.b.address));
	pair.a.peer = end_dial(&pair.a, &pair.b.address);
	pair.b.peer = end_dial(&pair.b, &pair.a.address);
	for (size_t i = 0; i < transfers_per_thread; i++)
		transfer(&pair, 70000, i & 1);
	shunt_worker_destroy(pair.a.worker);
	shunt_worker_destroy(pair.b.worker);
	return NULL;
}

static void threads_share_a_context_while_the_environment_changes(void **state)
{
	pthread_t threads[4];
	struct end end;
	char name[32];

	transfers_per_thread = test_count(100, 2000);
	end_open(&end, NULL);
	for (int i = 0; i < 4; i++)
		assert_ok(pthread_create(&threads[i], NULL, drive_two_workers, end.context));
	for (int i = 0; i < 1000; i++) {
		snprintf(name, sizeof(name), "UNRELATED_%d", i);
		assert_ok(setenv(name, "1", 1));
	}
	for (int i = 0; i < 4; i++)
		assert_ok(pthread_join(threads[i], NULL));
	end_close(&end);
}

static int create_with(const char *name, const char *value)
{
	struct shunt_context *context = NULL;
	int result;

	assert_ok(setenv(name, value, 1));
	result = shunt_context_create(NULL, &context);
	assert_ok(unsetenv(name));
	shunt_context_destroy(context);
	return result;
}

static void bad_settings_are_named(void **state)
{
	static const char *const bad[][2] = {
		{ "SHUNT_LOG", "loud" },
		{ "SHUNT_GPU", "maybe" },
		{ "SHUNT_STRICT", "2" },
		{ "SHUNT_UNEXPECTED_BYTES", "-1" },
		{ "SHUNT_UNEXPECTED_BYTES", "12" },
		{ "SHUNT_UNEXPECTED_BYTES", "1.5G" },
		{ "SHUNT_UNEXPECTED_BYTES", "99999999999999999G" },
	};
	struct shunt_context_attr attr = { .plugins = "nonesuch" };
	struct shunt_context *context;

	for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++) {
		assert_result(create_with(bad[i][0], bad[i][1]), -EINVAL);
		assert_error_names(bad[i][0]);
	}
	assert_ok(create_with("SHUNT_UNEXPECTED_BYTES", "128MiB"));
	assert_ok(create_with("SHUNT_STRICT", "ON"));
	assert_result(shunt_context_create(&attr, &context), -ENODEV);
	assert_error_names("nonesuch");
}

static void structs_of_a_newer_release_are_taken_if_they_ask_nothing_new(void **state)
{
	struct {
		struct shunt_context_attr attr;
		uint64_t novelty;
	} newer = { { .size = sizeof(newer) }, 0 };
	struct shunt_context *context;

	assert_ok(shunt_context_create(&newer.attr, &context));
	shunt_context_destroy(context);
	newer.novelty = 1;
	assert_result(shunt_context_create(&newer.attr, &context), -E2BIG);
	newer.attr.size = 3;
	assert_result(shunt_context_create(&newer.attr, &context), -EINVAL);
	assert_error_names("size field");
}

static void bad_arguments_are_errors(void **state)
{
	struct shunt_op_attr attr = { .flags = 1u << 31 };
	struct pair *pair = *state;
	struct end *end = &pair->a;
	struct shunt_request *request, *stale;
	char byte = 0;

	/* Enough to be on the quick path. */
	for (int i = 0; i < 20; i++)
		send_pattern(end, 1, 1);
	assert_result(shunt_tag_send(NULL, &byte, 1, 1, NULL, &request), -EINVAL);
	assert_result(shunt_tag_send(end->peer, NULL, 1, 1, NULL, &request), -EINVAL);
	assert_result(shunt_tag_send(end->peer, &byte, -1, 1, NULL, &request), -EINVAL);
	assert_result(shunt_tag_send(end->peer, &byte, 1, 1, &attr, &request), -EINVAL);
	assert_result(shunt_tag_send(end->peer, &byte, 1, 1, NULL, NULL), -EINVAL);
	assert_result(shunt_tag_recv(NULL, NULL, &byte, 1, 1, 0, NULL, &request), -EINVAL);
	assert_result(shunt_tag_recv(end->worker, NULL, NULL, 1, 1, 0, NULL, &request), -EINVAL);
	assert_result(shunt_tag_recv(end->worker, pair->b.peer, &byte, 1, 1, 0, NULL, &request),
		      -EINVAL);
	assert_error_names("another worker");
	assert_result(shunt_free(end->context, &byte), -EINVAL);
	assert_result(shunt_wait(NULL, 0, NULL), -EINVAL);

	stale = request = start_recv(&pair->b, &byte, 1, 1);
	assert_ok(pair_wait(pair, &request, NULL));
	assert_result(shunt_test(&stale, NULL), -EINVAL);
	assert_result(shunt_cancel(stale), -EINVAL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(signals_environment_and_affinity_stay_as_they_were),
		cmocka_unit_test(environment_is_read_only_while_a_context_is_created),
		cmocka_unit_test(threads_share_a_context_while_the_environment_changes),
		cmocka_unit_test(bad_settings_are_named),
		cmocka_unit_test(structs_of_a_newer_release_are_taken_if_they_ask_nothing_new),
		pair_test(bad_arguments_are_errors),
	};

	return run_selected_tests(tests, argc, argv);
}
