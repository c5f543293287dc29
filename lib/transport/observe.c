// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The transport's facts for shunt_stat, and its events in the trace. */
#include "transport/observe.h"

#include <stdio.h>
#include <string.h>

#define TITLE                     \
	{                         \
		NULL, TRACE_TITLE \
	}
#define ID                     \
	{                      \
		NULL, TRACE_ID \
	}
#define NUMBER(name)                 \
	{                            \
		name, TRACE_UNSIGNED \
	}
#define PEER NUMBER("peer")
#define PROTOCOL                           \
	{                                  \
		"protocol", TRACE_CONSTANT \
	}
#define TAG                      \
	{                        \
		"tag", TRACE_HEX \
	}

/* A type for each enum op_detail, which is its last argument. */
#define TYPES_BY_DETAIL(phase, ...)                                                     \
	{                                                                               \
		[DETAIL_NONE] = { NULL, phase, { __VA_ARGS__, NUMBER(NULL) } },         \
		[DETAIL_TAG] = { NULL, phase, { __VA_ARGS__, TAG } },                   \
		[DETAIL_HANDLER] = { NULL, phase, { __VA_ARGS__, NUMBER("handler") } }, \
		[DETAIL_OFFSET] = { NULL, phase, { __VA_ARGS__, NUMBER("offset") } },   \
		[DETAIL_VALUE] = { NULL, phase, { __VA_ARGS__, NUMBER("value") } },     \
	}

const struct op_traits op_traits[NR_OP_KINDS] = {
	[OP_SEND] = { "send", DETAIL_TAG },
	[OP_RECEIVE] = { "receive", DETAIL_TAG },
	[OP_AM_SEND] = { "am-send", DETAIL_HANDLER },
	[OP_AM_RECEIVE] = { "am-receive", DETAIL_HANDLER },
	[OP_AM_FETCH] = { "am-fetch", DETAIL_HANDLER },
	[OP_AM_FLUSH] = { "am-flush", DETAIL_NONE, true },
	[OP_PUT] = { "put", DETAIL_OFFSET },
	[OP_GET] = { "get", DETAIL_OFFSET },
	[OP_PUT_SIGNAL] = { "put-signal", DETAIL_OFFSET },
	[OP_ATOMIC] = { "atomic", DETAIL_OFFSET },
	[OP_PUT_BATCH] = { "put-batch", DETAIL_NONE },
	[OP_GET_BATCH] = { "get-batch", DETAIL_NONE },
	[OP_FENCE] = { "fence", DETAIL_NONE, true },
	[OP_FLUSH] = { "flush", DETAIL_NONE, true },
	[OP_SIGNAL_WAIT] = { "signal-wait", DETAIL_VALUE, true },
	[OP_SERVED_PUT] = { "served-put", DETAIL_OFFSET },
	[OP_SERVED_GET] = { "served-get", DETAIL_OFFSET },
	[OP_SERVED_WORD] = { "served-word", DETAIL_OFFSET },
	[OP_TRIGGERED_SEND] = { "triggered-send", DETAIL_TAG },
	[OP_TRIGGERED_RECEIVE] = { "triggered-receive", DETAIL_TAG },
};

const char *const wait_reason_texts[NR_WAIT_REASONS] = {
	[WAITS_FOR_CONNECTION] = "the peer to answer the connection",
	[WAITS_FOR_EARLIER] = "earlier one-sided operations",
	[WAITS_FOR_FENCE] = "the operations before a fence",
	[WAITS_FOR_GPU_WORK] = "the GPU work that it, or an earlier operation, was ordered behind",
	[WAITS_FOR_GPU_COPY] = "a copy on the GPU",
	[WAITS_FOR_DEVICE] = "the device",
	[WAITS_FOR_TARGET] =
		"the target to make progress, which SHUNT_WORKER_PROGRESS_THREAD would do for it",
	[WAITS_FOR_SIGNAL] = "a peer to raise the word to that value",
	[WAITS_FOR_CHANNEL] = "the other end of its channel, or partitions that are not ready",
};

const char *const fallback_kind_names[NR_FALLBACK_KINDS] = {
	[FALLBACK_DEVICE] = "device",
	[FALLBACK_STAGED] = "staged",
	[FALLBACK_UNMAPPED] = "unmapped",
	[FALLBACK_UNREGISTERED] = "unregistered",
	[FALLBACK_STALLED_SENDER] = "stalled-sender",
	[FALLBACK_READ_REFUSED] = "read-refused",
	[FALLBACK_BACKPRESSURE] = "backpressure",
	[FALLBACK_RAIL_DOWN] = "rail-down",
	[FALLBACK_NO_HANDLER] = "no-handler",
};

