// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Registering memory. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hca/common/soft_verbs.h"
#include "memory/memory.h"
#include "verbs/objects.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#define WRITING_ACCESS \
	(SHUNT_ACCESS_LOCAL_WRITE | SHUNT_ACCESS_REMOTE_WRITE | SHUNT_ACCESS_REMOTE_ATOMIC)
#define KNOWN_ACCESS (WRITING_ACCESS | SHUNT_ACCESS_REMOTE_READ)

/*
 * Software verbs copy with the CPU, so a bad range would crash the process at the peer's first
 * request. Fault it in now, as pinning would. Before Linux 5.14, only holes can be found.
 */
static int fault_in(const struct shunt_hca_mr_attr *attr)
{
	size_t lead = (uintptr_t)attr->address % sysconf(_SC_PAGESIZE);
	void *start = (void *)((uintptr_t)attr->address - lead);
	bool writing = attr->access & SHUNT_ACCESS_LOCAL_WRITE;
	int advice = writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	bool usable;

	if (madvise(start, 0, advice))
		usable = !msync(start, lead + attr->length, MS_ASYNC) || errno != ENOMEM;
	else
		usable = !madvise(start, lead + attr->length, advice);
	if (usable)
		return 0;
	return fail(-EFAULT, "the %llu bytes at %p are not all mapped and %s",
		    (unsigned long long)attr->length, attr->address,
		    writing ? "writable" : "readable");
}

/* Without one, the plug-in may have another way. */
static void offer_dmabuf(const struct memory_place *place, struct shunt_hca_mr_attr *attr)
{
	int fd = memory_dmabuf(place, attr->address, attr->length, &attr->offset);

	if (fd >= 0)
		attr->fd = fd;
	else
		log_info("registering %p: %s", attr->address, shunt_last_error());
}

static int examine(const struct shunt_device *device, struct shunt_hca_mr_attr *attr,
		   struct memory_place *place)
{
	uint32_t kinds = device->info->memory_kinds;
	int error;

	if (attr->access & ~KNOWN_ACCESS)
		return fail(-EINVAL, "the access flags %#x are unknown",
			    attr->access & ~KNOWN_ACCESS);
	if (!range_within((uintptr_t)attr->address, attr->length, UINTPTR_MAX))
		return fail(-EINVAL, "the %llu bytes at %p wrap round the address space",
			    (unsigned long long)attr->length, attr->address);
	if (attr->access & WRITING_ACCESS)
		attr->access |= SHUNT_ACCESS_LOCAL_WRITE;
	if (!attr->length)
		return 0;

	error = memory_may_be_gpu(attr->address) ?
			memory_classify(attr->address, attr->length, place) :
			0;
	if (error)
		return error;
	if (memory_on_gpu(place) && !(kinds & 1u << place->kind))
		return fail(-EOPNOTSUPP,
			    "%p is GPU memory, which device %s cannot register; "
			    "use host memory, or the tagged calls, which take both",
			    attr->address, device->info->name);
	/* To a device that knows no difference, pinned memory is host memory. */
	attr->kind = kinds & 1u << place->kind ? place->kind : SHUNT_MEMORY_HOST;
	if (attr->kind == SHUNT_MEMORY_DEVICE)
		offer_dmabuf(place, attr);
	return place->kind == SHUNT_MEMORY_HOST && device->plugin == &soft_verbs ? fault_in(attr) :
										   0;
}

int shunt_mr_register(struct shunt_pd *pd, void *address, size_t length, uint32_t access,
		      struct shunt_mr **result)
{
	struct shunt_hca_mr_attr attr = {
		.address = address, .length = length, .access = access, .fd = -1
	};
	struct memory_place place = { .kind = SHUNT_MEMORY_HOST };
	struct shunt_mr *mr;
	int error;

	if (!pd || !result)
		return fail_null("the PD, or the place for the MR,");
	/* Outside the lock, as it can take long. */
	error = pd->device->generation == fork_generation ? examine(pd->device, &attr, &place) : 0;
	if (!error)
		error = device_enter(pd->device);
	if (error)
		return error;
	mr = calloc(1, sizeof(*mr));
	error = mr ? pd->device->plugin->mr_register(pd->hca, &attr, &mr->hca) :
		     fail(-ENOMEM, "no memory for an MR");
	fd_close(attr.fd);
	if (error) {
		free(mr);
		return device_leave(pd->device, error);
	}
	mr->pd = pd;
	mr->place = place;
	pd->users++;
	*result = mr;
	return device_leave(pd->device, 0);
}

int shunt_mr_deregister(struct shunt_mr *mr)
{
	struct shunt_device *device;
	int error;

	if (!mr)
		return 0;
	device = mr->pd->device;
	error = device_enter(device);
	if (error)
		return error;
	device->plugin->mr_deregister(mr->hca);
	mr->pd->users--;
	free(mr);
	return device_leave(device, 0);
}

int shunt_mr_flush(struct shunt_mr *mr)
{
	if (!mr)
		return fail_null("mr");
	if (mr->pd->device->generation != fork_generation)
		return fail_inherited();
	return mr->pd->device->info->caps & SHUNT_CAP_GPU_FLUSH ? memory_flush_writes(&mr->place) :
								  0;
}

uint64_t shunt_mr_lkey(const struct shunt_mr *mr)
{
	return mr ? mr->hca->lkey : 0;
}

uint64_t shunt_mr_rkey(const struct shunt_mr *mr)
{
	return mr ? mr->hca->rkey : 0;
}
