// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Making transfers: what their buffers are, and who copies what for them. */
#include "channel/transfer.h"

#include <stdlib.h>

#include "channel/cpu.h"
#include "util/sized.h"
#include "util/trace.h"

#include <shunt/device/copy.cuh>

#define MAX_LENGTH (1ull << 56)
/* A trigger has no room for more. */
#define MAX_PARTITIONS (1u << SHUNT_DEV_INDEX_SHIFT)

/* What the attributes make of a buffer. */
struct shape {
	struct shunt_dev_layout layout;
	uint64_t length;
	/* It lies from this far before its address to this far after. */
	uint64_t before, after;
	bool is_strided;
};

static int measure(size_t block, const struct shunt_stride *strides, struct shape *shape)
{
	struct shunt_stride *level = shape->layout.strides;

	*shape = (struct shape){ .layout.block = block, .length = block, .after = block };
	for (int i = 0; i < SHUNT_MAX_STRIDES && strides[i].count && shape->after <= MAX_LENGTH;
	     i++) {
		uint64_t *reach = strides[i].stride < 0 ? &shape->before : &shape->after;
		uint64_t step = strides[i].stride < 0 ? -(uint64_t)strides[i].stride :
							(uint64_t)strides[i].stride;

		/* Blocks that touch are one. */
		if (level == shape->layout.strides &&
		    strides[i].stride == (int64_t)shape->layout.block)
			shape->layout.block *= strides[i].count;
		else if (strides[i].count > 1)
			*level++ = strides[i];
		if (__builtin_mul_overflow(shape->length, strides[i].count, &shape->length) ||
		    __builtin_mul_overflow(step, strides[i].count - 1, &step) || step > MAX_LENGTH)
			shape->after = UINT64_MAX;
		else
			*reach += step;
	}
	if (shape->after > MAX_LENGTH || shape->length > MAX_LENGTH)
		return fail(-EINVAL, "the buffer, with its strides, is longer than any memory");
	shape->is_strided = shape->length && level != shape->layout.strides;
	return 0;
}

static int check_partitions(const struct shunt_channel *channel, const void *buffer,
			    uint32_t partitions, uint64_t length)
{
	if (!partitions != !(channel->tag & TAG_PARTITIONED))
		return fail(-EINVAL, "a transfer has partitions if, and only if, its channel has "
				     "SHUNT_CHANNEL_PARTITIONED");
	if (partitions > MAX_PARTITIONS)
		return fail(-EINVAL, "a transfer can have at most %u partitions, not %u",
			    MAX_PARTITIONS, partitions);
	if (partitions && length % partitions)
		return fail(-EINVAL, "%llu bytes do not make %u equal partitions",
			    (unsigned long long)length, partitions);
	if (partitions && length && !buffer)
		return fail(-EINVAL, "a transfer with partitions needs a buffer");
	return 0;
}

/* Gives the kind of memory, which for a buffer that kernels name is taken to be pinned. */
static int classify(const struct shunt_hub *hub, const char *buffer, const struct shape *shape,
		    enum shunt_memory_kind *kind)
{
	uint64_t span = shape->before + shape->after;
	struct memory_place place;
	int error;

	*kind = SHUNT_MEMORY_PINNED;
	if (!shape->length)
		return 0;
	if (!buffer)
		return shape->is_strided ? fail(-EINVAL, "a strided transfer needs a buffer") : 0;
	error = memory_classify(buffer - shape->before, span, &place);
	if (error)
		return error;
	if (place.kind == SHUNT_MEMORY_DEVICE && place.gpu != hub->gpu.gpu)
		return fail(-EINVAL, "the buffer is on GPU %d, and the hub on GPU %d", place.gpu,
			    hub->gpu.gpu);
	*kind = place.kind;
	return 0;
}

static void choose_way(struct shunt_transfer *transfer, const struct shunt_channel *channel,
		       enum shunt_memory_kind kind)
{
	bool is_open = !transfer->buffer && transfer->device.length;
	bool is_pageable = kind == SHUNT_MEMORY_HOST,
	     receives = !transfer_is(transfer, SHUNT_DEV_SEND);
	uint32_t flags = is_open ? SHUNT_DEV_OPEN : 0;

