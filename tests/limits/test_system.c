// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Running out of descriptors, mappings and memory gives an error that names the limit. */
#include <shunt/rma.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "limits/cap.h"

#define MOST_STEPS 1000
#define TIGHT_BYTES (8 * TEST_MIB)
/* More than fit in that. */
#define MOST_OBJECTS 200000

/* Something that can run out. */
struct supply {
	const char *advice;
	/* Leaves about so many units, and then all again. */
	void (*leave)(size_t units);
	void (*restore)(void);
};

/* One of each thing that takes some. Whatever fails stays as it was, and can be tried again. */
struct journey {
	struct pair pair;
	void *memory[2];
	struct shunt_window *window;
	struct shunt_remote *remote;
};

static int open_worker(struct end *end)
{
	int error = end->worker ? 0 : shunt_worker_create(end->context, NULL, &end->worker);

	return error ?: shunt_worker_address(end->worker, &end->address);
}

static int connect_to(struct pair *pair, struct end *from, struct end *to)
{
	int error = shunt_connect(from->worker, &to->address, sizeof(to->address), &from->peer);

	return error ?: pair_await_change(pair, from->peer, -EINPROGRESS);
}

static int pass_memory(struct journey *journey)
{
	struct shunt_request *sending, *receiving;
	struct pair *pair = &journey->pair;
	int error;

	pattern_fill(journey->memory[0], 4 * EAGER_BYTES, 1);
	error = shunt_tag_send(pair->a.peer, journey->memory[0], 4 * EAGER_BYTES, 1, NULL,
			       &sending);
	error = error ?:
			shunt_tag_recv(pair->b.worker, pair->b.peer, journey->memory[1],
				       4 * EAGER_BYTES, 1, SHUNT_MASK_EXACT, NULL, &receiving);
	error = error ?: pair_wait(pair, &receiving, NULL) ?: pair_wait(pair, &sending, NULL);
	require(error || pattern_matches(journey->memory[1], 4 * EAGER_BYTES, 1));
	return error;
}

static int put_word(struct journey *journey)
{
	static const uint64_t seven = 7;
	struct pair *pair = &journey->pair;
	struct shunt_request *request;
	struct shunt_key key;
	int error = shunt_window_create(pair->b.worker, journey->memory[1], sizeof(seven), NULL,
					&journey->window);

	error = error ?: shunt_window_key(journey->window, &key);
	error = error ?: shunt_remote_open(pair->a.peer, &key, sizeof(key), &journey->remote);
	error = error ?: shunt_put(journey->remote, 0, &seven, sizeof(seven), NULL, &request);
	error = error ?: pair_wait(pair, &request, NULL);
	require(error || *(uint64_t *)journey->memory[1] == seven);
	return error;
}

static int travel(struct journey *journey)
{
	struct end *a = &journey->pair.a, *b = &journey->pair.b;
	int error = open_worker(a) ?: open_worker(b);

	error = error ?: connect_to(&journey->pair, a, b) ?: connect_to(&journey->pair, b, a);
	error = error ?: shunt_alloc(a->context, 4 * EAGER_BYTES, NULL, &journey->memory[0]);
	error = error ?: shunt_alloc(b->context, 4 * EAGER_BYTES, NULL, &journey->memory[1]);
	return error ?: pass_memory(journey) ?: put_word(journey);
}

static void hang_up(struct pair *pair)
{
	require(!pair->a.peer || shunt_peer_close(pair->a.peer, 0) != -EBUSY);
	require(!pair->b.peer || shunt_peer_close(pair->b.peer, 0) != -EBUSY);
	pair_settle(pair);
}

/* With ever more of it, until nothing fails. After a failure, the same objects must still work. */
static void run_short_of(const struct supply *supply, const char *plugin)
{
	const struct shunt_context_attr attr = { sizeof(attr), .plugins = plugin };
	size_t units = 0;

	for (bool has_failed = true; has_failed; units++) {
		struct journey journey = {};

		require(units < MOST_STEPS);
		require(!shunt_context_create(&attr, &journey.pair.a.context));
		require(!shunt_context_create(&attr, &journey.pair.b.context));
		supply->leave(units);
		has_failed = travel(&journey);
		supply->restore();
		if (has_failed) {
			require(strstr(shunt_last_error(), supply->advice));
			hang_up(&journey.pair);
			require(!travel(&journey));
		}
		shunt_context_destroy(journey.pair.a.context);
		shunt_context_destroy(journey.pair.b.context);
	}
	require(units > 1);
}

