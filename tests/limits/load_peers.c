// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One worker with many peers. */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

#include "limits/crowd.h"
#include "limits/loads.h"
#include "limits/usage.h"

#define ROUND_TRIPS 2000
#define IDLE_CALLS 200000
/* With all the peers, that makes FULL_OBJECTS. */
#define RECEIVES_PER_PEER 40

struct usage {
	double bytes, descriptors, mappings;
};

static struct usage usage_now(void)
{
	/* Free memory that is still resident would hide the first peers'. */
	malloc_trim(0);
	return (struct usage){ resident_bytes(), count_descriptors(), count_mappings() };
}

static void pass_word(struct shunt_peer *to, struct shunt_worker *receiver, uint64_t word)
{
	struct shunt_request *sending, *receiving;
	uint64_t got = 0;

	require(!shunt_tag_recv(receiver, SHUNT_ANY_PEER, &got, sizeof(got), 1, SHUNT_MASK_EXACT,
				NULL, &receiving));
	require(!shunt_tag_send(to, &word, sizeof(word), 1, NULL, &sending));
	require(!complete(&sending, NULL) && !complete(&receiving, NULL) && got == word);
}

static struct shunt_peer *dial(struct shunt_worker *from, struct shunt_worker *to)
{
	struct shunt_address address;
	struct shunt_peer *peer;

	require(!shunt_worker_address(to, &address));
	require(!shunt_connect(from, &address, sizeof(address), &peer));
	return peer;
}

/* The busy peer is in this thread, so that nothing waits. */
static void talk_to_one(struct loner *hub, const struct meter *meter)
{
	struct shunt_peer *there, *back;
	struct shunt_worker *other;

	require(!shunt_worker_create(hub->context, NULL, &other));
	there = dial(hub->worker, other);
	back = dial(other, hub->worker);
	while (shunt_peer_status(there) == -EINPROGRESS || shunt_peer_status(back) == -EINPROGRESS)
		require(shunt_progress(hub->worker) >= 0 && shunt_progress(other) >= 0);
	for (int i = -ROUND_TRIPS / 4; i < ROUND_TRIPS; i++) {
		if (!i)
			meter->begin();
		pass_word(there, other, i);
		pass_word(back, hub->worker, i);
	}
	meter->end("round trip to one", ROUND_TRIPS);

	meter->begin();
	for (int i = 0; i < IDLE_CALLS; i++)
		require(shunt_progress(hub->worker) >= 0);
	meter->end("idle progress", IDLE_CALLS);
	shunt_worker_destroy(other);
	require(!shunt_peer_close(there, TEST_TIMEOUT_MS));
}

static void close_with_receives(struct loner *hub, struct shunt_peer **peers, size_t count,
				const struct meter *meter)
{
	size_t nr_receives = count * RECEIVES_PER_PEER;
	struct shunt_request **receives = new_array(nr_receives, sizeof(struct shunt_request *));

	for (size_t i = 0; i < nr_receives; i++)
		require(!shunt_tag_recv(hub->worker, peers[i % count], NULL, 0, i,
					i / count % 2 ? SHUNT_MASK_EXACT : UINT32_MAX, NULL,
					&receives[i]));
	meter->begin();
	for (size_t i = 0; i < count; i++)
		require(!shunt_peer_close(peers[i], TEST_TIMEOUT_MS));
	meter->end("close", count);
	for (size_t i = 0; i < nr_receives; i++)
		require(shunt_test(&receives[i], NULL) == -ECANCELED);
	free(receives);
}

void load_peers(const char *plugin, size_t count, const struct meter *meter)
{
	struct shunt_peer **peers = new_array(count, sizeof(struct shunt_peer *));
	struct usage before, after;
	rlim_t descriptors;
	struct crowd crowd;
	struct loner hub;

	crowd_start(&crowd, plugin, count);
	descriptors = lift_limit(RLIMIT_NOFILE);
	loner_open(&hub, plugin);
	before = usage_now();

	meter->begin();
	for (size_t i = 0; i < count; i++)
		require(!shunt_connect(hub.worker, &crowd.addresses[i], SHUNT_ADDRESS_BYTES,
				       &peers[i]));
	for (size_t i = 0; i < count; i++)
		require(!await_status(hub.worker, peers[i]));
	meter->end("connect", count);

	meter->begin();
	call_the_roll(hub.worker, peers, count);
	meter->end("round trip to each", count);
	while (shunt_worker_arm(hub.worker))
		;
	after = usage_now();
	meter->holds("KiB", (after.bytes - before.bytes) / TEST_KIB / count);
	meter->holds("descriptors", (after.descriptors - before.descriptors) / count);
	meter->holds("mappings", (after.mappings - before.mappings) / count);

	talk_to_one(&hub, meter);
	close_with_receives(&hub, peers, count, meter);
	shunt_context_destroy(hub.context);
	crowd_end(&crowd);
	set_limit(RLIMIT_NOFILE, descriptors);
	free(peers);
}