/* It ends whichever began last on the thread. */
static const struct trace_type end_of_slice = { .name = "", .phase = TRACE_END };

uint64_t facts_layout(void)
{
	static const uint64_t traits[] = {
		SHUNT_VERSION_MAJOR,
		SHUNT_VERSION_MINOR,
		SHUNT_VERSION_PATCH,
		sizeof(struct shunt_worker),
		offsetof(struct shunt_worker, facts),
		sizeof(struct shunt_peer),
		offsetof(struct shunt_peer, facts),
		sizeof(struct shunt_request),
		offsetof(struct shunt_request, state),
		sizeof(struct op_note),
		RECV_POSTED,
		NR_WAIT_REASONS,
		PEER_CLOSED,
	};
	uint64_t layout = 0;

	for (size_t i = 0; i < ARRAY_SIZE(traits); i++)
		layout = (layout + traits[i]) * 0x9e3779b97f4a7c15ull;
	return layout;
}

static uint64_t number_of(const struct shunt_peer *peer)
{
	return peer ? peer->facts.number : 0;
}

/* `to` keeps the zero at its end throughout, for a reader. */
static void keep_text(char *to, size_t size, const char *text)
{
	size_t length = strnlen(text, size - 1);

	memcpy(to, text, length);
	to[length] = 0;
}

/* `id` pairs these two. */
static void trace_start(const void *id, const struct op_note *what)
{
	static const struct trace_type types[] =
		TYPES_BY_DETAIL(TRACE_START, TITLE, ID, PEER, NUMBER("bytes"));
	const struct op_traits *traits = &op_traits[what->kind];

	trace(&types[traits->detail], (uintptr_t)traits->name, (uintptr_t)id, number_of(what->peer),
	      what->bytes, what->detail);
}

static void trace_finish(const void *id, const struct op_note *what, enum shunt_protocol protocol,
			 int result, const char *why)
{
	static const struct trace_type types[] =
		TYPES_BY_DETAIL(TRACE_FINISH, TITLE, ID, PEER, NUMBER("bytes"), PROTOCOL);
	static const struct trace_type end = { .phase = TRACE_FINISH, .args = { TITLE, ID } };
	static const struct trace_type failure = {
		.phase = TRACE_FINISH,
		.args = { TITLE, ID, { "error", TRACE_SIGNED }, { "why", TRACE_TEXT } }
	};
	const struct op_traits *traits = &op_traits[what->kind];
	uintptr_t title = (uintptr_t)traits->name;

	if (result)
		trace_with_text(&failure, why ?: error_describe(result), title, (uintptr_t)id,
				result);
	else if (traits->only_waits)
		trace(&end, title, (uintptr_t)id);
	else
		trace(&types[traits->detail], title, (uintptr_t)id, number_of(what->peer),
		      what->bytes, (uintptr_t)shunt_protocol_name(protocol), what->detail);
}

static struct op_note note_of(const struct shunt_request *request)
{
	return (struct op_note){ .peer = request->peer,
				 .bytes = request->length,
				 .detail = request->tag,
				 .kind = request->observed_as };
}

void trace_posted(const struct shunt_request *request)
{
	struct op_note what = note_of(request);

	trace_start(request, &what);
}

void trace_completed(const struct shunt_request *request)
{
	struct op_note what = note_of(request);

	trace_finish(request, &what, request->protocol, request->result, request->why);
}

void trace_done(const struct shunt_peer *peer, enum op_kind kind, enum shunt_protocol protocol,
		uint64_t bytes, uint64_t detail)
{
	static const struct trace_type types[] =
		TYPES_BY_DETAIL(TRACE_INSTANT, TITLE, PEER, NUMBER("bytes"), PROTOCOL);

	trace(&types[op_traits[kind].detail], (uintptr_t)op_traits[kind].name, number_of(peer),
	      bytes, (uintptr_t)shunt_protocol_name(protocol), detail);
}

void trace_handler_begin(const struct shunt_am *message)
{
	static const struct trace_type type = {
		"handler", TRACE_BEGIN, { { NULL, TRACE_TITLE_NUMBER }, PEER, NUMBER("bytes") }
	};

	trace(&type, message->id, number_of(message->peer), message->length);
}

void trace_handler_end(void)
{
	trace(&end_of_slice);
}