	/* A kernel that names the buffer tells the CPU by its own means. */
	if (kind != SHUNT_MEMORY_DEVICE && !is_open)
		flags |= SHUNT_DEV_HOST_READS;
	if (transfer->is_strided && !is_pageable)
		flags |= SHUNT_DEV_STRIDED;
	if (channel->index >= 0) {
		flags |= SHUNT_DEV_MAPPED | (tracing() ? SHUNT_DEV_TRACED : 0);
		if (is_pageable)
			flags |= SHUNT_DEV_PAGEABLE | (receives ? SHUNT_DEV_PROXY_ENDS : 0);
		transfer->proxy_copies = is_pageable;
	} else {
		flags |= SHUNT_DEV_PROXY_ENDS;
		if (kind >= SHUNT_MEMORY_DEVICE || flags & (SHUNT_DEV_OPEN | SHUNT_DEV_STRIDED))
			flags |= SHUNT_DEV_STAGED;
		transfer->proxy_copies = is_pageable && transfer->is_strided;
	}
	transfer->device.flags |= flags;
}

static int add_partitions(struct shunt_transfer *transfer)
{
	struct shunt_kernel_transfer *device = &transfer->device;
	bool sends = transfer_is(transfer, SHUNT_DEV_SEND);
	size_t bit_words = align_up(device->partitions, 64) / 64;
	size_t words = sends ? bit_words : device->partitions;
	size_t arrival_bytes = device->partitions * sizeof(*device->arrivals);
	struct shunt_hub *hub = transfer->hub;
	int error;

	transfer->run.marks = calloc(words, sizeof(uint64_t));
	transfer->host_marks = calloc(bit_words, sizeof(uint64_t));
	if (!transfer->run.marks || !transfer->host_marks)
		return fail(-ENOMEM, "no memory for %u partitions", device->partitions);
	error = pool_get(&hub->on_gpu, words * sizeof(uint64_t), 0, &transfer->marks);
	if (error)
		return error;
	device->marks = (uint64_t *)transfer->marks->bytes;
	if (sends)
		return 0;
	error = pool_get(&hub->pinned, arrival_bytes, 0, &transfer->arrivals);
	if (!error)
		device->arrivals = memset(transfer->arrivals->bytes, 0, arrival_bytes);
	return error;
}

static void make_urgent(struct shunt_transfer *transfer)
{
	if (!transfer->is_urgent)
		__atomic_add_fetch(&transfer->hub->nr_urgent, 1, __ATOMIC_RELAXED);
	transfer->is_urgent = true;
}

static void describe_mailboxes(struct shunt_kernel_transfer *device,
			       const struct mapped_rank *mapped, int index)
{
	struct shunt_dev_mailbox *receivers =
		device->flags & SHUNT_DEV_SEND ? mapped->theirs : mapped->ours;
	bool is_roomy = index < SHUNT_DEV_ROOMY_CHANNELS;

	device->ours = &mapped->ours->channels[index];
	device->theirs = &mapped->theirs->channels[index];
	device->slots = is_roomy ? receivers->roomy_slots[index] :
				   receivers->slots[index - SHUNT_DEV_ROOMY_CHANNELS];
	device->slot_bytes = is_roomy ? SHUNT_DEV_ROOMY_SLOT_BYTES : SHUNT_DEV_SLOT_BYTES;
}

static void describe(struct shunt_transfer *transfer, const struct shunt_channel *channel)
{
	struct shunt_kernel_transfer *device = &transfer->device;
	struct shunt_hub *hub = channel->hub;

	transfer->hub = hub;
	transfer->tag = channel->tag;
	transfer->driver = channel->driver;
	list_init(&transfer->run.node);
	list_init(&transfer->run.pieces);
	device->revision = SHUNT_DEV_REVISION;
	device->hub = hub->device;
	device->rank = channel->rank;
	if (channel->index < 0)
		return;
	device->link = hub->members[channel->rank].link;
	describe_mailboxes(device, &hub->mapped[device->link], channel->index);
}

