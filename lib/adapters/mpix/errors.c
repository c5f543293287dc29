// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Prints why calls fail, since MPI's error classes cannot say, and few programs look at them. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "acx.h"

#define CAUSE_BYTES 1024

__thread const char *current_call;

void report(const char *format, ...)
{
	char cause[CAUSE_BYTES];
	va_list args;

	va_start(args, format);
	vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	fprintf(stderr, "mpi-acx[rank %d] %s%s%s\n", runtime.rank, current_call ? current_call : "",
		current_call ? ": " : "", cause);
}

int class_of_errno(int error)
{
	switch (error) {
	case 0:
		return MPI_SUCCESS;
	case -EMSGSIZE:
		return MPI_ERR_TRUNCATE;
	case -EINVAL:
		return MPI_ERR_ARG;
	case -EFAULT:
		return MPI_ERR_BUFFER;
	case -EBUSY:
		return MPI_ERR_REQUEST;
	case -ENOMEM:
		return MPI_ERR_NO_MEM;
	default:
		return MPI_ERR_OTHER;
	}
}

int check_shunt(int error)
{
	return error ? fail(class_of_errno(error), "%s", shunt.last_error()) : MPI_SUCCESS;
}

/* Shunt's own words would name a channel's tag, or a driver, where these two are the cause. */
const char *describe_result(int result)
{
	static __thread char text[CAUSE_BYTES];

	if (result == -EMSGSIZE)
		return "the message was longer than its receive, or unlike its partitioned one";
	if (result == -EBADF)
		return "its communicator was freed before it started";
	if (result != -ETIME || runtime.carrier != CARRIER_SHUNT)
		return shunt.last_error();
	snprintf(text, sizeof(text), "%s. If the peer answers with plain MPI calls, set %s=1",
		 shunt.last_error(), USE_MPI_SETTING);
	return text;
}
