// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Compiles only if Shunt's declarations of PMIx agree with <pmix.h>. */
#include <pmix.h>

#include "job/pmix_api.h"

#define SAME(ours, theirs) _Static_assert((ours) == (theirs), #ours)
#define SAME_FIELD(name, field)                                                     \
	SAME(offsetof(struct pmx_##name, field), offsetof(pmix_##name##_t, field)); \
	SAME(sizeof(((struct pmx_##name *)0)->field), sizeof(((pmix_##name##_t *)0)->field))
#define SAME_KEY(name) _Static_assert(__builtin_strcmp(PMX_##name, PMIX_##name) == 0, #name)

/* NOLINTBEGIN(misc-redundant-expression): that both sides are the same is the point. */
SAME(PMX_OPERATION_SUCCEEDED, PMIX_OPERATION_SUCCEEDED);
SAME(PMX_RANK_WILDCARD, PMIX_RANK_WILDCARD);
SAME(PMX_GLOBAL, PMIX_GLOBAL);
SAME(PMX_BOOL, PMIX_BOOL);
SAME(PMX_UINT32, PMIX_UINT32);
SAME(PMX_BYTE_OBJECT, PMIX_BYTE_OBJECT);
/* NOLINTEND(misc-redundant-expression) */

SAME_KEY(JOB_SIZE);
SAME_KEY(COLLECT_DATA);
SAME_KEY(IMMEDIATE);

SAME(sizeof(struct pmx_proc), sizeof(pmix_proc_t));
SAME(sizeof(struct pmx_value), sizeof(pmix_value_t));
SAME(sizeof(struct pmx_info), sizeof(pmix_info_t));
SAME_FIELD(proc, nspace);
SAME_FIELD(proc, rank);
SAME_FIELD(value, type);
SAME_FIELD(value, data);
SAME_FIELD(value, data.bo.size);
SAME_FIELD(info, key);
SAME_FIELD(info, flags);
SAME_FIELD(info, value);
