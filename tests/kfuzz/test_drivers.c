// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Fuzzes each driver as an ordinary user, while another user's honest traffic goes on. */
#include <inttypes.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest/endpoint.h"
#include "kfuzz/fuzz.h"

/* Low enough that damaged sizes run into them. */
#define MEMLOCK_BYTES (4 * TEST_MIB)
#define QUEUE_BYTES (32 * TEST_MIB)
#define BYSTANDER_PAUSE_MS 200

static const char *const tally_names[TALLIES] = {
	"create context", "create PD",	 "create CQ", "create MR", "create SRQ", "create QP",
	"destroy",	  "data in",	 "data out",  "doorbell",  "version",	 "next HCA",
	"next event",	  "load driver", "mmap",      "madvise",   "send",	 "receive",
	"write",	  "read",	 "atomic",
};

struct job {
	const struct target *target;
	/* That of the honest clients. */
	const char *plugin;
	uint64_t seed;
	size_t rounds;
	struct tallies *tallies;
};

/* A QP that is connected to itself. Its buffer's second page is the target of its transfers. */
struct client {
	struct endpoint end;
	struct shunt_mr *remote;
};

static struct client client_open(const char *plugin)
{
	struct client client = { .end = endpoint_open(plugin, 2 * PAGE) };
	struct shunt_qp_address address;

	require(!shunt_mr_register(client.end.pd, client.end.buffer + PAGE, PAGE, ALL_ACCESS,
				   &client.remote));
	require(!shunt_qp_get_address(client.end.qp, &address));
	require(!shunt_qp_connect(client.end.qp, &address));
	require(eventually(!shunt_qp_status(client.end.qp)));
	pattern_fill(client.end.buffer + PAGE, PAGE, 0);
	return client;
}

static void client_transfer(struct client *client, uint32_t opcode)
{
	require(!endpoint_post(&client->end, opcode, PAGE, (uintptr_t)client->end.buffer + PAGE,
			       shunt_mr_rkey(client->remote)));
	require(!endpoint_wait(&client->end));
}

/* Reads back what the last turn wrote. */
static void client_take_turn(struct client *client, uint64_t turn)
{
	memset(client->end.buffer, 0, PAGE);
	client_transfer(client, SHUNT_WR_READ);
	require(pattern_matches(client->end.buffer, PAGE, turn));
	pattern_fill(client->end.buffer, PAGE, turn + 1);
	client_transfer(client, SHUNT_WR_WRITE);
}

static void client_close(struct client *client)
{
	require(!shunt_mr_deregister(client->remote));
	endpoint_close(&client->end);
}

/* edu asks for this one capability. */
static void become_user_with_raw_io(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2] = { { .effective = 1 << CAP_SYS_RAWIO,
						    .permitted = 1 << CAP_SYS_RAWIO } };

	require(!prctl(PR_SET_KEEPCAPS, 1));
	become_ordinary_user();
	require(!syscall(SYS_capset, &header, sets));
}

static void become_the_user(const struct job *job)
{
	require(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ MEMLOCK_BYTES, MEMLOCK_BYTES }));
	if (job->target == &edu_target)
		become_user_with_raw_io();
	else
		become_ordinary_user();
}

static void run_fuzzer(int socket, void *arg)
{
	const struct job *job = arg;

	become_the_user(job);
	fuzz(job->target, job->seed, job->rounds, job->tallies);
}

static void be_honest(int socket, void *arg)
{
	const struct job *job = arg;
	struct client client;

	become_the_user(job);
	client = client_open(job->plugin);
	client_take_turn(&client, 0);
	client_take_turn(&client, 1);
	client_close(&client);
	if (job->target == &edu_target) {
		struct endpoint end = endpoint_open("edu", PAGE);

		require(!endpoint_post(&end, SHUNT_WR_WRITE, 64, 0, 0) && !endpoint_wait(&end));
		endpoint_close(&end);
	}
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);
	uint64_t value;
	char *end;

	if (!text || !*text)
		return otherwise;
	value = strtoull(text, &end, 10);
	if (*end || *text == '-')
		fail_msg("%s is \"%s\", not a whole number", name, text);
	return value;
}

static void print_tallies(const struct tallies *tallies)
{
	print_message("%-16s %9s %9s\n", "", "accepted", "refused");
	for (unsigned int what = 0; what < TALLIES; what++)
		if (tallies->accepted[what] || tallies->refused[what])
			print_message("%-16s %9" PRIu64 " %9" PRIu64 "\n", tally_names[what],
				      tallies->accepted[what], tallies->refused[what]);
	print_message("%-16s %9" PRIu64 "\n", "scribbles", tallies->scribbles);
}

static void fuzz_beside_a_client(const struct target *chosen, const char *plugin, size_t rounds)
{
	struct job job = {
		.target = chosen,
		.plugin = plugin,
		.seed = setting("SHUNT_TEST_SEED", 1),
		.rounds = setting("SHUNT_TEST_ROUNDS", test_is_long() ? 50 * rounds : rounds),
		.tallies = mmap(NULL, sizeof(struct tallies), PROT_READ | PROT_WRITE,
				MAP_SHARED | MAP_ANONYMOUS, -1, 0),
	};
	long long pinned = pinned_pages(), usual = quota_set("max_queue_bytes", QUEUE_BYTES);
	struct client bystander = client_open(plugin);
	unsigned int unreached;
	struct child child;
	uint64_t turn = 0;
	int status;

	print_message("%s: SHUNT_TEST_SEED=%" PRIu64 " SHUNT_TEST_ROUNDS=%zu\n", chosen->driver,
		      job.seed, job.rounds);
	child = child_start(run_fuzzer, &job);
	do
		client_take_turn(&bystander, turn++);
	while (!is_readable(child.socket, BYSTANDER_PAUSE_MS));
	status = child_finish(&child);
	client_take_turn(&bystander, turn);
	client_close(&bystander);
	print_tallies(job.tallies);
	quota_set("max_queue_bytes", usual);

	assert_int_equal(status, 0);
	unreached = first_unreached(chosen, job.tallies);
	if (unreached < TALLIES)
		fail_msg("no \"%s\" was ever accepted", tally_names[unreached]);
	assert_true(eventually(pinned_pages() == pinned));
	child = child_start(be_honest, &job);
	assert_int_equal(child_finish(&child), 0);
}

static void fuzz_loop(void **state)
{
	fuzz_beside_a_client(&loop_target, "loop", 600);
}

static void fuzz_mock(void **state)
{
	assert_true(module_load("mock/shunt_mock.ko"));
	fuzz_beside_a_client(&mock_target, "loop", 600);
	assert_true(module_unload("shunt_mock"));
}

static void fuzz_edu(void **state)
{
	assert_true(edu_load());
	fuzz_beside_a_client(&edu_target, "loop", 600);
	assert_true(module_unload("shunt_edu"));
}

static void fuzz_kverbs(void **state)
{
	fuzz_beside_a_client(&kverbs_target, "kverbs", 400);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest on_the_host[] = { cmocka_unit_test(fuzz_loop),
						  cmocka_unit_test(fuzz_mock),
						  cmocka_unit_test(fuzz_edu) };
	const struct CMUnitTest on_rxe[] = { cmocka_unit_test(fuzz_kverbs) };
	const char *plugins = getenv("SHUNT_PLUGINS");

	/* Soft-RoCE needs a guest with one CPU. */
	if (plugins && !strcmp(plugins, "kverbs"))
		return run_guest_tests(on_rxe, argc, argv);
	return run_guest_tests(on_the_host, argc, argv);
}
