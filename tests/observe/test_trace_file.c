// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A program's events, the file that takes them, and what happens when there is no room. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "observe/traces.h"

#define THREADS 4
#define EVENTS 20000
#define NO_NAMESPACES 77

static void record(int64_t ident, int count)
{
	for (int i = 0; i < count; i++)
		shunt_trace_event(ident, i);
}

static void *record_on_thread(void *ident)
{
	record((intptr_t)ident, EVENTS);
	return NULL;
}

static void keeps_each_threads_events_in_order(void **state)
{
	pthread_t threads[THREADS];

	shunt_trace_event(0, 0);
	assert_ok(shunt_trace_open(trace_path, NULL));
	for (intptr_t i = 0; i < THREADS; i++)
		assert_ok(pthread_create(&threads[i], NULL, record_on_thread, (void *)i));
	for (int i = 0; i < THREADS; i++)
		assert_ok(pthread_join(threads[i], NULL));
	shunt_trace_event(INT64_MIN, INT64_MAX);
	assert_ok(shunt_trace_close());
	shunt_trace_event(0, 0);

	read_trace(trace_path);
	find_event("event -9223372036854775808", 'i', "\"parameter\":9223372036854775807}");
	assert_int_equal(count_events("thread_name", 'M', ""), THREADS + 1);
	for (int i = 0; i < THREADS; i++) {
		double count = 0, time = 0;
		char name[32];

		snprintf(name, sizeof(name), "event %d", i);
		for (const char *at = NULL; (at = next_event(at, name, 'i', "")); count++) {
			assert_int_equal(event_arg(at, "parameter"), count);
			assert_true(json_number(at, "ts") >= time);
			time = json_number(at, "ts");
		}
		assert_int_equal(count, EVENTS);
	}
}

static void tells_the_time(void **state)
{
	uint64_t began = test_now_ms(), took;

	assert_ok(shunt_trace_open(trace_path, NULL));
	shunt_trace_event(1, 0);
	test_sleep_us(150000);
	shunt_trace_event(2, 0);
	took = test_now_ms() - began;
	assert_ok(shunt_trace_close());
	read_trace(trace_path);
	assert_in_range(json_number(find_event("event 2", 'i', ""), "ts") -
				json_number(find_event("event 1", 'i', ""), "ts"),
			149000, 1000 * (took + 2));
}

/* Holding the file's lock stands for a disk that is too slow. */
static void reports_a_full_buffer(void **state)
{
	struct shunt_trace_attr attr = { .size = sizeof(attr), .buffer_bytes = 64 * TEST_KIB };
	struct flock turn = { .l_type = F_WRLCK, .l_len = 1 };
	unsigned long lost, marked = 0;
	int fd;

	count_warnings();
	assert_ok(shunt_trace_open(trace_path, &attr));
	fd = open(trace_path, O_RDWR | O_CLOEXEC);
	assert_ok(fcntl(fd, F_OFD_SETLKW, &turn));
	record(1, 5 * EVENTS);
	close(fd);
	assert_result(shunt_trace_flush(), -ENOBUFS);
	assert_error_names("SHUNT_TRACE_BYTES");
	lost = strtoul(shunt_last_error(), NULL, 10);
	shunt_trace_event(2, 0);
	assert_result(shunt_trace_close(), -ENOBUFS);
	assert_int_equal(warnings_counted(), 1);

	read_trace(trace_path);
	for (const char *at = NULL; (at = next_event(at, "events lost", 'i', ""));)
		marked += event_arg(at, "count");
	assert_int_equal(marked, lost);
	assert_int_equal(count_events("event 1", 'i', "") + lost, 5 * EVENTS);
	find_event("event 2", 'i', "");
}

/* There is room for the first hundred events, but not for all. */
static void overfill(int expected, const char *words)
{
	unsigned long lost;

	count_warnings();
	require(!shunt_trace_open(trace_path, NULL));
	record(1, 100);
	require(!shunt_trace_flush());
	record(1, EVENTS);
	require(shunt_trace_close() == expected && strstr(shunt_last_error(), words));
	lost = strtoul(shunt_last_error(), NULL, 10);
	require(warnings_counted() == 1);
	read_trace(trace_path);
	require(lost && count_events("event 1", 'i', "") + lost == 100 + EVENTS);
}

static void overfill_a_disk(int socket, void *arg)
{
	if (!enter_own_mounts() || mount("tmpfs", trace_folder, "tmpfs", 0, "size=400k"))
		_exit(NO_NAMESPACES);
	overfill(-ENOSPC, "No space left");
}

