// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Messages that no honest rank sends, from inside its hub. */
#include "gpu/forger.h"

#include "channel/hub.h"
#include "support/support.h"

static void send_now(struct shunt_peer *peer, const void *bytes, size_t length, uint64_t tag)
{
	struct shunt_request *request;

	require(!shunt_tag_send(peer, bytes, length, tag, NULL, &request));
	require(!shunt_wait(&request, TEST_TIMEOUT_MS, NULL));
}

void forge_gathered(struct shunt_hub *hub, const void *bytes, size_t length)
{
	struct shunt_peer *peer;

	require(!shunt_job_peer(hub->job, !hub->rank, &peer));
	send_now(peer, bytes, length, ++hub->nr_exchanges);
}

void forge_on_channel(struct shunt_channel *channel, const void *bytes, size_t length)
{
	struct shunt_hub *hub = channel->hub;

	pthread_mutex_lock(&hub->lock);
	send_now(hub->members[channel->rank].peer, bytes, length, channel->tag);
	pthread_mutex_unlock(&hub->lock);
}
