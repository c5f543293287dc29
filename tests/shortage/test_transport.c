// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Shortages while connecting, and under tagged, active and one-sided transfers. */
#include <shunt/am.h>
#include <shunt/batch.h>
#include <stdio.h>

#include "shortage/end.h"
#include "shortage/verbs.h"

/* More than the first block of requests, or a first table, holds. */
#define MANY 600
#define BLOCKS 64
#define BLOCK_BYTES 1000

static void connecting_by_port(void)
{
	struct shunt_secret_attr secret = { .size = sizeof(secret), .secret = "a shared secret" };
	struct shunt_request *request;
	struct shunt_status status;
	char host_port[32], byte = 1;
	int port = 0, theirs;

	end_open(SHUNT_WORKER_SHARED);
	shortage_begins();
	if (!rank)
		port = twice(shunt_listen(end.worker, "127.0.0.1:0", &secret));
	swap(end.worker, &port, &theirs, sizeof(port));
	if (rank) {
		snprintf(host_port, sizeof(host_port), "127.0.0.1:%d", theirs);
		other_rank_may_never_come();
		once(shunt_connect_host(end.worker, host_port, &secret, PATIENCE_MS, &end.peer));
		finish(start_send(&byte, 1, 0));
		finish(start_recv(&byte, 1, 0));
	} else {
		twice(shunt_tag_recv(end.worker, SHUNT_ANY_PEER, &byte, 1, 0, 0, NULL, &request));
		other_rank_may_never_come();
		once(shunt_wait(&request, PATIENCE_MS, &status));
		end.peer = status.peer;
		finish(start_send(&byte, 1, 0));
	}
	trade_patterns(SHORT_BYTES, false);
	end_meet();
}

static void progress_thread(void)
{
	shortage_begins();
	end_open(SHUNT_WORKER_PROGRESS_THREAD);
	end_dial();
	trade_patterns(LONG_BYTES, false);
	end_meet();
}

static void sending_to_self(void)
{
	struct shunt_request *receiving;
	struct shunt_address own;
	void *out, *in;

	end_open(0);
	shortage_begins();
	twice(shunt_worker_address(end.worker, &own));
	twice(shunt_connect(end.worker, &own, sizeof(own), &end.peer));
	out = end_buffer(LONG_BYTES, true);
	in = end_buffer(LONG_BYTES, true);
	pattern_fill(out, LONG_BYTES, 1);
	receiving = start_recv(in, LONG_BYTES, 1);
	finish(start_send(out, LONG_BYTES, 1));
	finish(receiving);
	require(pattern_matches(in, LONG_BYTES, 1));
}

static void long_messages(void)
{
	struct shunt_registration *registration;
	void *buffer;

	end_join();
	trade_patterns(LONG_BYTES, false);
	trade_patterns(LONG_BYTES, true);
	buffer = end_buffer(LONG_BYTES, false);
	pattern_fill(buffer, LONG_BYTES, rank);
	twice(shunt_register(end.context, buffer, LONG_BYTES, NULL, &registration));
	finish(rank ? start_recv(buffer, LONG_BYTES, 1) : start_send(buffer, LONG_BYTES, 1));
	require(pattern_matches(buffer, LONG_BYTES, 0));
	twice(shunt_deregister(end.context, registration));
	buffer = end_buffer(LONG_BYTES, true);
	finish(rank ? start_recv(buffer, LONG_BYTES, 1) : start_send(buffer, LONG_BYTES, 1));
	twice(shunt_free(end.context, buffer));
	end_meet();
}

static size_t length_of(int message)
{
	return message == 1 ? LONG_BYTES : message == 2 ? EAGER_BYTES : SHORT_BYTES;
}

/* The first half are unexpected, and the second half find their receives posted. */
static void many_messages(void)
{
	static struct shunt_request *requests[MANY];
	char *buffer;

	end_join();
	buffer = end_buffer(LONG_BYTES + EAGER_BYTES + MANY * SHORT_BYTES, false);
	for (int i = 0, at = 0; i < MANY; at += length_of(i++)) {
		if (i == (rank ? 0 : MANY / 2))
			end_meet();
		if (!rank && i == MANY / 2)
			end_meet();
		if (!rank)
			pattern_fill(buffer + at, length_of(i), i);
		requests[i] = rank ? start_recv(buffer + at, length_of(i), i) :
				     start_send(buffer + at, length_of(i), i);
	}
	if (rank)
		end_meet();
	for (int i = 0, at = 0; i < MANY; at += length_of(i++)) {
		finish(requests[i]);
		require(pattern_matches(buffer + at, length_of(i), i));
	}
	end_meet();
}