static int check_member(struct shunt_hub *hub, int rank)
{
	int error;

	if (likely(!READ_ONCE(hub->failures[rank])))
		return 0;
	hub_lock(hub);
	error = member_report(hub, rank);
	hub_unlock(hub);
	return error;
}

static int create(struct shunt_channel *channel, void *buffer, size_t length,
		  const struct shunt_transfer_attr *given, uint32_t direction,
		  struct shunt_transfer **created)
{
	struct shunt_transfer_attr attr;
	struct shunt_transfer *transfer;
	enum shunt_memory_kind kind;
	struct shape shape;
	int error = channel_check(channel) ?: sized_read(&attr, given, shunt_transfer_attr);

	if (!error && !created)
		error = fail(-EINVAL, "the place for the new transfer is NULL");
	if (!error)
		error = measure(length, attr.strides, &shape);
	if (!error)
		error = check_partitions(channel, buffer, attr.partitions, shape.length) ?:
				check_member(channel->hub, channel->rank);
	if (!error)
		error = classify(channel->hub, buffer, &shape, &kind);
	if (error)
		return error;
	transfer = calloc(1, sizeof(*transfer));
	if (!transfer)
		return fail(-ENOMEM, "no memory for a transfer");
	transfer->device.flags = direction;
	describe(transfer, channel);
	transfer->on_free = attr.on_free;
	transfer->user = attr.user;
	transfer->buffer = buffer;
	transfer->is_strided = shape.is_strided;
	transfer->device.buffer = buffer;
	transfer->device.length = shape.length;
	transfer->device.layout = shape.layout;
	transfer->device.partitions = attr.partitions;
	choose_way(transfer, channel, kind);
	error = (attr.partitions ? add_partitions(transfer) : 0) ?: place_take(transfer);
	if (error) {
		transfer_destroy(transfer);
		return error;
	}
	if (transfer_is(transfer, SHUNT_DEV_PROXY_ENDS | SHUNT_DEV_PAGEABLE | SHUNT_DEV_TRACED))
		make_urgent(transfer);
	*created = transfer;
	return 0;
}

int shunt_send_create(struct shunt_channel *channel, const void *buffer, size_t length,
		      const struct shunt_transfer_attr *attr, struct shunt_transfer **transfer)
{
	return create(channel, (void *)buffer, length, attr, SHUNT_DEV_SEND, transfer);
}

int shunt_recv_create(struct shunt_channel *channel, void *buffer, size_t length,
		      const struct shunt_transfer_attr *attr, struct shunt_transfer **transfer)
{
	return create(channel, buffer, length, attr, 0, transfer);
}

int transfer_check(const struct shunt_transfer *transfer)
{
	return transfer ? hub_check(transfer->hub) : fail(-EINVAL, "the transfer is NULL");
}

static int check_distinct(struct shunt_transfer *const *transfers, size_t count)
{
	size_t twin = 0;

	for (size_t i = 0; i < count; i++) {
		twin = transfers[i]->is_listed ? i : twin;
		transfers[i]->is_listed = true;
	}
	for (size_t i = 0; i < count; i++)
		transfers[i]->is_listed = false;
	return twin ? fail(-EINVAL, "transfer %zu is in the list twice", twin) : 0;
}

int transfers_check(struct shunt_transfer *const *transfers, size_t count)
{
	if (count && !transfers)
		return fail(-EINVAL, "the list of transfers is NULL");
	for (size_t i = 0; i < count; i++) {
		int error = transfer_check(transfers[i]);

		if (error)
			return error;
		if (transfers[i]->hub != transfers[0]->hub)
			return fail(-EINVAL, "transfers 0 and %zu are of different hubs", i);
		if (transfer_is(transfers[i], SHUNT_DEV_OPEN))
			return fail(-EINVAL,
				    "the transfer has no buffer, so only kernels can use it");
	}
	return check_distinct(transfers, count);
}

