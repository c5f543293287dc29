// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Host memory that peers can map: allocating, exporting, mapping, freeing and forking. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory/memory.h"
#include "support/unit.h"

static const struct memory_place host = { .kind = SHUNT_MEMORY_HOST };
static char owner, other_owner;

static char *allocate(void *by, size_t length)
{
	void *address = NULL;

	require(!memory_alloc(by, SHUNT_MEMORY_HOST, 0, length, &address));
	return address;
}

static struct memory_region *export_at(const void *address)
{
	struct memory_region *region = NULL;

	require(!memory_export(&host, address, &region));
	return region;
}

static void memory_is_zeroed_aligned_and_found_by_any_byte(void **state)
{
	char *address = allocate(&owner, 10000), plain[1] = "";
	struct memory_region *first = export_at(address), *last = export_at(address + 9999);

	assert_int_equal((uintptr_t)address % sysconf(_SC_PAGESIZE), 0);
	assert_true(bytes_all_equal(address, 10000, 0));
	assert_ptr_equal(first, last);
	assert_ptr_equal(first->base, address);
	memory_region_put(last);
	assert_result(memory_export(&host, address + first->handle.length, &last), -ENOTSUP);
	assert_result(memory_export(&host, plain, &last), -ENOTSUP);
	memory_region_put(first);
	assert_ok(memory_free(&owner, address));
}

static void freeing_gives_pages_back_while_a_peer_maps_them(void **state)
{
	for (int same_process = 0; same_process < 2; same_process++) {
		char *address = allocate(&owner, MIB);
		struct memory_region *region = export_at(address);
		struct memory_mapping *mapping;
		struct stat file;

		pattern_fill(address, MIB, 1);
		assert_ok(memory_map(&region->handle, same_process ? -1 : region->fd, same_process,
				     NULL, &mapping));
		assert_true(pattern_matches(mapping->base, MIB, 1));
		assert_false(memory_region_stale(region));
		assert_ok(memory_free(&owner, address));
		assert_true(memory_region_stale(region));
		assert_ok(fstat(region->fd, &file));
		assert_int_equal(file.st_blocks, 0);
		assert_true(bytes_all_equal(mapping->base, MIB, 0));
		memory_unmap(mapping);
		memory_region_put(region);
	}
}

static void an_id_is_not_used_again(void **state)
{
	struct memory_region *region = export_at(allocate(&owner, 1));
	struct memory_handle old = region->handle;
	struct memory_mapping *mapping;

	memory_region_put(region);
	memory_free_all(&owner);
	region = export_at(allocate(&owner, 1));
	assert_int_not_equal(region->handle.id, old.id);
	assert_result(memory_map(&old, -1, true, NULL, &mapping), -ESTALE);
	memory_region_put(region);
	memory_free_all(&owner);
}

static void only_the_owner_frees_and_only_once(void **state)
{
	char *mine = allocate(&owner, 100), *theirs = allocate(&other_owner, 100);

	assert_result(memory_free(&owner, theirs), -EINVAL);
	assert_result(memory_free(&owner, mine + 1), -EINVAL);
	memory_free_all(&owner);
	assert_result(memory_free(&owner, mine), -EINVAL);
	assert_error_names("already freed");
	assert_ok(memory_free(&other_owner, theirs));
}

static void impossible_requests_are_errors(void **state)
{
	void *address;

	assert_result(memory_alloc(&owner, SHUNT_MEMORY_HOST, 0, 0, &address), -EINVAL);
	assert_result(memory_alloc(&owner, SHUNT_MEMORY_MANAGED, 0, 1, &address), -EINVAL);
	assert_result(memory_alloc(&owner, SHUNT_MEMORY_HOST, 0, SIZE_MAX, &address), -ENOMEM);
	assert_result(memory_alloc(&owner, SHUNT_MEMORY_HOST, 0, 1ull << 50, &address), -ENOMEM);
	assert_error_names("available");
}

static void run_out_of_descriptors(int socket, void *unused)
{
	struct rlimit limit = { 16, 16 };
	void *address;
	int error;

	require(!setrlimit(RLIMIT_NOFILE, &limit));
	do
		error = memory_alloc(&owner, SHUNT_MEMORY_HOST, 0, 1, &address);
	while (!error);
	require(error == -EMFILE && strstr(shunt_last_error(), "ulimit -n"));
	memory_free_all(&owner);
	allocate(&owner, 1);
}

static void running_out_of_descriptors_says_what_to_do(void **state)
{
	struct child child = child_start(run_out_of_descriptors, NULL);

	assert_ok(child_finish(&child));
}

static void a_false_handle_is_refused(void **state)
{
	struct memory_region *region = export_at(allocate(&owner, 1));
	struct memory_handle handle = region->handle;
	int unsealed = memfd_create("unsealed", MFD_CLOEXEC);
	struct memory_mapping *mapping;

	assert_ok(ftruncate(unsealed, handle.length));
	assert_result(memory_map(&handle, unsealed, false, NULL, &mapping), -EPROTO);
	assert_result(memory_map(&handle, -1, false, NULL, &mapping), -EPROTO);
	handle.length++;
	assert_result(memory_map(&handle, region->fd, false, NULL, &mapping), -EPROTO);
	assert_result(memory_map(&handle, -1, true, NULL, &mapping), -EPROTO);
	handle = region->handle;
	handle.kind = SHUNT_MEMORY_DEVICE;
	assert_result(memory_map(&handle, region->fd, false, NULL, &mapping), -EPROTO);
	close(unsealed);
	memory_region_put(region);
	memory_free_all(&owner);
}

static void use_inherited_memory(int socket, void *address)
{
	struct memory_region *region;

	require(pattern_matches(address, 100, 1));
	pattern_fill((char *)address + 100, 100, 2);
	require(memory_export(&host, address, &region) == -ENOTSUP);
	memory_region_put(export_at(allocate(&owner, 1)));
	memory_free_all(&owner);
}

static void *export_until_told(void *address)
{
	while (!READ_ONCE(((char *)address)[200]))
		memory_region_put(export_at(address));
	return NULL;
}

static void a_child_shares_the_memory_and_cannot_free_it(void **state)
{
	char *address = allocate(&owner, 201);
	pthread_t thread;

	pattern_fill(address, 100, 1);
	/* It holds the lock of the regions for much of the time. */
	assert_ok(pthread_create(&thread, NULL, export_until_told, address));
	for (int i = 0; i < 20; i++) {
		struct child child = child_start(use_inherited_memory, address);

		assert_ok(child_finish(&child));
	}
	WRITE_ONCE(address[200], 1);
	assert_ok(pthread_join(thread, NULL));
	assert_true(pattern_matches(address, 100, 1) && pattern_matches(address + 100, 100, 2));
	assert_ok(memory_free(&owner, address));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(memory_is_zeroed_aligned_and_found_by_any_byte),
		cmocka_unit_test(freeing_gives_pages_back_while_a_peer_maps_them),
		cmocka_unit_test(an_id_is_not_used_again),
		cmocka_unit_test(only_the_owner_frees_and_only_once),
		cmocka_unit_test(impossible_requests_are_errors),
		cmocka_unit_test(running_out_of_descriptors_says_what_to_do),
		cmocka_unit_test(a_false_handle_is_refused),
		cmocka_unit_test(a_child_shares_the_memory_and_cannot_free_it),
	};

	return run_selected_tests(tests, argc, argv);
}
