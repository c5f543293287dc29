// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * No registration goes stale, and those that are kept are let go. A stale one shows in the data
 * only on a device that really pins pages; elsewhere the counts show it.
 */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/fixture.h"
#include "transport/pins.h"

/* Long enough to be pinned for one transfer. */
#define BYTES (512 * TEST_KIB)
#define SHORT_BYTES (20 * TEST_KIB)

enum way {
	BY_MUNMAP,
	BY_SYSTEM_CALL,
	BY_MAP_FIXED,
	BY_MREMAP,
	BY_MADV_DONTNEED,
	BY_BRK,
	NR_WAYS
};

static char *map_pages(void *at, int flags)
{
	char *pages =
		mmap(at, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	require(pages != MAP_FAILED && (!at || pages == at));
	return pages;
}

/* The heap's end is ours only while malloc() keeps off it. */
static char *take_heap_end(void)
{
	size_t page = getpagesize();
	char *end = sbrk(0);

	end += page - (uintptr_t)end % page;
	require(!brk(end + BYTES));
	return end;
}

static void replace_pages(char *pages, enum way way)
{
	switch (way) {
	case BY_MUNMAP:
	case BY_SYSTEM_CALL:
		require(way == BY_MUNMAP ? !munmap(pages, BYTES) :
					   !syscall(SYS_munmap, pages, BYTES));
		map_pages(pages, MAP_FIXED_NOREPLACE);
		break;
	case BY_MAP_FIXED:
		map_pages(pages, MAP_FIXED);
		break;
	case BY_MREMAP:
		require(mremap(map_pages(NULL, 0), BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED,
			       pages) == pages);
		break;
	case BY_MADV_DONTNEED:
		require(!madvise(pages, BYTES, MADV_DONTNEED));
		break;
	default:
		require(sbrk(0) == pages + BYTES && !brk(pages) && !brk(pages + BYTES));
	}
	require(bytes_all_equal(pages, BYTES, 0));
}

static enum shunt_protocol move(struct pair *pair, char *from, char *to, size_t length)
{
	static uint64_t seed;
	struct shunt_request *send, *recv;
	struct shunt_status status;

	pattern_fill(from, length, ++seed);
	recv = start_recv(&pair->b, to, length, 1);
	send = start_send(&pair->a, from, length, 1);
	require(!pair_wait(pair, &recv, &status) && !pair_wait(pair, &send, NULL));
	require(pattern_matches(to, length, seed));
	return status.protocol;
}

static bool keeps_pins(void)
{
	return device_reads() && device_has_cap(SHUNT_CAP_PINS);
}

static void replaced_pages_are_sent_and_received_afresh(void **state)
{
	static char other[BYTES];
	struct pair *pair = *state;
	bool reads = device_reads();
	uint64_t before;

	/* After this, a transfer finds the little that it allocates on malloc()'s free lists. */
	move(pair, other, other, BYTES);
	before = pinned_bytes();
	for (int way = 0; way < NR_WAYS; way++) {
		char *pages = way == BY_BRK ? take_heap_end() : map_pages(NULL, 0);

		for (int turn = 0; turn < 4; turn++) {
			enum shunt_protocol protocol = turn < 2 ? move(pair, pages, other, BYTES) :
								  move(pair, other, pages, BYTES);

			assert_true(!reads || protocol == SHUNT_PROTOCOL_READ);
			replace_pages(pages, way);
		}
		assert_ok(way == BY_BRK ? brk(pages) : munmap(pages, BYTES));
	}
	assert_in_range(pinned_bytes(), 0, before + BYTES / 2);
}

static void new_allocation_at_an_old_address_is_sent_afresh(void **state)
{
	struct pair *pair = *state;
	uint64_t before = pinned_bytes();
	bool keeps = keeps_pins();
	char *last = NULL;
	int reused = 0;

	for (int i = 0; i < 6; i++) {
		char *from = buffer_new(&pair->a, BYTES, true);
		char *to = buffer_new(&pair->b, BYTES, true);

		move(pair, from, to, BYTES);
		assert_true(!keeps || pinned_bytes() >= before + 2 * BYTES);
		reused += from == last;
		last = from;
		buffer_free(&pair->a, from, true);
		buffer_free(&pair->b, to, true);
		pair_settle(pair);
		assert_in_range(pinned_bytes(), 0, before + BYTES / 2);
	}
	assert_true(reused || !keeps);
}

static struct shunt_registration *must_register(struct end *end, void *at, size_t length)
{
	struct shunt_registration *registration;

	assert_ok(shunt_register(end->context, at, length, NULL, &registration));
	return registration;
}

static void users_registration_lasts_until_it_is_given_up(void **state)
{
	char *from = map_pages(NULL, 0), *to = map_pages(NULL, 0);
	struct pair *pair = *state;
	uint64_t before = pinned_bytes();
	bool keeps = keeps_pins();

	for (int round = 0; round < 2; round++) {
		struct shunt_registration *source = must_register(&pair->a, from, BYTES);
		struct shunt_registration *target = must_register(&pair->b, to, BYTES);
		/* Too short to be pinned, were it not registered. */
		enum shunt_protocol protocol = move(pair, from + 4099, to + 77, SHORT_BYTES);

		assert_true(!keeps || protocol == SHUNT_PROTOCOL_READ);
		move(pair, from, to, BYTES);
		assert_true(keeps ? pinned_bytes() >= before + 2 * BYTES :
				    pinned_bytes() == before);
		assert_ok(shunt_deregister(pair->a.context, source));
		assert_ok(shunt_deregister(pair->b.context, target));
		assert_in_range(pinned_bytes(), 0, before + BYTES / 2);
		replace_pages(from, BY_MAP_FIXED);
		replace_pages(to, BY_MAP_FIXED);
		move(pair, from, to, BYTES);
	}
	munmap(from, BYTES);
	munmap(to, BYTES);
}

/* The control for the tests above: on a NIC, a stale registration does show in the data. */
static void broken_promise_sends_the_old_pages_only_on_a_nic(void **state)
{
	char *from = map_pages(NULL, 0);
	struct pair *pair = *state;
	struct shunt_registration *registration = must_register(&pair->a, from, BYTES);
	struct shunt_request *send, *recv;
	static char to[BYTES];

	pattern_fill(from, BYTES, 1);
	replace_pages(from, BY_MAP_FIXED);
	pattern_fill(from, BYTES, 2);
	recv = start_recv(&pair->b, to, BYTES, 1);
	send = start_send(&pair->a, from, BYTES, 1);
	assert_ok(pair_wait(pair, &recv, NULL));
	assert_ok(pair_wait(pair, &send, NULL));
	assert_true(pattern_matches(to, BYTES, keeps_pins() && !pins_are_only_counted() ? 1 : 2));
	assert_ok(shunt_deregister(pair->a.context, registration));
	munmap(from, BYTES);
}

static void registration_in_use_cannot_be_given_up(void **state)
{
	static char from[BYTES], to[BYTES];
	struct pair *pair = *state;
	struct shunt_registration *registration = must_register(&pair->a, from, BYTES);
	struct shunt_request *send = start_send(&pair->a, from, BYTES, 1), *recv;

	if (keeps_pins()) {
		assert_result(shunt_deregister(pair->a.context, registration), -EBUSY);
		assert_error_names("pending");
	}
	recv = start_recv(&pair->b, to, BYTES, 1);
	assert_ok(pair_wait(pair, &recv, NULL));
	assert_ok(pair_wait(pair, &send, NULL));
	assert_result(shunt_deregister(pair->b.context, registration), -EINVAL);
	assert_ok(shunt_deregister(pair->a.context, registration));
	assert_result(shunt_deregister(pair->a.context, registration), -EINVAL);
}

static void read_only_memory_is_sent(void **state)
{
	struct shunt_register_attr attr = { .flags = SHUNT_REGISTER_READ_ONLY };
	struct shunt_registration *registration = NULL;
	char *from = map_pages(NULL, 0);
	struct pair *pair = *state;
	static char to[BYTES];

	pattern_fill(from, BYTES, 1);
	assert_ok(mprotect(from, BYTES, PROT_READ));
	for (int round = 0; round < 2; round++) {
		struct shunt_request *send = start_send(&pair->a, from, BYTES, 1);
		struct shunt_request *recv = start_recv(&pair->b, memset(to, 0, BYTES), BYTES, 1);

		assert_ok(pair_wait(pair, &recv, NULL));
		assert_ok(pair_wait(pair, &send, NULL));
		assert_true(pattern_matches(to, BYTES, 1));
		assert_ok(
			round ? shunt_deregister(pair->a.context, registration) :
				shunt_register(pair->a.context, from, BYTES, &attr, &registration));
	}
	munmap(from, BYTES);
}

static void bad_ranges_are_refused(void **state)
{
	struct shunt_register_attr attr = { .flags = 1u << 31 };
	struct shunt_context *context = ((struct pair *)*state)->a.context;
	struct shunt_registration *registration;
	char byte = 0;

	assert_result(shunt_register(context, NULL, 1, NULL, &registration), -EINVAL);
	assert_result(shunt_register(context, &byte, 0, NULL, &registration), -EINVAL);
	assert_result(shunt_register(context, &byte, -1, NULL, &registration), -EINVAL);
	assert_result(shunt_register(context, &byte, 1, &attr, &registration), -EINVAL);
	assert_result(shunt_register(context, &byte, 1, NULL, NULL), -EINVAL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(replaced_pages_are_sent_and_received_afresh),
		pair_test(new_allocation_at_an_old_address_is_sent_afresh),
		pair_test(users_registration_lasts_until_it_is_given_up),
		pair_test(broken_promise_sends_the_old_pages_only_on_a_nic),
		pair_test(registration_in_use_cannot_be_given_up),
		pair_test(read_only_memory_is_sent),
		pair_test(bad_ranges_are_refused),
	};

	return run_selected_tests(tests, argc, argv);
}
