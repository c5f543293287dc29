// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A view as tables. */
#include <inttypes.h>
#include <shunt/shunt.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/cli.h"
#include "stat/view.h"

/* Lives to the end of the statement that makes it. */
struct cell {
	char text[96];
};

static __attribute__((format(printf, 1, 2))) struct cell cell(const char *format, ...)
{
	struct cell made;
	va_list args;

	va_start(args, format);
	vsnprintf(made.text, sizeof(made.text), format, args);
	va_end(args);
	return made;
}

static struct cell duration(uint64_t ns)
{
	uint64_t seconds = ns / 1000000000;

	if (!seconds)
		return cell("%" PRIu64 " ms", ns / 1000000);
	if (seconds < 120)
		return cell("%.1f s", ns / 1e9);
	if (seconds < 7200)
		return cell("%" PRIu64 " min", seconds / 60);
	return cell("%.1f h", seconds / 3600.0);
}

static struct cell amount(double bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	size_t unit = 0;

	for (; bytes >= 1024 && unit + 1 < ARRAY_SIZE(units); unit++)
		bytes /= 1024;
	return cell("%.*f %s", unit ? 1 : 0, bytes, units[unit]);
}

static void print_count(uint64_t count, const char *what)
{
	if (count)
		printf("  %s: %" PRIu64 "\n", what, count);
}

static void print_worker(const struct shunt_stat_worker *worker)
{
	printf("Worker %" PRIu64 " (id %" PRIx64 ") ", worker->worker, worker->id);
	if (worker->flags & SHUNT_STAT_WAITING)
		printf("has been in a wait for %s", duration(worker->for_ns).text);
	else
		printf("last made progress %s ago", duration(worker->for_ns).text);
	puts(worker->flags & SHUNT_STAT_PROGRESS_THREAD ? ", and has a progress thread" : "");
	if (worker->handler >= 0)
		printf("  Running active-message handler %d\n", worker->handler);
	print_count(worker->pending, "Pending operations");
	print_count(worker->uncollected, "Completed, but not yet tested or waited for");
	print_count(worker->unexpected_messages, "Messages that no receive has matched");
	print_count(worker->peer_failures, "Peers that failed");
	print_count(worker->rejected_connections, "Connections rejected");
	if (worker->flags & SHUNT_STAT_INCOMPLETE)
		puts("  Some peers or operations are missing: the process could not share them; SHUNT_LOG=info tells why");
}

static struct cell whereabouts(const struct shunt_stat_peer *peer)
{
	struct cell rank = peer->rank < 0 ? cell("%s", "") : cell("rank %d, ", peer->rank);

	if (peer->pid > 0)
		return cell("%sprocess %d", rank.text, peer->pid);
	return cell("%s%s", rank.text, *peer->host ? peer->host : "unknown");
}

static struct cell unmatched(const struct shunt_stat_peer *peer)
{
	if (!peer->unexpected_messages)
		return cell("0");
	return cell("%" PRIu64 ", the oldest with tag 0x%" PRIx64, peer->unexpected_messages,
		    peer->oldest_unexpected_tag);
}

static void print_rail(const struct shunt_rail *rail)
{
	printf("%14srail on %s: %s, %s", "", rail->device, rail_state(rail),
	       amount(rail->bytes).text);
	if (rail->send_mbps)
		printf(", sends at %u Mbit/s", rail->send_mbps);
	if (rail->read_mbps)
		printf(", reads at %u Mbit/s", rail->read_mbps);
	if (rail->failures)
		printf(", failures: %u", rail->failures);
	putchar('\n');
}

static void print_peers(const struct view *view)
{
	struct shunt_stat_peer peer;

	for_each_record(peer, peer, view->now) {
		if (!i)
			printf("\nPeers\n%5s %6s  %-16s  %-26s %-10s %-12s %7s  %s\n", "PEER",
			       "WORKER", "ID", "WHERE", "STATE", "DEVICE", "PENDING", "UNMATCHED");
		printf("%5" PRIu64 " %6" PRIu64 "  %-16" PRIx64 "  %-26s %-10s %-12s %7" PRIu64
		       "  %s\n",
		       peer.peer, peer.worker, peer.id, whereabouts(&peer).text, peer_state(&peer),
		       *peer.device ? peer.device : "-", peer.pending, unmatched(&peer).text);
		if (*peer.why)
			printf("%14s%s%s\n", "", peer.status ? "" : "after others failed; ",
			       peer.why);
		for (uint64_t j = 0; j < peer.nr_rails; j++)
			print_rail(&peer.rails[j]);
	}
}

