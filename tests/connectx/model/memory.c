// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Memory regions, and moving bytes through their keys. Pinning is only counted: the model reaches
 * whatever is mapped at an address now, where a device would keep the pages that it was given.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "connectx/model/model.h"
#include "support/dma.h"

#define KEY_TAG_BITS 8
#define WRITE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define KNOWN_RIGHTS                                                      \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | WRITE_RIGHTS | \
	 IB_UVERBS_ACCESS_OPTIONAL_RANGE)

static uint64_t page_start(uint64_t at)
{
	return at - at % getpagesize();
}

static bool may_lock_any_amount(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};

	syscall(SYS_capget, &header, sets);
	return sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK);
}

int pin(struct object *object, uint64_t at, uint64_t length)
{
	uint64_t bytes = align_up(at + length, getpagesize()) - page_start(at);
	struct ib_uverbs_destroy_cq_resp ignored;
	struct rlimit limit;

	if (connectx_controls.obeys_memlock && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    connectx_controls.pinned_bytes + bytes > limit.rlim_cur && !may_lock_any_amount()) {
		object_destroy(object, &ignored);
		return limit.rlim_cur ? -ENOMEM : -EPERM;
	}
	object->pinned_bytes = bytes;
	connectx_controls.pinned_bytes += bytes;
	return 0;
}

static int check_request(const struct object *pd, uint64_t at, uint64_t length, uint64_t iova,
			 uint32_t access)
{
	if (!pd || !length || at + length < at || (at ^ iova) % getpagesize())
		return -EINVAL;
	if (access & ~KNOWN_RIGHTS)
		return -EOPNOTSUPP;
	return access & WRITE_RIGHTS && !(access & IBV_ACCESS_LOCAL_WRITE) ? -EINVAL : 0;
}

static struct mr *mr_create(struct object *pd, uint64_t at, uint64_t length, uint64_t iova,
			    uint32_t access)
{
	struct mr *mr = object_create(pd->context, KIND_MR, sizeof(*mr));

	mr->pd = pd;
	pd->users++;
	mr->key = mr->object.handle << KEY_TAG_BITS | (uint8_t)++model->last_key;
	mr->access = access;
	mr->iova = iova;
	mr->length = length;
	mr->at = at;
	return mr;
}

static void note_gpu_region(struct mr *mr, const struct connectx_gpu_region *region)
{
	gpu_attach(mr);
	connectx_controls.last_gpu_region = *region;
	connectx_controls.gpu_regions++;
}

/* On a real page, since sandboxes accept any advice about an empty range. */
static bool kernel_can_populate(void)
{
	return !madvise((void *)page_start((uintptr_t)&settings), 1, MADV_POPULATE_READ);
}

