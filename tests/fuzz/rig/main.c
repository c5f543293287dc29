// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * libFuzzer's entry points, and the checks that follow every input.
 *
 * FUZZ_TARGET names the target; without it, this lists them. With FUZZ_SEEDS, it first writes the
 * target's seeds into that folder. FUZZ_CPU_SECONDS ends the run, and FUZZ_LOG shows the log.
 */
#include <sanitizer/allocator_interface.h>
#include <sanitizer/lsan_interface.h>
#include <shunt/base.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "fuzz/rig/mutate.h"
#include "fuzz/rig/tamper.h"
#include "fuzz/rig/world.h"
#include "util/compiler.h"

#define MAX_ERRNO 4095

static const struct target *const targets[] = {
	&addresses_target, &handshake_target, &packets_target, &messages_target,
	&rma_target,	   &gpu_target,	      &rails_target,   &tcp_target,
	&shm_target,	   &verbs_target,     &job_target,     &channels_target,
	&nccl_target,	   &ports1_target,    &stat_target,    &topology_target,
};

static const struct target *target;
static unsigned int nr_verbs;
static struct step steps[MAX_STEPS];
static size_t nr_steps;
static const char *seed_folder;
static clock_t cpu_limit;

void report_fault(const char *fault, const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s. The last error was: %s\n", file, line, fault,
		shunt_last_error());
	abort();
}

void expect_tame(const char *text)
{
	for (; *text; text++)
		expect((unsigned char)*text >= ' ' && *text != 0x7f,
		       "a text has control characters");
}

int checked(int result)
{
	expect(result >= -MAX_ERRNO, "a result is no errno");
	if (result < 0)
		expect_tame(shunt_last_error());
	return result;
}

static void check_log(void *shows, enum shunt_log_level level, const char *message)
{
	if (shows)
		fprintf(stderr, "shunt: %s\n", message);
	expect_tame(message);
}

void seed_save(const void *bytes, size_t length)
{
	static int number;
	char path[4096];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%03d", seed_folder, number++);
	file = fopen(path, "we");
	expect(file && fwrite(bytes, 1, length, file) == length && !fclose(file),
	       "a seed cannot be written");
}

void script_append(verb_fn *verb, struct step step)
{
	if (!verb)
		nr_steps = 0;
	while (verb && target->verbs[step.verb] != verb)
		expect(++step.verb < nr_verbs, "a seed has another target's verb");
	expect(nr_steps < MAX_STEPS, "a seed is too long");
	steps[nr_steps++] = step;
}

void script_save(void)
{
	seed_save(steps, nr_steps * sizeof(*steps));
}

void script_play(void)
{
	for (size_t i = 1; i < nr_steps; i++) {
		world_note_activity();
		target->verbs[steps[i].verb % nr_verbs](&steps[i]);
	}
}

/* A search takes as long as a hundred inputs, and caches grow too. So it is done ever less often.
 */
static void look_for_leaks(size_t heap_before)
{
	static unsigned int nr_growths;

	if (__sanitizer_get_current_allocated_bytes() <= heap_before)
		return;
	nr_growths++;
	if (nr_growths >= 8 && !(nr_growths & (nr_growths - 1)))
		expect(!__lsan_do_recoverable_leak_check(), "this input or an earlier one leaks");
}

/* CPU time, so that a busy machine fuzzes no less. At this signal libFuzzer reports, and exits. */
static void stop_if_time_is_up(void)
{
	static bool has_stopped;

	if (!cpu_limit || has_stopped || clock() < cpu_limit)
		return;
	has_stopped = true;
	expect(!__lsan_do_recoverable_leak_check(), "an input has leaked");
	raise(SIGUSR1);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	size_t heap = __sanitizer_get_current_allocated_bytes(), mapped = world_mapped_bytes();
	unsigned int descriptors = world_count_descriptors(), threads = world_count_threads();

	world_restart_time();
	world_seed(0);
	tamper_restart();
	if (target->parse) {
		target->parse(bytes, length);
	} else if (length >= sizeof(*steps)) {
		nr_steps = min_u64(length / sizeof(*steps), MAX_STEPS);
		memcpy(steps, bytes, nr_steps * sizeof(*steps));
		world_seed(steps->verb);
		target->play(steps);
	}
	expect(world_count_descriptors() <= descriptors, "a descriptor is leaked");
	expect(world_mapped_bytes() <= mapped, "a mapping is leaked");
	expect(world_count_threads() <= threads, "a thread is leaked");
	look_for_leaks(heap);
	stop_if_time_is_up();
	return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t room, unsigned int seed)
{
	if (target->parse)
		return LLVMFuzzerMutate(bytes, length, min_u64(room, target->max_length));
	return mutate_script(target->verbs, nr_verbs, bytes, length, room, seed);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_length, const uint8_t *second,
				 size_t second_length, uint8_t *out, size_t room, unsigned int seed)
{
	const struct parent parents[] = { { first, first_length }, { second, second_length } };

	if (target->parse)
		return splice_inputs(parents, 1, out, min_u64(room, target->max_length), seed);
	return splice_inputs(parents, sizeof(*steps), out, min_u64(room, sizeof(steps)), seed);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = getenv("FUZZ_TARGET");

	for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
		if (!name)
			printf("%s %s\n", targets[i]->name, targets[i]->reaches);
		else if (!strcmp(name, targets[i]->name))
			target = targets[i];
	}
	if (!name)
		exit(0);
	expect(target, "FUZZ_TARGET names no target");
	while (target->verbs && target->verbs[nr_verbs])
		nr_verbs++;
	shunt_log_set(SHUNT_LOG_INFO, check_log, getenv("FUZZ_LOG"));
	world_restart_time();
	if (target->prepare)
		target->prepare();
	cpu_limit = strtod(getenv("FUZZ_CPU_SECONDS") ?: "0", NULL) * CLOCKS_PER_SEC;
	seed_folder = getenv("FUZZ_SEEDS");
	if (seed_folder)
		target->write_seeds();
	return 0;
}

/* Reports of small blocks need no long memory, and each page of it has to be faulted in. */
const char *__asan_default_options(void)
{
	return "quarantine_size_mb=16:malloc_context_size=12:allocator_release_to_os_interval_ms=-1";
}

const char *__ubsan_default_options(void)
{
	return "print_stacktrace=1";
}

/* It loses memory when it refuses a file. */
const char *__lsan_default_suppressions(void)
{
	return "leak:libhwloc\n";
}
