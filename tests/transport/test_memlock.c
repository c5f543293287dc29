// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Life under RLIMIT_MEMLOCK. Only children use Shunt, as libibverbs reads the limit just once. */
#include <shunt/rma.h>
#include <shunt/stat.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "transport/fixture.h"
#include "transport/pins.h"

#define USUAL_LIMIT (8 * TEST_MIB)

static const uint64_t limits[] = { 0, 64 * TEST_KIB, USUAL_LIMIT };

/* More than any of the limits. */
static size_t long_bytes(void)
{
	return test_is_long() ? test_size(0, 1024 * TEST_MIB) : 9 * TEST_MIB;
}

static enum shunt_protocol move(struct pair *pair, size_t length, char *from, char *to)
{
	struct shunt_request *send, *recv;
	struct shunt_status status;

	pattern_fill(from, length, length);
	recv = start_recv(&pair->b, to, length, 1);
	send = start_send(&pair->a, from, length, 1);
	require(!pair_wait(pair, &recv, &status) && !pair_wait(pair, &send, NULL));
	require(pattern_matches(to, length, length));
	return status.protocol;
}

static enum shunt_protocol move_new(struct pair *pair, size_t length, bool shared)
{
	char *from = buffer_new(&pair->a, length, shared),
	     *to = buffer_new(&pair->b, length, shared);
	enum shunt_protocol protocol = move(pair, length, from, to);

	buffer_free(&pair->a, from, shared);
	buffer_free(&pair->b, to, shared);
	return protocol;
}

struct quiet_job {
	const char *plugin;
	uint64_t limit;
	int output;
};

/* The plug-in under test is loaded beside `shm`, and is not needed. */
static void run_quiet_job(int socket, void *arg)
{
	const struct quiet_job *job = arg;
	bool is_local = !strcmp(job->plugin, "shm");
	struct shunt_path path = { .size = sizeof(path) };
	const char *tested = getenv("SHUNT_PLUGINS");
	char plugins[256];
	struct shunt_context_attr attr = { .plugins = job->plugin,
					   .nics = test_spans_hosts() ? NULL : "lo" };
	struct pair pair;

	require(dup2(job->output, STDOUT_FILENO) >= 0 && dup2(job->output, STDERR_FILENO) >= 0);
	limit_pinning(job->limit);
	snprintf(plugins, sizeof(plugins), "shm,%s", tested ?: "");
	if (is_local)
		attr = (struct shunt_context_attr){ .plugins = tested ? plugins : NULL };
	pair_open(&pair, &attr);
	require(!shunt_path_query(pair.a.peer, "", 1, &path) && !strcmp(path.plugin, job->plugin));
	move_new(&pair, test_briefly(long_bytes(), TEST_MIB), false);
	move(&pair, TEST_MIB, buffer_new(&pair.a, TEST_MIB, true),
	     buffer_new(&pair.b, TEST_MIB, true));
	require(!pinned_bytes());
	pair_close(&pair);
}

static void check_quiet(const char *plugin)
{
	for (size_t i = 0; i < sizeof(limits) / sizeof(limits[0]); i++) {
		struct quiet_job job = { plugin, limits[i], memfd_create("output", MFD_CLOEXEC) };
		struct child child = child_start(run_quiet_job, &job);
		int status = child_finish(&child);
		char output[1024] = "";

		assert_true(pread(job.output, output, sizeof(output) - 1, 0) >= 0);
		assert_string_equal(output, "");
		assert_ok(status);
		close(job.output);
	}
}

static void shared_memory_pins_nothing_and_prints_nothing(void **state)
{
	check_quiet("shm");
}

static void tcp_pins_nothing_and_prints_nothing(void **state)
{
	check_quiet("tcp");
}

static bool names_the_limit(void)
{
	return strstr(shunt_last_error(), "RLIMIT_MEMLOCK") && strstr(shunt_last_error(), "KiB");
}

static int try_to_connect(struct pair *pair)
{
	int error = shunt_context_create(NULL, &pair->a.context);

	if (error)
		return error;
	end_close(&pair->a);
	end_open(&pair->a, NULL);
	end_open(&pair->b, NULL);
	pair->a.peer = end_dial(&pair->a, &pair->b.address);
	return pair_await_change(pair, pair->a.peer, -EINPROGRESS);
}

static void connect_under_a_low_limit(int socket, void *limit)
{
	struct pair pair = {};

	count_warnings();
	limit_pinning(*(const uint64_t *)limit);
	if (try_to_connect(&pair)) {
		require(names_the_limit());
	} else {
		pair.b.peer = end_dial(&pair.b, &pair.a.address);
		move_new(&pair, LONG_BYTES, false);
	}
	pair_close(&pair);
}

static void device_works_under_a_low_limit_or_names_it(void **state)
{
	run_in_child(connect_under_a_low_limit, (void *)&limits[0]);
	run_in_child(connect_under_a_low_limit, (void *)&limits[1]);
}

