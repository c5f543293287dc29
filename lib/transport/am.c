// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The requests of active messages, and the end of those that the program does not hold. */
#include "transport/am.h"

#include <stdlib.h>

int am_request_create(struct shunt_worker *worker, const struct operation *operation,
		      const void *header, size_t header_length, size_t room,
		      struct shunt_request **created)
{
	struct am_extra *extra = malloc(sizeof(*extra) + am_padded(header_length) + room);
	int error;

	if (!extra)
		return fail(-ENOMEM, "no memory for an active message of %zu bytes",
			    header_length + room);
	error = request_create(worker, operation, created);
	if (error) {
		free(extra);
		return error;
	}
	*extra = (struct am_extra){ .request = *created, .header_length = header_length };
	copy_bytes(extra->bytes, header, header_length);
	(*created)->transfer.am = extra;
	return 0;
}

void am_release(struct shunt_request *request)
{
	struct am_extra *extra = request->transfer.am;
	struct shunt_peer *peer = request->peer;

	if (request->is_send) {
		peer->am.copied_bytes -= extra->charge;
		peer->am.nr_announced -= extra->is_announced;
		if (am_has_work(peer) && !peer->status && !peer->ending)
			peer_schedule(peer);
	}
	/* The lists that a request completes from are no place to call the program. */
	if (extra->is_detached)
		list_add_tail(&extra->node, &request->worker->am.finished);
	else
		free(extra);
}

bool am_reap(struct shunt_worker *worker)
{
	struct am_extra *extra, *next;
	struct list_head finished;

	if (list_empty(&worker->am.finished))
		return false;
	list_init(&finished);
	list_splice_tail_init(&worker->am.finished, &finished);
	list_for_each_entry_safe(extra, next, &finished, node) {
		if (extra->then)
			am_report_fetch(extra);
		request_clear_error(extra->request);
		request_push(&worker->requests, extra->request);
		free(extra);
	}
	return true;
}
