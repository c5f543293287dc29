// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A peer that goes at each step of connecting, which random steps reach only now and then. */
#include "transport/fixture.h"

/* More than a connection takes. */
#define MAX_TURNS 10

static void a_peer_that_goes_while_connecting_is_not_blamed_on_the_device(void **state)
{
	const struct shunt_context_attr attr = { sizeof(attr), .plugins = *state };

	for (int turns = 0; turns <= MAX_TURNS; turns++) {
		struct pair pair;
		int status;

		end_open(&pair.a, &attr);
		end_open(&pair.b, &attr);
		pair.a.peer = end_dial(&pair.a, &pair.b.address);
		for (int i = 0; i < turns; i++)
			shunt_worker_wait(i % 2 ? pair.a.worker : pair.b.worker, 1);
		end_close(&pair.b);
		status = pair_await_change(&pair, pair.a.peer, -EINPROGRESS);
		status = status ?: pair_await_change(&pair, pair.a.peer, 0);
		if (status != -ECONNRESET)
			assert_result(status, -ENOTCONN);
		pair_close(&pair);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_prestate(
			a_peer_that_goes_while_connecting_is_not_blamed_on_the_device, "shm"),
		cmocka_unit_test_prestate(
			a_peer_that_goes_while_connecting_is_not_blamed_on_the_device, "tcp"),
	};

	return run_selected_tests(tests, argc, argv);
}
