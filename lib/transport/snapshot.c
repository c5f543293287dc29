// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Snapshots of another process's workers, peers and requests, out of its arenas.
 *
 * Nothing there can be trusted: it changes as we read. So each object is copied before use, and a
 * pointer in it is only ever a name to look up among the copies.
 */
#include <shunt/stat.h>
#include <stdlib.h>
#include <string.h>

#include "link/inet.h"
#include "transport/observe.h"
#include "transport/worker.h"
#include "util/arena_view.h"
#include "util/sized.h"

struct table {
	char *items;
	size_t item_size, count, capacity;
};

struct shunt_snapshot {
	struct table workers, peers, traffic, fallbacks, operations;
};

/* Both begin with their address in the other process. `record` is an index in the snapshot. */
struct worker_copy {
	uint64_t address;
	size_t record;
	struct shunt_worker worker;
};

struct peer_copy {
	uint64_t address;
	size_t record;
	struct shunt_peer peer;
};

struct reading {
	struct arena_view view;
	struct shunt_snapshot *snapshot;
	struct table workers, peers;
	/* The addresses of the awaited requests for which notes stand. */
	struct table awaited;
	/* Stands in for a request's peer, if it has none or we have no copy. */
	struct shunt_peer nobody;
	size_t max_operations;
	uint64_t now;
	bool is_out_of_memory;
};

#define TABLE_OF(type) ((struct table){ .item_size = sizeof(type) })
#define copy_text(to, from) copy_tame_text(to, from, min_u64(sizeof(to), sizeof(from)))

static void *item_at(const struct table *table, size_t index)
{
	return table->items + index * table->item_size;
}

/* A zeroed item, valid until the next; NULL without memory. */
static void *add_item(struct reading *reading, struct table *table)
{
	if (table->count == table->capacity) {
		size_t capacity = 2 * table->capacity + 4;
		char *items = reallocarray(table->items, capacity, table->item_size);

		if (!items) {
			reading->is_out_of_memory = true;
			return NULL;
		}
		table->items = items;
		table->capacity = capacity;
	}
	return memset(item_at(table, table->count++), 0, table->item_size);
}

static void sort(struct table *table, int (*compare)(const void *, const void *))
{
	if (table->count)
		qsort(table->items, table->count, table->item_size, compare);
}

