// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A channel that MPI itself carries. MPI sees only packed host memory, so it need not know CUDA. */
#include <errno.h>

#include "acx.h"

/* Only with MPI_ERRORS_RETURN does a failure get this far. */
static int errno_of_mpi(int error)
{
	char text[MPI_MAX_ERROR_STRING];
	int class, length;

	if (!error)
		return 0;
	MPI_Error_class(error, &class);
	if (class == MPI_ERR_TRUNCATE)
		return -EMSGSIZE;
	MPI_Error_string(error, text, &length);
	report("MPI failed: %s", text);
	return -EIO;
}

static int start(void *user, void *data, size_t length)
{
	struct request *request = user;
	const struct message *message = &request->message;

	if (__atomic_load_n(&request->communicator->is_freed, __ATOMIC_RELAXED))
		return -EBADF;
	if (message->is_send)
		return errno_of_mpi(MPI_Isend(data, request->elements, request->element,
					      message->peer, message->tag, message->comm,
					      &request->carried));
	return errno_of_mpi(MPI_Irecv(data, request->elements, request->element, message->peer,
				      message->tag, message->comm, &request->carried));
}

static int test(void *user, size_t *length)
{
	struct request *request = user;
	MPI_Status status = { .MPI_SOURCE = request->source, .MPI_TAG = request->tag };
	int is_done = 0, error = MPI_Test(&request->carried, &is_done, &status);
	MPI_Count bytes = 0;

	if (!error && !is_done)
		return -EINPROGRESS;
	if (!request->message.is_send) {
		request->source = status.MPI_SOURCE;
		request->tag = status.MPI_TAG;
		MPI_Get_elements_x(&status, MPI_BYTE, &bytes);
		if ((size_t)bytes < *length)
			*length = bytes;
	}
	return errno_of_mpi(error);
}

static void cancel(void *user)
{
	struct request *request = user;

	/* MPI cannot take back a send, and waiting for one could last for ever. */
	if (request->message.is_send) {
		MPI_Request_free(&request->carried);
		return;
	}
	MPI_Cancel(&request->carried);
	MPI_Wait(&request->carried, MPI_STATUS_IGNORE);
}

const struct shunt_channel_driver mpi_driver = {
	.size = sizeof(mpi_driver), .start = start, .test = test, .cancel = cancel
};
