// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The fakenic plug-in's device and registrations. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cuda_double/api.h"
#include "transport/fakenic/fakenic.h"

const struct shunt_services *services;
struct fakenic_controls fakenic_controls;
static struct shunt_hca devices[FAKENIC_MAX_DEVICES] = { { 0 }, { 1 }, { 2 }, { 3 },
							 { 4 }, { 5 }, { 6 }, { 7 } };

void give_up(const char *rule)
{
	fprintf(stderr, "fakenic: its user broke the rule %s\n", rule);
	abort();
}

static int load(const struct shunt_services *given)
{
	services = given;
	return 0;
}

static int query(int index, struct shunt_device_info *info)
{
	long count = strtol(getenv("FAKENIC_DEVICES") ?: "1", NULL, 10);

	if (index >= count || index >= FAKENIC_MAX_DEVICES)
		return -ENODEV;
	snprintf(info->name, sizeof(info->name), "fakenic%d", index);
	if (!fakenic_controls.lacks_interface)
		memcpy(info->interface, "lo", sizeof("lo"));
	if (!index)
		memcpy(info->bus_id, fakenic_controls.bus_id, sizeof(fakenic_controls.bus_id));
	info->priority = 700;
	info->caps =
		SHUNT_CAP_CONNECTS | SHUNT_CAP_PINS | SHUNT_CAP_SILENT_DEATH | SHUNT_CAP_GPU_FLUSH;
	info->memory_kinds = 1u << SHUNT_MEMORY_HOST | 1u << SHUNT_MEMORY_DEVICE;
	info->ports = 1;
	info->max_message = GIB;
	info->max_qp_depth = MAX_DEPTH;
	info->max_cq_depth = MAX_DEPTH;
	info->max_sge = 1;
	info->max_inline = fakenic_controls.lacks_inline ? 0 : MAX_INLINE;
	return 0;
}

static int open_device(const struct shunt_device_info *info, struct shunt_hca **hca)
{
	/* Yama would let only our ancestors read. */
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	*hca = &devices[info->name[strlen("fakenic")] - '0'];
	return 0;
}

static void close_device(struct shunt_hca *hca)
{
}

static int pd_create(struct shunt_hca *hca, struct shunt_hca_pd **pd)
{
	*pd = (struct shunt_hca_pd *)hca;
	return 0;
}

static void pd_destroy(struct shunt_hca_pd *pd)
{
}

int pin(uint64_t bytes)
{
	unsigned long long total = count_up(pinned_bytes, bytes);
	struct rlimit limit;

	if (!fakenic_controls.obeys_memlock || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    total <= limit.rlim_cur)
		return 0;
	unpin(bytes);
	return services->fail(
		-ENOMEM,
		"RLIMIT_MEMLOCK is %llu KiB, %llu KiB are in use, and %llu KiB more were asked for",
		limit.rlim_cur / KIB, (total - bytes) / KIB, bytes / KIB);
}

void unpin(uint64_t bytes)
{
	count_up(pinned_bytes, -bytes);
}

/* A second mapping of the double's pages outlives their freeing, as a real dma-buf does. */
static int pin_gpu(struct mr *mr)
{
	size_t length = mr->attr.offset + mr->attr.length;
	struct cuda_double_pages pages = {};

	if (mr->attr.fd < 0)
		return services->fail(-EOPNOTSUPP, "this GPU memory has no dma-buf");
	if (fakenic_controls.gpu_window &&
	    fakenic_controls.gpu_bytes + mr->attr.length > fakenic_controls.gpu_window)
		return services->fail(-ENOMEM, "the GPU's window is full");
	mr->mapping = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	insist(mr->mapping != MAP_FAILED);
	for (size_t done = 0, at = 0; done < length; done += pages.length, at += sizeof(pages)) {
		insist(pread(mr->attr.fd, &pages, sizeof(pages), at) == sizeof(pages));
		insist(mremap(pages.start, 0, pages.length, MREMAP_MAYMOVE | MREMAP_FIXED,
			      mr->mapping + done) != MAP_FAILED);
	}
	mr->view = mr->mapping + mr->attr.offset;
	count_up(gpu_bytes, mr->attr.length);
	count_up(gpu_registrations, 1);
	return 0;
}

static int mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
		       struct shunt_hca_mr **created)
{
	struct mr *mr = malloc(sizeof(*mr));
	int error;

	if (!mr)
		return -ENOMEM;
	*mr = (struct mr){ { (uintptr_t)mr, (uintptr_t)mr },
			   *attr,
			   attr->address,
			   NULL,
			   ((struct shunt_hca *)pd)->number };
	error = attr->kind == SHUNT_MEMORY_DEVICE ? pin_gpu(mr) : pin(attr->length);
	if (error) {
		free(mr);
		return error;
	}
	count_up(registrations, 1);
	*created = &mr->keys;
	return 0;
}

static void mr_deregister(struct shunt_hca_mr *keys)
{
	struct mr *mr = container_of(keys, struct mr, keys);

	WRITE_ONCE(keys->rkey, 0);
	if (mr->mapping) {
		munmap(mr->mapping, mr->attr.offset + mr->attr.length);
		count_up(gpu_bytes, -mr->attr.length);
	} else {
		unpin(mr->attr.length);
	}
	free(mr);
}

char *mr_reach(const struct mr *mr, int device, uint64_t key, uint64_t address, uint64_t length,
	       uint32_t access)
{
	uint64_t offset = address - (uintptr_t)mr->attr.address;

	if (mr->keys.rkey != key || mr->device != device || access & ~mr->attr.access ||
	    !range_within(offset, length, mr->attr.length))
		return NULL;
	return mr->view + offset;
}

const struct shunt_plugin shunt_plugin = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(shunt_plugin),
	.name = "fakenic",
	.load = load,
	.query = query,
	.open = open_device,
	.close = close_device,
	.pd_create = pd_create,
	.pd_destroy = pd_destroy,
	.mr_register = mr_register,
	.mr_deregister = mr_deregister,
	.work = &fakenic_work,
};
