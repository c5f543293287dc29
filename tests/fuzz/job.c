// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Joining and leaving a job: requests to rank 0's store and its replies, what is sealed in them,
 * cards, and the notes of the barrier and the time line. A script only plans edits.
 *
 * Each call returns by its deadline, and succeeds if nothing was tampered with.
 */
#include "job/job.h"

#include <stdlib.h>

#include "fuzz/cable/cable.h"
#include "fuzz/rig/contexts.h"
#include "fuzz/rig/ranks.h"
#include "fuzz/rig/tamper.h"
#include "job/seal.h"
#include "util/clock.h"

#define TIMEOUT_MS 400
/* In the choices' `how`. */
#define BY_STORE 1
#define THREE_RANKS 2

static struct shunt_context *context;
static bool by_store;

/* By the linker's --wrap. A rank that has the secret can seal anything. */
__typeof__(seal_close) __real_seal_close, __wrap_seal_close;

int __wrap_seal_close(const uint8_t key[SIPHASH_KEY_BYTES], struct seal *seal, void *bytes,
		      size_t length)
{
	tamper_record(bytes, length);
	return __real_seal_close(key, seal, bytes, length);
}

static void check_call(int result)
{
	expect(!checked(result) || has_tampered(), "honest ranks do not meet");
}

static void be_rank(int rank)
{
	static char *const settings[MAX_RANKS] = { "RANK=0", "RANK=1", "RANK=2" };
	struct shunt_job_attr attr = ranks_allgather(rank);
	struct shunt_worker *worker;
	struct shunt_job *job = NULL;
	struct shunt_peer *peer;

	expect(!shunt_worker_create(context, NULL, &worker), "no worker can be made");
	/* It is read before any other rank runs. */
	putenv(settings[rank]);
	check_call(shunt_job_join(worker, by_store ? NULL : &attr, TIMEOUT_MS, &job));
	if (job) {
		for (int other = 0; other < attr.ranks; other++)
			expect(shunt_job_host(job, other) < attr.ranks, "a host is out of range");
		if (!checked(shunt_job_peer(job, (rank + 1) % attr.ranks, &peer)))
			expect(shunt_job_rank_of(job, peer) == (rank + 1) % attr.ranks,
			       "a peer has the wrong rank");
		check_call(shunt_job_leave(job, TIMEOUT_MS));
	}
	shunt_worker_destroy(worker);
}

static void play(const struct step *choices)
{
	bool has_three = choices->how & THREE_RANKS;

	by_store = choices->how & BY_STORE;
	putenv(has_three ? "WORLD_SIZE=3" : "WORLD_SIZE=2");
	script_play();
	ranks_run(2 + has_three, be_rank);
}

static void prepare(void)
{
	context = context_on(ON_LOCAL_CABLE);
	cable_settings.renumbers = true;
	/* The world takes no such port of the host's. */
	setenv("MASTER_PORT", "1", 1);
	setenv("MASTER_ADDR", "127.0.0.1", 1);
	setenv("TORCHELASTIC_RUN_ID", "fuzz", 1);
}

static void write_seeds(void)
{
	verb_fn *const edits[] = { edit_cable, edit_socket, edit_record };

	for (int how = 0; how <= (BY_STORE | THREE_RANKS); how++) {
		script_begin(.how = how);
		script_save();
	}
	for (int i = 0; i < 6; i++) {
		script_begin(.how = i < 5 ? BY_STORE : 0);
		script_add(edits[i % 3], .which = i % 3 + i / 3, .how = EDIT_ADD_32, .where = 12,
			   .value = 1);
		script_save();
	}
}

const struct target job_target = {
	.name = "job",
	.reaches = "take_requests append_entry store_read read_notice read_roll take_card enrol "
		   "rank_set_merge rank_set_format time_line_agree",
	.prepare = prepare,
	.write_seeds = write_seeds,
	.play = play,
	.verbs = (verb_fn *const[]){ edit_cable, edit_socket, edit_record, NULL },
};