static void run_short_on_each_plugin(const struct supply *supply)
{
	run_short_of(supply, "shm");
	run_short_of(supply, "tcp");
}

static void leave_descriptors(size_t units)
{
	int lowest_free = dup(STDERR_FILENO);

	close(lowest_free);
	set_limit(RLIMIT_NOFILE, lowest_free + units);
}

static void restore_descriptors(void)
{
	lift_limit(RLIMIT_NOFILE);
}

static void descriptors_run_out_at_every_step(void)
{
	size_t before = count_descriptors();

	run_short_on_each_plugin(
		&(struct supply){ "`ulimit -n`", leave_descriptors, restore_descriptors });
	require(count_descriptors() == before);
}

static void leave_space(size_t units)
{
	cap_memory(units * 64 * TEST_KIB);
}

static void restore_space(void)
{
	cap_memory(CAP_BYTES);
}

static void address_space_runs_out_at_every_step(void)
{
	run_short_on_each_plugin(
		&(struct supply){ "raise `ulimit -v`", leave_space, restore_space });
}

static void *fillers[MOST_STEPS];
static size_t nr_fillers;

static void leave_mappings(size_t units)
{
	/* Shared, so that they do not join. */
	while ((fillers[nr_fillers] =
			mmap(NULL, 1, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED)
		require(++nr_fillers < MOST_STEPS);
	require(units <= nr_fillers);
	while (units--)
		munmap(fillers[--nr_fillers], 1);
}

static void restore_mappings(void)
{
	while (nr_fillers)
		munmap(fillers[--nr_fillers], 1);
}

static size_t most_mappings(void)
{
	FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
	char text[32];

	require(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strtoull(text, NULL, 10);
}

static void use_up_mappings(void)
{
	size_t page = sysconf(_SC_PAGESIZE), count = most_mappings() - count_mappings() - 200;
	char *stripes;

	cap_memory(count * page + CAP_BYTES);
	stripes = mmap(NULL, count * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(stripes != MAP_FAILED);
	for (size_t i = 1; i < count; i += 2)
		require(!mprotect(stripes + i * page, page, PROT_READ));
	run_short_on_each_plugin(
		&(struct supply){ "raise vm.max_map_count", leave_mappings, restore_mappings });
}

static void mappings_run_out_at_every_step(void **state)
{
	if (most_mappings() > TEST_MIB) {
		print_message("vm.max_map_count is too high to reach\n");
		skip();
	}
	run_capped(&(void *){ use_up_mappings });
}

static void requests_take_all_of_the_cap_and_are_all_matched(void)
{
	static struct shunt_request *receives[MOST_OBJECTS];
	static uint64_t words[MOST_OBJECTS];
	struct shunt_request *sending;
	uint64_t count = 0;
	struct pair pair;
	int result;

	pair_open(&pair, NULL);
	require_traffic(&pair);
	cap_memory(TIGHT_BYTES + TIGHT_BYTES / 2);
	while (!(result = shunt_tag_recv(pair.b.worker, pair.b.peer, &words[count], sizeof(count),
					 count, SHUNT_MASK_EXACT, NULL, &receives[count])))
		require(++count < MOST_OBJECTS);
	require_refusal(result, -ENOMEM, "pending requests", "raise `ulimit -v`");
	require(count > TIGHT_BYTES / 400);
	/* In reverse, with no memory for their index either. */
	for (uint64_t i = count; i--;) {
		sending = start_send(&pair.a, &i, sizeof(i), i);
		require(!pair_wait(&pair, &sending, NULL));
		require(!pair_wait(&pair, &receives[i], NULL) && words[i] == i);
	}
	require_traffic(&pair);
	pair_close(&pair);
}

static void registrations_fill_private_memory(void)
{
	static struct shunt_registration *made[MOST_OBJECTS];
	static char bytes[MOST_OBJECTS];
	struct pair pair;
	size_t count = 0;
	int result;

	pair_open(&pair, NULL);
	set_limit(RLIMIT_DATA, status_bytes("VmData") + TIGHT_BYTES);
	while (!(result = shunt_register(pair.a.context, &bytes[count], 1, NULL, &made[count])))
		require(++count < MOST_OBJECTS);
	require_refusal(result, -ENOMEM, "registration", "raise `ulimit -d`");
	while (count)
		require(!shunt_deregister(pair.a.context, made[--count]));
	require(!shunt_register(pair.a.context, bytes, 1, NULL, made));
	require_traffic(&pair);
	pair_close(&pair);
}

static void puts_to_a_stalled_peer_fill_memory_and_all_land(void)
{
	static uint64_t from[MOST_OBJECTS], to[MOST_OBJECTS];
	struct shunt_request *flush;
	struct shunt_window *window;
	struct shunt_remote *remote;
	struct shunt_key key;
	struct pair pair;
	size_t count = 0;
	int result;

	pair_open(&pair, NULL);
	require_traffic(&pair);
	pattern_fill(from, sizeof(from), 1);
	require(!shunt_window_create(pair.b.worker, to, sizeof(to), NULL, &window));
	require(!shunt_window_key(window, &key));
	require(!shunt_remote_open(pair.a.peer, &key, sizeof(key), &remote));
	cap_memory(TIGHT_BYTES);
	while (!(result = shunt_put(remote, count * sizeof(*to), &from[count], sizeof(*to), NULL,
				    NULL)))
		require(++count < MOST_OBJECTS);
	require_refusal(result, -ENOMEM, "pending", "raise `ulimit -v`");
	/* The target shares this process's cap. */
	cap_memory(TEST_MIB);
	require(!shunt_rma_flush(pair.a.worker, pair.a.peer, &flush) &&
		!pair_wait(&pair, &flush, NULL));
	require(pattern_matches(to, count * sizeof(*to), 1) && !to[count]);
	pair_close(&pair);
}

/* The limit on unexpected bytes is above the cap. */
static void message_that_cannot_be_held_ends_its_peer_and_keeps_the_earlier_ones(void)
{
	static char message[EAGER_BYTES];
	struct shunt_request *request;
	uint64_t sent = 0, held;
	struct pair pair;

	pair_open(&pair, NULL);
	require_traffic(&pair);
	cap_memory(TIGHT_BYTES / 2);
	while (!shunt_peer_status(pair.b.peer)) {
		pattern_fill(message, sizeof(message), sent++);
		if (!shunt_tag_send(pair.a.peer, message, sizeof(message), 1, NULL, &request))
			pair_wait(&pair, &request, NULL);
		shunt_progress(pair.b.worker);
	}
	require_refusal(shunt_peer_status(pair.b.peer), -ENOMEM, "raise `ulimit -v`");
	require_refusal(pair_await_change(&pair, pair.a.peer, 0), -ECONNABORTED,
			"raise `ulimit -v`");
	held = end_stats(&pair.b).unexpected_messages;
	require(held > 100 && held < sent);
	for (uint64_t i = 0; i < held; i++) {
		require(!finish(start_recv(&pair.b, message, sizeof(message), 1)));
		require(pattern_matches(message, sizeof(message), i));
	}
	hang_up(&pair);
	pair_connect(&pair);
	require_traffic(&pair);
	pair_close(&pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		capped_test(descriptors_run_out_at_every_step),
		capped_test(address_space_runs_out_at_every_step),
		cmocka_unit_test(mappings_run_out_at_every_step),
		capped_test(requests_take_all_of_the_cap_and_are_all_matched),
		capped_test(registrations_fill_private_memory),
		capped_test(puts_to_a_stalled_peer_fill_memory_and_all_land),
		capped_test(message_that_cannot_be_held_ends_its_peer_and_keeps_the_earlier_ones),
	};

	/* A sanitizer ends the process when it cannot map memory for itself. */
	if (IS_SANITIZED)
		return run_selected_tests(tests, 2, ((char *[]){ argv[0], "descriptors_*" }));
	return run_selected_tests(tests, argc, argv);
}
