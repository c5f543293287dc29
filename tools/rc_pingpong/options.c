// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The command line of shunt_rc_pingpong. */
#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>

#include "rc_pingpong/pingpong.h"

enum {
	OPTION_JSON = 256,
	OPTION_VERSION
};

static const char help[] =
	"Bounces messages over a reliable QP. On InfiniBand or RoCE the partner may be\n"
	"ibv_rc_pingpong. Give both ends the same -s, -n and -m.\n\n"
	"Usage:\n"
	"  shunt_rc_pingpong [OPTION..]        serve one client\n"
	"  shunt_rc_pingpong [OPTION..] HOST   run against that server\n\n"
	"  -p, --port PORT      TCP port for set-up (18515)\n"
	"  -b, --bind ADDR      address that a server listens on (all)\n"
	"  -d, --ib-dev NAME    device (the first that reaches other hosts)\n"
	"  -i, --ib-port N      its port, counted from 1 (1)\n"
	"  -s, --size BYTES     of a message (4096)\n"
	"  -m, --mtu BYTES      path MTU: 256, 512, 1024, 2048 or 4096 (1024)\n"
	"  -r, --rx-depth N     receives kept posted (500)\n"
	"  -n, --iters N        round trips (1000)\n"
	"  -l, --sl N           service level (0)\n"
	"  -g, --gid-idx N      index of the local GID (Shunt's choice)\n"
	"  -e, --events         sleep on the CQ, in place of polling\n"
	"  -c, --chk            the client marks each page, and the server checks the marks\n"
	"  -N, --new_send       accepted; Shunt has one way to post\n"
	"      --json           print one JSON object\n"
	"      --version\n\n"
	"Examples:\n"
	"  shunt_rc_pingpong -s 65536 -e\n"
	"  ibv_rc_pingpong -g 1 & sleep 1; shunt_rc_pingpong localhost\n";

static const struct option known[] = {
	{ "port", required_argument, NULL, 'p' },
	{ "bind", required_argument, NULL, 'b' },
	{ "ib-dev", required_argument, NULL, 'd' },
	{ "ib-port", required_argument, NULL, 'i' },
	{ "size", required_argument, NULL, 's' },
	{ "mtu", required_argument, NULL, 'm' },
	{ "rx-depth", required_argument, NULL, 'r' },
	{ "iters", required_argument, NULL, 'n' },
	{ "sl", required_argument, NULL, 'l' },
	{ "gid-idx", required_argument, NULL, 'g' },
	{ "events", no_argument, NULL, 'e' },
	{ "chk", no_argument, NULL, 'c' },
	{ "new_send", no_argument, NULL, 'N' },
	{ "odp", no_argument, NULL, 'o' },
	{ "iodp", no_argument, NULL, 'O' },
	{ "prefetch", no_argument, NULL, 'P' },
	{ "ts", no_argument, NULL, 't' },
	{ "dm", no_argument, NULL, 'j' },
	{ "json", no_argument, NULL, OPTION_JSON },
	{ "version", no_argument, NULL, OPTION_VERSION },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

/* In any base, as ibv_rc_pingpong reads it. */
static uint64_t number(int code, uint64_t least, uint64_t most)
{
	char *end;
	uint64_t value = strtoull(optarg, &end, 0);

	if (!isdigit((unsigned char)*optarg) || *end || value < least || value > most)
		usage_error("-%c takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", code,
			    least, most, optarg);
	return value;
}

static void take_option(int code, char **argv, struct options *options)
{
	switch (code) {
	case 'p':
		options->port = number(code, 1, UINT16_MAX);
		break;
	case 'b':
		options->bind = optarg;
		break;
	case 'd':
		options->device = optarg;
		break;
	case 'i':
		options->ib_port = number(code, 1, UINT8_MAX);
		break;
	case 's':
		options->size = number(code, 0, INT32_MAX);
		break;
	case 'm':
		options->mtu = number(code, 256, 4096);
		if (options->mtu & (options->mtu - 1))
			usage_error("-m takes a power of two, not '%s'", optarg);
		break;
	case 'r':
		options->rx_depth = number(code, 1, INT32_MAX);
		break;
	case 'n':
		options->iters = number(code, 1, INT32_MAX);
		break;
	case 'l':
		options->sl = number(code, 0, 15);
		break;
	case 'g':
		options->gid_index = number(code, 0, UINT8_MAX);
		break;
	case 'e':
		options->sleeps = true;
		break;
	case 'c':
		options->checks = true;
		break;
	case 'N':
		break;
	case 'o':
	case 'O':
	case 'P':
		usage_error("-%c needs on-demand paging, which Shunt lacks", code);
	case 't':
		usage_error("-t needs completion timestamps, which Shunt lacks");
	case 'j':
		usage_error("-j needs memory on the NIC, which Shunt does not use");
	case OPTION_JSON:
		options->json = true;
		break;
	case OPTION_VERSION:
		printf("shunt_rc_pingpong %s\n", shunt_version());
		exit(finish_output(EXIT_SUCCESS));
	case 'h':
		fputs(help, stdout);
		exit(finish_output(EXIT_SUCCESS));
	default:
		option_error(code, argv);
	}
}

void parse_options(int argc, char **argv, struct options *options)
{
	int code;

	*options = (struct options){ .port = 18515,
				     .ib_port = 1,
				     .size = 4096,
				     .mtu = 1024,
				     .rx_depth = 500,
				     .iters = 1000,
				     .sl = NOT_GIVEN,
				     .gid_index = NOT_GIVEN };
	while ((code = getopt_long(argc, argv, ":p:b:d:i:s:m:r:n:l:g:ecNoOPtjh", known, NULL)) !=
	       -1)
		take_option(code, argv, options);
	if (optind < argc)
		options->server = argv[optind++];
	if (optind < argc)
		usage_error("unexpected argument '%s'; name one server", argv[optind]);
	if (options->server && options->bind)
		usage_error("-b is for the server");
}
