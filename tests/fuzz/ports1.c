// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* PORTS1's actions, look-ups, replies and barriers, which a context of one sends to itself. */
#include <errno.h>
#include <shunt/plugin.h>
#include <shunt/ports1.h>
#include <stdlib.h>

#include "fuzz/rig/contexts.h"
#include "fuzz/rig/tamper.h"

#define TIMEOUT_MS 100
#define SHARED_BYTES 4096
#define MAX_LENGTH 12000

static char *shared, *buffers[MAX_STEPS];
static int nr_buffers;

void ports1_RemoteActionHandler(OwnerContext asker, int type, LocalAddress *buffer, int length)
{
	expect(!ports1_RankOf(asker), "an action comes from no context");
	if (length)
		(void)((volatile char *)buffer)[length - 1];
}

static void check_call(int result)
{
	expect(result >= 0 || has_tampered(), "an honest context fails");
	expect(result >= -4095, "a result is no errno");
	if (result < 0)
		expect_tame(ports1_LastError());
}

static void finish(int result, int *handle)
{
	check_call(result ?: ports1_Wait(handle));
}

static char *new_buffer(int length)
{
	return buffers[nr_buffers++] = calloc(length ?: 1, 1);
}

/* With a handle if `how` is odd. */
static void ask_for_action(const struct step *step)
{
	int length = step->where % MAX_LENGTH, handle = 0;

	finish(ports1_RemoteAction(ports1_ContextOf(0), step->which, new_buffer(length), length,
				   step->how & 1 ? &handle : NULL),
	       &handle);
}

static void store_or_fetch(const struct step *step)
{
	GlobalPointer far = ports1_toGlobalPointer(shared);
	int length = step->where % SHARED_BYTES, handle = 0;
	char *buffer = new_buffer(length);

	finish(step->how & 1 ? ports1_StoreStart(far, buffer, length, &handle) :
			       ports1_FetchStart(buffer, far, length, &handle),
	       &handle);
}

static void pass_barrier(const struct step *step)
{
	check_call(ports1_Barrier());
}

static void play(const struct step *choices)
{
	expect(!ports1_Init(), "PORTS1 does not start");
	shared = ports1_SharedMalloc(SHARED_BYTES);
	script_play();
	check_call(ports1_Finalize());
	while (nr_buffers)
		free(buffers[--nr_buffers]);
}

static void prepare(void)
{
	choose_cable_by_environment(SHUNT_CAP_SAME_HOST);
	ports1_SetTimeout(TIMEOUT_MS);
}

static void write_seeds(void)
{
	for (int i = 0; i < 3; i++) {
		script_begin(.how = 0);
		/* The first message goes to the barrier's handler; or its reply is for nobody. */
		if (i)
			script_add(edit_cable, .which = i - 1, .how = EDIT_SET_32, .where = 8 * i,
				   .value = 3);
		script_add(ask_for_action, .how = 1, .where = 8);
		script_add(ask_for_action, .where = 10000);
		script_add(store_or_fetch, .how = 1, .where = 100);
		script_add(store_or_fetch, .where = 100);
		script_add(pass_barrier, 0);
		script_save();
	}
}

const struct target ports1_target = {
	.name = "ports1",
	.reaches = "on_action on_look_up take_reply on_arrival add_segment",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = play,
	.verbs = (verb_fn *const[]){ ask_for_action, store_or_fetch, pass_barrier, edit_cable,
				     edit_cable, edit_cable, NULL },
};
