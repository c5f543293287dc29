// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The system calls of a steady stream of sends, on whichever plug-in SHUNT_PLUGINS names. */
#include "guest/guest.h"
#include "util/clock.h"
#include "verbs/fixture.h"

#define SENDS 10000
#define WINDOW 256
#define FEW_CALLS 100

static uint64_t take_completions(struct shunt_cq *cq, uint64_t next_id)
{
	struct shunt_wc wcs[16];
	int count = shunt_cq_poll(cq, wcs, ARRAY_SIZE(wcs));

	assert_true(count >= 0);
	for (int i = 0; i < count; i++)
		assert_true(!wcs[i].status && wcs[i].id == next_id++ && wcs[i].length == 8);
	return next_id;
}

/* One thread is both ends. It posts each request by a call of its own, and never sleeps. */
static void ten_thousand_sends_make_few_system_calls(void **state)
{
	uint64_t deadline = clock_coarse_ns() + 5 * NS_PER_MS * TEST_TIMEOUT_MS;
	uint64_t posted = 0, sent = 0, received = 0, calls;
	struct pair *pair = *state;
	int counter = syscall_counter_open();

	syscalls_since(counter);
	while (sent < SENDS || received < SENDS) {
		for (; posted < SENDS && posted - min_u64(sent, received) < WINDOW; posted++) {
			post_recv(&pair->b, posted, posted * 8, 8);
			post_send(&pair->a, posted, 0, 8);
		}
		sent = take_completions(pair->a.send_cq, sent);
		received = take_completions(pair->b.recv_cq, received);
		assert_true(clock_coarse_ns() < deadline);
	}
	calls = syscalls_since(counter);
	print_message("%d sends on %s made %llu system calls.\n", SENDS, tested->plugin,
		      (unsigned long long)calls);
	/* Soft-RoCE's library rings its doorbell by one. */
	assert_true(strcmp(tested->plugin, "kverbs") ? calls >= SENDS : calls < FEW_CALLS);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(ten_thousand_sends_make_few_system_calls),
	};

	require_guest();
	return run_on_each_device(tests, argc, argv);
}
