// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The names of a completion's statuses, for programs and for the errors of wr_qp.c. */
#include <shunt/verbs.h>

#include "util/compiler.h"

const char *shunt_wc_status_name(enum shunt_wc_status status)
{
	static const char *const names[] = {
		[SHUNT_WC_SUCCESS] = "success",
		[SHUNT_WC_FLUSHED] = "flushed",
		[SHUNT_WC_LOCAL_LENGTH] = "local length error",
		[SHUNT_WC_LOCAL_PROTECTION] = "local protection error",
		[SHUNT_WC_REMOTE_ACCESS] = "remote access error",
		[SHUNT_WC_REMOTE_INVALID_REQUEST] = "remote invalid request",
		[SHUNT_WC_REMOTE_OPERATION] = "remote operation error",
		[SHUNT_WC_PEER_GONE] = "peer gone",
		[SHUNT_WC_GENERAL] = "general error",
	};

	return (size_t)status < ARRAY_SIZE(names) ? names[status] : "unknown status";
}
