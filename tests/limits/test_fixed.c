// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Shunt's own limits on sizes and counts: the most works, and one more is refused and harms
 * nothing. */
#include <shunt/am.h>
#include <shunt/batch.h>
#include <shunt/job.h>

#include "limits/cap.h"

#define MOST_WINDOWS 131072
#define TOO_LONG ((size_t)PTRDIFF_MAX + 1)

static const struct shunt_context_attr least_room = { sizeof(least_room),
						      .unexpected_bytes = 64 * TEST_KIB };

static void lengths_beyond_any_memory(void)
{
	struct shunt_registration *registration;
	struct shunt_request *request;
	struct shunt_window *window;
	struct pair pair;
	char byte = 0;
	void *memory;

	pair_open(&pair, NULL);
	require_refusal(shunt_tag_send(pair.a.peer, &byte, TOO_LONG, 1, NULL, &request), -EINVAL,
			"9223372036854775808", "negative");
	require_refusal(shunt_tag_recv(pair.a.worker, NULL, &byte, TOO_LONG, 1, 0, NULL, &request),
			-EINVAL, "9223372036854775808");
	require_refusal(shunt_am_send(pair.a.peer, 0, NULL, 0, &byte, TOO_LONG, NULL, NULL),
			-EINVAL, "9223372036854775808");
	require_refusal(shunt_register(pair.a.context, &byte, TOO_LONG, NULL, &registration),
			-EINVAL, "9223372036854775808");
	require_refusal(shunt_window_create(pair.a.worker, &byte, TOO_LONG, NULL, &window), -EINVAL,
			"9223372036854775808");
	require_refusal(shunt_alloc(pair.a.context, SIZE_MAX, NULL, &memory), -ENOMEM,
			"18446744073709551615", "available");
	require_traffic(&pair);
	pair_close(&pair);
}

/* Nothing is set aside for it, at either end. */
static void a_terabyte_is_announced_and_cut_to_its_receive(void)
{
	const struct shunt_op_attr on_host = { sizeof(on_host), .flags = SHUNT_OP_HOST_MEMORY };
	static char out[TEST_MIB], in[100];
	struct shunt_request *sending, *receiving;
	struct shunt_status status;
	struct pair pair;

	pair_open(&pair, &(struct shunt_context_attr){ .plugins = "shm" });
	pattern_fill(out, sizeof(in), 1);
	require(!shunt_tag_send(pair.a.peer, out, TEST_MIB * TEST_MIB, 1, &on_host, &sending));
	pair_settle(&pair);
	require(end_stats(&pair.b).unexpected_bytes == 256);
	receiving = start_recv(&pair.b, in, sizeof(in), 1);
	require_refusal(pair_wait(&pair, &receiving, &status), -EMSGSIZE, "1099511627776 bytes",
			"only 100");
	require(status.length == sizeof(in) && pattern_matches(in, sizeof(in), 1));
	require(!pair_wait(&pair, &sending, NULL));
	require_traffic(&pair);
	pair_close(&pair);
}

static void a_stream_that_is_being_received_takes_no_unexpected_bytes(void)
{
	static char out[EAGER_BYTES], in[sizeof(out)];
	struct shunt_request *request;
	struct pair pair;

	pair_open(&pair, &(struct shunt_context_attr){ .plugins = "shm" });
	for (size_t length = 8; length <= sizeof(out); length *= 4) {
		pattern_fill(out, length, length);
		for (int i = 0; i < 2; i++)
			require(!start_send(&pair.a, out, length, 1));
		for (int i = 0; i < 2; i++) {
			request = start_recv(&pair.b, in, length, 1);
			require(!shunt_wait(&request, TEST_TIMEOUT_MS, NULL));
			require(pattern_matches(in, length, length));
			require(!end_stats(&pair.b).unexpected_bytes);
		}
	}
	pair_close(&pair);
}

static void unexpected_bytes_hold_the_sender_back(void)
{
	enum {
		COUNT = 1000
	};
	static struct shunt_request *sends[COUNT];
	static uint64_t words[COUNT];
	struct shunt_request *receiving;
	struct pair pair;
	uint64_t word;

	pair_open(&pair, &least_room);
	for (uint64_t i = 0; i < COUNT; i++) {
		words[i] = i;
		sends[i] = start_send(&pair.a, &words[i], sizeof(i), 1);
	}
	while (!warnings_counted())
		pair_settle(&pair);
	require(end_stats(&pair.b).unexpected_bytes == least_room.unexpected_bytes);
	require_refusal(shunt_wait(&sends[COUNT - 1], 0, NULL), -ETIMEDOUT, "receive earlier",
			"SHUNT_UNEXPECTED_BYTES");
	receiving = start_recv(&pair.b, &word, sizeof(word), 2);
	require_refusal(shunt_wait(&receiving, 0, NULL), -ETIMEDOUT,
			"raise SHUNT_UNEXPECTED_BYTES");
	require(!shunt_cancel(receiving) && finish(receiving) == -ECANCELED);
	for (uint64_t i = 0; i < COUNT; i++) {
		receiving = start_recv(&pair.b, &word, sizeof(word), 1);
		require(!pair_wait(&pair, &receiving, NULL) && word == i);
		require(!pair_wait(&pair, &sends[i], NULL));
	}
	require(warnings_counted() == 1);
	pair_close(&pair);
}

