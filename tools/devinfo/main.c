// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_devinfo: lists devices, GPUs, and the plug-ins that were skipped. */
#include <getopt.h>
#include <inttypes.h>
#include <shunt/devices.h>
#include <shunt/shunt.h>
#include <shunt/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"

#define UUID_TEXT_BYTES sizeof("GPU-01234567-0123-0123-0123-0123456789ab")

struct flag {
	uint64_t bit;
	const char *name;
};

static const struct flag capabilities[] = {
	{ SHUNT_CAP_CONNECTS, "connects" },
	{ SHUNT_CAP_ATOMICS, "atomics" },
	{ SHUNT_CAP_NEEDS_TARGET_PROGRESS, "needs_target_progress" },
	{ SHUNT_CAP_PEERS_MAY_MAP, "peers_may_map" },
	{ SHUNT_CAP_ORDERED, "ordered" },
	{ SHUNT_CAP_KEYED_COPY, "keyed_copy" },
	{ SHUNT_CAP_PLAIN_READ, "plain_read" },
	{ SHUNT_CAP_SAME_HOST, "same_host" },
	{ SHUNT_CAP_ASYNC_READ, "async_read" },
	{ SHUNT_CAP_ASYNC_WRITE, "async_write" },
	{ SHUNT_CAP_PINS, "pins" },
	{ SHUNT_CAP_SILENT_DEATH, "silent_death" },
	{ SHUNT_CAP_GPU_FLUSH, "gpu_flush" },
	{ SHUNT_CAP_SELF_TEST, "self_test" },
	{ 0 },
};

static const struct flag memory_kinds[] = {
	{ 1u << SHUNT_MEMORY_HOST, "host" },
	{ 1u << SHUNT_MEMORY_PINNED, "pinned" },
	{ 1u << SHUNT_MEMORY_DEVICE, "device" },
	{ 1u << SHUNT_MEMORY_MANAGED, "managed" },
	{ 0 },
};

struct options {
	/* NULL for all. */
	const char *device;
	bool json;
};

static const char help[] = "Lists Shunt's devices, the GPUs, and each plug-in that was skipped.\n\n"
			   "Usage: shunt_devinfo [OPTION..]\n\n"
			   "  -d, --device NAME  show only this device\n"
			   "      --json         print one JSON object\n"
			   "      --version\n\n"
			   "The exit status is 1 if no device was found.\n\n"
			   "Examples:\n"
			   "  shunt_devinfo\n"
			   "  SHUNT_PLUGINS=shm shunt_devinfo --json\n";

