// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* NCCL's plug-in, driven as NCCL does: handles, and the notes that open and close connections. */
#include <stdarg.h>
#include <stdlib.h>

#include "adapters/nccl/interface.h"
#include "fuzz/rig/contexts.h"
#include "fuzz/rig/tamper.h"
#include "fuzz/rig/world.h"
#include "util/clock.h"

#define NR_PAIRS 2
#define MAX_LENGTH 40000

extern const struct nccl_plugin_v11 ncclNetPlugin_v11;

static const struct nccl_plugin_v11 *const plugin = &ncclNetPlugin_v11;
static void *session, *lasting_session;

/* Each step's `which` names one, and its `end` the sender or the receiver. */
static struct pair {
	void *listener;
	uint8_t handle[NCCL_HANDLE_BYTES];
	struct side {
		void *connection, *request;
		char *buffer;
		size_t length;
	} sides[2];
} pairs[NR_PAIRS];

static void go_on(void)
{
	for (struct pair *pair = pairs; pair < pairs + NR_PAIRS; pair++) {
		for (struct side *side = pair->sides; side < pair->sides + 2; side++) {
			int is_done = 0, length = 0;

			world_pass_time(NS_PER_MS);
			if (!side->request ||
			    (!plugin->calls.test(side->request, &is_done, &length) && !is_done))
				continue;
			expect(length >= 0 && (size_t)length <= side->length,
			       "more was received than fits");
			free(side->buffer);
			*side = (struct side){ side->connection };
		}
	}
}

static void connect_pair(const struct step *step)
{
	struct pair *pair = &pairs[step->which % NR_PAIRS];
	void **sender = &pair->sides[0].connection, **receiver = &pair->sides[1].connection;

	if (!pair->listener) {
		expect(!plugin->listen(session, 0, pair->handle, &pair->listener),
		       "nothing listens");
		tamper_record(pair->handle, sizeof(pair->handle));
	}
	for (int i = 0; i < 10 && (!*sender || !*receiver); i++) {
		world_pass_time(2 * NS_PER_MS);
		if (!*sender && plugin->connect(session, 0, pair->handle, sender, NULL))
			break;
		if (!*receiver)
			plugin->calls.accept(pair->listener, receiver, NULL);
	}
}

static void transfer(const struct step *step)
{
	struct side *side = &pairs[step->which % NR_PAIRS].sides[step->end & 1];

	if (side->connection && !side->request) {
		side->length = step->where % MAX_LENGTH;
		side->buffer = calloc(side->length ?: 1, 1);
		if (step->end & 1)
			plugin->calls.receive(side->connection, 1, (void **)&side->buffer,
					      &side->length, NULL, NULL, NULL, &side->request);
		else
			plugin->calls.send(side->connection, side->buffer, side->length, 0, NULL,
					   NULL, &side->request);
		expect(side->request, "a transfer is refused");
	}
	go_on();
	go_on();
}

static void close_side(const struct step *step)
{
	struct side *side = &pairs[step->which % NR_PAIRS].sides[step->end & 1];

	plugin->calls.close_sender(side->connection);
	free(side->buffer);
	*side = (struct side){};
	go_on();
}

static void close_listener(const struct step *step)
{
	struct pair *pair = &pairs[step->which % NR_PAIRS];

	plugin->calls.close_listener(pair->listener);
	pair->listener = NULL;
}

static void check_log(enum nccl_level level, unsigned long topics, const char *file, int line,
		      const char *format, ...)
{
	va_list args;

	va_start(args, format);
	expect_tame(va_arg(args, const char *));
	va_end(args);
}

static void open_session(void **opened)
{
	expect(!plugin->init(opened, 0, NULL, check_log, NULL), "the plug-in does not start");
}

static void play(const struct step *choices)
{
	open_session(&session);
	script_play();
	tamper_stop();
	plugin->finalize(session);
	for (struct pair *pair = pairs; pair < pairs + NR_PAIRS; pair++) {
		free(pair->sides[0].buffer);
		free(pair->sides[1].buffer);
		*pair = (struct pair){};
	}
}

static void prepare(void)
{
	choose_cable_by_environment(0);
	setenv("SHUNT_NCCL_THREADS", "1", 1);
	/* One that stays keeps the devices open. */
	open_session(&lasting_session);
}

static void write_seeds(void)
{
	for (int i = 0; i < 3; i++) {
		script_begin(.how = 0);
		if (i)
			script_add(i == 1 ? edit_record : edit_cable, .how = EDIT_ADD_32,
				   .where = i == 1 ? NCCL_HANDLE_BYTES - 8 : 16, .value = 1);
		script_add(connect_pair, 0);
		script_add(connect_pair, .which = 1);
		script_add(transfer, 1, 1, .where = 30000);
		script_add(transfer, 0, 1, .where = 20000);
		script_add(transfer, 0, 1, .where = 10);
		script_add(transfer, 1, 0, .where = 10);
		script_add(close_side, 0, 0);
		script_add(close_side, 0, 1);
		script_add(close_side, 1, 1);
		script_save();
	}
}

const struct target nccl_target = {
	.name = "nccl",
	.reaches = "start_connecting on_note on_open transfers_cancel_orphans discard_messages",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = play,
	.verbs = (verb_fn *const[]){ connect_pair, transfer, transfer, close_side, close_listener,
				     edit_cable, edit_cable, edit_cable, edit_record, NULL },
};
