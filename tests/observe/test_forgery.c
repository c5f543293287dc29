// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A process can put anything in its arena, and root may be the one who looks. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "observe/snapshots.h"
#include "support/unit.h"

/* The library has a fail() of its own. */
#undef fail
#include "transport/peer.h"
#include "transport/worker.h"

#define HOLE_BYTES (64 * TEST_MIB)

static void a_rails_name_ends_and_is_safe_to_print(void **state)
{
	struct peer_facts *facts = &((struct pair *)*state)->a.peer->facts;
	struct shunt_stat_peer seen;

	facts->nr_rails = 1;
	memset(facts->rails[0].device, '\033', sizeof(facts->rails[0].device));
	look_at(getpid());
	seen = seen_peer(seen_peer(0).peer != facts->number);
	assert_int_equal(seen.nr_rails, 1);
	assert_true(bytes_all_equal(seen.rails[0].device, SHUNT_NAME_MAX - 1, '?'));
	assert_int_equal(seen.rails[0].device[SHUNT_NAME_MAX - 1], 0);
}

static void any_byte_will_do_for_a_flag(void **state)
{
	struct shunt_worker *worker = ((struct pair *)*state)->a.worker;

	memset(&worker->facts.has_thread, 0xfe, 1);
	memset(&worker->arena.is_partly_hidden, 0xfe, 1);
	look_at(getpid());
	assert_int_equal(seen_worker(0).flags, SHUNT_STAT_PROGRESS_THREAD | SHUNT_STAT_INCOMPLETE);
}

static void a_hole_is_not_walked(void **state)
{
	const struct arena_header header = { ARENA_MAGIC,
					     ((struct pair *)*state)->a.worker->arena.layout, 0,
					     HOLE_BYTES };
	int fd = memfd_create(ARENA_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct stat file;

	assert_result(write(fd, &header, sizeof(header)), sizeof(header));
	assert_ok(ftruncate(fd, HOLE_BYTES));
	assert_ok(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
	assert_ok(try_to_look(getpid()));
	assert_ok(fstat(fd, &file));
	assert_in_range(file.st_blocks * 512, 1, HOLE_BYTES / 8);
	close(fd);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		pair_test(a_rails_name_ends_and_is_safe_to_print),
		pair_test(any_byte_will_do_for_a_flag),
		pair_test(a_hole_is_not_walked),
	};

	return run_selected_tests(tests, argc, argv);
}
