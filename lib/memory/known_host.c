// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Addresses that cannot be GPU memory. Asking a running driver costs ten times as much as sending
 * a small message.
 */
#include "memory/known_host.h"

#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "memory/memory.h"

/* In /proc/self/stat. */
#define COMMAND_FIELD 2
#define HEAP_START_FIELD 47

struct span {
	uintptr_t start, end;
};

static uintptr_t heap_start;
static struct span image;
static __thread struct span stack;

static bool span_holds(struct span span, uintptr_t at)
{
	return at >= span.start && at < span.end;
}

static uintptr_t find_heap_start(void)
{
	FILE *file = fopen("/proc/self/stat", "re");
	uintptr_t now = (uintptr_t)sbrk(0), start = 0;
	char line[2048], *at = NULL;

	if (file) {
		if (fgets(line, sizeof(line), file))
			at = strrchr(line, ')');
		fclose(file);
	}
	for (int field = COMMAND_FIELD; at && field < HEAP_START_FIELD; field++)
		at = strchr(at + 1, ' ');
	if (at)
		start = strtoull(at, NULL, 10);
	/* Some sandboxes show 0. What the heap gains from now on is still known. */
	return start && start <= now ? start : now;
}

/* The program comes first. A gap between its segments has no room for a GPU mapping. */
static int find_image(struct dl_phdr_info *info, size_t size, void *unused)
{
	for (int i = 0; i < info->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
		uintptr_t start = info->dlpi_addr + segment->p_vaddr;

		if (segment->p_type != PT_LOAD)
			continue;
		if (!image.end || start - image.end >= MIB)
			image.start = start;
		image.end = start + segment->p_memsz;
	}
	return 1;
}

void known_host_survey(void)
{
	heap_start = find_heap_start();
	dl_iterate_phdr(find_image, NULL);
}

static __cold void find_stack(void)
{
	pthread_attr_t attr;
	size_t size;
	void *low;

	/* Empty, but no longer unknown. */
	stack = (struct span){ 1, 1 };
	if (pthread_getattr_np(pthread_self(), &attr))
		return;
	if (!pthread_attr_getstack(&attr, &low, &size))
		stack = (struct span){ (uintptr_t)low, (uintptr_t)low + size };
	pthread_attr_destroy(&attr);
}

/* Only the frames in use count: the room below them may since have gone to other mappings. */
static __noinline bool on_own_stack(uintptr_t at)
{
	uintptr_t frame = (uintptr_t)__builtin_frame_address(0);

	if (at < frame)
		return false;
	if (unlikely(!stack.end))
		find_stack();
	return span_holds(stack, frame) && at < stack.end;
}

bool memory_known_host(const void *address)
{
	uintptr_t at = (uintptr_t)address;

	return (at >= heap_start && (intptr_t)at < (intptr_t)sbrk(0)) || span_holds(image, at) ||
	       on_own_stack(at);
}
