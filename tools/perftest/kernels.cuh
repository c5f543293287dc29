/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the channel tests' kernels do. It is plain C, so that the tests can run it on a CPU. */
#ifndef PERFTEST_KERNELS_CUH
#define PERFTEST_KERNELS_CUH

#include <shunt/device.cuh>

#include "kernels.h"

SHUNT_DEV_INLINE void read_message(enum shunt_scope scope, const struct step *step,
				   uint64_t message)
{
	uint64_t sum = 0;

	for (uint64_t i = shunt_dev_group_rank(scope); i * 8 < step->size;
	     i += shunt_dev_group_size(scope)) {
		uint64_t word = step->in[i], left = step->size - i * 8;
		uint64_t wrong_bits = word ^ (message * PER_MESSAGE + i * PER_WORD);

		sum += word;
		if (step->flags & STEP_VERIFIES && wrong_bits << (left < 8 ? 64 - 8 * left : 0) &&
		    shunt_dev_replace(&step->log->wrong_message, 0, message)) {
			step->log->wrong_index = i;
			step->log->wrong_word = word;
		}
	}
	step->log->sum = sum;
}

SHUNT_DEV_INLINE void write_message(enum shunt_scope scope, const struct step *step,
				    uint64_t message)
{
	for (uint64_t i = shunt_dev_group_rank(scope); i * 8 < step->size;
	     i += shunt_dev_group_size(scope))
		step->out[i] = message * PER_MESSAGE + i * PER_WORD;
}

SHUNT_DEV_INLINE void take_step(enum shunt_scope scope, const struct step *step,
				struct position *at)
{
	uint64_t arrived = at->message - !!(step->flags & STEP_LEADS);

	if (step->flags & STEP_READS && arrived)
		read_message(scope, step, arrived);
	if (step->flags & STEP_WRITES)
		write_message(scope, step, at->message);
	/* Even where the data is ignored, each reply is computed from what has arrived. */
	if (!(step->flags & (STEP_READS | STEP_WRITES)) && shunt_dev_leads(scope))
		*step->out = *step->in + 1;
	at->message++;
	if (--at->iters_left)
		return;
	at->iters_left = step->iters_per_lap;
	if (shunt_dev_leads(scope))
		step->log->stamps[at->nr_stamps % KERNEL_STAMPS] = shunt_dev_now_ns();
	at->nr_stamps++;
}

SHUNT_DEV_INLINE void save_position(enum shunt_scope scope, const struct step *step,
				    const struct position *at)
{
	/* All have read the old one by then. */
	shunt_dev_group_sync(scope);
	if (shunt_dev_leads(scope))
		step->log->position = *at;
}

SHUNT_DEV_INLINE void run_step(const struct step *step)
{
	struct position at = step->log->position;

	take_step(SHUNT_SCOPE_BLOCK, step, &at);
	save_position(SHUNT_SCOPE_BLOCK, step, &at);
}

/* The host learns of a failure from the transfers. */
SHUNT_DEV_INLINE void run_loop(enum shunt_scope scope, const struct loop *loop)
{
	struct position at = loop->step.log->position;
	uint64_t first_leg = loop->step.flags & STEP_LEADS ? 0 : 1;

	for (uint64_t leg = first_leg; leg < first_leg + 2 * loop->iters; leg++) {
		if (leg % 2) {
			if (shunt_kernel_run(scope, &loop->receive) < 0)
				break;
			continue;
		}
		take_step(scope, &loop->step, &at);
		if (shunt_kernel_run(scope, &loop->send) < 0)
			break;
	}
	save_position(scope, &loop->step, &at);
}

#endif
