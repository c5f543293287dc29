/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What both the library and the plug-ins work out from IP addresses. */
#ifndef UTIL_IP_H
#define UTIL_IP_H

#include <shunt/plugin.h>

/* How many leading bits they share. */
static inline int ip_common_bits(const struct shunt_ip *a, const struct shunt_ip *b)
{
	for (size_t i = 0; i < sizeof(a->bytes); i++)
		if (a->bytes[i] != b->bytes[i])
			return 8 * i + __builtin_clz(a->bytes[i] ^ b->bytes[i]) - 24;
	return 8 * sizeof(a->bytes);
}

#endif
