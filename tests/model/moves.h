/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A move is one random step, or a few that belong together, at or near an end that is open. */
#ifndef TESTS_MODEL_MOVES_H
#define TESTS_MODEL_MOVES_H

#include "model/conductor.h"

typedef void move_maker(struct end *end);

move_maker move_progress, move_cancel, move_close, move_end_process;
move_maker move_send, move_receive, move_probe, move_transfer, move_crowd, move_flood;
move_maker move_access, move_revisit, move_atomic, move_fence, move_flush, move_close_remotes;

/* Around each length at which a layer or a plug-in changes its ways. */
uint64_t random_length(void);
/* More often one that takes several turns. */
uint64_t random_long_length(void);
uint8_t *random_bytes(void);
/* One of the peer's. */
struct window *random_window(const struct end *end);
/* A step whose buffer is in some kind of memory, at some alignment. */
struct step with_buffer(enum step_kind kind, struct end *end, uint64_t length);

/* One of those that pass the test, the latest being likelier; NULL if there is none. */
struct step *recent_step(bool (*passes)(const struct step *step));
bool is_on_open_end(const struct step *step);

#endif