int transfer_use(struct shunt_transfer *transfer, uint64_t stream, bool starts)
{
	struct shunt_kernel_transfer *device = &transfer->device;
	int error;

	transfer->ends_with_wait = false;
	if (starts && transfer_has_other_starters(transfer))
		WRITE_ONCE(transfer->starts, transfer_last_run(transfer) - device->base);
	if (transfer->is_urgent)
		proxy_rouse(transfer->hub);
	if (transfer->is_prepared) {
		if (transfer->only_stream != stream)
			transfer->only_stream = 0;
		return 0;
	}
	transfer->only_stream = starts && !device->partitions ? stream : 0;
	if (transfer_has_staging(transfer)) {
		error = pool_get(&transfer->hub->pinned, device->length, transfer->only_stream,
				 &transfer->staging);
		if (error)
			return error;
		device->staging = transfer->staging->bytes;
	}
	if (transfer_is(transfer, SHUNT_DEV_PAGEABLE))
		device->buffer = device->staging;
	device->record->transfer = *device;
	transfer->is_prepared = true;
	return 0;
}

void shunt_transfer_destroy(struct shunt_transfer *transfer)
{
	struct shunt_hub *hub;

	if (!transfer || hub_check(transfer->hub))
		return;
	hub = transfer->hub;
	/* Otherwise a host that runs far ahead of its stream would pin memory for every message. */
	if (transfer->staging && transfer->only_stream && transfer->ends_with_wait)
		pool_bequeath(&hub->pinned, transfer->staging, transfer->only_stream);
	pthread_mutex_lock(&hub->places_lock);
	list_add_tail(&transfer->node, &hub->freed);
	pthread_mutex_unlock(&hub->places_lock);
}

int shunt_transfer_on_awaited(struct shunt_transfer *transfer, shunt_transfer_fn fn)
{
	int error = transfer_check(transfer);

	if (error)
		return error;
	if (!fn)
		return fail(-EINVAL, "the function is NULL");
	make_urgent(transfer);
	store_release(&transfer->on_awaited, fn);
	return 0;
}

int shunt_transfer_for_kernel(struct shunt_transfer *transfer, struct shunt_kernel_transfer *handle)
{
	int error = transfer_check(transfer);

	if (!error && !handle)
		error = fail(-EINVAL, "the handle to fill is NULL");
	if (!error)
		error = transfer_use(transfer, 0, false);
	if (error)
		return error;
	transfer->has_handle = true;
	*handle = transfer->device;
	return 0;
}

int transfer_report(struct shunt_transfer *transfer, int64_t outcome,
		    struct shunt_transfer_status *status)
{
	const struct shunt_kernel_transfer *device = &transfer->device;
	unsigned long long length = device->length, tag = transfer->tag & SHUNT_CHANNEL_TAG_MAX;
	uint64_t kept = outcome == -EMSGSIZE && !device->partitions ? length : 0;

	if (status)
		*status =
			(struct shunt_transfer_status){ .result = outcome < 0 ? outcome : 0,
							.length = outcome < 0 ? kept :
										(uint64_t)outcome };
	if (outcome >= 0)
		return 0;
	if (outcome == (int64_t)transfer->hub->failures[device->rank])
		return member_report(transfer->hub, device->rank);
	if (transfer->driver)
		return fail(outcome, "the channel's driver failed: %s", error_describe(outcome));
	if (outcome != -EMSGSIZE)
		return fail(outcome, "a transfer with rank %u and tag %llu failed: %s",
			    device->rank, tag, error_describe(outcome));
	return fail(-EMSGSIZE,
		    "the message from rank %u with tag %llu is %s the %llu bytes of its receive",
		    device->rank, tag, device->partitions ? "not of" : "longer than", length);
}

void transfer_copy(struct shunt_transfer *transfer, uint64_t offset, uint64_t length)
{
	const struct shunt_dev_layout *layout = &transfer->device.layout;
	uint64_t end = offset + length, step;

	for (; transfer->proxy_copies && offset < end; offset += step) {
		char *flat = transfer->device.staging + offset, *there = transfer->buffer + offset;

		step = end - offset;
		if (transfer->is_strided) {
			there = transfer->buffer + shunt_dev_place(layout, offset);
			step = min_u64(step, layout->block - offset % layout->block);
		}
		if (transfer_is(transfer, SHUNT_DEV_SEND))
			memcpy(flat, there, step);
		else
			memcpy(there, flat, step);
	}
}
