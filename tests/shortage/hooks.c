// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Rewrites a loaded library's table of imports. */
#include "shortage/hooks.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/support.h"

#define MAX_LIBRARIES 16

/* A build without libibverbs has none. */
#pragma weak nic_hooks

static struct library {
	uintptr_t start, end;
} libraries[MAX_LIBRARIES], spared;
static int nr_libraries;

void *hook_find(const struct hook *hooks, const char *name)
{
	for (; hooks && hooks->name; hooks++)
		if (!strcmp(hooks->name, name))
			return hooks->stand_in;
	return NULL;
}

const char *built(const char *name)
{
	static char path[2 * PATH_MAX];
	char program[PATH_MAX] = "";

	require(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	*strrchr(program, '/') = 0;
	snprintf(path, sizeof(path), "%s/../%s", program, name);
	return path;
}

static uintptr_t dynamic_entry(const struct link_map *map, Elf64_Sxword tag)
{
	for (const Elf64_Dyn *entry = map->l_ld; entry->d_tag; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

/* On most machines the loader has added the library's address already. */
static const void *dynamic_table(const struct link_map *map, Elf64_Sxword tag)
{
	uintptr_t at = dynamic_entry(map, tag);

	return (const void *)(at < map->l_addr ? map->l_addr + at : at);
}

static void redirect(const struct link_map *map, Elf64_Sxword table_tag, Elf64_Sxword size_tag)
{
	const Elf64_Rela *entry = dynamic_table(map, table_tag);
	const Elf64_Rela *end = entry + dynamic_entry(map, size_tag) / sizeof(*entry);
	const Elf64_Sym *symbols = dynamic_table(map, DT_SYMTAB);
	const char *names = dynamic_table(map, DT_STRTAB);
	uintptr_t page = getpagesize();

	for (; entry < end; entry++) {
		const char *name = names + symbols[ELF64_R_SYM(entry->r_info)].st_name;
		uintptr_t slot = map->l_addr + entry->r_offset;
		void *stand_in = hook_find(system_hooks, name);

		stand_in = stand_in ?: hook_find(clock_hooks, name) ?: hook_find(nic_hooks, name);
		if (!stand_in)
			continue;
		require(!mprotect((void *)(slot & -page), page, PROT_READ | PROT_WRITE));
		*(void **)slot = stand_in;
	}
}

void *library_hook(const char *name)
{
	void *library = dlopen(built(name), RTLD_NOW);
	struct link_map *map;

	if (!library)
		require_failed(dlerror(), __FILE__, __LINE__);
	require(!dlinfo(library, RTLD_DI_LINKMAP, &map));
	if (is_in_hooked_library((void *)map->l_addr))
		return library;
	require(nr_libraries < MAX_LIBRARIES);
	/* The dynamic section follows the code. */
	libraries[nr_libraries++] = (struct library){ map->l_addr, (uintptr_t)map->l_ld };
	redirect(map, DT_RELA, DT_RELASZ);
	redirect(map, DT_JMPREL, DT_PLTRELSZ);
	return library;
}

void library_spare(const char *name)
{
	library_hook(name);
	spared = libraries[nr_libraries - 1];
}

static bool holds(const struct library *library, const void *address)
{
	return (uintptr_t)address >= library->start && (uintptr_t)address < library->end;
}

bool is_in_hooked_library(const void *address)
{
	for (int i = 0; i < nr_libraries; i++)
		if (holds(&libraries[i], address))
			return true;
	return false;
}

bool is_in_spared_library(const void *address)
{
	return holds(&spared, address);
}
