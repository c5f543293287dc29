// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_stat: what a running, or stuck, process is doing with Shunt. */
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/cli.h"
#include "stat/view.h"

#define MAX_INTERVAL_S 86400

static const char help[] =
	"Usage: shunt_stat [OPTION]... PID\n"
	"Shows a process's peers, paths, rates, fallbacks and oldest pending operations.\n"
	"The process takes no part, so it may be stuck or stopped. Only its owner may look.\n"
	"\n"
	"  -i, --interval SECONDS  measure rates over this long (0.5); 0 for no rates\n"
	"  -c, --count N           report N times (1); 0 for as long as the process has a worker\n"
	"  -n, --operations N      show the N oldest pending operations (10); 0 for all\n"
	"      --json              print each report as a line of JSON\n"
	"  -h, --help              show this\n"
	"      --version           show the library's version\n"
	"\n"
	"Examples:\n"
	"  shunt_stat 4242                 why is it stuck?\n"
	"  shunt_stat -i 2 -c 0 4242       watch its rates\n"
	"  for pid in $(pidof solver); do shunt_stat --json -i 0 $pid; done\n";

struct options {
	int pid;
	bool json;
	double interval_s;
	uint64_t count, max_operations;
};

static uint64_t number_for(const char *what, const char *text, uint64_t least, uint64_t most)
{
	uint64_t number;

	if (!parse_number(text, &number) || number < least || number > most)
		usage_error("%s must be a number from %llu to %llu, not '%s'", what,
			    (unsigned long long)least, (unsigned long long)most, text);
	return number;
}

static double interval_in(const char *text)
{
	char *end;
	double seconds = strtod(text, &end);

	if (end == text || *end || !(seconds >= 0 && seconds <= MAX_INTERVAL_S))
		usage_error("-i must be from 0 to %d seconds, not '%s'", MAX_INTERVAL_S, text);
	return seconds;
}

static void parse_options(int argc, char **argv, struct options *options)
{
	enum {
		OPTION_JSON = 256,
		OPTION_VERSION
	};
	static const struct option known[] = {
		{ "interval", required_argument, NULL, 'i' },
		{ "count", required_argument, NULL, 'c' },
		{ "operations", required_argument, NULL, 'n' },
		{ "json", no_argument, NULL, OPTION_JSON },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, OPTION_VERSION },
		{ 0 },
	};
	int code;

	while ((code = getopt_long(argc, argv, ":i:c:n:h", known, NULL)) != -1) {
		switch (code) {
		case 'i':
			options->interval_s = interval_in(optarg);
			break;
		case 'c':
			options->count = number_for("-c", optarg, 0, UINT32_MAX);
			break;
		case 'n':
			options->max_operations = number_for("-n", optarg, 0, UINT32_MAX);
			break;
		case OPTION_JSON:
			options->json = true;
			break;
		case 'h':
			fputs(help, stdout);
			exit(finish_output(EXIT_SUCCESS));
		case OPTION_VERSION:
			printf("shunt_stat %s\n", shunt_version());
			exit(finish_output(EXIT_SUCCESS));
		default:
			option_error(code, argv);
		}
	}
	if (optind != argc - 1)
		usage_error("name one process, by its id");
	options->pid = number_for("the process id", argv[optind], 1, INT_MAX);
	if (options->count != 1 && options->interval_s == 0)
		usage_error("-c needs an interval above 0");
}

static double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static void pause_for(double seconds)
{
	time_t whole = (time_t)seconds;
	struct timespec left = { whole, (long)((seconds - whole) * 1e9) };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

/* On success the last snapshot becomes `before`. */
static int look(struct view *view, const struct options *options, double *looked_at)
{
	struct shunt_snapshot_attr attr = { sizeof(attr), options->max_operations };
	struct shunt_snapshot *snapshot;
	double now = now_s();
	int error = shunt_snapshot_create(view->pid, &attr, &snapshot);

	if (error)
		return error;
	shunt_snapshot_destroy(view->before);
	view->before = view->now;
	view->now = snapshot;
	view->seconds = now - *looked_at;
	*looked_at = now;
	view_describe_process(view);
	return 0;
}

static int report(struct view *view, const struct options *options)
{
	double looked_at = 0;
	int error = look(view, options, &looked_at);

	for (uint64_t i = 0; !error && (!options->count || i < options->count); i++) {
		if (options->interval_s > 0) {
			pause_for(options->interval_s);
			error = look(view, options, &looked_at);
		}
		if (error)
			return !options->count && (error == -ESRCH || error == -ENODATA) ? 0 :
											   error;
		if (i && !options->json)
			putchar('\n');
		(options->json ? print_json : print_text)(view);
		if (fflush(stdout))
			break;
	}
	return error;
}

int main(int argc, char **argv)
{
	struct options options = { .interval_s = 0.5, .count = 1, .max_operations = 10 };
	struct view view = { 0 };
	int error;

	parse_options(argc, argv, &options);
	view.pid = options.pid;
	error = report(&view, &options);
	if (error)
		complain("%s", shunt_last_error());
	shunt_snapshot_destroy(view.before);
	shunt_snapshot_destroy(view.now);
	return finish_output(error ? EXIT_FAILURE : EXIT_SUCCESS);
}
