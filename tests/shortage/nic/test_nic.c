// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Shortages in the ibverbs and mlx5 plug-ins, and in libibverbs, on the model ConnectX. */
#include "connectx/controls.h"
#include "shortage/end.h"
#include "shortage/hooks.h"
#include "shortage/verbs.h"

static void transfers(void)
{
	shortage_begins();
	end_open(0);
	end_dial();
	trade_patterns(LONG_BYTES, false);
	end_meet();
}

int main(int argc, char **argv)
{
	static struct scenario scenarios[] = {
		ALONE_ON("shm", verbs, EFFORT_ELSEWHERE),
		PAIR_ON("shm", connecting, EFFORT_ELSEWHERE),
		SCENARIO(verbs, "on_ibverbs", "ibverbs", 1, EFFORT_USUAL, "CONNECTX_LINK=ethernet"),
		ALONE_ON("mlx5", verbs, EFFORT_USUAL),
		PAIR_ON("ibverbs", transfers, EFFORT_NONE),
		PAIR_ON("mlx5", transfers, EFFORT_USUAL),
	};

	require(!setenv("SHUNT_NICS", CONNECTX_DEVICE ",lo", 1));
	library_hook("lib/shunt/shunt-ibverbs.so");
	library_hook("lib/shunt/shunt-mlx5.so");
	return scenarios_run(scenarios, ARRAY_SIZE(scenarios), argc, argv);
}
