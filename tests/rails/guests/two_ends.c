// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Striping and failover on Soft-RoCE. It runs as root in each of two guests that two cables join.
 */
#include <stdio.h>

#include "rails/traffic.h"

#define LENGTH (300 * TEST_KIB + 3)

static struct end end;
static struct traffic *traffic;
static bool is_second;

static void join(void)
{
	const struct shunt_secret_attr secret = { sizeof(secret), .secret = "two guests" };
	struct shunt_request *request;
	struct shunt_status status;

	end_open(&end, NULL);
	if (is_second) {
		require(!shunt_connect_host(end.worker, "192.0.2.1:7000", &secret,
					    5 * TEST_TIMEOUT_MS, &end.peer));
		require(!finish(start_send(&end, NULL, 0, 0)));
		return;
	}
	require(shunt_listen(end.worker, "192.0.2.1:7000", &secret) > 0);
	request = start_recv(&end, NULL, 0, 0);
	require(!shunt_wait(&request, 5 * TEST_TIMEOUT_MS, &status));
	end.peer = status.peer;
}

/* The second guest runs `command`, if there is one, while the round is under way. */
static void run_round(const char *command)
{
	uint64_t deadline = test_now_ms() + 2 * TEST_TIMEOUT_MS;
	static long rounds;
	long finished;

	traffic_allow(traffic, ++rounds);
	for (int step = 0; (finished = traffic_step(traffic)) < rounds; step++) {
		require(finished >= 0 && test_now_ms() < deadline);
		if (command && is_second && step == 1)
			require(!system(command)); /* NOLINT(cert-env33-c): it is a constant. */
		shunt_worker_wait(end.worker, 2);
	}
}

static bool both_find(bool is_so)
{
	bool theirs;

	require(!finish(start_send(&end, &is_so, sizeof(is_so), 0)));
	require(!finish(start_recv(&end, &theirs, sizeof(theirs), 0)));
	return is_so && theirs;
}

static void run_until_active(int count)
{
	uint64_t deadline = test_now_ms() + 2 * TEST_TIMEOUT_MS;

	while (!both_find(count_rails(end.peer, SHUNT_RAIL_ACTIVE) == count)) {
		require(test_now_ms() < deadline);
		run_round(NULL);
	}
}

static void require_traffic_on(const char *device)
{
	uint64_t least = rails_on(end.peer, device).bytes + LENGTH / 2;

	for (int rounds = 0; !both_find(rails_on(end.peer, device).bytes > least); rounds++) {
		require(rounds < 20);
		run_round(NULL);
	}
}

int main(void)
{
	static const char *const steps[][3] = {
		{ "rxe0", "ip link set d0 down", "ip link set d0 up" },
		{ "rxe1", "ip link set d1 down", "ip link set d1 up" },
	};

	is_second = !strcmp(getenv("SHUNT_TEST_TWIN") ?: "", "2");
	join();
	traffic = traffic_open(&end, LENGTH);
	run_round(NULL);
	for (int i = 0; i < 2; i++) {
		run_until_active(2);
		require_traffic_on("rxe0");
		require_traffic_on("rxe1");
		run_round(steps[i][1]);
		run_until_active(1);
		require(rails_on(end.peer, steps[i][0]).state == SHUNT_RAIL_DOWN);
		run_round(steps[i][2]);
		run_until_active(2);
		require_traffic_on(steps[i][0]);
		printf("%s carried a share, failed, and carried a share again\n", steps[i][0]);
	}
	end_close(&end);
	traffic_free(traffic);
	return 0;
}