static void count_message(void *count, const struct shunt_am *message)
{
	++*(size_t *)count;
}

static void active_messages_headers_handlers_and_copies(void)
{
	static char header[SHUNT_AM_HEADER_MAX + 1], payload[4096];
	const unsigned int last = SHUNT_AM_HANDLERS - 1;
	struct shunt_request *flush;
	size_t sent = 0, handled = 0;
	struct pair pair;
	int result;

	pair_open(&pair, &least_room);
	require_refusal(shunt_am_set_handler(pair.b.worker, last + 1, count_message, &handled),
			-EINVAL, "256", "255");
	require(!shunt_am_set_handler(pair.b.worker, last, count_message, &handled));
	require_refusal(shunt_am_send(pair.a.peer, last + 1, NULL, 0, NULL, 0, NULL, NULL), -EINVAL,
			"256", "255");
	require_refusal(
		shunt_am_send(pair.a.peer, last, header, sizeof(header), NULL, 0, NULL, NULL),
		-EMSGSIZE, "513", "512");
	while (!(result = shunt_am_send(pair.a.peer, last, header, SHUNT_AM_HEADER_MAX, payload,
					sizeof(payload), NULL, NULL)))
		sent++;
	require_refusal(result, -ENOBUFS, "SHUNT_UNEXPECTED_BYTES (65536)", "make progress");
	require(!shunt_am_flush(pair.a.peer, &flush) && !pair_wait(&pair, &flush, NULL));
	require(sent && handled == sent);
	pair_close(&pair);
}

static void windows_of_a_worker(void)
{
	const struct shunt_window_attr read_only = { sizeof(read_only), SHUNT_WINDOW_READ_ONLY };
	struct shunt_window *first, *last, *extra;
	struct shunt_request *request;
	struct shunt_remote *remote;
	uint64_t word = 0, seven = 7;
	struct shunt_key key;
	struct pair pair;

	cap_memory(2 * CAP_BYTES);
	pair_open(&pair, &(struct shunt_context_attr){ .plugins = "tcp" });
	require(!shunt_window_create(pair.b.worker, NULL, 0, NULL, &first));
	for (int i = 2; i < MOST_WINDOWS; i++)
		require(!shunt_window_create(pair.b.worker, NULL, 0, &read_only, &extra));
	require(!shunt_window_create(pair.b.worker, &word, sizeof(word), NULL, &last));
	require_refusal(shunt_window_create(pair.b.worker, NULL, 0, NULL, &extra), -ENOSPC,
			"131072", "more workers");

	require(!shunt_window_key(last, &key));
	require(!shunt_remote_open(pair.a.peer, &key, sizeof(key), &remote));
	require_refusal(shunt_put(remote, 1, &seven, sizeof(seven), NULL, &request), -ERANGE,
			"offset 1", "window's 8");
	require(!shunt_put(remote, 0, &seven, sizeof(seven), NULL, &request));
	require(!pair_wait(&pair, &request, NULL) && word == seven);
	require(!shunt_window_destroy(first, 0));
	require(!shunt_window_create(pair.b.worker, NULL, 0, NULL, &extra));
	pair_close(&pair);
}

static void blocks_and_dimensions_of_a_layout(void)
{
	struct shunt_stride grid[] = { { 65535, 1 }, { 65537, 1 }, { 1, 1 }, { 1, 1 }, { 1, 1 } };
	const struct shunt_block block = {};
	struct shunt_layout *layout;

	require(!shunt_layout_create_strided(1, grid, 4, &layout));
	shunt_layout_destroy(layout);
	require_refusal(shunt_layout_create_strided(1, grid, 5, &layout), -EINVAL, "1 to 4",
			"not 5");
	grid[0].count = grid[1].count = 65536;
	require_refusal(shunt_layout_create_strided(1, grid, 4, &layout), -EINVAL, "4294967295");
	require_refusal(shunt_layout_create(&block, 1ull << 32, &layout), -EINVAL, "4294967295");
}

