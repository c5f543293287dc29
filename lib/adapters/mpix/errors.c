// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Prints why calls fail, since MPI's error classes cannot say, and few programs look at them. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "acx.h"

__thread const char *current_call;

void report(const char *format, ...)
{
	char cause[1024];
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

const char *describe_result(int result)
{
	switch (result) {
	case -EMSGSIZE:
		return "the message was longer than its receive";
	case -ETIMEDOUT:
		if (runtime.carrier != CARRIER_SHUNT)
			return "a wait outlasted SHUNT_CHANNEL_TIMEOUT";
		return "a wait outlasted SHUNT_CHANNEL_TIMEOUT; if the peer answers with "
		       "plain MPI calls, set " USE_MPI_SETTING "=1";
	case -ECONNRESET:
		return "the peer has gone";
	case -ECANCELED:
		return "it was still pending at MPIX_Finalize";
	case -EBADF:
		return "its communicator was freed before it started";
	default:
		return "it could not be carried";
	}
}
