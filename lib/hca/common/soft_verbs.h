/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Software verbs: what makes a message plug-in look like a verbs-native one. */
#ifndef HCA_COMMON_SOFT_VERBS_H
#define HCA_COMMON_SOFT_VERBS_H

#include <shunt/plugin.h>

#define SOFT_MAX_QP_DEPTH (1u << 17)
#define SOFT_MAX_CQ_DEPTH (1u << 22)
#define SOFT_MAX_SGE 16
#define SOFT_MAX_INLINE 1024
#define SOFT_MAX_MESSAGE (1ull << 40)

/* Adds what software verbs offer to the description of a message plug-in's device. */
static inline void soft_verbs_describe(struct shunt_device_info *info)
{
	info->caps |= SHUNT_CAP_ATOMICS | SHUNT_CAP_ORDERED;
	if (!(info->caps & SHUNT_CAP_KEYED_COPY))
		info->caps |= SHUNT_CAP_NEEDS_TARGET_PROGRESS;
	info->max_message = SOFT_MAX_MESSAGE;
	info->max_qp_depth = SOFT_MAX_QP_DEPTH;
	info->max_cq_depth = SOFT_MAX_CQ_DEPTH;
	info->max_sge = SOFT_MAX_SGE;
	info->max_inline = SOFT_MAX_INLINE;
}

/* Opens a message plug-in's device. From then on, `soft_verbs` takes the plug-in's place. */
int soft_verbs_open(const struct shunt_plugin *plugin, const struct shunt_device_info *info,
		    struct shunt_hca **hca);

extern const struct shunt_plugin soft_verbs;

#endif
