/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What a target gives the fuzzer.
 *
 * Most take a script. Real ends carry out its steps, so each parser meets real traffic in a real
 * state, and some steps tamper with what the ends are about to send. Each end is thus the other's
 * bad peer, and both are checked.
 */
#ifndef TESTS_FUZZ_TARGET_H
#define TESTS_FUZZ_TARGET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_STEPS 64

/* Each verb has its own use for the rest, and takes any values. */
struct step {
	uint8_t verb, end, which, how;
	uint32_t where;
	uint64_t value;
};

typedef void verb_fn(const struct step *step);

struct target {
	const char *name;
	/* The functions that its seeds must reach. */
	const char *reaches;
	/* Once. Optional. */
	void (*prepare)(void);
	/* Calls seed_save() or script_save() for each. */
	void (*write_seeds)(void);

	/* Either this, for plain bytes, */
	void (*parse)(const uint8_t *bytes, size_t length);
	size_t max_length;

	/* or these. `play` gets the first step, which only chooses, and calls script_play(). */
	void (*play)(const struct step *choices);
	/* NULL follows the last. */
	verb_fn *const *verbs;
};

extern const struct target addresses_target, channels_target, gpu_target, handshake_target,
	job_target, messages_target, nccl_target, packets_target, ports1_target, rails_target,
	rma_target, shm_target, stat_target, tcp_target, topology_target, verbs_target;

/* Carries out the steps after the first. */
void script_play(void);

void seed_save(const void *bytes, size_t length);

/* These build a seed. The arguments after the verb initialise a struct step. */
#define script_begin(...) script_append(NULL, (struct step){ .verb = 0, __VA_ARGS__ })
#define script_add(function, ...) script_append(function, (struct step){ .verb = 0, __VA_ARGS__ })
void script_append(verb_fn *verb, struct step step);
void script_save(void);

/* A property of the library: the fuzzer stops, and keeps the input, if it does not hold. */
#define expect(condition, fault) ((condition) ? (void)0 : report_fault(fault, __FILE__, __LINE__))
void report_fault(const char *fault, const char *file, int line) __attribute__((noreturn));

/* A peer's text may reach a terminal. */
void expect_tame(const char *text);
/* It is no more than a count, or an errno with a text. Returns it. */
int checked(int result);

#endif
