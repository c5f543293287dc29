// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Creating a topology, and telling its groups. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "topo/tree.h"
#include "util/words.h"

static int fail_no_memory(void)
{
	return fail(-ENOMEM, "no memory for the topology");
}

static int read_file(struct shunt_topo *topo, const char *path)
{
	char *xml = NULL;
	int error = xml_read(path, &xml) ?: tree_read(topo, xml);

	free(xml);
	if (error)
		error_set(error, "cannot use the topology file %.200s: %s", path,
			  shunt_last_error());
	return error;
}

static int read_this_machine(struct shunt_topo *topo)
{
	const struct topo_node root = { .kind = NODE_MACHINE, .name = "machine", .numa = -1 };

	if (!tree_read(topo, NULL))
		return 0;
	snprintf(topo->why_flat, sizeof(topo->why_flat), "%s", shunt_last_error());
	tree_clear(topo);
	return tree_add(topo, NULL, &root) ? 0 : -ENOMEM;
}

static void forget_groups(struct shunt_topo *topo)
{
	for (int i = 0; i < topo->nr_groups; i++) {
		free(topo->groups[i].pci_path);
		free(topo->groups[i].devices);
	}
	topo->nr_groups = 0;
}

static char *find_pci_path(const struct shunt_topo *topo, const struct topo_node *nic)
{
	const char *bus_id = topo->is_from_file ? nic->device_bus_id : nic->bus_id;
	char link[PATH_MAX];

	if (!*bus_id)
		return NULL;
	snprintf(link, sizeof(link), "/sys/bus/pci/devices/%s", bus_id);
	return realpath(link, NULL);
}

static int describe_group(struct shunt_topo *topo, int index)
{
	struct topo_group *group = &topo->groups[index];
	uint64_t speed = 0;
	char *end;

	group->devices = end = calloc(group->info.nr_nics, SHUNT_NAME_MAX);
	if (!end)
		return fail_no_memory();
	for_each_nic(nic, topo) {
		if (nic->verdict.group != index)
			continue;
		if (nic->port_mbps || !nic_link_is_counted(topo, nic))
			speed += nic_speed(nic);
		if (nic->device[0])
			end += sprintf(end, "%s%s", *group->devices ? "," : "", nic->device);
	}
	group->pci_path = find_pci_path(topo, group->leader);
	group->info.size = sizeof(group->info);
	group->info.speed_mbps = min_u64(speed, UINT32_MAX);
	group->info.fabric = fabric_name(group->leader->fabric);
	group->info.pci_path = group->pci_path ?: "";
	group->info.devices = group->devices;
	return 0;
}

static void describe_devices(struct shunt_topo *topo)
{
	struct shunt_topo_nic *nic_info = topo->nic_infos;
	struct shunt_topo_gpu *gpu_info = topo->gpu_infos;

	for_each_nic(nic, topo)
		*nic_info++ = (struct shunt_topo_nic){
			.size = sizeof(*nic_info),
			.group = nic->verdict.group,
			.speed_mbps = nic_speed(nic),
			.numa_node = nic->numa,
			.bus_id = nic->bus_id,
			.name = nic->name,
			.device = nic->device,
			.why = nic->verdict.why,
		};
	for_each_gpu(gpu, topo)
		*gpu_info++ = (struct shunt_topo_gpu){
			.size = sizeof(*gpu_info),
			.group = gpu->verdict.group,
			.numa_node = gpu->numa,
			.bus_id = gpu->bus_id,
			.name = gpu->name,
			.why = gpu->verdict.why,
		};
}

/* With `is_trial`, it only checks that each word names something. */
static int leave_out_named(struct shunt_topo *topo, const char *names, bool is_trial)
{
	char name[TOPO_NAME_BYTES];
	struct word word;

	while (names && next_word(&names, ',', &word)) {
		bool is_known = false;

		snprintf(name, sizeof(name), "%.*s", word.length, word.start);
		for_each_node(node, topo) {
			if (!node_is_device(node) || !node_answers_to(node, name))
				continue;
			is_known = true;
			if (!is_trial)
				leave_out(node, "it was left out on request");
		}
		if (!is_known)
			return fail(-ENOENT, "the topology has no NIC or GPU called '%s'", name);
	}
	return 0;
}

int shunt_topo_regroup(struct shunt_topo *topo, const char *without)
{
	int error =
		topo ? leave_out_named(topo, without, true) : fail(-EINVAL, "the topology is NULL");

	if (error)
		return error;
	forget_groups(topo);
	for_each_node(node, topo)
		node->verdict = (struct node_verdict){ .group = -1 };
	leave_out_named(topo, without, false);
	select_nics(topo);
	group_nics(topo);
	describe_devices(topo);
	for (int i = 0; i < topo->nr_groups && !error; i++)
		error = describe_group(topo, i);
	if (error)
		forget_groups(topo);
	return error ?: topo->nr_groups;
}

static int build(struct shunt_topo *topo, const struct topo_source *source)
{
	int error = topo->is_from_file ? read_file(topo, source->file) : read_this_machine(topo);

	if (!error && !(topo->flags & SHUNT_TOPO_OFFLINE))
		error = devices_match(topo, source);
	if (error)
		return error;
	tree_finish(topo);
	topo->groups = calloc(topo->nr_nics + 1, sizeof(*topo->groups));
	topo->nic_infos = calloc(topo->nr_nics + 1, sizeof(*topo->nic_infos));
	topo->gpu_infos = calloc(topo->nr_gpus + 1, sizeof(*topo->gpu_infos));
	if (!topo->groups || !topo->nic_infos || !topo->gpu_infos)
		return fail_no_memory();
	return shunt_topo_regroup(topo, NULL);
}

int topo_create(const struct topo_source *source, struct shunt_topo **created)
{
	struct shunt_topo *topo = calloc(1, sizeof(*topo));
	int result;

	if (!topo)
		return fail_no_memory();
	topo->flags = source->flags;
	topo->is_from_file = source->file[0];
	result = build(topo, source);
	if (result < 0) {
		shunt_topo_destroy(topo);
		return result;
	}
	*created = topo;
	return 0;
}

void shunt_topo_destroy(struct shunt_topo *topo)
{
	if (!topo)
		return;
	forget_groups(topo);
	tree_clear(topo);
	free(topo->nic_of_device);
	free(topo->groups);
	free(topo->nic_infos);
	free(topo->gpu_infos);
	free(topo);
}

const struct shunt_topo_group *shunt_topo_group_get(const struct shunt_topo *topo, int index)
{
	return topo && index >= 0 && index < topo->nr_groups ? &topo->groups[index].info : NULL;
}

const struct shunt_topo_nic *shunt_topo_nic_get(const struct shunt_topo *topo, int index)
{
	return topo && index >= 0 && index < topo->nr_nics ? &topo->nic_infos[index] : NULL;
}

const struct shunt_topo_gpu *shunt_topo_gpu_get(const struct shunt_topo *topo, int index)
{
	return topo && index >= 0 && index < topo->nr_gpus ? &topo->gpu_infos[index] : NULL;
}
