// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* lib/memory on a GPU: classifying, allocating, exporting and mapping. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "gpu/driver.h"
#include "gpu/runner.h"
#include "memory/memory.h"

static void start(void)
{
	memory_attach();
	gpu_select(0);
}

static struct memory_place place_of(const struct buffer *buffer)
{
	struct memory_place place;

	require(!memory_classify(buffer->at, buffer->length, &place));
	return place;
}

static struct memory_region *export_at(const struct buffer *buffer, size_t offset)
{
	struct memory_place place = place_of(buffer);
	struct memory_region *region;

	require(!memory_export(&place, buffer->at + offset, &region));
	return region;
}

static void *check_own_addresses(void *unused)
{
	static char data[8];
	char *mapped = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(!memory_may_be_gpu(data) && !memory_may_be_gpu(__builtin_frame_address(0)));
	require(memory_may_be_gpu(mapped));
	return NULL;
}

static void known_host_addresses_skip_the_driver(int rank, int socket)
{
	char *heap = sbrk(4096);
	pthread_t thread;

	start();
	require(!memory_may_be_gpu(heap));
	check_own_addresses(NULL);
	require(!pthread_create(&thread, NULL, check_own_addresses, NULL));
	require(!pthread_join(thread, NULL));
}

static void every_kind_is_classified_without_a_context(int rank, int socket)
{
	static const struct {
		enum buffer_kind kind;
		enum shunt_memory_kind expected;
		const char *why_private;
	} cases[] = {
		{ BUFFER_CUDA_MALLOC, SHUNT_MEMORY_DEVICE, NULL },
		{ BUFFER_VMM, SHUNT_MEMORY_DEVICE, NULL },
		{ BUFFER_VMM_PRIVATE, SHUNT_MEMORY_DEVICE, "POSIX_FILE_DESCRIPTOR" },
		{ BUFFER_POOL, SHUNT_MEMORY_DEVICE, "cudaMallocAsync" },
		{ BUFFER_MANAGED, SHUNT_MEMORY_MANAGED, "managed" },
		{ BUFFER_PINNED, SHUNT_MEMORY_PINNED, "" },
	};

	memory_attach();
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		void *context = gpu_select(0), *after;
		struct buffer buffer = buffer_create(NULL, cases[i].kind, 2 * CHUNK_BYTES);
		struct memory_region *region;
		struct memory_place place;

		require(!cu.cuCtxSetCurrent(NULL) && memory_may_be_gpu(buffer.at));
		place = place_of(&buffer);
		require(place.kind == cases[i].expected && place.context == context && !place.gpu);
		if (cases[i].why_private)
			require_error(memory_export(&place, buffer.at, &region), -ENOTSUP,
				      cases[i].why_private);
		else
			memory_region_put(export_at(&buffer, 1));
		if (kind_on_gpu(buffer.kind))
			require_error(memory_classify(buffer.at + 1, buffer.length, &place),
				      -EFAULT, "ends after");
		require(!memory_classify(buffer.at + buffer.length, 0, &place));
		require(!cu.cuCtxGetCurrent(&after) && !after);
	}
}

static void an_unmapped_gpu_address_is_not_host_memory(int rank, int socket)
{
	struct memory_place place;
	struct buffer buffer;

	start();
	buffer = buffer_create(NULL, BUFFER_VMM, CHUNK_BYTES);
	require_error(memory_classify(buffer.at + CHUNK_BYTES, 1, &place), -EFAULT, "reserved");
}

static void gpus_are_described_and_none_is_opened(int rank, int socket)
{
	struct shunt_gpu_info info = { .size = sizeof(info) };
	unsigned int flags;
	int count, active;

	require(!shunt_gpu_query(0, &info) && info.name[0] && info.memory_bytes >= GIB);
	require(strchr(info.bus_id, ':') && !bytes_all_equal(info.uuid, sizeof(info.uuid), 0));
	require(!cu.cuDeviceGetCount(&count));
	require_error(shunt_gpu_query(count, &info), -ENODEV, "this process sees");
	require_error(shunt_gpu_query(-1, &info), -ENODEV, "no GPU -1");
	require(!cu.cuDevicePrimaryCtxGetState(0, &flags, &active) && !active);
}