static void pairs_of_a_batch(void)
{
	struct shunt_batch batch = { sizeof(batch), .count = 1ull << 32 };
	const struct shunt_block block = { .length = sizeof(uint64_t) };
	struct shunt_request *request;
	struct shunt_layout *layout;
	struct shunt_window *window;
	struct shunt_remote *remote;
	uint64_t word = 0, seven = 7;
	struct shunt_key key;
	struct pair pair;

	pair_open(&pair, NULL);
	require(!shunt_layout_create(&block, 1, &layout));
	batch.remote.layout = layout;
	require(!shunt_window_create(pair.b.worker, &word, sizeof(word), NULL, &window));
	require(!shunt_window_key(window, &key));
	require(!shunt_remote_open(pair.a.peer, &key, sizeof(key), &remote));
	require_refusal(shunt_put_batch(remote, 0, &seven, sizeof(seven), &batch, NULL, &request),
			-EINVAL, "4294967296 pairs", "4294967295");
	batch.count = 1;
	require(!shunt_put_batch(remote, 0, &seven, sizeof(seven), &batch, NULL, &request));
	require(!pair_wait(&pair, &request, NULL) && word == seven);
	shunt_layout_destroy(layout);
	pair_close(&pair);
}

/* Good until the next call. */
static const char *text_of(size_t length)
{
	static char text[8192];

	memset(text, 'x', length);
	text[length] = 0;
	return text;
}

static int create_context(struct shunt_context_attr attr)
{
	struct shunt_context *context = NULL;
	int error = shunt_context_create(&attr, &context);

	shunt_context_destroy(context);
	return error;
}

#define create_with(...) create_context((struct shunt_context_attr){ __VA_ARGS__ })

static void settings(void)
{
	require_refusal(create_with(.nics = text_of(1024)), -E2BIG, "SHUNT_NICS", "1023");
	require_refusal(create_with(.rdma = text_of(256)), -E2BIG, "SHUNT_RDMA", "255");
	require_refusal(create_with(.socket_dir = text_of(68)), -E2BIG, "SHUNT_SOCKET_DIR", "67");
	require_refusal(create_with(.unexpected_bytes = 64 * TEST_KIB - 1), -EINVAL, "65535",
			"64K");
	require_refusal(create_with(.unexpected_bytes = TEST_MIB * TEST_MIB + 1), -EINVAL, "1024G");
	require(!create_with(.unexpected_bytes = TEST_MIB * TEST_MIB));
	require_refusal(create_with(.peer_timeout_s = 86401), -EINVAL, "86400");
}

static void secrets(void)
{
	struct shunt_secret_attr secret = { sizeof(secret), .secret = text_of(4097) };
	struct end end;

	end_open(&end, NULL);
	require_refusal(shunt_listen(end.worker, "127.0.0.1:0", &secret), -EINVAL, "4096");
	secret.secret = text_of(4096);
	require(shunt_listen(end.worker, "127.0.0.1:0", &secret) > 0);
	/* It has no end. */
	secret = (struct shunt_secret_attr){ sizeof(secret), .secret_file = "/dev/zero" };
	require_refusal(shunt_listen(end.worker, "127.0.0.1:0", &secret), -EINVAL, "/dev/zero",
			"4096");
	end_close(&end);
}

static int gather_alone(void *arg, const void *own, void *all, size_t length, int timeout_ms)
{
	memcpy(all, own, length);
	return 0;
}

static void ranks_and_names_of_a_job(void)
{
	struct shunt_job_attr attr = { sizeof(attr), .allgather = gather_alone, .ranks = 1048577 };
	struct shunt_job *job;
	struct end end;

	end_open(&end, NULL);
	require_refusal(shunt_job_join(end.worker, &attr, TEST_TIMEOUT_MS, &job), -EINVAL,
			"1048577", "1048576");
	attr.ranks = 1;
	attr.name = text_of(65);
	require_refusal(shunt_job_join(end.worker, &attr, TEST_TIMEOUT_MS, &job), -EINVAL,
			"64 bytes");
	attr.name = text_of(64);
	require(!shunt_job_join(end.worker, &attr, TEST_TIMEOUT_MS, &job));
	require(!shunt_job_leave(job, TEST_TIMEOUT_MS));
	end_close(&end);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		capped_test(lengths_beyond_any_memory),
		capped_test(a_terabyte_is_announced_and_cut_to_its_receive),
		capped_test(a_stream_that_is_being_received_takes_no_unexpected_bytes),
		capped_test(unexpected_bytes_hold_the_sender_back),
		capped_test(active_messages_headers_handlers_and_copies),
		capped_test(windows_of_a_worker),
		capped_test(blocks_and_dimensions_of_a_layout),
		capped_test(pairs_of_a_batch),
		capped_test(settings),
		capped_test(secrets),
		capped_test(ranks_and_names_of_a_job),
	};

	return run_selected_tests(tests, argc, argv);
}
