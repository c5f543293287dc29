// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_perftest's command line, and the plan that a client hands to its server. */
#include "options.h"

#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "control.h"
#include "test.h"

#define DEFAULT_PORT 18520
#define DEFAULT_WARMUP 10000
#define DEFAULT_WINDOW 32
#define DEFAULT_BLOCK (32 << 10)
#define DEFAULT_TIMEOUT_S 60
#define MAX_TIMEOUT_S 86400
#define MAX_BYTES (1ull << 40)
#define MAX_ITERS (1ull << 48)
#define MAX_GPU 1023
#define MEMORY_NOT_NAMED NR_MEMORY_SOURCES

const char *const memory_names[NR_MEMORY_SOURCES] = { "malloc", "shunt", "cuda" };

enum {
	OPTION_PAIR = 256,
	OPTION_VERIFY,
	OPTION_TOUCH,
	OPTION_JSON,
	OPTION_SAMPLE,
	OPTION_IDLE_PEERS,
	OPTION_BLOCK,
	OPTION_UNBOUND,
	OPTION_TIMEOUT,
	OPTION_VERSION,
};

static const char short_options[] = ":t:s:n:m:c:g:d:w:O:p:b:h";

static const struct option long_options[] = {
	{ "test", required_argument, NULL, 't' },
	{ "size", required_argument, NULL, 's' },
	{ "iters", required_argument, NULL, 'n' },
	{ "memory", required_argument, NULL, 'm' },
	{ "cpu", required_argument, NULL, 'c' },
	{ "gpu", required_argument, NULL, 'g' },
	{ "device", required_argument, NULL, 'd' },
	{ "warmup", required_argument, NULL, 'w' },
	{ "window", required_argument, NULL, 'O' },
	{ "port", required_argument, NULL, 'p' },
	{ "bind", required_argument, NULL, 'b' },
	{ "help", no_argument, NULL, 'h' },
	{ "pair", no_argument, NULL, OPTION_PAIR },
	{ "verify", no_argument, NULL, OPTION_VERIFY },
	{ "touch", no_argument, NULL, OPTION_TOUCH },
	{ "json", no_argument, NULL, OPTION_JSON },
	{ "sample", required_argument, NULL, OPTION_SAMPLE },
	{ "idle-peers", required_argument, NULL, OPTION_IDLE_PEERS },
	{ "block", required_argument, NULL, OPTION_BLOCK },
	{ "unbound", no_argument, NULL, OPTION_UNBOUND },
	{ "timeout", required_argument, NULL, OPTION_TIMEOUT },
	{ "version", no_argument, NULL, OPTION_VERSION },
	{ 0 },
};

static void print_help(void)
{
	printf("Measures latency and bandwidth between two processes.\n\n"
	       "Usage:\n"
	       "  shunt_perftest [-p PORT] [-b ADDR] [-c CPU]   serve one client\n"
	       "  shunt_perftest -t TEST [OPTION..] HOST        run a test against that server\n"
	       "  shunt_perftest -t TEST [OPTION..] --pair      run both ends here\n\n"
	       "Tests:\n");
	for (const struct test *const *test = tests; *test; test++)
		printf("  %-11s %s\n", (*test)->name, (*test)->summary);
	printf("\nOptions:\n"
	       "  -t, --test TEST\n"
	       "  -s, --size SIZE[,SIZE..]  bytes a message, as in 8,64K,1MiB (8)\n"
	       "  -n, --iters N             iterations a size (as many as take half a second)\n"
	       "  -m, --memory KIND         malloc, shunt (shunt_alloc) or cuda (malloc; on channels, cuda)\n"
	       "  -c, --cpu CPU[,CPU]       pin this end, and the server\n"
	       "  -g, --gpu GPU[,GPU]       for -m cuda: this end's GPU, and the server's (0)\n"
	       "  -d, --device NAME         for verbs tests (the first towards the other end)\n"
	       "  -w, --warmup N            most iterations of warm-up, which ends at 0.1 s (%d)\n"
	       "  -O, --window N            messages in flight in bandwidth tests (%d)\n"
	       "  -p, --port PORT           TCP port for set-up; a server takes 0 for any (%d)\n"
	       "  -b, --bind ADDR           address that a server listens on (all)\n"
	       "      --verify              give each message its own bytes, and check them all\n"
	       "      --touch               write each message before, and read it after\n"
	       "      --sample N            read the clock every N iterations (1)\n"
	       "      --idle-peers N        the client first exchanges 1 MiB with N more peers\n"
	       "      --block SIZE          bytes a block, in batch_bw (32K)\n"
	       "      --unbound             on channels: put the receive buffers in no segment\n"
	       "      --timeout SECONDS     give up on a silent partner (%d)\n"
	       "      --json                print a line of JSON for each size\n"
	       "      --version\n\n"
	       "Examples:\n"
	       "  shunt_perftest -t tag_lat --pair -c 0,1\n"
	       "  shunt_perftest -t tag_bw -s 64K,1M,64M -m shunt --verify --pair\n"
	       "  shunt_perftest -t graph_lat --pair\n"
	       "  shunt_perftest -b 127.0.0.1 & shunt_perftest -t write_bw -s 1M 127.0.0.1\n",
	       DEFAULT_WARMUP, DEFAULT_WINDOW, DEFAULT_PORT, DEFAULT_TIMEOUT_S);
}