/* Negative if the kernel could not pin it, and otherwise whether it is on a GPU. */
static int examine(uint64_t at, uint64_t length, bool writes)
{
	void *start = (void *)page_start(at);
	size_t bytes = at + length - page_start(at);
	bool can_populate = kernel_can_populate();
	enum gpu_memory memory;

	/* Under the test double of the CUDA driver, the CPU may reach the GPU's memory too. */
	if (connectx_controls.wants_peer_memory && gpu_classify(at) == CUDA_ON_GPU)
		can_populate = false;
	if (can_populate &&
	    !madvise(start, bytes, writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return false;
	memory = gpu_classify(at);
	if (memory != gpu_classify(at + length - 1))
		return -EFAULT;
	if (memory == CUDA_ON_GPU)
		return connectx_controls.wants_peer_memory ? true : -EFAULT;
	if (memory == CUDA_ON_HOST || (!can_populate && !msync(start, bytes, MS_ASYNC)))
		return false;
	return -EFAULT;
}

int reg_mr(const struct command *command)
{
	const struct ib_uverbs_reg_mr *in = command->in;
	struct object *pd = object_find(command->context, KIND_PD, in->pd_handle);
	struct ib_uverbs_reg_mr_resp *out = command->out;
	int on_gpu, error = check_request(pd, in->start, in->length, in->hca_va, in->access_flags);
	struct mr *mr;

	if (error)
		return error;
	gpu_prepare();
	on_gpu = examine(in->start, in->length, in->access_flags & IBV_ACCESS_LOCAL_WRITE);
	if (on_gpu < 0)
		return on_gpu;
	mr = mr_create(pd, in->start, in->length, in->hca_va, in->access_flags);
	out->mr_handle = mr->object.handle;
	out->lkey = out->rkey = mr->key;
	if (!on_gpu)
		return pin(&mr->object, in->start, in->length);
	note_gpu_region(mr,
			&(struct connectx_gpu_region){ .length = mr->length, .iova = mr->iova });
	return 0;
}

int reg_dmabuf_mr(struct context *context, uint32_t pd_handle, int fd, uint32_t access,
		  struct connectx_gpu_region *region, struct mr **result)
{
	struct object *pd = object_find(context, KIND_PD, pd_handle);
	int error = check_request(pd, region->offset, region->length, region->iova, access);

	if (!settings.takes_gpu_memory || connectx_controls.wants_peer_memory)
		return -EOPNOTSUPP;
	if (error)
		return error;
	if (fcntl(fd, F_GETFD) < 0)
		return -EBADF;
	if (!gpu_find_export(fd, region))
		fault("descriptor %d is registered as a dma-buf, but the CUDA driver did not make it",
		      fd);
	if (!range_within(region->offset, region->length, region->exported_length))
		fault("%" PRIu64 " bytes at offset %" PRIu64
		      " are registered in a dma-buf of %" PRIu64,
		      region->length, region->offset, region->exported_length);
	/* As on a device, the descriptor and the offset choose the memory, and `iova` only names
	 * it. */
	*result = mr_create(pd, region->exported_at + region->offset, region->length, region->iova,
			    access);
	note_gpu_region(*result, region);
	return 0;
}

struct mr *mr_check(const struct object *pd, const struct ibv_sge *range, uint32_t access)
{
	struct mr *mr = object_find(NULL, KIND_MR, range->lkey >> KEY_TAG_BITS);

	if (!mr || mr->key != range->lkey || mr->pd != pd || access & ~mr->access ||
	    range->addr < mr->iova ||
	    !range_within(range->addr - mr->iova, range->length, mr->length))
		return NULL;
	return mr;
}

void mr_read(const struct mr *mr, uint64_t iova, void *to, size_t length)
{
	uint64_t at = mr->at + (iova - mr->iova);

	if (mr->gpu)
		gpu_read(mr, at, to, length);
	else
		memcpy(to, (void *)at, length);
}

/* Programs watch the end of a write, so that lands last, once, and whole if it is a word. */
static void write_in_order(uint8_t *to, const uint8_t *from, size_t length)
{
	size_t body = length - min_u64(length, sizeof(uint64_t));
	uint64_t word;

	dma_write(to, from, body);
	if (length >= sizeof(word) && !((uintptr_t)(to + body) % sizeof(word))) {
		memcpy(&word, from + body, sizeof(word));
		store_release((uint64_t *)(to + body), word);
		return;
	}
	for (; body < length; body++)
		store_release(&to[body], from[body]);
}

void mr_write(const struct mr *mr, uint64_t iova, const void *from, size_t length)
{
	uint64_t at = mr->at + (iova - mr->iova);

	if (mr->gpu)
		gpu_write(mr, at, from, length);
	else
		write_in_order((uint8_t *)at, from, length);
}

/* With no `bytes` it only checks. Otherwise `access` says which way they go. */
static bool walk(const struct object *pd, const struct scatter *list, uint64_t offset,
		 uint8_t *bytes, uint64_t length, uint32_t access)
{
	for (const struct ibv_sge *entry = list->entries; length; entry++) {
		struct ibv_sge part = { entry->addr + offset, 0, entry->lkey };
		const struct mr *mr;

		if (offset >= entry->length) {
			offset -= entry->length;
			continue;
		}
		part.length = min_u64(length, entry->length - offset);
		mr = mr_check(pd, &part, access);
		if (!mr)
			return false;
		if (bytes && access)
			mr_write(mr, part.addr, bytes, part.length);
		else if (bytes)
			mr_read(mr, part.addr, bytes, part.length);
		bytes = bytes ? bytes + part.length : NULL;
		length -= part.length;
		offset = 0;
	}
	return true;
}

bool scatter_check(const struct object *pd, const struct scatter *list, uint64_t length,
		   uint32_t access)
{
	return walk(pd, list, 0, NULL, length, access);
}

bool scatter_read(const struct object *pd, const struct scatter *list, uint64_t offset, void *to,
		  size_t length)
{
	return walk(pd, list, offset, to, length, 0);
}

bool scatter_write(const struct object *pd, const struct scatter *list, uint64_t offset,
		   const void *from, size_t length)
{
	return walk(pd, list, offset, (uint8_t *)from, length, IBV_ACCESS_LOCAL_WRITE);
}
