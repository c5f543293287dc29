// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Others' programs on the model, as Debian ships them: the check of the model itself. They listen
 * on every address, so they run in a network namespace that has only loopback.
 */
#include <limits.h>
#include <stdio.h>

#include "support/hosts.h"
#include "tools/pingpong.h"
#include "util/compiler.h"

#define STOCK "/usr/bin/ibv_rc_pingpong"
#define ON_ROCE "CONNECTX_LINK=ethernet "
#define UNSOUND "SHUNT_PLUGINS=mlx5 SHUNT_NICS=model0 MLX5_QP_SIGNATURE=1 "

static void play_checked(const char *server_command, const char *client_command, const char *flags)
{
	char all[128];

	snprintf(all, sizeof(all), "-n 40 -c %s", flags);
	play(server_command, client_command, all, 0);
	assert_says(server.out, "\n40 iters in ");
	assert_says(client.out, "\n40 iters in ");
	/* ibv_rc_pingpong says so, but exits with 0. */
	assert_null(strstr(server.out.text, "invalid data"));
}

static void ibv_rc_pingpong_runs(void **state)
{
	play_checked(STOCK, STOCK, "");
	play_checked(STOCK, STOCK, "-e -s 200000 -r 4");
	play_checked(STOCK, "MLX5_CQE_SIZE=128 " STOCK, "-e -N -s 20");
	play_checked(ON_ROCE STOCK, ON_ROCE "MLX5_SHUT_UP_BF=1 " STOCK, "-e -g 3");
	assert_says(client.out, "GID ::ffff:127.0.0.1");
}

static void ibv_rc_pingpong_plays_with_both_plug_ins(void **state)
{
	play_checked(STOCK, "SHUNT_PLUGINS=mlx5 " PINGPONG, "-e -s 20");
	play_checked("SHUNT_PLUGINS=mlx5 " PINGPONG_SERVER, STOCK, "-e");
	play_checked(ON_ROCE STOCK " -g 3", ON_ROCE "SHUNT_PLUGINS=ibverbs " PINGPONG, "-e");
}

static void perftest_runs(void **state)
{
	static const char *const commands[] = {
		"/usr/bin/ib_write_bw -s 65536", "/usr/bin/ib_write_bw -s 64 -q 3 -l 4 -I 64",
		"/usr/bin/ib_read_bw -s 65536",	 "/usr/bin/ib_send_bw -s 65536 --use-srq",
		"/usr/bin/ib_atomic_bw",
	};

	/* The others spend a CPU-second each on timing the clock. */
	for (size_t i = 0; i < (test_is_long() ? ARRAY_SIZE(commands) : 1); i++) {
		play(commands[i], commands[i], "-F -n 400", 0);
		assert_says(client.out, "MsgRate[Mpps]\n ");
	}
}

static void devinfo_names_the_plug_in_that_really_runs(void **state)
{
	static struct program devinfo;

	program_run(&devinfo, 0, "SHUNT_PLUGINS=mlx5 SHUNT_NICS=model0 " DEVINFO);
	assert_says(devinfo.out, "plug-in:        mlx5");
	program_run(&devinfo, 0, UNSOUND "SHUNT_RDMA=fallback=1 " DEVINFO);
	assert_says(devinfo.out, "plug-in:        ibverbs");
	assert_says(devinfo.err, "model0 falls back to ibverbs");
	program_run(&devinfo, 0, UNSOUND DEVINFO);
	assert_says(devinfo.err, "cannot open model0");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ibv_rc_pingpong_runs),
		cmocka_unit_test(ibv_rc_pingpong_plays_with_both_plug_ins),
		cmocka_unit_test(perftest_runs),
		cmocka_unit_test(devinfo_names_the_plug_in_that_really_runs),
	};
	char model[PATH_MAX];

	hosts_begin();
	host_create();
	snprintf(model, sizeof(model), "%s/tests/connectx/libconnectx.so", build_folder());
	require(!setenv("LD_PRELOAD", model, 1) && !setenv("SHUNT_RDMA", "fallback=0", 1));
	return run_selected_tests(tests, argc, argv);
}
