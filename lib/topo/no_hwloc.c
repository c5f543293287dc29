// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Takes the place of hwloc.c where hwloc's headers are missing. */
#include "topo/tree.h"

int tree_read(struct shunt_topo *topo, const char *xml)
{
	return fail(-ENOTSUP,
		    "Shunt was built without hwloc; install libhwloc-dev and build again");
}