static void hidden_gpus_are_explained(int rank, int socket)
{
	struct shunt_gpu_info info = { .size = sizeof(info) };
	void *address;

	setenv("CUDA_VISIBLE_DEVICES", "", 1);
	require_error(shunt_gpu_query(0, &info), -ENODEV, "does not start");
	require_error(memory_alloc(NULL, SHUNT_MEMORY_DEVICE, 0, 1, &address), -ENODEV, "no GPU");
}

static void device_memory_is_allocated_and_given_back(int rank, int socket)
{
	struct buffer buffer = { .kind = BUFFER_SHUNT_DEVICE, .length = 3 * CHUNK_BYTES + 1 };
	struct memory_region *region;
	unsigned int flags;
	void *too_much;
	int active;

	memory_attach();
	require(!memory_alloc(&buffer, SHUNT_MEMORY_DEVICE, 0, buffer.length, (void **)&buffer.at));
	require(memory_alloc(NULL, SHUNT_MEMORY_DEVICE, 0, 1024 * GIB, &too_much) == -ENOMEM);
	require(memory_alloc(NULL, SHUNT_MEMORY_DEVICE, 0, SIZE_MAX, &too_much) == -ENOMEM);
	region = export_at(&buffer, buffer.length - 1);
	require(region->base == buffer.at && region->fd >= 0 && !memory_region_stale(region));
	memory_free_all(&buffer);
	require(memory_region_stale(region));
	memory_region_put(region);
	memory_detach();
	require(!cu.cuDevicePrimaryCtxGetState(0, &flags, &active) && !active);
}

static void an_export_is_never_stale(int rank, int socket)
{
	struct memory_region *old, *same, *new;
	struct buffer buffer;
	char *address;

	start();
	/* Its neighbour keeps alive the block that they share. */
	buffer_create(NULL, BUFFER_CUDA_MALLOC, 1000);
	buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 1000);
	address = buffer.at;
	old = export_at(&buffer, 0);
	same = export_at(&buffer, 999);
	require(same == old && old->handle.length == 1000 && !memory_region_stale(old));
	memory_region_put(same);
	buffer_destroy(&buffer);
	require(memory_region_stale(old));
	buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 1000);
	new = export_at(&buffer, 0);
	require(buffer.at == address && new->handle.id != old->handle.id);
	require(memory_region_stale(old) && !memory_region_stale(new));

	buffer = buffer_create(NULL, BUFFER_VMM, 2 * CHUNK_BYTES);
	same = export_at(&buffer, 0);
	old = export_at(&buffer, CHUNK_BYTES);
	require(old->base == buffer.at + CHUNK_BYTES && old->handle.length == CHUNK_BYTES);
	buffer_replace_chunk(&buffer, 1);
	new = export_at(&buffer, CHUNK_BYTES);
	require(new != old &&memory_region_stale(old) && !memory_region_stale(same));
}

static void require_closed(int socket, void *fd)
{
	require(fcntl(*(int *)fd, F_GETFD) < 0);
}

static void exported_descriptors_are_bounded_and_not_inherited(int rank, int socket)
{
	struct memory_region *first, *second;
	struct rlimit limit, tiny;
	struct memory_place place;
	struct buffer buffer;
	struct child child;
	int fd;

	start();
	buffer = buffer_create(NULL, BUFFER_VMM, 2 * CHUNK_BYTES);
	place = place_of(&buffer);
	first = export_at(&buffer, 0);
	fd = first->fd;
	require(!getrlimit(RLIMIT_NOFILE, &limit));
	tiny = (struct rlimit){ 2, limit.rlim_max };
	require(!setrlimit(RLIMIT_NOFILE, &tiny));
	require_error(memory_export(&place, buffer.at + CHUNK_BYTES, &second), -ENOTSUP,
		      "ulimit -n");
	require(!setrlimit(RLIMIT_NOFILE, &limit));
	child = child_start(require_closed, &fd);
	require(!child_finish(&child));
	memory_region_put(first);
	require_closed(-1, &fd);
}

