// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Messages in NCCL's log, and errors in its terms. */
#include <stdarg.h>
#include <stdio.h>

#include "net.h"

static nccl_logger *_Atomic nccl_log;

void log_use(nccl_logger *logger)
{
	nccl_log = logger;
}

void log_at(enum nccl_level level, const char *file, int line, const char *format, ...)
{
	nccl_logger *logger = nccl_log;
	char text[900];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (logger)
		logger(level,
		       level == NCCL_LEVEL_WARN ? NCCL_TOPIC_ALL : NCCL_TOPIC_INIT | NCCL_TOPIC_NET,
		       file, line, "NET/Shunt : %s", text);
}

nccl_result result_of(int error)
{
	switch (-error) {
	case ECANCELED:
	case ECONNABORTED:
	case ECONNREFUSED:
	case ECONNRESET:
	case EHOSTUNREACH:
	case ENOTCONN:
	case EREMOTEIO:
		return NCCL_REMOTE_ERROR;
	case EINVAL:
		return NCCL_INVALID_ARGUMENT;
	case EMSGSIZE:
		return NCCL_INVALID_USAGE;
	default:
		return NCCL_SYSTEM_ERROR;
	}
}
