// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_topo: the NICs of a machine in groups, and the group of each GPU. */
#include <errno.h>
#include <getopt.h>
#include <shunt/topo.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cli.h"

static const char help[] =
	"Usage: shunt_topo [-i HWLOC.xml] [--json] [--nccl FILE] [--svg FILE] [OPTION]...\n"
	"Groups a machine's NICs by the GPUs beside them, and tells why.\n"
	"\n"
	"  -i, --input FILE    read another machine, from 'lstopo --whole-io FILE' (hwloc 1 or 2\n"
	"                      format, at most 16 MiB)\n"
	"      --json          print JSON in place of the tree and the tables\n"
	"      --nccl FILE     write the file for NCCL_TOPO_FILE; - is standard output\n"
	"      --svg FILE      draw the machine; - is standard output\n"
	"      --without LIST  group as if these NICs and GPUs, by bus id or name, were absent\n"
	"      --driven        leave out NICs that no plug-in drives, as the transport does\n"
	"  -h, --help          show this\n"
	"      --version       show Shunt's version\n"
	"\n"
	"Without -i, only the NICs that this process can open are grouped, and SHUNT_NICS,\n"
	"SHUNT_TOPO_FILE and SHUNT_TOPO_MAP apply. EFA and Slingshot NICs are grouped, but no\n"
	"plug-in does RDMA on them.\n"
	"\n"
	"Examples:\n"
	"  shunt_topo\n"
	"  shunt_topo -i node.xml --svg node.svg\n"
	"  shunt_topo --without mlx5_3 --json\n"
	"  shunt_topo --driven --nccl topo.xml && export NCCL_TOPO_FILE=$PWD/topo.xml\n";

struct options {
	struct shunt_topo_attr attr;
	const char *without, *nccl, *svg;
	bool json;
};

enum {
	OPTION_JSON = 256,
	OPTION_NCCL,
	OPTION_SVG,
	OPTION_WITHOUT,
	OPTION_DRIVEN,
	OPTION_VERSION
};

static bool is_stdout(const char *path)
{
	return path && (!strcmp(path, "-") || !strcmp(path, "/dev/stdout"));
}

static void parse_options(int argc, char **argv, struct options *options)
{
	static const struct option known[] = {
		{ "input", required_argument, NULL, 'i' },
		{ "json", no_argument, NULL, OPTION_JSON },
		{ "nccl", required_argument, NULL, OPTION_NCCL },
		{ "svg", required_argument, NULL, OPTION_SVG },
		{ "without", required_argument, NULL, OPTION_WITHOUT },
		{ "driven", no_argument, NULL, OPTION_DRIVEN },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, OPTION_VERSION },
		{},
	};
	int code;

	while ((code = getopt_long(argc, argv, ":i:h", known, NULL)) != -1) {
		switch (code) {
		case 'i':
			options->attr.file = strcmp(optarg, "-") ? optarg : "/dev/stdin";
			options->attr.flags |= SHUNT_TOPO_OFFLINE;
			break;
		case OPTION_JSON:
			options->json = true;
			break;
		case OPTION_NCCL:
			options->nccl = optarg;
			break;
		case OPTION_SVG:
			options->svg = optarg;
			break;
		case OPTION_WITHOUT:
			options->without = optarg;
			break;
		case OPTION_DRIVEN:
			options->attr.flags |= SHUNT_TOPO_DRIVEN_ONLY;
			break;
		case 'h':
			fputs(help, stdout);
			exit(finish_output(EXIT_SUCCESS));
		case OPTION_VERSION:
			printf("shunt_topo %s\n", shunt_version());
			exit(finish_output(EXIT_SUCCESS));
		default:
			option_error(code, argv);
		}
	}
	if (optind < argc)
		usage_error("unexpected argument '%s'; a file to read goes after -i", argv[optind]);
	if (options->json + is_stdout(options->nccl) + is_stdout(options->svg) > 1)
		usage_error("only one of --json, --nccl and --svg can have standard output");
}

static bool is_same_file(const char *a, const char *b)
{
	struct stat first, second;

	return a && b && !stat(a, &first) && !stat(b, &second) && S_ISREG(first.st_mode) &&
	       first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static bool print(const struct shunt_topo *topo, enum shunt_topo_format format, FILE *file)
{
	if (!shunt_topo_write(topo, format, file))
		return true;
	complain("%s", shunt_last_error());
	return false;
}

/* The text is made first, so that a refusal leaves an old file as it was. */
static bool save(const struct shunt_topo *topo, enum shunt_topo_format format, const char *path)
{
	char *text = NULL;
	size_t length;
	bool is_made, is_saved;
	FILE *file;

	if (!path || is_stdout(path))
		return !path || print(topo, format, stdout);
	file = open_memstream(&text, &length);
	is_made = print(topo, format, file);
	if (file)
		fclose(file);
	file = is_made ? fopen(path, "we") : NULL;
	is_saved = file && fwrite(text, 1, length, file) == length;
	if (file && fclose(file))
		is_saved = false;
	if (is_made && !is_saved)
		complain("cannot write %s: %s", path, strerror(errno));
	free(text);
	return is_saved;
}

static bool report(const struct shunt_topo *topo, const struct options *options)
{
	if (!save(topo, SHUNT_TOPO_NCCL, options->nccl) ||
	    !save(topo, SHUNT_TOPO_SVG, options->svg))
		return false;
	if (options->json)
		return print(topo, SHUNT_TOPO_JSON, stdout);
	if (is_stdout(options->nccl) || is_stdout(options->svg))
		return true;
	return print(topo, SHUNT_TOPO_TREE, stdout) && putchar('\n') != EOF &&
	       print(topo, SHUNT_TOPO_TABLE, stdout);
}

int main(int argc, char **argv)
{
	struct options options = { .attr.size = sizeof(options.attr) };
	struct shunt_topo *topo = NULL;
	bool is_done = false;

	parse_options(argc, argv, &options);
	if (is_same_file(options.attr.file, options.nccl) ||
	    is_same_file(options.attr.file, options.svg))
		usage_error("%s is the input, and would be overwritten", options.attr.file);
	if (shunt_topo_create(&options.attr, &topo) ||
	    (options.without && shunt_topo_regroup(topo, options.without) < 0))
		complain("%s", shunt_last_error());
	else
		is_done = report(topo, &options);
	shunt_topo_destroy(topo);
	return is_done ? finish_output(EXIT_SUCCESS) : EXIT_FAILURE;
}
