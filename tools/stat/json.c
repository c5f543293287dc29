// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A view as one line of JSON. Ids and tags are strings, since a double cannot hold 64 bits. */
#include <inttypes.h>
#include <shunt/shunt.h>
#include <stdio.h>

#include "common/cli.h"
#include "stat/view.h"

static void put_count(const char *key, uint64_t value)
{
	printf(",\"%s\":%" PRIu64, key, value);
}

static void put_null(const char *key)
{
	printf(",\"%s\":null", key);
}

static void put_count_if(bool applies, const char *key, uint64_t value)
{
	if (applies)
		put_count(key, value);
	else
		put_null(key);
}

static void put_hex_if(bool applies, const char *key, uint64_t value)
{
	if (applies)
		printf(",\"%s\":\"0x%" PRIx64 "\"", key, value);
	else
		put_null(key);
}

static void put_real_if(bool applies, const char *key, double value)
{
	if (applies)
		printf(",\"%s\":%.3f", key, value);
	else
		put_null(key);
}

static void put_seconds(const char *key, uint64_t ns)
{
	put_real_if(true, key, ns / 1e9);
}

static void put_flag(const char *key, bool value)
{
	printf(",\"%s\":%s", key, value ? "true" : "false");
}

static void begin_record(size_t index, uint64_t worker)
{
	printf("%s{\"worker\":%" PRIu64, index ? "," : "", worker);
}

static void put_workers(const struct view *view)
{
	struct shunt_stat_worker worker;

	for_each_record(worker, worker, view->now) {
		begin_record(i, worker.worker);
		put_hex_if(true, "id", worker.id);
		put_flag("waiting", worker.flags & SHUNT_STAT_WAITING);
		put_seconds("for_s", worker.for_ns);
		put_count_if(worker.handler >= 0, "handler", worker.handler);
		put_flag("progress_thread", worker.flags & SHUNT_STAT_PROGRESS_THREAD);
		put_flag("incomplete", worker.flags & SHUNT_STAT_INCOMPLETE);
		put_count("pending", worker.pending);
		put_count("uncollected", worker.uncollected);
		put_count("unexpected_messages", worker.unexpected_messages);
		put_count("unexpected_bytes", worker.unexpected_bytes);
		put_count("rejected_connections", worker.rejected_connections);
		put_count("peer_failures", worker.peer_failures);
		printf("}");
	}
}

static void put_rails(const struct shunt_stat_peer *peer)
{
	printf(",\"rails\":[");
	for (uint64_t i = 0; i < peer->nr_rails; i++) {
		const struct shunt_rail *rail = &peer->rails[i];

		json_member(i ? ",{" : "{", "device", rail->device);
		json_member(",", "state", rail_state(rail));
		put_count("failures", rail->failures);
		put_count_if(rail->send_mbps, "send_mbps", rail->send_mbps);
		put_count_if(rail->read_mbps, "read_mbps", rail->read_mbps);
		put_count("bytes", rail->bytes);
		printf("}");
	}
	printf("]");
}

static void put_peers(const struct view *view)
{
	struct shunt_stat_peer peer;

	for_each_record(peer, peer, view->now) {
		begin_record(i, peer.worker);
		put_count("peer", peer.peer);
		put_hex_if(true, "id", peer.id);
		json_member(",", "state", peer_state(&peer));
		put_count_if(peer.rank >= 0, "rank", peer.rank);
		put_count_if(peer.pid > 0, "pid", peer.pid);
		json_member(",", "host", peer.host);
		json_member(",", "plugin", peer.plugin);
		json_member(",", "device", peer.device);
		put_count("pending", peer.pending);
		put_count("unexpected_messages", peer.unexpected_messages);
		put_hex_if(peer.unexpected_messages, "oldest_unexpected_tag",
			   peer.oldest_unexpected_tag);
		json_member(",", "why", peer.why);
		put_rails(&peer);
		printf("}");
	}
}

static void put_traffic(const struct view *view)
{
	struct shunt_stat_traffic traffic;
	size_t cursor = 0;

	for_each_record(traffic, traffic, view->now) {
		struct rates rates = view_rates(view, &traffic, &cursor);

		begin_record(i, traffic.worker);
		put_count("peer", traffic.peer);
		json_member(",", "kind", traffic.kind);
		json_member(",", "protocol", shunt_protocol_name(traffic.protocol));
		put_count("count", traffic.count);
		put_count("bytes", traffic.bytes);
		put_real_if(view->before, "per_s", rates.per_s);
		put_real_if(view->before, "bytes_per_s", rates.bytes_per_s);
		printf("}");
	}
}

static void put_fallbacks(const struct view *view)
{
	struct shunt_stat_fallback fallback;

	for_each_record(fallback, fallback, view->now) {
		begin_record(i, fallback.worker);
		json_member(",", "kind", fallback.kind);
		put_count("count", fallback.count);
		put_count("peer", fallback.peer);
		put_seconds("age_s", fallback.age_ns);
		json_member(",", "why", fallback.why);
		printf("}");
	}
}

static void put_operations(const struct view *view)
{
	struct shunt_stat_operation operation;

	for_each_record(operation, operation, view->now) {
		bool is_tagged = operation.flags & SHUNT_STAT_HAS_TAG;

		begin_record(i, operation.worker);
		put_count_if(operation.peer, "peer", operation.peer);
		json_member(",", "kind", operation.kind);
		put_seconds("age_s", operation.age_ns);
		put_count("bytes", operation.bytes);
		put_hex_if(is_tagged, "tag", operation.tag);
		put_hex_if(is_tagged, "mask", operation.mask);
		put_count_if(operation.flags & SHUNT_STAT_HAS_HANDLER, "handler",
			     operation.handler);
		put_count_if(operation.flags & SHUNT_STAT_HAS_OFFSET, "offset", operation.offset);
		put_count_if(operation.flags & SHUNT_STAT_HAS_VALUE, "value", operation.value);
		put_flag("awaited", operation.flags & SHUNT_STAT_AWAITED);
		json_member(",", "waits_for", operation.waits_for);
		printf("}");
	}
}

static void put_list(const char *key, void (*put)(const struct view *view), const struct view *view)
{
	printf(",\"%s\":[", key);
	put(view);
	printf("]");
}

void print_json(const struct view *view)
{
	printf("{\"pid\":%d", view->pid);
	json_member(",", "command", view->command);
	json_member(",", "state", view->state);
	put_real_if(view->before, "interval_s", view->seconds);
	put_list("workers", put_workers, view);
	put_list("peers", put_peers, view);
	put_list("traffic", put_traffic, view);
	put_list("fallbacks", put_fallbacks, view);
	put_list("operations", put_operations, view);
	printf("}\n");
}
