// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A rank's worker, and the steps that scenarios share. */
#include "shortage/end.h"

#define MAX_BUFFERS 32

struct end end;

/* Pending requests may use these until the context has gone. */
static void *private_buffers[MAX_BUFFERS];
static int nr_private_buffers;

static void end_close(void *unused)
{
	shunt_context_destroy(end.context);
	end = (struct end){};
	while (nr_private_buffers)
		free(private_buffers[--nr_private_buffers]);
}

void end_open_context(void)
{
	twice(shunt_context_create(NULL, &end.context));
	defer(end_close, NULL);
}

void end_open(uint32_t worker_flags)
{
	struct shunt_worker_attr attr = { .size = sizeof(attr), .flags = worker_flags };

	end_open_context();
	twice(shunt_worker_create(end.context, &attr, &end.worker));
}

void end_dial(void)
{
	struct shunt_address own, theirs;

	twice(shunt_worker_address(end.worker, &own));
	swap(end.worker, &own, &theirs, sizeof(own));
	twice(shunt_connect(end.worker, &theirs, sizeof(theirs), &end.peer));
}

void end_join(void)
{
	end_open(0);
	end_dial();
	trade_patterns(1, false);
	end_meet();
	shortage_begins();
}

void end_meet(void)
{
	meet_other_rank(end.worker);
}

void *end_buffer(size_t length, bool shared)
{
	void *buffer;

	if (shared) {
		twice(shunt_alloc(end.context, length, NULL, &buffer));
		return buffer;
	}
	require(nr_private_buffers < MAX_BUFFERS && (buffer = calloc(1, length)));
	return private_buffers[nr_private_buffers++] = buffer;
}

void finish(struct shunt_request *request)
{
	once(shunt_wait(&request, PATIENCE_MS, NULL));
}

struct shunt_request *start_send(const void *buffer, size_t length, uint64_t tag)
{
	struct shunt_request *request;

	twice(shunt_tag_send(end.peer, buffer, length, tag, NULL, &request));
	return request;
}

struct shunt_request *start_recv(void *buffer, size_t length, uint64_t tag)
{
	struct shunt_request *request;

	twice(shunt_tag_recv(end.worker, end.peer, buffer, length, tag, SHUNT_MASK_EXACT, NULL,
			     &request));
	return request;
}

void trade_patterns(size_t length, bool shared)
{
	void *out = end_buffer(length, shared), *in = end_buffer(length, shared);
	struct shunt_request *receiving = start_recv(in, length, length), *sending;

	pattern_fill(out, length, length + rank);
	sending = start_send(out, length, length);
	if (checked(shunt_wait(&sending, PATIENCE_MS, NULL))) {
		/* It may be the one that knows the cause. */
		shunt_test(&receiving, NULL);
		note_report(error_text());
		give_up();
	}
	finish(receiving);
	require(pattern_matches(in, length, length + !rank));
}

void connecting(void)
{
	shortage_begins();
	end_open(0);
	end_dial();
	trade_patterns(SHORT_BYTES, false);
	end_meet();
	once(shunt_peer_close(end.peer, PATIENCE_MS));
}

struct shunt_remote *trade_windows(void *memory, size_t length, struct shunt_window **window)
{
	struct shunt_key own, theirs;
	struct shunt_remote *remote;

	twice(shunt_window_create(end.worker, memory, length, NULL, window));
	twice(shunt_window_key(*window, &own));
	swap(end.worker, &own, &theirs, sizeof(own));
	twice(shunt_remote_open(end.peer, &theirs, sizeof(theirs), &remote));
	return remote;
}
