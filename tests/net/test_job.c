// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Jobs with no secret, whose MASTER_ADDR is not loopback. */
#include "job/fixture.h"
#include "job/store_double.h"
#include "support/hosts.h"

#define PORT 29500
/* It is 127.0.0.1, but counts as a name, at which rank 0 would listen on every address. */
#define NAME "127.1"

static int on_new_host(void **state)
{
	forget_launchers(state);
	host_ip(host_create(), "address add 192.0.2.1/24 dev lo");
	setenv("SHUNT_NICS", "lo", 1);
	set_number("MASTER_PORT", PORT);
	return 0;
}

static int try_join(struct rank *self, int timeout_ms, struct shunt_job **job)
{
	const struct shunt_job_attr attr = { .size = sizeof(attr), .secret = self->arg };

	set_number("RANK", self->rank);
	set_number("WORLD_SIZE", self->size);
	return shunt_job_join(self->worker, &attr, timeout_ms, job);
}

static void be_refused(struct rank *self)
{
	struct shunt_job *job;

	require(try_join(self, TEST_TIMEOUT_MS, &job) == -EPERM);
	require(error_says("SHUNT_SECRET_FILE") && error_says("SHUNT_SECRET_NONE"));
}

static void take_part(struct rank *self)
{
	struct shunt_job *job;

	require(!try_join(self, TEST_TIMEOUT_MS, &job));
	pass_token(self, job, 1);
	require(!shunt_job_leave(job, TEST_TIMEOUT_MS));
}

static void each_rank_is_refused_without_waiting_for_another(void **state)
{
	for (int i = 0; i < 4; i++) {
		struct child child;

		setenv("MASTER_ADDR", i / 2 ? NAME : "192.0.2.1", 1);
		child = rank_start(be_refused, i % 2, 2, NULL);
		assert_ok(child_finish(&child));
	}
}

static void open_listener_can_be_asked_for(void **state)
{
	const struct shunt_secret_attr none = { sizeof(none), .flags = SHUNT_SECRET_NONE };

	setenv("MASTER_ADDR", "192.0.2.1", 1);
	ranks_run(3, take_part, &none);
}

static void store_that_holds_the_port_needs_no_secret(void **state)
{
	struct child store = store_double_start(PORT);

	setenv("MASTER_ADDR", NAME, 1);
	ranks_run(3, take_part, NULL);
	child_kill(&store);
}

static void time_out(struct rank *self)
{
	struct shunt_job *job;

	require(try_join(self, SHORT_MS, &job) == -ETIMEDOUT);
}

static void store_of_an_agent_is_waited_for(void **state)
{
	setenv("MASTER_ADDR", "192.0.2.1", 1);
	setenv("TORCHELASTIC_USE_AGENT_STORE", "True", 1);
	ranks_run(2, time_out, NULL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(each_rank_is_refused_without_waiting_for_another,
				       on_new_host),
		cmocka_unit_test_setup(open_listener_can_be_asked_for, on_new_host),
		cmocka_unit_test_setup(store_that_holds_the_port_needs_no_secret, on_new_host),
		cmocka_unit_test_setup(store_of_an_agent_is_waited_for, on_new_host),
	};

	hosts_begin();
	return run_selected_tests(tests, argc, argv);
}
