// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Replies from handlers of active messages. A send with no request is refused while the copies of
 * actions are at their limit, and a handler cannot wait for room. So these take requests, of which
 * there are no more than the askers have questions pending.
 */
#include <stdlib.h>

#include "runtime.h"

struct queued_reply {
	struct queued_reply *next;
	struct shunt_request *request;
};

static void collect_sent(void)
{
	for (struct queued_reply **link = &runtime->queued_replies, *at; (at = *link);) {
		shunt_test(&at->request, NULL);
		if (at->request) {
			link = &at->next;
		} else {
			*link = at->next;
			free(at);
		}
	}
}

void reply_without_waiting(struct shunt_peer *peer, const struct reply *reply,
			   const struct segment_card *card)
{
	struct queued_reply *queued = calloc(1, sizeof(*queued));
	int error = shunt_am_send(peer, AM_REPLY, reply, sizeof(*reply), card,
				  card ? sizeof(*card) : 0, NULL, queued ? &queued->request : NULL);

	if (error == -ENOMEM || error == -ENOBUFS)
		complain("PORTS1 cannot answer another context", from_shunt(error));
	if (queued) {
		queued->next = runtime->queued_replies;
		runtime->queued_replies = queued;
	}
	collect_sent();
}

void replies_destroy(void)
{
	for (struct queued_reply *at = runtime->queued_replies, *next; at; at = next) {
		next = at->next;
		free(at);
	}
}
