/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The part of PMIx's standard ABI that jobs use. tests/job/pmix compares it with <pmix.h>. */
#ifndef JOB_PMIX_API_H
#define JOB_PMIX_API_H

#include "util/compiler.h"

#define PMX_OPERATION_SUCCEEDED (-157)
#define PMX_RANK_WILDCARD (UINT32_MAX - 1)
#define PMX_GLOBAL 3

#define PMX_BOOL 1
#define PMX_UINT32 14
#define PMX_BYTE_OBJECT 27

#define PMX_JOB_SIZE "pmix.job.size"
#define PMX_COLLECT_DATA "pmix.collect"
#define PMX_IMMEDIATE "pmix.immediate"

struct pmx_proc {
	char nspace[256];
	uint32_t rank;
};

struct pmx_value {
	uint16_t type;
	union {
		void *longest[3];
		bool flag;
		uint32_t uint32;
		struct {
			void *bytes;
			size_t size;
		} bo;
	} data;
};

struct pmx_info {
	char key[512];
	uint32_t flags;
	struct pmx_value value;
};

struct pmx_calls {
	int (*Init)(struct pmx_proc *self, struct pmx_info *info, size_t nr_info);
	int (*Finalize)(const struct pmx_info *info, size_t nr_info);
	int (*Put)(uint8_t scope, const char *key, struct pmx_value *value);
	int (*Commit)(void);
	int (*Fence_nb)(const struct pmx_proc *procs, size_t nr_procs, const struct pmx_info *info,
			size_t nr_info, void (*done)(int status, void *arg), void *arg);
	/* The value, and its bytes, are from malloc(). */
	int (*Get)(const struct pmx_proc *proc, const char *key, const struct pmx_info *info,
		   size_t nr_info, struct pmx_value **value);
	const char *(*Error_string)(int status);
};

#endif
