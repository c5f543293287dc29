// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Finds libshunt at run time, since programs for MPI-ACX are linked with neither it nor its path.
 */
#include <dlfcn.h>

#include "acx.h"

#define LIBRARY "libshunt.so.1"
/* A later library may have a newer default for a call, with other structs. */
#define SYMBOL_VERSION "SHUNT_1.0"

struct shunt_calls shunt;

#define SYMBOL(name) { "shunt_" #name, (void **)&shunt.name },

int load_libshunt(void)
{
	static const struct {
		const char *name;
		void **pointer;
	} symbols[] = { SHUNT_CALLS(SYMBOL) };
	/* The program's own, or else the one that we were built or installed with, or else any. */
	void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);

	if (!library)
		library = dlopen(LIBSHUNT_FOLDER "/" LIBRARY, RTLD_NOW);
	if (!library)
		library = dlopen(LIBRARY, RTLD_NOW);
	if (!library)
		return fail(MPI_ERR_OTHER,
			    "cannot load Shunt, which is not in %s: %s; "
			    "add its folder to LD_LIBRARY_PATH",
			    LIBSHUNT_FOLDER, dlerror());
	for (size_t i = 0; i < sizeof(symbols) / sizeof(symbols[0]); i++) {
		*symbols[i].pointer = dlvsym(library, symbols[i].name, SYMBOL_VERSION);
		if (!*symbols[i].pointer)
			return fail(MPI_ERR_OTHER, "this Shunt is too old: %s", dlerror());
	}
	return MPI_SUCCESS;
}