static void send_more_than_the_limit(int socket, void *arg)
{
	bool reads = device_reads(), pins = device_has_cap(SHUNT_CAP_PINS);
	struct pair pair;

	count_warnings();
	limit_pinning(USUAL_LIMIT);
	pair_open(&pair, NULL);
	require(move_new(&pair, long_bytes(), false) != SHUNT_PROTOCOL_READ || !pins);
	/* The sender's buffer fits, and leaves no room for the receiver's. */
	require(move_new(&pair, USUAL_LIMIT * 9 / 16, true) != SHUNT_PROTOCOL_READ || !pins);
	require(move_new(&pair, TEST_MIB, false) == SHUNT_PROTOCOL_READ || !reads);
	/* A worker warns once, however often it happens. */
	require(move_new(&pair, long_bytes(), false) != SHUNT_PROTOCOL_READ || !pins);
	require(reads && pins ? warnings_counted() && warnings_counted() <= 2 :
				!warnings_counted());
	pair_close(&pair);
}

static void message_longer_than_the_limit_is_streamed(void **state)
{
	run_in_child(send_more_than_the_limit, NULL);
}

static bool has_counted_unregistered(void)
{
	struct shunt_stat_fallback fallback = { .size = sizeof(fallback) };
	struct shunt_snapshot *snapshot;
	bool found = false;

	require(!shunt_snapshot_create(getpid(), NULL, &snapshot));
	for (size_t i = 0; !shunt_snapshot_fallback(snapshot, i, &fallback); i++)
		found |= !strcmp(fallback.kind, "unregistered");
	shunt_snapshot_destroy(snapshot);
	return found;
}

/* Either the window is too long, or it fits and leaves no room for the initiator's buffer. */
static void put_past_the_limit(int socket, void *window_fits)
{
	size_t length = window_fits ? USUAL_LIMIT * 9 / 16 : 64 * TEST_KIB;
	size_t window_length = window_fits ? length : USUAL_LIMIT + TEST_MIB;
	char *from = buffer_new(NULL, length, false), *to = buffer_new(NULL, window_length, false);
	bool is_keyed = device_has_cap(SHUNT_CAP_KEYED_COPY);
	bool falls_back = device_has_cap(SHUNT_CAP_PINS) && !(is_keyed && window_fits);
	struct shunt_request *request;
	struct shunt_window *window;
	struct shunt_remote *remote;
	struct shunt_key key;
	struct pair pair;

	count_warnings();
	limit_pinning(USUAL_LIMIT);
	pair_open(&pair, NULL);
	pattern_fill(from, length, 1);
	require(!shunt_window_create(pair.b.worker, to, window_length, NULL, &window));
	require(!shunt_window_key(window, &key));
	require(!shunt_remote_open(pair.a.peer, &key, sizeof(key), &remote));
	require(!shunt_put(remote, 0, from, length, NULL, &request));
	require(!pair_wait(&pair, &request, NULL) && pattern_matches(to, length, 1));
	require(has_counted_unregistered() == falls_back);
	require(warnings_counted() == (falls_back && !is_keyed));
	pair_close(&pair);
	free(from);
	free(to);
}

static void put_past_the_limit_arrives_and_is_not_silent(void **state)
{
	run_in_child(put_past_the_limit, NULL);
	run_in_child(put_past_the_limit, "fits");
}

static void register_up_to_the_limit(int socket, void *arg)
{
	static _Alignas(4096) char pool[USUAL_LIMIT + TEST_MIB];
	bool keeps = device_reads() && device_has_cap(SHUNT_CAP_PINS);
	struct shunt_registration *registration;
	char *kept[4];
	struct end end;

	limit_pinning(USUAL_LIMIT);
	end_open(&end, NULL);
	end.peer = end_dial(&end, &end.address);
	/* Two of these fit at a time, so each transfer evicts those of the one before. */
	for (int i = 0; i < 4; i += 2) {
		struct shunt_request *send, *recv;
		struct shunt_status status;

		kept[i] = buffer_new(&end, 5 * TEST_MIB / 2, true);
		kept[i + 1] = buffer_new(&end, 5 * TEST_MIB / 2, true);
		send = start_send(&end, kept[i], 64 * TEST_KIB, 1);
		recv = start_recv(&end, kept[i + 1], 64 * TEST_KIB, 1);
		require(!shunt_wait(&recv, TEST_TIMEOUT_MS, &status) && !finish(send));
		require(!keeps ||
			(status.protocol == SHUNT_PROTOCOL_READ && pinned_bytes() >= 5 * TEST_MIB));
	}
	require(!shunt_register(end.context, pool, 4 * TEST_MIB, NULL, &registration));
	require(shunt_register(end.context, pool + 4 * TEST_MIB, 5 * TEST_MIB, NULL,
			       &registration) == (keeps ? -ENOMEM : 0));
	require(!keeps || (strstr(shunt_last_error(), "is 8192 KiB") &&
			   strstr(shunt_last_error(), "KiB are in use") &&
			   strstr(shunt_last_error(), "5120 KiB more")));
	end_close(&end);
	require(!pinned_bytes());
}

static void registering_evicts_the_cache_and_then_names_the_amounts(void **state)
{
	run_in_child(register_up_to_the_limit, NULL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(shared_memory_pins_nothing_and_prints_nothing),
		cmocka_unit_test(tcp_pins_nothing_and_prints_nothing),
		cmocka_unit_test(device_works_under_a_low_limit_or_names_it),
		cmocka_unit_test(message_longer_than_the_limit_is_streamed),
		cmocka_unit_test(put_past_the_limit_arrives_and_is_not_silent),
		cmocka_unit_test(registering_evicts_the_cache_and_then_names_the_amounts),
	};

	return run_selected_tests(tests, argc, argv);
}
