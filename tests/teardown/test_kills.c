// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Killing both ends of a transfer, again and again, while another process looks into them. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "teardown/audit.h"
#include "teardown/procfs.h"
#include "teardown/stream.h"

struct side {
	int cable;
	struct progress *progress;
};

static void transfer(int socket, void *arg)
{
	const struct side *side = arg;
	struct stream stream = stream_join(side->cable);

	stream_run(&stream, true, side->progress, socket);
}

/* Each read holds the victim's address space, so the reader may be the one that ends it. */
static bool look_into(pid_t pid)
{
	struct mappings mappings = broker_mappings_of(pid);
	char path[64], byte;
	int memory;

	snprintf(path, sizeof(path), "/proc/%d/mem", pid);
	memory = open(path, O_RDONLY);
	for (size_t i = 0; i < mappings.count; i++)
		if (pread(memory, &byte, 1, (off_t)mappings.each[i].start) != 1)
			break;
	close(memory);
	snprintf(path, sizeof(path), "/proc/%d/smaps_rollup", pid);
	return mappings.count && file_number(path, "Rss:") > 0 && broker_descriptor_of(pid) >= 0;
}

static void snoop(int socket, void *arg)
{
	pid_t pid;

	while (hear(socket, &pid, sizeof(pid)) && pid) {
		require(broker_descriptor_of(pid) >= 0 && tell(socket, "", 1));
		while (look_into(pid))
			;
		require(tell(socket, "", 1));
	}
}

static void kill_a_pair(struct progress progress[2], int snooper, uint64_t *seed)
{
	size_t first = test_random(seed) % 2;
	struct child pair[2];
	int cable[2];
	char token;

	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, cable));
	for (int i = 0; i < 2; i++) {
		progress[i] = (struct progress){ 0 };
		pair[i] = child_start(transfer, &(struct side){ cable[i], &progress[i] });
		close(cable[i]);
	}
	assert_true(hear(pair[0].socket, &token, 1) && hear(pair[1].socket, &token, 1));
	assert_true(tell(snooper, &pair[test_random(seed) % 2].pid, sizeof(pid_t)));
	assert_true(hear(snooper, &token, 1));
	test_sleep_us(test_random(seed) % 4000);

	/* Until it fails, each side has requests in flight. */
	assert_false(load_acquire(&progress[0].failure) || load_acquire(&progress[1].failure));
	assert_ok(kill(pair[first].pid, SIGKILL));
	if (test_random(seed) % 2)
		test_sleep_us(test_random(seed) % 8000);
	assert_ok(kill(pair[!first].pid, SIGKILL));
	for (int i = 0; i < 2; i++)
		assert_int_equal(child_finish(&pair[i]), 128 + SIGKILL);
	assert_true(hear(snooper, &token, 1));
}

static void killing_both_ends_in_mid_transfer_leaves_nothing(void **state)
{
	const char *asked = getenv("SHUNT_TEST_KILLS");
	size_t rounds = asked ? strtoul(asked, NULL, 10) : test_is_long() ? 1000 : 10;
	struct child snooper = child_start(snoop, NULL);
	struct progress *progress = progress_share(2);
	struct shunt_device_list *list;
	uint64_t seed = 0;

	assert_true(rounds);
	/* It keeps the plug-in loaded, so that no child needs to. */
	assert_ok(shunt_device_list_create(NULL, &list));
	for (size_t round = 0; round < rounds; round++)
		kill_a_pair(progress, snooper.socket, &seed);
	assert_true(tell(snooper.socket, &(pid_t){ 0 }, sizeof(pid_t)));
	assert_ok(child_finish(&snooper));
	shunt_device_list_destroy(list);
	print_message("killed %zu pairs\n", rounds);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(killing_both_ends_in_mid_transfer_leaves_nothing),
	};

	return run_audited_tests(tests, argc, argv);
}