static uint64_t number(const char *option, const char *text, uint64_t least, uint64_t most)
{
	uint64_t value;

	if (!parse_number(text, &value) || value < least || value > most)
		usage_error("%s is '%s'; give a whole number from %" PRIu64 " to %" PRIu64, option,
			    text, least, most);
	return value;
}

static void parse_both_ends(const char *option, char *text, uint64_t most, int32_t values[2])
{
	values[CLIENT] = number(option, strsep(&text, ","), 0, most);
	values[SERVER] = text ? (int32_t)number(option, text, 0, most) : UNSET;
}

static void parse_sizes(char *text, struct plan *plan)
{
	for (plan->nr_sizes = 0; text; plan->nr_sizes++) {
		const char *word = strsep(&text, ",");
		uint64_t bytes;

		if (plan->nr_sizes == MAX_SIZES)
			usage_error("-s lists more than %d sizes", MAX_SIZES);
		if (!parse_bytes(word, &bytes) || bytes > MAX_BYTES)
			usage_error("-s has '%s'; give sizes such as 8, 64K or 1MiB, up to %s",
				    word, format_bytes(MAX_BYTES).text);
		plan->sizes[plan->nr_sizes] = bytes;
	}
}

static uint32_t parse_block(const char *text)
{
	uint64_t bytes;

	if (!parse_bytes(text, &bytes) || !bytes || bytes > UINT32_MAX)
		usage_error("--block is '%s'; give a size such as 512 or 32K, below 4 GiB", text);
	return bytes;
}

static enum memory_source parse_memory(const char *text)
{
	for (int i = 0; i < NR_MEMORY_SOURCES; i++)
		if (!strcmp(text, memory_names[i]))
			return i;
	usage_error("-m is '%s'; use malloc, shunt or cuda", text);
}

static void parse_test(const char *text, struct plan *plan)
{
	char known[512] = "";
	size_t used = 0;

	if (test_find(text)) {
		snprintf(plan->test, sizeof(plan->test), "%s", text);
		return;
	}
	for (const struct test *const *test = tests; *test && used < sizeof(known); test++)
		used += snprintf(known + used, sizeof(known) - used, " %s", (*test)->name);
	usage_error("unknown test '%s'; use one of:%s", text, known);
}

/* The options that only a client gives. */
static bool parse_test_option(int code, struct options *options)
{
	struct plan *plan = &options->plan;

	switch (code) {
	case 't':
		parse_test(optarg, plan);
		return true;
	case 's':
		parse_sizes(optarg, plan);
		return true;
	case 'n':
		plan->iters = number("-n", optarg, 1, MAX_ITERS);
		return true;
	case 'm':
		plan->memory = parse_memory(optarg);
		return true;
	case 'w':
		plan->warmup_iters = number("-w", optarg, 0, MAX_ITERS);
		return true;
	case 'O':
		plan->window = number("-O", optarg, 1, MAX_WINDOW);
		return true;
	case OPTION_VERIFY:
		plan->data = DATA_VERIFIED;
		return true;
	case OPTION_TOUCH:
		if (plan->data == DATA_IGNORED)
			plan->data = DATA_TOUCHED;
		return true;
	case OPTION_SAMPLE:
		plan->iters_per_sample = number("--sample", optarg, 1, UINT32_MAX);
		return true;
	case OPTION_IDLE_PEERS:
		plan->nr_idle_peers = number("--idle-peers", optarg, 0, MAX_IDLE_PEERS);
		return true;
	case OPTION_BLOCK:
		plan->block = parse_block(optarg);
		return true;
	case OPTION_UNBOUND:
		plan->is_unbound = true;
		return true;
	case OPTION_TIMEOUT:
		plan->timeout_ms = 1000 * number("--timeout", optarg, 1, MAX_TIMEOUT_S);
		return true;
	default:
		return false;
	}
}

static void parse_common_option(int code, char **argv, struct options *options)
{
	struct plan *plan = &options->plan;

	switch (code) {
	case 'c':
		parse_both_ends("-c", optarg, CPU_SETSIZE - 1, plan->cpu);
		break;
	case 'g':
		parse_both_ends("-g", optarg, MAX_GPU, plan->gpu);
		break;
	case 'd':
		if (!*optarg || strlen(optarg) >= sizeof(plan->device))
			usage_error("-d is '%s'; give a name that shunt_devinfo lists", optarg);
		snprintf(plan->device, sizeof(plan->device), "%s", optarg);
		break;
	case 'p':
		options->port = number("-p", optarg, 0, UINT16_MAX);
		break;
	case 'b':
		options->bind = optarg;
		break;
	case OPTION_PAIR:
		options->pair = true;
		break;
	case OPTION_JSON:
		options->json = true;
		break;
	case OPTION_VERSION:
		printf("shunt_perftest %s\n", shunt_version());
		exit(finish_output(EXIT_SUCCESS));
	case 'h':
		print_help();
		exit(finish_output(EXIT_SUCCESS));
	default:
		option_error(code, argv);
	}
}