static void parse_options(int argc, char **argv, struct options *options)
{
	enum {
		OPTION_JSON = 256,
		OPTION_VERSION
	};
	static const struct option known[] = {
		{ "device", required_argument, NULL, 'd' },
		{ "json", no_argument, NULL, OPTION_JSON },
		{ "version", no_argument, NULL, OPTION_VERSION },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	int code;

	while ((code = getopt_long(argc, argv, ":d:h", known, NULL)) != -1) {
		switch (code) {
		case 'd':
			options->device = optarg;
			break;
		case OPTION_JSON:
			options->json = true;
			break;
		case OPTION_VERSION:
			printf("shunt_devinfo %s\n", shunt_version());
			exit(finish_output(EXIT_SUCCESS));
		case 'h':
			fputs(help, stdout);
			exit(finish_output(EXIT_SUCCESS));
		default:
			option_error(code, argv);
		}
	}
	if (optind < argc)
		usage_error("unexpected argument '%s'; name a device with -d", argv[optind]);
}

static void print_flags(uint64_t bits, const struct flag *flags, bool json)
{
	const char *separator = "";

	for (; flags->name; flags++) {
		if (!(bits & flags->bit))
			continue;
		printf(json ? "%s\"%s\"" : "%s%s", separator, flags->name);
		separator = json ? "," : " ";
	}
}

static void print_device_json(const struct shunt_device_info *device, int position)
{
	json_member(position ? ",{" : "{", "name", device->name);
	json_member(",", "plugin", device->plugin);
	json_member(",", "bus_id", device->bus_id);
	json_member(",", "interface", device->interface);
	json_member(",", "details", device->details);
	printf(",\"priority\":%u,\"ports\":%u,\"speed_mbps\":%u,\"max_message\":%" PRIu64,
	       device->priority, device->ports, device->speed_mbps, device->max_message);
	printf(",\"max_qp_depth\":%u,\"max_cq_depth\":%u,\"max_sge\":%u,\"max_inline\":%u",
	       device->max_qp_depth, device->max_cq_depth, device->max_sge, device->max_inline);
	printf(",\"capabilities\":[");
	print_flags(device->caps, capabilities, true);
	printf("],\"memory_kinds\":[");
	print_flags(device->memory_kinds, memory_kinds, true);
	printf("]}");
}

static void print_device_text(const struct shunt_device_info *device)
{
	printf("Device %s\n", device->name);
	printf("  plug-in:        %s, priority %u\n", device->plugin, device->priority);
	printf("  bus id:         %s\n", device->bus_id[0] ? device->bus_id : "none (software)");
	if (device->interface[0])
		printf("  interface:      %s\n", device->interface);
	if (device->details[0])
		printf("  details:        %s\n", device->details);
	if (device->speed_mbps)
		printf("  ports:          %u, at %u Mbit/s\n", device->ports, device->speed_mbps);
	else
		printf("  ports:          %u, at the speed of memory\n", device->ports);
	printf("  max message:    %s\n",
	       device->max_message == UINT64_MAX ? "any" : format_bytes(device->max_message).text);
	printf("  max QP depth:   %u\n", device->max_qp_depth);
	printf("  max CQ depth:   %u\n", device->max_cq_depth);
	printf("  max SGEs:       %u\n", device->max_sge);
	printf("  max inline:     %s\n", format_bytes(device->max_inline).text);
	printf("  capabilities:   ");
	print_flags(device->caps, capabilities, false);
	printf("\n  registers:      ");
	print_flags(device->memory_kinds, memory_kinds, false);
	printf(" memory\n");
}

/* Only opening tells which plug-in drives a device that has a self-test. */
static struct shunt_device_info as_opened(struct shunt_device_list *list,
					  const struct shunt_device_info *listed)
{
	struct shunt_device_info info = *listed;
	struct shunt_device *device;

	if (!(listed->caps & SHUNT_CAP_SELF_TEST))
		return info;
	if (shunt_device_open(list, listed->name, NULL, &device)) {
		complain("%s", shunt_last_error());
		return info;
	}
	info = *shunt_device_query(device);
	shunt_device_close(device);
	return info;
}

/* Returns how many there were. */
static int print_devices(struct shunt_device_list *list, const struct options *options)
{
	const struct shunt_device_info *device;
	int shown = 0;

	for (int i = 0; (device = shunt_device_list_get(list, i)); i++) {
		struct shunt_device_info info;

		if (options->device && strcmp(options->device, device->name) != 0)
			continue;
		info = as_opened(list, device);
		if (options->json)
			print_device_json(&info, shown);
		else
			print_device_text(&info);
		shown++;
	}
	return shown;
}

static void print_skipped(const struct shunt_device_list *list, bool json)
{
	const char *plugin, *why;

	for (int i = 0; !shunt_device_list_skipped(list, i, &plugin, &why); i++) {
		if (json) {
			json_member(i ? ",{" : "{", "plugin", plugin);
			json_member(",", "why", why);
			printf("}");
		} else {
			printf("Skipped plug-in %s: %s\n", plugin, why);
		}
	}
}

/* As nvidia-smi prints it, and as CUDA_VISIBLE_DEVICES takes it. */
static void format_uuid(const uint8_t uuid[16], char text[UUID_TEXT_BYTES])
{
	text = stpcpy(text, "GPU");
	for (int i = 0; i < 16; i++) {
		bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;

		text += sprintf(text, "%s%02x", starts_group ? "-" : "", uuid[i]);
	}
}

/* Returns how many there were; the last error then tells why there are no more. */
static int print_gpus(bool json)
{
	struct shunt_gpu_info gpu = { .size = sizeof(gpu) };
	char uuid[UUID_TEXT_BYTES];
	int i;

	for (i = 0; !shunt_gpu_query(i, &gpu); i++) {
		format_uuid(gpu.uuid, uuid);
		if (json) {
			json_member(i ? ",{" : "{", "name", gpu.name);
			json_member(",", "bus_id", gpu.bus_id);
			json_member(",", "uuid", uuid);
			printf(",\"ordinal\":%d,\"memory_bytes\":%" PRIu64 "}", i,
			       gpu.memory_bytes);
		} else {
			printf("GPU %d: %s, %.1f GiB, at %s, %s\n", i, gpu.name,
			       gpu.memory_bytes / (double)(1u << 30), gpu.bus_id, uuid);
		}
	}
	return i;
}

static int print_json(struct shunt_device_list *list, const struct options *options)
{
	int nr_devices, nr_gpus;

	printf("{\"devices\":[");
	nr_devices = print_devices(list, options);
	printf("],\"skipped\":[");
	print_skipped(list, true);
	printf("],\"gpus\":[");
	nr_gpus = print_gpus(true);
	printf("]");
	if (!nr_gpus)
		json_member(",", "why_no_gpu", shunt_last_error());
	json_member(",", "version", shunt_version());
	printf("}\n");
	return nr_devices;
}

static int print_text(struct shunt_device_list *list, const struct options *options)
{
	int nr_devices = print_devices(list, options);

	print_skipped(list, false);
	if (!print_gpus(false))
		puts(shunt_last_error());
	return nr_devices;
}

int main(int argc, char **argv)
{
	struct options options = { 0 };
	struct shunt_device_list *list;
	int nr_devices;

	parse_options(argc, argv, &options);
	if (shunt_device_list_create(NULL, &list)) {
		complain("cannot list the devices: %s", shunt_last_error());
		return EXIT_FAILURE;
	}
	nr_devices = options.json ? print_json(list, &options) : print_text(list, &options);
	shunt_device_list_destroy(list);
	fflush(stdout);
	if (!nr_devices && options.device)
		complain("there is no device '%s'; run without -d to see them all", options.device);
	else if (!nr_devices)
		complain("no plug-in found a device; check SHUNT_PLUGINS and the reasons given");
	return finish_output(nr_devices ? EXIT_SUCCESS : EXIT_FAILURE);
}
