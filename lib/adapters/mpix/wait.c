// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Waiting on the host. */
#include <errno.h>
#include <stdio.h>

#include "acx.h"

/* As long as the program's other MPI calls may go without progress, as MPI_Wait() would give it. */
#define SLICE_MS 1

/* The transfer then ends, once nothing can touch its buffer any more. */
static void give_up(const struct request *request)
{
	char why[256];

	snprintf(why, sizeof(why),
		 "the host waited %ld s (SHUNT_CHANNEL_TIMEOUT) for rank %d. If that answers with "
		 "plain MPI calls, set " USE_MPI_SETTING "=1",
		 runtime.timeout_s, request->hub_rank);
	shunt.hub_abandon(runtime.hub, request->hub_rank, why);
}

static int wait_for_end(struct request *request, struct shunt_transfer_status *end)
{
	bool has_deadline = runtime.timeout_s && request->hub_rank != MPI_UNDEFINED;
	double deadline = MPI_Wtime() + (double)runtime.timeout_s;
	int result, is_found;

	while ((result = shunt.transfer_wait(request->transfer, SLICE_MS, end)) == -ETIMEDOUT) {
		MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &is_found,
			   MPI_STATUS_IGNORE);
		if (has_deadline && MPI_Wtime() > deadline) {
			has_deadline = false;
			give_up(request);
		}
	}
	end->result = result;
	return request_check_end(request, result);
}

static int wait_for(MPIX_Request *handle, MPI_Status *status)
{
	struct shunt_transfer_status end = {};
	struct request *request = *handle;
	int error = MPI_SUCCESS;

	if (!request || request_is_idle(request)) {
		status_fill(status, NULL, &end);
		return MPI_SUCCESS;
	}
	if (request->transfer)
		error = wait_for_end(request, &end);
	status_fill(status, request, &end);
	request->is_active = false;
	if (!request->message.partitions)
		request_free(handle);
	return error;
}

int MPIX_Wait(MPIX_Request *request, MPI_Status *status)
{
	int error = requests_check(__func__, 1, request, false);

	return error ? error : wait_for(request, status_at(status, 0));
}

int MPIX_Waitall(int count, MPIX_Request *requests, MPI_Status *statuses)
{
	int error = requests_check(__func__, count, requests, false);

	if (error)
		return error;
	for (int i = 0; i < count; i++) {
		int result = wait_for(&requests[i], status_at(statuses, i));

		error = error ? error : result;
	}
	return error && status_at(statuses, 0) != MPI_STATUS_IGNORE ? MPI_ERR_IN_STATUS : error;
}
