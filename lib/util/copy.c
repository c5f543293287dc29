// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Copies tuned for memory that another core has just written, or is about to read.
 *
 * glibc uses `rep movsb` for long copies. On Zen 3 that runs at half the speed of a vector loop
 * when the lines come from another cache, and far slower still at some alignments. On recent Intel
 * cores it is a seventh faster. On Zen 5 it is twice as fast, if it fills whole lines.
 */
#include "util/copy.h"

#include "util/clock.h"

/* Shorter copies are too quick to time, and too few to matter. */
#define TUNED_MIN_BYTES (16 * KIB)
/* Of so many copies, one times each way. */
#define TUNING_PERIOD 32

typedef void copy_function(void *to, const void *from, size_t length);

static void copy_plainly(void *to, const void *from, size_t length)
{
	memcpy(to, from, length);
}

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define VECTOR_MIN_BYTES 1024
#define STEP (4 * sizeof(__m256i))
#define ZEN_5_FAMILY 0x1a

#define __avx2 __attribute__((target("avx2")))

static __avx2 __force_inline void copy_step(char *to, const char *from, bool uncached)
{
	__m256i part[4];

#pragma GCC unroll 4
	for (int i = 0; i < 4; i++)
		part[i] = _mm256_loadu_si256((const __m256i_u *)from + i);
#pragma GCC unroll 4
	for (int i = 0; i < 4; i++)
		if (uncached)
			_mm256_stream_si256((__m256i *)to + i, part[i]);
		else
			_mm256_storeu_si256((__m256i_u *)to + i, part[i]);
	/* Keeps the compiler from turning the caller's loop back into memcpy(). */
	barrier();
}

static __avx2 __force_inline void copy_steps(char *to, const char *from, size_t length,
					     bool uncached)
{
	size_t done = -(uintptr_t)to % CACHE_LINE;

	if (done)
		memcpy(to, from, done);
	for (; done + STEP <= length; done += STEP)
		copy_step(to + done, from + done, uncached);
	if (done < length)
		memcpy(to + done, from + done, length - done);
}

static __avx2 void copy_vectors(void *to, const void *from, size_t length)
{
	copy_steps(to, from, length, false);
}

static __avx2 void copy_vectors_uncached(void *to, const void *from, size_t length)
{
	copy_steps(to, from, length, true);
	/* Streaming stores are not ordered by the release store that announces them. */
	_mm_sfence();
}

/* Returns the bytes that it has copied. `to` starts a cache line. */
static __avx2 size_t copy_vectors_in_order(char *to, const char *from, size_t length)
{
	size_t done;

	for (done = 0; done + STEP <= length; done += STEP) {
#pragma GCC unroll 4
		for (int i = 0; i < 4; i++)
			((volatile __m256i *)(to + done))[i] =
				_mm256_loadu_si256((const __m256i_u *)(from + done) + i);
	}
	return done;
}

static bool vectors_pay(size_t length)
{
	return length >= VECTOR_MIN_BYTES && __builtin_cpu_supports("avx2");
}

/* Not left to memcpy(), whose choice depends on the version of glibc. */
static void copy_strings(void *destination, const void *source, size_t length)
{
	size_t done = HAS_SANITIZER ? length : -(uintptr_t)destination % CACHE_LINE;
	const char *from = (const char *)source + done;
	char *to = (char *)destination + done;

	memcpy(destination, source, done);
	length -= done;
	__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
}

static unsigned int cpu_family(void)
{
	unsigned int version, brand, features, more_features;

	__cpuid(1, version, brand, more_features, features);
	return (version >> 8 & 0xf) + (version >> 20 & 0xff);
}

static copy_function *choose_long_copy(void)
{
	/* GFNI came with Ice Lake. */
	if (__builtin_cpu_is("intel") && __builtin_cpu_supports("gfni"))
		return copy_plainly;
	return __builtin_cpu_is("amd") && cpu_family() >= ZEN_5_FAMILY ? copy_strings :
									 copy_vectors;
}
#else
#define vectors_pay(length) false
#define choose_long_copy() copy_plainly
#define copy_vectors_uncached memcpy
#define copy_vectors_in_order(to, from, length) 0
#endif

void copy_bulk(void *to, const void *from, size_t length)
{
	/* Kept, since CPUID traps in a virtual machine. Threads that race choose the same. */
	static copy_function *chosen;

	if (!vectors_pay(length)) {
		memcpy(to, from, length);
		return;
	}
	if (unlikely(!READ_ONCE(chosen)))
		WRITE_ONCE(chosen, choose_long_copy());
	READ_ONCE(chosen)(to, from, length);
}

void copy_uncached(void *to, const void *from, size_t length)
{
	if (vectors_pay(length))
		copy_vectors_uncached(to, from, length);
	else
		memcpy(to, from, length);
}

static void copy_words_in_order(char *to, const char *from, size_t length)
{
	for (const char *end = from + length; from < end;) {
		size_t step = sizeof(uint64_t);
		uint64_t word;

		if ((uintptr_t)to % step || from + step > end) {
			step = 1;
			*(volatile char *)to = *from;
		} else {
			memcpy(&word, from, sizeof(word));
			*(volatile uint64_t *)to = word;
		}
		to += step;
		from += step;
	}
}

/* memcpy() may move bytes singly, twice, or backwards. */
void copy_whole_words(void *destination, const void *source, size_t length)
{
	const char *from = source;
	char *to = destination;
	size_t done = 0;

	if (!length)
		return;
	if (vectors_pay(length)) {
		done = -(uintptr_t)to % CACHE_LINE;
		copy_words_in_order(to, from, done);
		done += copy_vectors_in_order(to + done, from + done, length - done);
	}
	copy_words_in_order(to + done, from + done, length - done);
}

/* An interrupt or a page fault only ever adds, so a cost falls fast and rises slowly. */
static void note_cost(uint32_t *cost, uint64_t sample)
{
	if (!*cost || sample < *cost)
		*cost = min_u64(sample, UINT32_MAX / 2);
	else
		*cost = min_u64(min_u64(sample, *cost + *cost / 4), UINT32_MAX / 2);
}

void copy_to_other_core(struct copy_tuner *tuner, void *to, const void *from, size_t length)
{
	uint32_t turn;
	uint64_t began;

	if (length < TUNED_MIN_BYTES) {
		copy_bulk(to, from, length);
		return;
	}
	turn = ++tuner->copies % TUNING_PERIOD;
	if (turn > 1) {
		(tuner->uncached ? copy_uncached : copy_bulk)(to, from, length);
		return;
	}
	began = clock_ns();
	(turn ? copy_uncached : copy_bulk)(to, from, length);
	note_cost(turn ? &tuner->uncached_cost : &tuner->cached_cost,
		  (clock_ns() - began) * MIB / length);
	/* The reader then has to go to memory, so that way must win clearly. */
	tuner->uncached = tuner->uncached_cost && tuner->cached_cost / 3 > tuner->uncached_cost / 2;
}
