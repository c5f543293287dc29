// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What shunt_stat and the trace show of rails. */
#include <shunt/trace.h>
#include <unistd.h>

#include "observe/traces.h"
#include "rails/traffic.h"
#include "tools/program.h"
#include "transport/pins.h"

static void a_failure_shows_in_shunt_stat_and_in_the_trace(void **state)
{
	struct fakenic_controls *nic = fakenic_choose();
	const struct shunt_trace_attr attr = { sizeof(attr), SHUNT_TRACE_LIBRARY, 0 };
	struct program stat;
	struct duet duet;

	count_warnings();
	setenv("FAKENIC_DEVICES", "2", 1);
	assert_ok(shunt_trace_open(trace_path, &attr));
	end_open(&duet.pair.a, NULL);
	/* With two here as well, the failed device might return with the other as its partner. */
	setenv("FAKENIC_DEVICES", "1", 1);
	end_open(&duet.pair.b, NULL);
	pair_connect(&duet.pair);
	duet_begin(&duet, TEST_MIB);
	assert_ok(duet_run(&duet, 2));
	nic->is_out_of_retries = true;
	nic->cut = 1u << 1;
	duet_run_until(&duet, SHUNT_RAIL_DOWN, 1);

	program_run(&stat, 0, "bin/shunt_stat -i 0 %d", getpid());
	assert_says(stat.out, "rail on fakenic0: active");
	assert_says(stat.out, "reads at");
	assert_says(stat.out, "rail on fakenic1: down");
	assert_says(stat.out, "rail-down");
	program_run(&stat, 0, "bin/shunt_stat -i 0 --json %d", getpid());
	json_line(stat.out.text);
	assert_says(stat.out, "{\"device\":\"fakenic1\",\"state\":\"down\",\"failures\":1,");

	nic->cut = 0;
	duet_run_until(&duet, SHUNT_RAIL_ACTIVE, 2);
	duet_end(&duet);
	assert_ok(shunt_trace_close());
	read_trace(trace_path);
	assert_int_equal(count_events("fallback", 'i', "the rail on fakenic1"), 1);
	assert_int_equal(count_events("rail up", 'i', "\"again\":1"), 2);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_failure_shows_in_shunt_stat_and_in_the_trace,
						trace_setup, trace_teardown),
	};

	return run_selected_tests(tests, argc, argv);
}