static struct inbox {
	char *buffer;
	int nr_handled, nr_fetched, result;
} inbox;

static void on_fetched(void *unused, const struct shunt_am *message)
{
	require(message->result || pattern_matches(message->payload, message->length, 1));
	inbox.result = inbox.result ?: message->result;
	inbox.nr_fetched++;
}

static void on_message(void *unused, const struct shunt_am *message)
{
	int error;

	require(message->header_length == sizeof(int));
	require(*(const int *)message->header == inbox.nr_handled++);
	if (message->length == SHORT_BYTES) {
		require(pattern_matches(message->payload, SHORT_BYTES, 1));
		return;
	}
	error = checked(
		shunt_am_fetch_then(message, inbox.buffer, LONG_BYTES, NULL, on_fetched, NULL));
	inbox.result = inbox.result ?: error;
}

static void active_messages(void)
{
	struct shunt_request *request;
	int number = 0;
	void *payload;

	end_join();
	inbox = (struct inbox){ .buffer = end_buffer(LONG_BYTES, false) };
	payload = end_buffer(LONG_BYTES, false);
	pattern_fill(payload, LONG_BYTES, 1);
	twice(shunt_am_set_handler(end.worker, 7, on_message, NULL));
	end_meet();
	/* With no request, those that cannot go at once are copied. */
	for (; number < MANY; number++)
		twice(shunt_am_send(end.peer, 7, &number, sizeof(number), payload,
				    length_of(number), NULL, NULL));
	twice(shunt_am_send(end.peer, 7, &number, sizeof(number), payload, LONG_BYTES, NULL,
			    &request));
	finish(request);
	twice(shunt_am_flush(end.peer, &request));
	finish(request);
	end_meet();
	while (!inbox.result && inbox.nr_fetched < 3)
		once(shunt_worker_wait(end.worker, PATIENCE_MS));
	if (inbox.result)
		give_up();
	require(inbox.nr_handled == MANY + 1 && inbox.nr_fetched == 3);
	end_meet();
}

static void use_window(bool shared)
{
	struct shunt_signal signal = { .size = sizeof(signal), .offset = 8, .value = 1 };
	uint64_t *memory = end_buffer(16 + LONG_BYTES, shared), old;
	char *local = end_buffer(LONG_BYTES, false);
	struct shunt_request *request;
	struct shunt_window *window;
	struct shunt_remote *remote = trade_windows(memory, 16 + LONG_BYTES, &window);

	pattern_fill(local, LONG_BYTES, rank);
	twice(shunt_put_signal(remote, 16, local, LONG_BYTES, &signal, NULL, &request));
	finish(request);
	memset(local, 0, LONG_BYTES);
	twice(shunt_get(remote, 16, local, LONG_BYTES, NULL, &request));
	finish(request);
	require(pattern_matches(local, LONG_BYTES, rank));
	for (int i = 0; i < MANY; i++)
		twice(shunt_atomic(remote, 0, SHUNT_ATOMIC_ADD, 1, 0, NULL, NULL));
	twice(shunt_rma_fence(end.peer));
	twice(shunt_atomic(remote, 0, SHUNT_ATOMIC_ADD, 1, 0, &old, NULL));
	twice(shunt_rma_flush(end.worker, SHUNT_ANY_PEER, &request));
	finish(request);
	require(old == MANY);
	end_meet();
	once(shunt_signal_wait(end.worker, &memory[1], 1, PATIENCE_MS));
	require(memory[0] == MANY + 1 && pattern_matches(&memory[2], LONG_BYTES, !rank));
	shunt_remote_close(remote);
	twice(shunt_window_destroy(window, PATIENCE_MS));
}

static void one_sided(void)
{
	end_join();
	use_window(false);
	use_window(true);
	end_meet();
}

static void destroy_layout(void *layout)
{
	shunt_layout_destroy(layout);
}