static void print_traffic(const struct view *view)
{
	struct shunt_stat_traffic traffic;
	size_t cursor = 0;

	for_each_record(traffic, traffic, view->now) {
		struct rates rates = view_rates(view, &traffic, &cursor);

		if (!i)
			printf("\nTraffic\n%5s  %-12s %-12s %14s %11s%s\n", "PEER", "KIND",
			       "PROTOCOL", "COUNT", "BYTES",
			       view->before ? "      COUNT/S     BYTES/S" : "");
		printf("%5" PRIu64 "  %-12s %-12s %14" PRIu64 " %11s", traffic.peer, traffic.kind,
		       shunt_protocol_name(traffic.protocol), traffic.count,
		       amount(traffic.bytes).text);
		if (view->before)
			printf(" %12.0f %11s", rates.per_s, amount(rates.bytes_per_s).text);
		putchar('\n');
	}
}

static void print_fallbacks(const struct view *view)
{
	struct shunt_stat_fallback fallback;

	for_each_record(fallback, fallback, view->now) {
		if (!i)
			printf("\nFallbacks\n%6s  %-15s %9s  %s\n", "WORKER", "KIND", "COUNT",
			       "THE LAST");
		printf("%6" PRIu64 "  %-15s %9" PRIu64 "  %s ago, with peer %" PRIu64 ": %s\n",
		       fallback.worker, fallback.kind, fallback.count,
		       duration(fallback.age_ns).text, fallback.peer, fallback.why);
	}
}

static struct cell detail_of(const struct shunt_stat_operation *operation)
{
	if (operation->flags & SHUNT_STAT_HAS_HANDLER)
		return cell("handler %" PRIu64, operation->handler);
	if (operation->flags & SHUNT_STAT_HAS_OFFSET)
		return cell("offset %" PRIu64, operation->offset);
	if (operation->flags & SHUNT_STAT_HAS_VALUE)
		return cell("value %" PRIu64, operation->value);
	if (!(operation->flags & SHUNT_STAT_HAS_TAG))
		return cell("-");
	if (operation->mask == SHUNT_MASK_ANY)
		return cell("any tag");
	if (operation->mask == SHUNT_MASK_EXACT)
		return cell("tag 0x%" PRIx64, operation->tag);
	return cell("tag 0x%" PRIx64 "/0x%" PRIx64, operation->tag, operation->mask);
}

static void print_operations(const struct view *view, uint64_t nr_pending)
{
	struct shunt_stat_operation operation;
	uint64_t shown = 0;

	for_each_record(operation, operation, view->now) {
		if (!i)
			printf("\nPending, the oldest first (* if a thread waits for it)\n"
			       "%10s %6s %5s  %-12s %10s  %-14s %s\n",
			       "AGE", "WORKER", "PEER", "KIND", "BYTES", "WITH", "WAITS FOR");
		printf("%c%9s %6" PRIu64 " %5s  %-12s %10" PRIu64 "  %-14s %s\n",
		       operation.flags & SHUNT_STAT_AWAITED ? '*' : ' ',
		       duration(operation.age_ns).text, operation.worker,
		       operation.peer ? cell("%" PRIu64, operation.peer).text : "any",
		       operation.kind, operation.bytes, detail_of(&operation).text,
		       operation.waits_for);
		shown++;
	}
	if (shown < nr_pending)
		printf("  and %" PRIu64 " more; -n 0 shows all\n", nr_pending - shown);
}

void print_text(const struct view *view)
{
	struct shunt_stat_worker worker;
	uint64_t nr_pending = 0;

	printf("Process %d (%s) is %s\n", view->pid, view->command, view->state);
	for_each_record(worker, worker, view->now) {
		print_worker(&worker);
		nr_pending += worker.pending;
	}
	print_peers(view);
	print_traffic(view);
	print_fallbacks(view);
	print_operations(view, nr_pending);
}