static void a_false_handle_is_refused(int rank, int socket)
{
	struct memory_mapping *mapping;
	struct memory_handle handle;
	struct memory_region *chunk;
	struct memory_place place;
	struct buffer buffer;

	start();
	buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, 4096);
	place = place_of(&buffer);
	if (rank) {
		require(tell(socket, &export_at(&buffer, 0)->handle, sizeof(handle)) &&
			meet(socket));
		return;
	}
	require(hear(socket, &handle, sizeof(handle)));
	require_error(memory_map(&handle, -1, false, NULL, &mapping), -ENOTSUP, "GPU buffer");
	require(!memory_map(&handle, -1, false, &place, &mapping));
	memory_unmap(mapping);
	handle.length++;
	require_error(memory_map(&handle, -1, false, &place, &mapping), -ENOTSUP, "4097 bytes");

	buffer = buffer_create(NULL, BUFFER_VMM, CHUNK_BYTES);
	chunk = export_at(&buffer, 0);
	handle = chunk->handle;
	require(memory_map(&handle, socket, false, &place, &mapping) == -ENOTSUP);
	handle.length *= 2;
	require(memory_map(&handle, chunk->fd, false, &place, &mapping) == -ENOTSUP);
	require(meet(socket));
}

/* Small allocations share a block, so the driver's handles for these can be equal or overlap. */
static void an_old_mapping_does_not_hide_a_new_one(int rank, int socket)
{
	static const size_t lengths[] = { 1000, 1000, 3000, 500, 3000, 3 * MIB, 3 * MIB, 5 * MIB };
	struct memory_mapping *old = NULL, *mapping;
	struct memory_handle handle;
	struct memory_place place;
	struct buffer own, theirs;

	start();
	own = buffer_create(NULL, BUFFER_CUDA_MALLOC, 1000);
	place = place_of(&own);
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		if (rank) {
			own = buffer_create(NULL, BUFFER_CUDA_MALLOC, lengths[i]);
			buffer_fill(&own, 0, own.length, i);
			require(tell(socket, &export_at(&own, 0)->handle, sizeof(handle)));
			require(meet(socket));
			buffer_destroy(&own);
			continue;
		}
		require(hear(socket, &handle, sizeof(handle)));
		require(!memory_map(&handle, -1, false, &place, &mapping));
		theirs = own;
		theirs.at = mapping->base;
		require(buffer_holds(&theirs, 0, lengths[i], i));
		if (old)
			memory_unmap(old);
		require(buffer_holds(&theirs, 0, lengths[i], i) && meet(socket));
		old = mapping;
	}
	if (old)
		memory_unmap(old);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(known_host_addresses_skip_the_driver, 0),
		GPU_TEST(every_kind_is_classified_without_a_context, 0),
		GPU_TEST(an_unmapped_gpu_address_is_not_host_memory, 0),
		GPU_TEST(gpus_are_described_and_none_is_opened, 0),
		GPU_TEST(hidden_gpus_are_explained, 0),
		GPU_TEST(device_memory_is_allocated_and_given_back, 0),
		GPU_TEST(an_export_is_never_stale, 0),
		GPU_TEST(exported_descriptors_are_bounded_and_not_inherited, 0),
		GPU_TEST(a_false_handle_is_refused, TEST_PAIR),
		GPU_TEST(an_old_mapping_does_not_hide_a_new_one, TEST_PAIR),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
