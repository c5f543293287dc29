/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Mutations that keep a script's steps whole. */
#ifndef TESTS_FUZZ_MUTATE_H
#define TESTS_FUZZ_MUTATE_H

#include "fuzz/rig/target.h"

/* libFuzzer's own. */
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t length, size_t room);

struct parent {
	const uint8_t *bytes;
	size_t length;
};

/* Both return the new length. */
size_t mutate_script(verb_fn *const *verbs, unsigned int nr_verbs, uint8_t *bytes, size_t length,
		     size_t room, uint64_t seed);
/* The start of one and the end of the other, cut at multiples of `unit`. */
size_t splice_inputs(const struct parent parents[2], size_t unit, uint8_t *out, size_t room,
		     uint64_t seed);

#endif