/* Puts every other block of the buffer into the window backwards, and gets them back in a row. */
static void use_batches(const struct shunt_layout *gaps, const struct shunt_layout *list,
			bool shared)
{
	char *memory = end_buffer(BLOCKS * BLOCK_BYTES, shared);
	char *out = end_buffer(2 * BLOCKS * BLOCK_BYTES, false);
	char *in = end_buffer(BLOCKS * BLOCK_BYTES, false);
	uint32_t backwards[BLOCKS];
	struct shunt_batch batch = { .size = sizeof(batch),
				     .count = BLOCKS,
				     .local.layout = gaps,
				     .remote = { list, backwards } };
	struct shunt_request *request;
	struct shunt_window *window;
	struct shunt_remote *remote = trade_windows(memory, BLOCKS * BLOCK_BYTES, &window);

	for (int i = 0; i < BLOCKS; i++) {
		backwards[i] = BLOCKS - 1 - i;
		pattern_fill(out + 2 * i * BLOCK_BYTES, BLOCK_BYTES, i);
	}
	twice(shunt_put_batch(remote, 0, out, 2 * BLOCKS * BLOCK_BYTES, &batch, NULL, &request));
	finish(request);
	batch.local.layout = NULL;
	twice(shunt_get_batch(remote, 0, in, BLOCKS * BLOCK_BYTES, &batch, NULL, &request));
	finish(request);
	end_meet();
	for (int i = 0; i < BLOCKS; i++)
		require(pattern_matches(in + i * BLOCK_BYTES, BLOCK_BYTES, i) &&
			pattern_matches(memory + backwards[i] * BLOCK_BYTES, BLOCK_BYTES, i));
}

static void batches(void)
{
	struct shunt_stride every_other = { BLOCKS, 2 * BLOCK_BYTES };
	struct shunt_block blocks[BLOCKS];
	struct shunt_layout *gaps, *list;

	end_join();
	for (int i = 0; i < BLOCKS; i++)
		blocks[i] = (struct shunt_block){ i * BLOCK_BYTES, BLOCK_BYTES };
	twice(shunt_layout_create_strided(BLOCK_BYTES, &every_other, 1, &gaps));
	defer(destroy_layout, gaps);
	twice(shunt_layout_create(blocks, BLOCKS, &list));
	defer(destroy_layout, list);
	use_batches(gaps, list, false);
	use_batches(gaps, list, true);
}

/* The sender makes no progress after its send, so nothing would repeat a wake-up that failed. */
static void waking_a_sleeper(void)
{
	static char word[8];

	end_join();
	if (rank == 0)
		test_sleep_us(20000);
	finish(rank ? start_recv(word, sizeof(word), 1) : start_send(word, sizeof(word), 1));
	meet_other_rank(NULL);
}

int main(int argc, char **argv)
{
	static struct scenario scenarios[] = {
		PAIR_ON("shm", waking_a_sleeper, EFFORT_THOROUGH),
		PAIR_ON("shm", connecting, EFFORT_THOROUGH),
		PAIR_ON("tcp", connecting, EFFORT_USUAL),
		PAIR_ON("fakenic", connecting, EFFORT_USUAL),
		PAIR_ON_RAILS(connecting, EFFORT_USUAL),
		ALONE_ON("shm", verbs, EFFORT_USUAL),
		ALONE_ON("tcp", verbs, EFFORT_USUAL),
		ALONE_ON("shm", sending_to_self, EFFORT_USUAL),
		PAIR_ON("tcp", connecting_by_port, EFFORT_USUAL),
		PAIR_ON("shm", progress_thread, EFFORT_USUAL),
		PAIR_ON("shm", long_messages, EFFORT_USUAL),
		PAIR_ON("tcp", long_messages, EFFORT_USUAL),
		PAIR_ON("fakenic", long_messages, EFFORT_USUAL),
		PAIR_ON_RAILS(long_messages, EFFORT_USUAL),
		PAIR_ON("shm", many_messages, EFFORT_USUAL),
		PAIR_ON("tcp", many_messages, EFFORT_NONE),
		PAIR_ON("fakenic", many_messages, EFFORT_NONE),
		PAIR_ON_RAILS(many_messages, EFFORT_NONE),
		PAIR_ON("shm", active_messages, EFFORT_USUAL),
		PAIR_ON("tcp", active_messages, EFFORT_NONE),
		PAIR_ON("fakenic", active_messages, EFFORT_NONE),
		PAIR_ON_RAILS(active_messages, EFFORT_NONE),
		PAIR_ON("shm", one_sided, EFFORT_USUAL),
		PAIR_ON("tcp", one_sided, EFFORT_NONE),
		PAIR_ON("fakenic", one_sided, EFFORT_USUAL),
		PAIR_ON_RAILS(one_sided, EFFORT_NONE),
		PAIR_ON("shm", batches, EFFORT_USUAL),
		PAIR_ON("tcp", batches, EFFORT_NONE),
		PAIR_ON("fakenic", batches, EFFORT_NONE),
		PAIR_ON_RAILS(batches, EFFORT_NONE),
	};

	return scenarios_run(scenarios, ARRAY_SIZE(scenarios), argc, argv);
}
