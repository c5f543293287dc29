// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * CUDA's accelerator table: a kernel that makes a short copy and announces its end, which saves a
 * sixth of a small message's time.
 *
 * Loading a kernel waits for all the work in its context, and that work may be waiting for us. So
 * it is loaded in set-up or not at all.
 */
#include "memory/cuda.h"

#define MAX_THREADS 1024
#define MAX_PREPARED 64

/* Each thread moves one unit of 1 or 8 bytes. The fence pairs with the queue's load of the word. */
static const char code[] =
	".version 6.0\n"
	".target sm_70\n"
	".address_size 64\n"
	".visible .entry shunt_copy_and_store(.param .u64 to, .param .u64 from,\n"
	"  .param .u64 word, .param .u64 value, .param .u32 unit)\n"
	"{\n"
	"  .reg .u64 %to, %from, %word, %data;\n"
	"  .reg .u32 %thread, %unit, %byte;\n"
	"  .reg .pred %wide, %other;\n"
	"  ld.param.u64 %to, [to];\n"
	"  ld.param.u64 %from, [from];\n"
	"  ld.param.u32 %unit, [unit];\n"
	"  mov.u32 %thread, %tid.x;\n"
	"  mad.wide.u32 %to, %thread, %unit, %to;\n"
	"  mad.wide.u32 %from, %thread, %unit, %from;\n"
	"  setp.eq.u32 %wide, %unit, 8;\n"
	"  @%wide ld.global.u64 %data, [%from];\n"
	"  @%wide st.global.u64 [%to], %data;\n"
	"  @!%wide ld.global.u8 %byte, [%from];\n"
	"  @!%wide st.global.u8 [%to], %byte;\n"
	"  bar.sync 0;\n"
	"  setp.ne.u32 %other, %thread, 0;\n"
	"  @%other ret;\n"
	"  ld.param.u64 %word, [word];\n"
	"  ld.param.u64 %data, [value];\n"
	"  st.release.sys.global.u64 [%word], %data;\n"
	"  ret;\n"
	"}\n";

/* It belongs to no context, so it stays valid whatever becomes of them. */
static void *kernel;
/* The contexts that have it loaded; the first NULL ends them. Read without a lock. */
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

static int load_kernel(void)
{
	void *library, *function;
	int result = 0;

	if (!kernel)
		result = cuda.cuLibraryLoadData(&library, code, NULL, NULL, 0, NULL, NULL, 0) ?:
				 cuda.cuLibraryGetKernel(&kernel, library, "shunt_copy_and_store");
	return result ?: cuda.cuKernelGetFunction(&function, kernel);
}

void cuda_prepare(void)
{
	void *context, **slot;
	int result;

	if (cuda.cuCtxGetCurrent(&context) || !context)
		return;
	slot = find_slot(context);
	if (!slot || *slot)
		return;
	result = cuda_in(context, load_kernel());
	if (result)
		log_info("short GPU copies will be slower, since their kernel does not load: %s",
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
	void **slot = find_slot(context);

	if (!threads || threads > MAX_THREADS || !slot || load_acquire(slot) != context)
		return false;
	return !cuda_in(context, cuda.cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, stream,
						     arguments, NULL));
}