void observe_completed(struct shunt_request *request)
{
	if (request->observed_as == OP_NONE)
		return;
	if (request->peer && !op_traits[request->observed_as].only_waits &&
	    (!request->result || request->result == -EMSGSIZE))
		count_traffic(request->peer, request->observed_as, request->protocol,
			      request->length);
	if (tracing())
		trace_completed(request);
}

static bool add_notes(struct shunt_worker *worker)
{
	struct op_note *notes =
		arena_alloc(&worker->arena, BLOCK_NOTES, CHUNK_NOTES * sizeof(*notes));

	for (int i = 0; notes && i < CHUNK_NOTES; i++) {
		notes[i].worker = worker;
		notes[i].next_free = i + 1 < CHUNK_NOTES ? &notes[i + 1] : NULL;
	}
	worker->facts.free_notes = notes;
	return notes;
}

struct op_note *note_open(struct shunt_worker *worker, struct shunt_peer *peer, enum op_kind kind,
			  uint64_t bytes, uint64_t detail)
{
	struct op_note *note;

	if (!worker->facts.free_notes && !add_notes(worker))
		return NULL;
	note = worker->facts.free_notes;
	worker->facts.free_notes = note->next_free;
	*note = (struct op_note){
		worker, peer, { NULL }, bytes, detail, clock_coarse_ns(), kind, 0
	};
	if (tracing())
		trace_start(note, note);
	return note;
}

void note_close(struct op_note *note, enum shunt_protocol protocol, int result, const char *why)
{
	if (!note)
		return;
	if (note->peer && !result && !op_traits[note->kind].only_waits)
		count_traffic(note->peer, note->kind, protocol, note->bytes);
	if (tracing())
		trace_finish(note, note, protocol, result, why);
	note->kind = OP_NONE;
	note->next_free = note->worker->facts.free_notes;
	note->worker->facts.free_notes = note;
}

void trace_step(const struct shunt_peer *peer, enum wire_type type, bool is_sent)
{
	static const char *const names[WIRE_NR_TYPES] = {
		[WIRE_ANNOUNCE] = "announce",	 [WIRE_CREDIT] = "credit",
		[WIRE_WITHDRAW] = "withdraw",	 [WIRE_ASK] = "ask",
		[WIRE_READY] = "ready",		 [WIRE_FETCH] = "fetch",
		[WIRE_PIECE] = "piece",		 [WIRE_PIECE_DONE] = "piece done",
		[WIRE_SHARE] = "share",		 [WIRE_HELPED] = "helped",
		[WIRE_ABORT] = "abort",		 [WIRE_FINISH] = "finish",
		[WIRE_AM_ANNOUNCE] = "announce", [WIRE_RECALL] = "recall",
		[WIRE_RECALLED] = "recalled",
	};
	static const struct trace_type sent = { .phase = TRACE_INSTANT,
						.args = { TITLE, NUMBER("to") } };
	static const struct trace_type received = { .phase = TRACE_INSTANT,
						    .args = { TITLE, NUMBER("from") } };

	if (names[type])
		trace(is_sent ? &sent : &received, (uintptr_t)names[type], number_of(peer));
}

void trace_unexpected(const struct shunt_peer *peer, uint64_t bytes, uint64_t tag)
{
	static const struct trace_type type = { "unexpected",
						TRACE_INSTANT,
						{ PEER, NUMBER("bytes"), TAG } };

	trace(&type, number_of(peer), bytes, tag);
}

void observe_fallback(struct shunt_peer *peer, enum fallback_kind kind, const char *why)
{
	static const struct trace_type type = {
		"fallback",
		TRACE_INSTANT,
		{ { "kind", TRACE_CONSTANT }, PEER, { "why", TRACE_TEXT } }
	};
	struct fallback *fallback = &peer->worker->facts.fallbacks[kind];

	keep_text(fallback->why, sizeof(fallback->why), why);
	fallback->peer = number_of(peer);
	fallback->at = clock_coarse_ns();
	fallback->count++;
	trace_with_text(&type, why, (uintptr_t)fallback_kind_names[kind], number_of(peer));
}

void observe_worker_ready(struct shunt_worker *worker, bool has_thread)
{
	static const struct trace_type type = { "worker created",
						TRACE_INSTANT,
						{ NUMBER("worker"), { "id", TRACE_HEX } } };
	static uint64_t nr_workers;

	worker->facts.has_thread = has_thread;
	observe_progress(worker);
	worker->facts.number = __atomic_add_fetch(&nr_workers, 1, __ATOMIC_RELAXED);
	trace(&type, worker->facts.number, worker->listener.address.id);
}

