// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The messages of a hub's collective calls, on a worker that only those calls drive. */
#include <stdio.h>
#include <stdlib.h>

#include "channel/hub.h"
#include "transport/connect.h"

/* Those of gathers count from 1. */
#define TAG_SWAP 0
#define MAX_ERRNO 4095

struct memory_offer {
	struct region_range range;
	char why_not[200];
};

static int left_until(uint64_t deadline)
{
	return deadline_timeout_ms(clock_ns(), deadline);
}

/* The buffer is the caller's again on return, whatever the result. */
static int finish(struct shunt_hub *hub, struct shunt_request *request, int rank, size_t length,
		  int error, uint64_t deadline)
{
	struct shunt_status status = {};
	char why[ERROR_TEXT_BYTES];

	if (!error && request) {
		error = shunt_wait(&request, left_until(deadline), &status);
		if (error == -ETIMEDOUT)
			error_set(error, "rank %d has not made the same collective call in time",
				  rank);
		else if (error)
			error_set(error, "rank %d: %s", rank, shunt_last_error());
		else if (status.length != length)
			error = fail(
				-EPROTO,
				"rank %d has made another collective call, of %llu bytes and not %zu",
				rank, (unsigned long long)status.length, length);
	}
	if (!request)
		return error;
	snprintf(why, sizeof(why), "%s", shunt_last_error());
	/* A long send could wait for the peer's answer to a cancel. */
	peer_end(request->peer, error);
	shunt_wait(&request, SHUNT_FOREVER, NULL);
	return fail(error, "%s", why);
}

struct leg {
	int rank;
	void *bytes;
};

static int send_and_receive(struct shunt_hub *hub, struct leg out, struct leg in, size_t length,
			    uint64_t tag, uint64_t deadline)
{
	const struct shunt_op_attr attr = { .size = sizeof(attr), .flags = SHUNT_OP_HOST_MEMORY };
	struct shunt_request *sending = NULL, *receiving = NULL;
	struct shunt_peer *to, *from;
	int error =
		shunt_job_peer(hub->job, out.rank, &to) ?: shunt_job_peer(hub->job, in.rank, &from);

	if (error)
		return error;
	error = shunt_tag_recv(hub->setup, from, in.bytes, length, tag, SHUNT_MASK_EXACT, &attr, &receiving) ?:
			shunt_tag_send(to, out.bytes, length, tag, &attr, &sending);
	error = finish(hub, receiving, in.rank, length, error, deadline);
	return finish(hub, sending, out.rank, length, error, deadline);
}

int exchange_swap(struct shunt_hub *hub, int rank, const void *ours, void *theirs, size_t length,
		  uint64_t deadline)
{
	return send_and_receive(hub, (struct leg){ rank, (void *)ours },
				(struct leg){ rank, theirs }, length, TAG_SWAP, deadline);
}

/* Each round doubles the ranks, from our own upward, whose bytes we have. */
int exchange_gather(struct shunt_hub *hub, const void *own, void *all, size_t length,
		    uint64_t deadline)
{
	size_t size = hub->size, rank = hub->rank;
	char *known = calloc(size, length);
	uint64_t tag = ++hub->nr_exchanges;
	int error = 0;

	if (!known)
		return fail(-ENOMEM, "out of memory for the records of %d ranks", hub->size);
	memcpy(known, own, length);
	for (size_t have = 1; have < size && !error; have *= 2)
		error = send_and_receive(
			hub, (struct leg){ (rank + size - have) % size, known },
			(struct leg){ (rank + have) % size, known + have * length },
			min_u64(have, size - have) * length, tag, deadline);
	memcpy((char *)all + rank * length, known, (size - rank) * length);
	memcpy(all, known + (size - rank) * length, rank * length);
	free(known);
	return error;
}

static bool is_errno(int32_t error)
{
	return error < 0 && error >= -MAX_ERRNO;
}

int exchange_agree(struct shunt_hub *hub, int error, const char *what, uint64_t deadline)
{
	int32_t own = error, *all = calloc(hub->size, sizeof(*all));
	char why[ERROR_TEXT_BYTES];
	int result;

	snprintf(why, sizeof(why), "%s", shunt_last_error());
	result = all ? exchange_gather(hub, &own, all, sizeof(own), deadline) :
		       fail(-ENOMEM, "out of memory for the records of %d ranks", hub->size);
	for (int rank = 0; !result && rank < hub->size; rank++)
		if (all[rank])
			result = fail(-EREMOTEIO, "rank %d could not %s: %s", rank, what,
				      error_describe(is_errno(all[rank]) ? all[rank] : -EPROTO));
	free(all);
	return error ? fail(error, "%s", why) : result;
}

static int offer_memory(struct shunt_hub *hub, struct shunt_peer *peer, void *ours, size_t length,
			uint64_t deadline, struct export **export)
{
	struct memory_place place;
	int error = memory_classify(ours, length, &place);

	while (!error && (error = export_get(peer, &place, ours, export)) == -EAGAIN &&
	       left_until(deadline)) {
		shunt_worker_wait(hub->setup, 1);
		error = 0;
	}
	if (error || export_reach(*export, ours) >= length)
		return error;
	export_put(*export);
	*export = NULL;
	return fail(-ENOTSUP, "the memory spans several physical chunks");
}

int exchange_map(struct shunt_hub *hub, int rank, void *ours, size_t length, const char *why_not,
		 uint64_t deadline, struct swapped_memory *swapped)
{
	struct memory_offer offer = {}, theirs, verdict = {}, their_verdict;
	struct shunt_peer *peer;
	int error = shunt_job_peer(hub->job, rank, &peer);

	*swapped = (struct swapped_memory){};
	if (error)
		return error;
	swapped->peer = peer;
	if (ours && !offer_memory(hub, peer, ours, length, deadline, &swapped->export))
		offer.range = (struct region_range){ export_id(swapped->export),
						     export_offset(swapped->export, ours), length };
	else
		snprintf(offer.why_not, sizeof(offer.why_not), "%.199s",
			 ours ? shunt_last_error() : why_not);
	error = exchange_swap(hub, rank, &offer, &theirs, sizeof(offer), deadline);
	if (error)
		return error;
	if (!theirs.range.id)
		error_set(0, "%s", tame_text(theirs.why_not, sizeof(theirs.why_not)));
	else if (!import_get(peer, theirs.range, &hub->gpu, &swapped->import, &swapped->theirs))
		verdict.range = theirs.range;
	snprintf(verdict.why_not, sizeof(verdict.why_not), "%.199s", shunt_last_error());
	error = exchange_swap(hub, rank, &verdict, &their_verdict, sizeof(verdict), deadline);
	if (error)
		return error;
	tame_text(their_verdict.why_not, sizeof(their_verdict.why_not));
	swapped->is_ours_mapped = their_verdict.range.id;
	swapped->their_length = verdict.range.length;
	if (!swapped->theirs || !swapped->is_ours_mapped)
		swapped->why =
			strndup(swapped->is_ours_mapped ? verdict.why_not : their_verdict.why_not,
				sizeof(verdict.why_not) - 1);
	return 0;
}

void exchange_unmap(struct swapped_memory *swapped)
{
	if (swapped->import)
		import_put(swapped->import);
	/* A peer that has gone has freed its exports. */
	if (swapped->export && swapped->peer->phase == PEER_UP)
		export_withdraw(swapped->export);
	free(swapped->why);
	*swapped = (struct swapped_memory){};
}
