/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Two QPs, connected, with their buffers registered: what the tests on verbs run over. */
#ifndef PERFTEST_VERBS_LINK_H
#define PERFTEST_VERBS_LINK_H

#include <shunt/verbs.h>

#include "test.h"

struct verbs_buffer {
	struct shunt_mr *mr;
	uint64_t lkey;
};

/* How the other end's buffer is named. Its slots lie as ours do. */
struct verbs_target {
	uint64_t address;
	uint64_t rkey;
};

struct verbs_link {
	struct shunt_device *device;
	struct shunt_pd *pd;
	struct shunt_cq *cq;
	struct shunt_qp *qp;
	int timeout_ms;
	uint32_t max_inline;
	/* SHUNT_SEND_INLINE if this size's messages allow it. */
	uint32_t inline_flag;

	/* Posted and not yet completed. Each queue completes in order. */
	uint32_t sends_pending;
	uint32_t receives_pending;

	struct verbs_buffer out, in;
	struct verbs_target their_out, their_in;
};

extern const struct layer verbs_layer;

/* Waits for some completions, and counts them off. */
void verbs_reap(struct verbs_link *link);

static inline void verbs_await_sends(struct verbs_link *link, uint32_t may_remain)
{
	while (link->sends_pending > may_remain)
		verbs_reap(link);
}

static inline void verbs_await_receives(struct verbs_link *link, uint32_t may_remain)
{
	while (link->receives_pending > may_remain)
		verbs_reap(link);
}

/* Sends or writes from a slot of `run->out`, or reads into a slot of `run->in`. */
void verbs_post(const struct run *run, enum shunt_opcode opcode, uint32_t slot);
void verbs_post_receive(const struct run *run, uint32_t slot);

/* An empty message, sent once earlier requests have completed, and waited for. */
void verbs_signal(struct verbs_link *link);
void verbs_await_signal(struct verbs_link *link);

/*
 * Awaits a signal as the target of one-sided work: that may take any time, and shows in no
 * completion. It stays inside Shunt, as a device with SHUNT_CAP_NEEDS_TARGET_PROGRESS requires.
 */
void verbs_serve_until_signal(struct verbs_link *link);

#endif