static void check_client(struct options *options)
{
	struct plan *plan = &options->plan;
	const struct test *test = test_find(plan->test);
	const char *objection;

	if (options->host && options->pair)
		usage_error("give --pair or the host '%s', not both", options->host);
	if (!test)
		usage_error("name a test with -t, as in -t tag_lat");
	if (options->bind)
		usage_error("-b is for the server");
	if (options->host && !options->port)
		usage_error("-p is 0; give the port that the server printed");
	if (plan->nr_idle_peers && !test->layer->needs_context)
		usage_error("--idle-peers is for tests on the transport, such as tag_lat");
	if (plan->is_unbound && !test->layer->is_on_channels)
		usage_error("--unbound is for tests on channels, such as stream_bw");
	if (plan->memory == MEMORY_NOT_NAMED)
		plan->memory = test->layer->is_on_channels ? MEMORY_CUDA : MEMORY_MALLOC;
	objection = test->objection ? test->objection(plan) : NULL;
	if (objection)
		usage_error("%s %s", test->name, objection);
	if (options->pair && plan->cpu[SERVER] == UNSET)
		plan->cpu[SERVER] = plan->cpu[CLIENT];
	if (options->pair && plan->gpu[SERVER] == UNSET)
		plan->gpu[SERVER] = plan->gpu[CLIENT];
}

void options_parse(int argc, char **argv, struct options *options)
{
	bool describes_test = false;
	int code;

	*options = (struct options){
		.plan.sizes = { 8 },
		.plan.nr_sizes = 1,
		.plan.warmup_iters = DEFAULT_WARMUP,
		.plan.window = DEFAULT_WINDOW,
		.plan.memory = MEMORY_NOT_NAMED,
		.plan.block = DEFAULT_BLOCK,
		.plan.iters_per_sample = 1,
		.plan.timeout_ms = 1000 * DEFAULT_TIMEOUT_S,
		.plan.cpu = { UNSET, UNSET },
		.plan.gpu = { UNSET, UNSET },
		.port = DEFAULT_PORT,
	};
	while ((code = getopt_long(argc, argv, short_options, long_options, NULL)) != -1) {
		if (parse_test_option(code, options))
			describes_test = true;
		else
			parse_common_option(code, argv, options);
	}
	if (argc - optind > 1)
		usage_error("'%s' is one argument too many", argv[optind + 1]);
	options->host = argv[optind];
	if (options->host || options->pair)
		check_client(options);
	else if (describes_test)
		usage_error(
			"add the server's HOST, or --pair; a server learns the test from its client");
	else if (options->plan.cpu[SERVER] != UNSET || options->plan.gpu[SERVER] != UNSET)
		usage_error("a server takes one number for -c, and one for -g");
}

static bool plan_in_range(const struct plan *plan)
{
	for (int i = 0; i < MAX_SIZES; i++)
		if (plan->sizes[i] > MAX_BYTES)
			return false;
	return memchr(plan->test, 0, sizeof(plan->test)) &&
	       memchr(plan->device, 0, sizeof(plan->device)) && plan->nr_sizes <= MAX_SIZES &&
	       plan->window && plan->window <= MAX_WINDOW && plan->memory < NR_MEMORY_SOURCES &&
	       plan->data <= DATA_VERIFIED && plan->iters_per_sample && plan->timeout_ms > 0 &&
	       plan->nr_idle_peers <= MAX_IDLE_PEERS && plan->cpu[SERVER] >= UNSET &&
	       plan->cpu[SERVER] < CPU_SETSIZE;
}

void options_adopt(struct options *options, const struct plan *plan)
{
	const struct plan own = options->plan;
	const struct test *test;

	if (!plan_in_range(plan))
		fatal("the client's plan has a value out of range");
	test = test_find(plan->test);
	if (!test)
		fatal("this server has no test '%s'; run the same version at both ends",
		      plan->test);
	if (test->objection && test->objection(plan))
		fatal("%s %s", test->name, test->objection(plan));
	options->plan = *plan;
	/* On a server's command line the first number is its own. */
	if (own.cpu[0] != UNSET)
		options->plan.cpu[SERVER] = own.cpu[0];
	if (own.gpu[0] != UNSET)
		options->plan.gpu[SERVER] = own.gpu[0];
	if (own.device[0])
		memcpy(options->plan.device, own.device, sizeof(own.device));
}
