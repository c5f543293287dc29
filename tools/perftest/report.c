// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Printing a size's figures, as a row of a table or a line of JSON. */
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/cli.h"
#include "control.h"

struct figures {
	struct route route;
	uint64_t iters;
	double p50_us;
	double p99_us;
	double average_us;
	double post_us;
	double messages_per_s;
};

static void print_json(const struct run *run, const struct figures *figures)
{
	json_member("{", "test", run->test->name);
	json_member(",", "path", figures->route.plugin);
	json_member(",", "memory", memory_names[run->plan->memory]);
	printf(",\"bytes\":%zu,\"iters\":%" PRIu64, run->size, figures->iters);
	printf(",\"lat_us_p50\":%.4f,\"lat_us_p99\":%.4f,\"lat_us_avg\":%.4f", figures->p50_us,
	       figures->p99_us, figures->average_us);
	printf(",\"msgs_per_s\":%.3f,\"bytes_per_s\":%.0f", figures->messages_per_s,
	       figures->messages_per_s * run->size);
	printf(",\"verified\":%s", run->plan->data == DATA_VERIFIED ? "true" : "false");
	printf(",\"touched\":%s", run->plan->data != DATA_IGNORED ? "true" : "false");
	json_member(",", "device", figures->route.device);
	json_member(",", "protocol", figures->route.protocol);
	if (run->test->layer->is_on_channels) {
		json_member(",", "channel_path", figures->route.protocol);
		printf(",\"bound\":%s", run->plan->is_unbound ? "false" : "true");
	}
	if (run->plan->nr_idle_peers)
		printf(",\"bytes_per_idle_peer\":%" PRIu64, figures->route.bytes_per_idle_peer);
	if (figures->post_us)
		printf(",\"lat_us_post\":%.4f", figures->post_us);
	printf(",\"window\":%u}\n", run->window);
}

static void print_heading(const struct run *run, const struct route *route)
{
	static const char *const data_notes[] = {
		[DATA_IGNORED] = "",
		[DATA_TOUCHED] = ", every message written and read",
		[DATA_VERIFIED] = ", every message verified",
	};
	static const char *const time_notes[] = {
		[PING_PONG] = "one way",
		[ONE_BY_ONE] = "for each operation",
		[STREAM] = "between posts",
	};

	printf("%s on %s (plug-in %s), %s memory%s; times are %s\n", run->test->name, route->device,
	       route->plugin, memory_names[run->plan->memory], data_notes[run->plan->data],
	       time_notes[run->test->pattern]);
	if (run->plan->nr_idle_peers)
		printf("beside %u idle peers, which hold %" PRIu64 " bytes each\n",
		       run->plan->nr_idle_peers, route->bytes_per_idle_peer);
	printf("%10s %10s %11s %11s %11s %12s %9s  %s\n", "size", "iters", "p50 us", "p99 us",
	       "avg us", "msgs/s", "GB/s", "protocol");
}

static void print_row(const struct run *run, const struct figures *figures)
{
	printf("%10s %10" PRIu64 " %11.3f %11.3f %11.3f %12.0f %9.3f  %s",
	       format_bytes(run->size).text, figures->iters, figures->p50_us, figures->p99_us,
	       figures->average_us, figures->messages_per_s,
	       figures->messages_per_s * run->size / 1e9, figures->route.protocol);
	if (figures->post_us)
		printf(", %.1f us to post", figures->post_us);
	putchar('\n');
}

void report(const struct run *run, bool json, bool is_first)
{
	double legs = run->test->pattern == PING_PONG ? 2 : 1;
	struct figures figures = {
		.iters = run->last - run->first,
		.p50_us = stopwatch_percentile(run->watch, 50) / legs / 1e3,
		.p99_us = stopwatch_percentile(run->watch, 99) / legs / 1e3,
	};

	figures.average_us = run->watch->elapsed_ns / legs / figures.iters / 1e3;
	figures.post_us = run->watch->posting_ns / 1e3 / figures.iters;
	figures.messages_per_s = 1e6 / figures.average_us;
	/* A run shorter than --sample is its own only sample. */
	if (figures.p50_us < 0)
		figures.p50_us = figures.p99_us = figures.average_us;
	run->test->layer->describe(run, &figures.route);
	if (json) {
		print_json(run, &figures);
	} else {
		if (is_first)
			print_heading(run, &figures.route);
		print_row(run, &figures);
	}
	if (fflush(stdout))
		fatal("cannot write the output: %s", strerror(errno));
}
