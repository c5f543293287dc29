// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* For --idle-peers: making the peers, and weighing what they hold. */
#include "idle_peers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "control.h"

#define EXCHANGED_BYTES ((size_t)1 << 20)
#define EXCHANGE_TAG 0x1d1e

/* Also the pages that only the peer has touched, which RSS leaves out. */
static uint64_t shared_bytes(uintptr_t start, uintptr_t end)
{
	uint64_t page = sysconf(_SC_PAGESIZE), bytes = 0;

	for (uintptr_t at = start; at < end; at += page) {
		unsigned char state;

		if (mincore((void *)at, page, &state) || state & 1)
			bytes += page;
	}
	return bytes;
}

/* Anonymous memory, and all that is allocated of shared mappings. */
static uint64_t held_bytes(void)
{
	FILE *maps = fopen("/proc/self/smaps", "re");
	uint64_t bytes = 0;
	char line[512];

	if (!maps)
		fatal("cannot read /proc/self/smaps: %s", strerror(errno));
	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		uintptr_t start = strtoull(line, &rest, 16);

		if (!strncmp(line, "Anonymous:", strlen("Anonymous:"))) {
			bytes += 1024 * strtoull(line + strlen("Anonymous:"), NULL, 10);
		} else if (*rest == '-') {
			uintptr_t end = strtoull(rest + 1, &rest, 16);

			if (!strncmp(rest, " rw-s", strlen(" rw-s")))
				bytes += shared_bytes(start, end);
		}
	}
	fclose(maps);
	return bytes;
}

static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

static void exchange_with_new_peer(const struct run *run, struct shunt_worker *worker,
				   char *buffers)
{
	struct shunt_request *sending, *receiving;
	struct shunt_address ours, theirs;
	struct shunt_peer *peer;

	must(shunt_worker_address(worker, &ours), "get the worker's address");
	control_exchange(&ours, &theirs, sizeof(ours));
	must(shunt_connect(worker, &theirs, sizeof(theirs), &peer), "connect");
	must(shunt_tag_recv(worker, peer, buffers, EXCHANGED_BYTES, EXCHANGE_TAG, SHUNT_MASK_EXACT,
			    NULL, &receiving),
	     "receive");
	must(shunt_tag_send(peer, buffers + EXCHANGED_BYTES, EXCHANGED_BYTES, EXCHANGE_TAG, NULL,
			    &sending),
	     "send");
	must(shunt_wait(&sending, run->plan->timeout_ms, NULL), "send");
	must(shunt_wait(&receiving, run->plan->timeout_ms, NULL), "receive");
}

uint64_t idle_peers_add(const struct run *run, struct shunt_worker *worker)
{
	uint32_t count = run->plan->nr_idle_peers;
	uint64_t before, after;
	char *buffers;

	if (!count)
		return 0;
	buffers = malloc(2 * EXCHANGED_BYTES);
	if (!buffers)
		fatal("out of memory");
	memset(buffers, 1, 2 * EXCHANGED_BYTES);
	raise_descriptor_limit();
	before = held_bytes();
	for (uint32_t i = 0; i < count; i++) {
		if (run->end == SERVER)
			must(shunt_worker_create(run->context, NULL, &worker), "create a worker");
		exchange_with_new_peer(run, worker, buffers);
	}
	after = held_bytes();
	free(buffers);
	return after > before ? (after - before) / count : 0;
}