static void reports_a_full_disk(void **state)
{
	struct child child = child_start(overfill_a_disk, NULL);
	int status = child_finish(&child);

	if (status == NO_NAMESPACES) {
		print_message("this user may not make a mount namespace\n");
		skip();
	}
	assert_ok(status);
}

static void pass_the_file_size_limit(int socket, void *arg)
{
	require(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 400 * TEST_KIB, 400 * TEST_KIB }));
	overfill(-EFBIG, "ulimit -f");
}

static void reports_the_file_size_limit(void **state)
{
	run_in_child(pass_the_file_size_limit, NULL);
}

static void record_and_hang(int socket, void *arg)
{
	shunt_trace_event(3, 0);
	require(!shunt_trace_open(trace_path, NULL));
	record(2, 10);
	require(!shunt_trace_flush() && meet(socket));
	meet(socket);
}

/* The last line is cut short, as if the child had died while it wrote. */
static void outlives_a_killed_process(void **state)
{
	struct child child;
	FILE *file;

	assert_ok(shunt_trace_open(trace_path, NULL));
	record(1, 10);
	assert_ok(shunt_trace_flush());
	child = child_start(record_and_hang, NULL);
	assert_true(meet(child.socket));
	child_kill(&child);
	read_trace(trace_path);
	file = fopen(trace_path, "r+e");
	assert_present(file);
	assert_ok(fseek(file, -2, SEEK_END));
	fputs(",{\"name\":\"event 2\",\"ph", file);
	assert_ok(fclose(file));
	record(1, 10);
	assert_ok(shunt_trace_close());

	read_trace(trace_path);
	assert_int_equal(count_events("event 1", 'i', ""), 20);
	assert_int_equal(count_events("event 2", 'i', ""), 10);
	assert_int_equal(count_events("event 3", 'i', ""), 0);
	assert_int_equal(count_events("process_name", 'M', ""), 2);
}

static void replaces_only_a_trace_of_an_earlier_run(void **state)
{
	const struct timespec long_ago[2] = { { 1000, 0 }, { 1000, 0 } };
	char kept[16] = "";
	int fd;

	for (int run = 1; run <= 2; run++) {
		assert_ok(shunt_trace_open(trace_path, NULL));
		record(run, 1);
		assert_ok(shunt_trace_close());
		assert_ok(utimensat(AT_FDCWD, trace_path, long_ago, 0));
	}
	read_trace(trace_path);
	assert_int_equal(count_events("event 1", 'i', ""), 0);
	assert_int_equal(count_events("event 2", 'i', ""), 1);

	fd = open(trace_path, O_RDWR | O_TRUNC | O_CLOEXEC);
	assert_result(write(fd, "my thesis", 9), 9);
	assert_result(shunt_trace_open(trace_path, NULL), -EEXIST);
	assert_result(pread(fd, kept, sizeof(kept) - 1, 0), 9);
	assert_string_equal(kept, "my thesis");
	close(fd);
}

static void expands_and_checks_its_name(void **state)
{
	struct shunt_trace_attr small = { .size = sizeof(small), .buffer_bytes = 100 };
	char path[128];

	snprintf(path, sizeof(path), "%s/%%p.%%%%", trace_folder);
	assert_ok(shunt_trace_open(path, NULL));
	assert_result(shunt_trace_open(trace_path, NULL), -EBUSY);
	assert_ok(shunt_trace_close());
	snprintf(path, sizeof(path), "%s/%d.%%", trace_folder, getpid());
	read_trace(path);
	assert_result(shunt_trace_open(path, NULL), -EINVAL);
	assert_result(shunt_trace_open("", NULL), -EINVAL);
	assert_result(shunt_trace_open(trace_folder, NULL), -EISDIR);
	assert_result(shunt_trace_open(trace_path, &small), -EINVAL);
	assert_error_names("64K");
	assert_ok(shunt_trace_flush());
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		trace_test(keeps_each_threads_events_in_order),
		trace_test(tells_the_time),
		trace_test(reports_a_full_buffer),
		trace_test(reports_a_full_disk),
		trace_test(reports_the_file_size_limit),
		trace_test(outlives_a_killed_process),
		trace_test(replaces_only_a_trace_of_an_earlier_run),
		trace_test(expands_and_checks_its_name),
	};

	return run_selected_tests(tests, argc, argv);
}