void observe_peer_created(struct shunt_peer *peer)
{
	static const struct trace_type type = {
		"connect", TRACE_START, { ID, NUMBER("worker"), PEER, { "id", TRACE_HEX } }
	};
	static uint64_t nr_peers;

	peer->facts.rank = -1;
	peer->facts.number = __atomic_add_fetch(&nr_peers, 1, __ATOMIC_RELAXED);
	trace(&type, (uintptr_t)peer, peer->worker->facts.number, number_of(peer),
	      peer->address.id);
}

void observe_peer_rank(struct shunt_peer *peer, int rank)
{
	static const struct trace_type type = { "peer is rank",
						TRACE_INSTANT,
						{ PEER, { "rank", TRACE_TITLE_NUMBER } } };

	WRITE_ONCE(peer->facts.rank, rank);
	trace(&type, number_of(peer), rank);
}

void observe_peer_up(struct shunt_peer *peer)
{
	static const struct trace_type type = { "connect",
						TRACE_FINISH,
						{ ID, { "reached", TRACE_TEXT } } };
	const struct shunt_device_info *info = peer_device(peer)->info;
	char name[LINK_NAME_BYTES], text[LINK_NAME_BYTES + 2 * SHUNT_NAME_MAX];
	struct peer_facts *facts = &peer->facts;

	keep_text(facts->plugin, sizeof(facts->plugin), info->plugin);
	keep_text(facts->device, sizeof(facts->device), info->name);
	keep_text(facts->why, sizeof(facts->why), peer->why_not_better ?: "");
	if (!tracing() || peer->ending)
		return;
	snprintf(text, sizeof(text), "%s over %s", link_name_peer(&peer->link, name), info->name);
	trace_with_text(&type, text, (uintptr_t)peer);
}

void observe_rail_up(struct shunt_peer *peer, const char *device, bool has_returned)
{
	static const struct trace_type type = {
		"rail up", TRACE_INSTANT, { PEER, NUMBER("again"), { "device", TRACE_TEXT } }
	};
	char name[LINK_NAME_BYTES];

	log_info("the rail on %s to %s is up%s", device, link_name_peer(&peer->link, name),
		 has_returned ? " again" : "");
	trace_with_text(&type, device, number_of(peer), has_returned);
}

void observe_rail_down(struct shunt_peer *peer, const char *device, const char *why, int nr_left)
{
	char name[LINK_NAME_BYTES], text[ERROR_TEXT_BYTES];
	bool is_first = !peer->worker->facts.fallbacks[FALLBACK_RAIL_DOWN].count;

	snprintf(text, sizeof(text), "the rail on %s to %s has failed, which leaves %d: %s", device,
		 link_name_peer(&peer->link, name), nr_left, why);
	log_message(is_first ? SHUNT_LOG_WARN : SHUNT_LOG_INFO, "%s", text);
	observe_fallback(peer, FALLBACK_RAIL_DOWN, text);
}

void observe_peer_ending(struct shunt_peer *peer)
{
	static const struct trace_type type = {
		"disconnect",
		TRACE_INSTANT,
		{ PEER, { "error", TRACE_SIGNED }, { "why", TRACE_TEXT } }
	};
	static const struct trace_type connect_failure = {
		"connect", TRACE_FINISH, { ID, { "error", TRACE_SIGNED }, { "why", TRACE_TEXT } }
	};
	const char *why = peer->why ?: "";

	keep_text(peer->facts.why, sizeof(peer->facts.why), why);
	if (peer->phase == PEER_UP)
		trace_with_text(&type, why, number_of(peer), peer->ending);
	else
		trace_with_text(&connect_failure, why, (uintptr_t)peer, peer->ending);
}

void trace_wait_begin(const struct shunt_worker *worker)
{
	static const struct trace_type type = { "wait", TRACE_BEGIN, { NUMBER("worker") } };

	trace(&type, worker->facts.number);
}

void trace_wait_end(bool is_done)
{
	static const struct trace_type type = { "wait", TRACE_END, { NUMBER("timed_out") } };

	trace(&type, !is_done);
}

void observe_sleep_begin(void)
{
	static const struct trace_type type = { .name = "sleep", .phase = TRACE_BEGIN };

	trace(&type);
}

void observe_sleep_end(struct shunt_worker *worker)
{
	observe_progress(worker);
	trace(&end_of_slice);
}
