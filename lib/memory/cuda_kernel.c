// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * CUDA's accelerator table: its kernels. One makes a short copy and announces its end, which saves
 * a sixth of a small message's time. Another makes a whole table of copies, and a third an atomic.
 *
 * Loading a kernel waits for all the work in its context, and that work may be waiting for us. So
 * they are loaded in set-up or not at all.
 */
#include "memory/cuda.h"
#include "memory/cuda_ptx.h"

#define MAX_THREADS 1024
#define WARP_THREADS 32
#define MAX_TABLE_THREADS 256
/* What a thread of the table's kernel moves in one step. */
#define THREAD_BYTES 64
#define MAX_PREPARED 64

_Static_assert(sizeof(struct gpu_copy) == 24, "the kernel knows its layout");

enum {
	COPY_AND_STORE,
	COPY_TABLE,
	ATOMIC_WORD,
	NR_KERNELS
};

/* They belong to no context, so they stay valid whatever becomes of those. */
static void *library, *kernels[NR_KERNELS];
/* The contexts that have them loaded; the first NULL ends them. Read without a lock. */
static void *prepared[MAX_PREPARED];

/* Its place in `prepared`, or else the first free one, or else NULL. */
static void **find_slot(const void *context)
{
	for (void **slot = prepared; slot < prepared + MAX_PREPARED; slot++) {
		void *found = load_acquire(slot);

		if (!found || found == context)
			return slot;
	}
	return NULL;
}

bool cuda_has_kernels(const void *context)
{
	void **slot = find_slot(context);

	return slot && load_acquire(slot) == context;
}

static int load_kernels(void)
{
	static const char *const names[] = { "shunt_copy_and_store", "shunt_copy_table",
					     "shunt_atomic_word" };
	void *function;
	int result = 0;

	if (!library)
		result = cuda.cuLibraryLoadData(&library, cuda_ptx, NULL, NULL, 0, NULL, NULL, 0);
	for (int i = 0; i < NR_KERNELS && !result; i++) {
		if (!kernels[i])
			result = cuda.cuLibraryGetKernel(&kernels[i], library, names[i]);
		if (!result)
			result = cuda.cuKernelGetFunction(&function, kernels[i]);
	}
	return result;
}

void cuda_prepare(void *context)
{
	void **slot;
	int result;

	if (!context && (cuda.cuCtxGetCurrent(&context) || !context))
		return;
	slot = find_slot(context);
	if (!slot || *slot)
		return;
	result = cuda_in(context, load_kernels());
	if (result)
		log_info(
			"short and batched GPU copies will be slower, and GPU atomics fail, since the kernels do not load: %s",
			cuda_describe(result));
	else
		store_release(slot, context);
}

void cuda_unprepare(void)
{
	for (int i = 0; i < MAX_PREPARED; i++)
		WRITE_ONCE(prepared[i], NULL);
}

bool cuda_stream_copy_and_store(void *context, void *stream, const struct short_copy *copy)
{
	struct short_copy given = *copy;
	uint32_t unit = ((uintptr_t)copy->to | (uintptr_t)copy->from | copy->length) % 8 ? 1 : 8;
	void *arguments[] = { &given.to, &given.from, &given.word, &given.value, &unit };
	size_t threads = copy->length / unit;

	if (!threads || threads > MAX_THREADS || !cuda_has_kernels(context))
		return false;
	return !cuda_in(context, cuda.cuLaunchKernel(kernels[COPY_AND_STORE], 1, 1, 1, threads, 1,
						     1, 0, stream, arguments, NULL));
}

int cuda_stream_copy_table(void *context, void *stream, const struct gpu_copy *table,
			   uint32_t count, uint64_t bytes)
{
	uint64_t threads = align_up(bytes / count / THREAD_BYTES + 1, WARP_THREADS);
	void *arguments[] = { &table };
	int result = cuda_in(context, cuda.cuLaunchKernel(kernels[COPY_TABLE], count, 1, 1,
							  min_u64(threads, MAX_TABLE_THREADS), 1, 1,
							  0, stream, arguments, NULL));

	return cuda_check(result, "cannot launch the kernel for %u copies", count);
}

int cuda_stream_atomic(void *context, void *stream, const struct gpu_atomic *atomic)
{
	struct gpu_atomic given = *atomic;
	void *arguments[] = { &given.word, &given.old, &given.operand, &given.compare,
			      &given.action };
	int result;

	if (!cuda_has_kernels(context))
		return fail(-ENOTSUP,
			    "the kernel for atomics did not load; it needs compute capability 7.0");
	result = cuda_in(context, cuda.cuLaunchKernel(kernels[ATOMIC_WORD], 1, 1, 1, 1, 1, 1, 0,
						      stream, arguments, NULL));
	return cuda_check(result, "cannot launch an atomic");
}