static int compare_u64(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int by_address(const void *a, const void *b)
{
	return compare_u64(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void *find_copy(const struct table *copies, const void *pointer)
{
	uint64_t address = (uintptr_t)pointer;

	if (!copies->count)
		return NULL;
	return bsearch(&address, copies->items, copies->count, copies->item_size, by_address);
}

/* The text may reach a terminal. */
static void copy_tame_text(char *to, const char *from, size_t size)
{
	memset(to, 0, size);
	for (size_t i = 0; i + 1 < size && from[i]; i++)
		to[i] = from[i] >= ' ' && from[i] <= '~' ? from[i] : '?';
}

/* The compiler takes a bool to be 0 or 1, and a copy may hold any byte. */
static void tame_bool(bool *copy)
{
	*copy = *(const uint8_t *)copy;
}

static uint64_t age_of(const struct reading *reading, uint64_t then)
{
	return then && then < reading->now ? reading->now - then : 0;
}

static void record_fallbacks(struct reading *reading, const struct worker_facts *facts)
{
	for (int kind = 0; kind < NR_FALLBACK_KINDS; kind++) {
		const struct fallback *fallback = &facts->fallbacks[kind];
		struct shunt_stat_fallback *record =
			fallback->count ? add_item(reading, &reading->snapshot->fallbacks) : NULL;

		if (!record)
			continue;
		record->worker = facts->number;
		record->peer = fallback->peer;
		record->count = fallback->count;
		record->age_ns = age_of(reading, fallback->at);
		copy_tame_text(record->kind, fallback_kind_names[kind], sizeof(record->kind));
		copy_text(record->why, fallback->why);
	}
}

static void record_worker(struct reading *reading, struct worker_copy *copy)
{
	const struct shunt_worker *worker = &copy->worker;
	const struct worker_facts *facts = &worker->facts;
	struct shunt_stat_worker *record = add_item(reading, &reading->snapshot->workers);

	if (!record)
		return;
	copy->record = reading->snapshot->workers.count - 1;
	*record = (struct shunt_stat_worker){
		.flags = (facts->nr_waiting ? SHUNT_STAT_WAITING : 0) |
			 (facts->has_thread ? SHUNT_STAT_PROGRESS_THREAD : 0) |
			 (worker->arena.is_partly_hidden ? SHUNT_STAT_INCOMPLETE : 0),
		.worker = facts->number,
		.handler = worker->am.running ? (int32_t)facts->handler : -1,
		.id = worker->listener.address.id,
		.for_ns = age_of(reading,
				 facts->nr_waiting ? facts->waiting_since : facts->progressed_at),
		.unexpected_messages = worker->matcher.by_tag.count,
		.unexpected_bytes = worker->matcher.unexpected_bytes,
		.rejected_connections = worker->listener.rejected,
		.peer_failures = worker->stats.peer_failures,
	};
	record_fallbacks(reading, facts);
}

static int by_worker_number(const void *a, const void *b)
{
	return compare_u64(((const struct worker_copy *)a)->worker.facts.number,
			   ((const struct worker_copy *)b)->worker.facts.number);
}

static void read_workers(struct reading *reading)
{
	struct arena_cursor at = {};
	struct worker_copy *copy;

	while (arena_view_next(&reading->view, &at, BLOCK_WORKER, sizeof(copy->worker)) &&
	       (copy = add_item(reading, &reading->workers))) {
		copy->address = at.address;
		memcpy(&copy->worker, at.content, sizeof(copy->worker));
		tame_bool(&copy->worker.facts.has_thread);
		tame_bool(&copy->worker.arena.is_partly_hidden);
		if (!copy->worker.facts.number)
			reading->workers.count--;
	}
	sort(&reading->workers, by_worker_number);
	for (size_t i = 0; i < reading->workers.count; i++)
		record_worker(reading, item_at(&reading->workers, i));
	sort(&reading->workers, by_address);
}

static void record_traffic(struct reading *reading, const struct shunt_peer *peer)
{
	for (int kind = OP_NONE + 1; kind < NR_OP_KINDS; kind++) {
		for (int protocol = 0; protocol < MAX_PROTOCOLS; protocol++) {
			const struct traffic *traffic = &peer->facts.traffic[protocol][kind];
			struct shunt_stat_traffic *record =
				traffic->count ? add_item(reading, &reading->snapshot->traffic) :
						 NULL;

			if (!record)
				continue;
			record->protocol = protocol;
			record->worker = peer->worker->facts.number;
			record->peer = peer->facts.number;
			record->count = traffic->count;
			record->bytes = traffic->bytes;
			copy_tame_text(record->kind, op_traits[kind].name, sizeof(record->kind));
		}
	}
}

static void record_peer(struct reading *reading, struct peer_copy *copy)
{
	const struct shunt_peer *peer = &copy->peer;
	const struct peer_facts *facts = &peer->facts;
	struct shunt_stat_peer *record = add_item(reading, &reading->snapshot->peers);

	if (!record)
		return;
	copy->record = reading->snapshot->peers.count - 1;
	*record = (struct shunt_stat_peer){
		.status = peer->ending ?: peer->status,
		.worker = peer->worker->facts.number,
		.peer = facts->number,
		.id = peer->address.id,
		.rank = facts->rank,
		.pid = peer->link.peer_pid,
		.unexpected_messages = facts->nr_unexpected,
		.oldest_unexpected_tag = facts->nr_unexpected ? facts->oldest_unexpected_tag : 0,
	};
	if (peer->link.is_tcp)
		ip_format(&peer->link.peer_ip, record->host);
	copy_text(record->plugin, facts->plugin);
	copy_text(record->device, facts->device);
	copy_text(record->why, facts->why);
	record->nr_rails = min_u64(facts->nr_rails, SHUNT_MAX_RAILS);
	for (uint64_t i = 0; i < record->nr_rails; i++) {
		record->rails[i] = facts->rails[i];
		copy_text(record->rails[i].device, facts->rails[i].device);
	}
	record_traffic(reading, peer);
}

static int by_peer_number(const void *a, const void *b)
{
	return compare_u64(((const struct peer_copy *)a)->peer.facts.number,
			   ((const struct peer_copy *)b)->peer.facts.number);
}

static void read_peers(struct reading *reading)
{
	struct arena_cursor at = {};
	struct peer_copy *copy;

	while (arena_view_next(&reading->view, &at, BLOCK_PEER, sizeof(copy->peer)) &&
	       (copy = add_item(reading, &reading->peers))) {
		struct worker_copy *owner;

		copy->address = at.address;
		memcpy(&copy->peer, at.content, sizeof(copy->peer));
		tame_bool(&copy->peer.link.is_tcp);
		owner = find_copy(&reading->workers, copy->peer.worker);
		if (owner && copy->peer.facts.number && copy->peer.phase != PEER_CLOSED)
			copy->peer.worker = &owner->worker;
		else
			reading->peers.count--;
	}
	sort(&reading->peers, by_peer_number);
	for (size_t i = 0; i < reading->peers.count; i++)
		record_peer(reading, item_at(&reading->peers, i));
	sort(&reading->peers, by_address);
}

static bool is_held_up(const struct shunt_stat_operation *record)
{
	return !strcmp(record->waits_for, wait_reason_texts[WAITS_FOR_EARLIER]) ||
	       !strcmp(record->waits_for, wait_reason_texts[WAITS_FOR_FENCE]);
}

/*
 * Many share a clock tick, and those that only wait for others must not crowd out the cause. Until
 * the last sort, `size` holds the order in which operations were found.
 */
static int oldest_first(const void *first, const void *second)
{
	const struct shunt_stat_operation *a = first, *b = second;

	if (a->age_ns != b->age_ns)
		return compare_u64(b->age_ns, a->age_ns);
	return is_held_up(a) - is_held_up(b) ?: compare_u64(a->size, b->size);
}

static void keep_oldest(struct reading *reading)
{
	struct table *operations = &reading->snapshot->operations;

	sort(operations, oldest_first);
	operations->count = min_u64(operations->count, reading->max_operations);
	for (size_t i = 0; i < operations->count; i++)
		((struct shunt_stat_operation *)item_at(operations, i))->size = i;
}

static void record_detail(struct shunt_stat_operation *record, enum op_detail detail,
			  uint64_t value)
{
	if (detail == DETAIL_TAG) {
		record->flags |= SHUNT_STAT_HAS_TAG;
		record->tag = value;
		record->mask = SHUNT_MASK_EXACT;
	} else if (detail == DETAIL_HANDLER) {
		record->flags |= SHUNT_STAT_HAS_HANDLER;
		record->handler = value;
	} else if (detail == DETAIL_OFFSET) {
		record->flags |= SHUNT_STAT_HAS_OFFSET;
		record->offset = value;
	} else if (detail == DETAIL_VALUE) {
		record->flags |= SHUNT_STAT_HAS_VALUE;
		record->value = value;
	}
}

/* Counts a pending operation, and returns its record to be finished; NULL without memory. */
static struct shunt_stat_operation *add_operation(struct reading *reading,
						  const struct worker_copy *owner,
						  const struct peer_copy *peer,
						  const struct op_note *what, const char *waits_for)
{
	struct shunt_snapshot *snapshot = reading->snapshot;
	struct shunt_stat_operation *record;

	((struct shunt_stat_worker *)item_at(&snapshot->workers, owner->record))->pending++;
	if (peer)
		((struct shunt_stat_peer *)item_at(&snapshot->peers, peer->record))->pending++;
	if (snapshot->operations.count / 2 > reading->max_operations)
		keep_oldest(reading);
	record = add_item(reading, &snapshot->operations);
	if (!record)
		return NULL;
	record->size = snapshot->operations.count;
	record->worker = owner->worker.facts.number;
	record->peer = peer ? peer->peer.facts.number : 0;
	record->age_ns = age_of(reading, what->posted_at);
	record->bytes = what->bytes;
	record_detail(record, op_traits[what->kind].detail, what->detail);
	copy_tame_text(record->kind, op_traits[what->kind].name, sizeof(record->kind));
	copy_tame_text(record->waits_for, waits_for, sizeof(record->waits_for));
	return record;
}

static void record_request(struct reading *reading, struct worker_copy *owner,
			   struct shunt_request *request)
{
	struct peer_copy *peer = find_copy(&reading->peers, request->peer);
	struct op_note what = { .bytes = request->length,
				.detail = request->tag,
				.posted_at = request->posted_at,
				.kind = request->observed_as };
	struct shunt_stat_operation *record;

	request->worker = &owner->worker;
	request->peer = peer ? &peer->peer : &reading->nobody;
	reading->nobody.worker = &owner->worker;
	record = add_operation(reading, owner, peer, &what, request_waits_for(request));
	if (!record)
		return;
	if (request->is_awaited)
		record->flags |= SHUNT_STAT_AWAITED;
	if (request->state == RECV_POSTED || request->state == RECV_INDEXED)
		record->mask = request->mask;
}

static void read_request(struct reading *reading, const struct shunt_request *theirs,
			 uint64_t address)
{
	struct shunt_request request;
	struct worker_copy *owner;
	uint64_t *awaited;

	if (READ_ONCE(theirs->state) == REQUEST_FREE)
		return;
	memcpy(&request, theirs, sizeof(request));
	tame_bool(&request.is_awaited);
	tame_bool(&request.transfer.withdrawn);
	owner = find_copy(&reading->workers, request.worker);
	if (!owner || request.state == REQUEST_FREE || request.observed_as >= NR_OP_KINDS)
		return;
	if (request.state == REQUEST_DONE)
		((struct shunt_stat_worker *)item_at(&reading->snapshot->workers, owner->record))
			->uncollected++;
	else if (request.observed_as != OP_NONE)
		record_request(reading, owner, &request);
	else if (request.is_awaited && (awaited = add_item(reading, &reading->awaited)))
		*awaited = address;
}

static void read_note(struct reading *reading, const struct op_note *theirs)
{
	struct shunt_stat_operation *record;
	struct worker_copy *owner;
	struct peer_copy *peer;
	struct op_note note;

	memcpy(&note, theirs, sizeof(note));
	owner = find_copy(&reading->workers, note.worker);
	if (!owner || note.kind == OP_NONE || note.kind >= NR_OP_KINDS ||
	    note.reason >= NR_WAIT_REASONS)
		return;
	peer = find_copy(&reading->peers, note.peer);
	if (peer && peer->peer.status == -EINPROGRESS)
		note.reason = WAITS_FOR_CONNECTION;
	record = add_operation(reading, owner, peer, &note, wait_reason_texts[note.reason]);
	if (record && (note.kind == OP_SIGNAL_WAIT || find_copy(&reading->awaited, note.request)))
		record->flags |= SHUNT_STAT_AWAITED;
}

static void read_operations(struct reading *reading)
{
	const size_t size = sizeof(struct shunt_request);
	struct arena_cursor at = {};

	while (arena_view_next(&reading->view, &at, BLOCK_REQUESTS, CHUNK_REQUESTS * size))
		for (int i = 0; i < CHUNK_REQUESTS; i++)
			read_request(reading, (const struct shunt_request *)at.content + i,
				     at.address + i * size);
	sort(&reading->awaited, by_address);
	at = (struct arena_cursor){};
	while (arena_view_next(&reading->view, &at, BLOCK_NOTES,
			       CHUNK_NOTES * sizeof(struct op_note)))
		for (int i = 0; i < CHUNK_NOTES; i++)
			read_note(reading, (const struct op_note *)at.content + i);
	keep_oldest(reading);
}

static int read_process(struct reading *reading, int pid)
{
	int error = arena_view_open(&reading->view, pid, facts_layout());

	if (error)
		return error;
	reading->now = clock_coarse_ns();
	read_workers(reading);
	if (!reading->is_out_of_memory)
		read_peers(reading);
	if (!reading->is_out_of_memory)
		read_operations(reading);
	arena_view_close(&reading->view);
	free(reading->workers.items);
	free(reading->peers.items);
	free(reading->awaited.items);
	if (reading->is_out_of_memory)
		return fail(-ENOMEM, "no memory for a snapshot of process %d", pid);
	if (!reading->snapshot->workers.count)
		return fail(
			-ENODATA,
			"process %d has no Shunt worker; if it is a launcher, name one of the processes that it started",
			pid);
	return 0;
}

int shunt_snapshot_create(int pid, const struct shunt_snapshot_attr *given,
			  struct shunt_snapshot **created)
{
	struct reading reading = { .workers = TABLE_OF(struct worker_copy),
				   .peers = TABLE_OF(struct peer_copy),
				   .awaited = TABLE_OF(uint64_t),
				   .nobody.tx_credit = UINT64_MAX };
	struct shunt_snapshot_attr attr;
	int error = sized_read(&attr, given, shunt_snapshot_attr);

	if (error)
		return error;
	if (!created)
		return fail(-EINVAL, "the place for the new snapshot is NULL");
	if (pid <= 0)
		return fail(-EINVAL, "%d is not a process id", pid);
	reading.max_operations = attr.max_operations ?: SIZE_MAX;
	reading.snapshot = malloc(sizeof(*reading.snapshot));
	if (!reading.snapshot)
		return fail(-ENOMEM, "no memory for a snapshot");
	*reading.snapshot = (struct shunt_snapshot){
		.workers = TABLE_OF(struct shunt_stat_worker),
		.peers = TABLE_OF(struct shunt_stat_peer),
		.traffic = TABLE_OF(struct shunt_stat_traffic),
		.fallbacks = TABLE_OF(struct shunt_stat_fallback),
		.operations = TABLE_OF(struct shunt_stat_operation),
	};
	error = read_process(&reading, pid);
	if (error)
		shunt_snapshot_destroy(reading.snapshot);
	else
		*created = reading.snapshot;
	return error;
}

void shunt_snapshot_destroy(struct shunt_snapshot *snapshot)
{
	if (!snapshot)
		return;
	free(snapshot->workers.items);
	free(snapshot->peers.items);
	free(snapshot->traffic.items);
	free(snapshot->fallbacks.items);
	free(snapshot->operations.items);
	free(snapshot);
}

static int get_record(const struct table *table, size_t index, void *theirs, struct sized_type type)
{
	if (!table)
		return fail(-EINVAL, "the snapshot is NULL");
	if (index >= table->count)
		return fail(-ENOENT, "the snapshot has only %zu of struct %s", table->count,
			    type.name);
	return sized_write_as(theirs, item_at(table, index), type);
}

int shunt_snapshot_worker(const struct shunt_snapshot *snapshot, size_t index,
			  struct shunt_stat_worker *worker)
{
	return get_record(snapshot ? &snapshot->workers : NULL, index, worker,
			  SIZED_TYPE(shunt_stat_worker));
}

int shunt_snapshot_peer(const struct shunt_snapshot *snapshot, size_t index,
			struct shunt_stat_peer *peer)
{
	return get_record(snapshot ? &snapshot->peers : NULL, index, peer,
			  SIZED_TYPE(shunt_stat_peer));
}

int shunt_snapshot_traffic(const struct shunt_snapshot *snapshot, size_t index,
			   struct shunt_stat_traffic *traffic)
{
	return get_record(snapshot ? &snapshot->traffic : NULL, index, traffic,
			  SIZED_TYPE(shunt_stat_traffic));
}

int shunt_snapshot_fallback(const struct shunt_snapshot *snapshot, size_t index,
			    struct shunt_stat_fallback *fallback)
{
	return get_record(snapshot ? &snapshot->fallbacks : NULL, index, fallback,
			  SIZED_TYPE(shunt_stat_fallback));
}

int shunt_snapshot_operation(const struct shunt_snapshot *snapshot, size_t index,
			     struct shunt_stat_operation *operation)
{
	return get_record(snapshot ? &snapshot->operations : NULL, index, operation,
			  SIZED_TYPE(shunt_stat_operation));
}
