// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Chooses the call that fails in a trial. */
#include "shortage/refusal.h"

#include <errno.h>
#include <execinfo.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shortage/hooks.h"
#include "support/support.h"
#include "util/compiler.h"

#define MAX_FRAMES 40
#define TABLE_SLOTS 65536
#define SHORTAGE_MS 20
/* A short run tells calls apart by only this many of their callers, and fails each once. */
#define SHORT_RUN_FRAMES 2
/* A long one fails each stack in each rank, up to this many times round a loop. */
#define LONG_RUN_REPEATS 16

/* Shared by the test and its trials. */
static struct {
	const char *call;
	int rank, error, nr_frames;
	void *frames[MAX_FRAMES];
	enum refusal_mode mode;
	bool has_seen_call;
	uint64_t tried[TABLE_SLOTS];
} * search;

/* This process's own. */
static int own_rank = -1;
static bool is_long;
static uint64_t seen[TABLE_SLOTS], shortage_ends;

/* Finds the key's slot, or else the free one where it belongs. */
static uint64_t *slot_for(uint64_t *table, uint64_t key)
{
	size_t at = (key >> 32) % TABLE_SLOTS;

	for (int probes = 0; READ_ONCE(table[at]) && READ_ONCE(table[at]) != key; probes++) {
		require(probes < TABLE_SLOTS);
		at = (at + 1) % TABLE_SLOTS;
	}
	return &table[at];
}

static uint64_t mix(uint64_t key, uint64_t value)
{
	key ^= value;
	return test_random(&key) | 1;
}

static uint64_t key_of_call(const char *call, void *const *frames, int nr_frames)
{
	int wanted = is_long ? MAX_FRAMES : SHORT_RUN_FRAMES;
	uint64_t key = mix(search->mode == REFUSE_FOR_A_WHILE, is_long ? 2 * own_rank : 0);

	key = mix(key, (uintptr_t)call << 1);
	for (int i = 0; i < nr_frames && wanted; i++) {
		if (is_in_hooked_library(frames[i])) {
			key = mix(key, (uintptr_t)frames[i]);
			wanted--;
		}
	}
	if (!is_long)
		return key;
	for (int repeat = 1; repeat < LONG_RUN_REPEATS && READ_ONCE(*slot_for(seen, key)); repeat++)
		key = mix(key, 2 * repeat);
	WRITE_ONCE(*slot_for(seen, key), key);
	return key;
}

static bool is_chosen(const char *call, int error, void *const *frames, int nr_frames)
{
	uint64_t key = key_of_call(call, frames, nr_frames), *slot = slot_for(search->tried, key);
	const char *none = NULL;

	WRITE_ONCE(search->has_seen_call, true);
	if (search->mode == REFUSE_NONE)
		WRITE_ONCE(*slot, key);
	if (READ_ONCE(*slot) || !__atomic_compare_exchange_n(&search->call, &none, call, false,
							     __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
		return false;
	WRITE_ONCE(*slot, key);
	search->rank = own_rank;
	search->nr_frames = nr_frames;
	memcpy(search->frames, frames, nr_frames * sizeof(*frames));
	search->error = error;
	if (search->mode == REFUSE_FOR_A_WHILE)
		store_release(&shortage_ends, test_now_ms() + SHORTAGE_MS);
	return true;
}

bool is_refused(const char *call, int error)
{
	bool has_begun = READ_ONCE(own_rank) >= 0 && refused_call();
	void *frames[MAX_FRAMES];
	int nr_frames;

	if (READ_ONCE(own_rank) < 0 ||
	    (has_begun &&
	     (test_now_ms() >= load_acquire(&shortage_ends) || error != search->error)))
		return false;
	nr_frames = backtrace(frames, MAX_FRAMES);
	for (int i = 0; i < nr_frames; i++)
		if (is_in_spared_library(frames[i]))
			return false;
	if (!has_begun && !is_chosen(call, error, frames, nr_frames))
		return false;
	errno = error;
	return true;
}

void refusal_prepare(enum refusal_mode mode)
{
	void *frame;

	if (!search) {
		search = mmap(NULL, sizeof(*search), PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
		require(search != MAP_FAILED);
		is_long = test_is_long();
		/* Its first call loads a library. */
		backtrace(&frame, 1);
	}
	search->call = NULL;
	search->mode = mode;
	search->has_seen_call = false;
}

void refusals_forget(void)
{
	memset(search->tried, 0, sizeof(search->tried));
}

void refusals_allow(int rank)
{
	WRITE_ONCE(own_rank, rank);
}

void refusals_stop(void)
{
	WRITE_ONCE(own_rank, -1);
}

bool refusal_has_seen_call(void)
{
	return search->has_seen_call;
}

const char *refused_call(void)
{
	return load_acquire(&search->call);
}

bool refusal_is_named_in(const char *text)
{
	/* As Shunt, libc and the double of the CUDA driver put it. */
	static const struct {
		int error;
		const char *words;
	} names[] = {
		{ ENOMEM, "no memory" },
		{ ENOMEM, "out of memory" },
		{ ENOMEM, "locked memory" },
		{ ENOMEM, "Memory allocation failure" },
		{ ENOMEM, "CUDA error 2)" },
		{ EMFILE, "descriptors" },
		{ ETOOMANYREFS, "descriptors in flight" },
		{ EAGAIN, "thread-specific key" },
	};
	int error = READ_ONCE(search->error);

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (error == names[i].error && strstr(text, names[i].words))
			return true;
	return strstr(text, strerror(error));
}

void refusal_show(void)
{
	fprintf(stderr, "in rank %d, %s() failed %s with \"%s\", at\n", search->rank, search->call,
		search->mode == REFUSE_FOR_A_WHILE ? "for a while" : "once",
		strerror(search->error));
	for (int i = 0; i < search->nr_frames; i++)
		if (is_in_hooked_library(search->frames[i]))
			backtrace_symbols_fd(&search->frames[i], 1, STDERR_FILENO);
}
