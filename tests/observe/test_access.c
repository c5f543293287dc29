// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Who may look at a process, and that looking, or being open to it, harms neither side. */
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "observe/snapshots.h"
#include "util/arena.h"

#define OWNER 65534
#define STRANGER 65533

static char buffer[8];

static void become(uid_t user)
{
	require(!setgroups(0, NULL) && !setgid(user) && !setuid(user));
	require(!prctl(PR_SET_DUMPABLE, 1));
}

/* The plug-ins may lie where only root can read, so the context comes first. */
static void own_a_worker(int socket, void *is_dumpable)
{
	struct end end;

	end_open(&end, NULL);
	if (!geteuid())
		become(OWNER);
	require(!prctl(PR_SET_DUMPABLE, !!is_dumpable));
	require(meet(socket));
	meet(socket);
}

struct look {
	uid_t user;
	pid_t pid;
	int expected;
};

static void look_as(int socket, void *arg)
{
	const struct look *look = arg;

	if (!geteuid())
		become(look->user);
	require(try_to_look(look->pid) == look->expected);
	require(look->expected != -EACCES || strstr(shunt_last_error(), "only its owner"));
}

static void only_its_owner_may_look(void **state)
{
	struct child owned;

	if (geteuid()) {
		print_message("only root can be two users\n");
		skip();
	}
	owned = child_start(own_a_worker, "dumpable");
	assert_true(meet(owned.socket));
	run_in_child(look_as, &(struct look){ OWNER, owned.pid, 0 });
	run_in_child(look_as, &(struct look){ STRANGER, owned.pid, -EACCES });
	child_kill(&owned);
}

static void a_process_may_hide_from_its_owner(void **state)
{
	struct child hidden = child_start(own_a_worker, NULL);

	assert_true(meet(hidden.socket));
	run_in_child(look_as, &(struct look){ OWNER, hidden.pid, -EACCES });
	child_kill(&hidden);
}

static void a_zombie_is_not_taken_for_another_users(void **state)
{
	struct child dead = child_start(own_a_worker, "dumpable");
	siginfo_t ending;

	assert_true(meet(dead.socket));
	assert_ok(kill(dead.pid, SIGKILL));
	assert_ok(waitid(P_PID, dead.pid, &ending, WEXITED | WNOWAIT));
	run_in_child(look_as, &(struct look){ OWNER, dead.pid, -ESRCH });
	child_finish(&dead);
}

/* Opens the first segment of this process's first arena anew, as another process would. */
static int open_arena(int flags)
{
	for (int fd = 0; fd < 1024; fd++) {
		char path[64], target[64] = "";

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, ARENA_NAME))
			return open(path, flags | O_CLOEXEC);
	}
	return -1;
}

static void looking_cannot_change_anything(void **state)
{
	int fd = open_arena(O_RDWR);
	struct stat file;

	assert_ok(fstat(fd, &file));
	/* No folder holds it, so nothing can stay behind. */
	assert_int_equal(file.st_nlink, 0);
	assert_result(pwrite(fd, "x", 1, 0), -1);
	assert_result(ftruncate(fd, 0), -1);
	assert_ptr_equal(mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
	close(fd);
}

struct inheritance {
	struct pair *pair;
	struct shunt_request *done;
};

static void use_inherited(int socket, void *arg)
{
	struct inheritance *inherited = arg;

	require(try_to_look(getpid()) == -ENODATA);
	require(shunt_test(&inherited->done, NULL) == -ECHILD);
	/* As a stray store would. */
	memset(inherited->done, 0xff, 64);
	require(meet(socket) && meet(socket));
	require(shunt_peer_status(inherited->pair->b.peer) == -ECHILD);
	require(shunt_progress(inherited->pair->b.worker) == -ECHILD);
}

static void a_child_shares_nothing_with_its_parent(void **state)
{
	struct pair *pair = *state;
	struct inheritance inherited = { pair, start_recv(&pair->b, buffer, 8, 1) };
	struct shunt_status status;
	struct child child;

	assert_null(start_send(&pair->a, buffer, 8, 1));
	pair_settle(pair);
	child = child_start(use_inherited, &inherited);
	assert_true(meet(child.socket));
	assert_ok(shunt_test(&inherited.done, &status));
	assert_int_equal(status.tag, 1);
	pair_close(pair);
	assert_true(meet(child.socket));
	assert_ok(child_finish(&child));
	assert_result(try_to_look(getpid()), -ENODATA);
}

static void outgrow_the_file_size_limit(int socket, void *arg)
{
	struct rlimit usual;
	struct pair pair;

	pair_open(&pair, NULL);
	require(!getrlimit(RLIMIT_FSIZE, &usual));
	require(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 0, usual.rlim_max }));
	for (int i = 0; i < 5000; i++)
		start_recv(&pair.b, buffer, 8, 1);
	look_at(getpid());
	require(seen_worker(1).flags & SHUNT_STAT_INCOMPLETE);
	require(!(seen_worker(0).flags & SHUNT_STAT_INCOMPLETE));
	/* A build for coverage writes files from here on. */
	require(!setrlimit(RLIMIT_FSIZE, &usual));
	pair_close(&pair);
}

static void a_worker_does_without_shared_memory(void **state)
{
	run_in_child(outgrow_the_file_size_limit, NULL);
}

static int look_at_forgery(const void *bytes, size_t length)
{
	int fd = memfd_create(ARENA_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING), result;

	assert_result(write(fd, bytes, length), length);
	assert_ok(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
	result = try_to_look(getpid());
	close(fd);
	return result;
}

/* A reader meets objects that are half written. Bytes are 0 or 1, or UBSan would object to bools.
 */
static void a_damaged_arena_does_not_crash_the_reader(void **state)
{
	static uint64_t sound[128 * TEST_KIB / 8], damaged[128 * TEST_KIB / 8];
	struct pair *pair = *state;
	int fd = open_arena(O_RDONLY);
	uint64_t seed = 1, words = sizeof(sound) / 8;

	for (int i = 0; i < 100; i++) {
		start_recv(&pair->a, buffer, 8, 1);
		start_send(&pair->a, sound, sizeof(sound), 2);
	}
	assert_result(read(fd, sound, sizeof(sound)), sizeof(sound));
	close(fd);
	pair_close(pair);

	assert_ok(look_at_forgery(sound, sizeof(sound)));
	for (size_t i = 0; i < test_count(300, 20000); i++) {
		int result;

		memcpy(damaged, sound, sizeof(sound));
		for (size_t j = 0; j < 1 + i * 7 % 2000; j++)
			damaged[2 + test_random(&seed) % (words - 2)] =
				test_random(&seed) & (j % 2 ? 0x0101010101010101 : 1);
		result = look_at_forgery(damaged, i % 5 ? sizeof(damaged) : 8 * (i % words));
		assert_true(!result || result == -ENODATA);
	}
	memcpy(damaged, sound, sizeof(sound));
	damaged[offsetof(struct arena_header, layout) / 8]++;
	assert_result(look_at_forgery(damaged, sizeof(damaged)), -EPROTO);
	assert_error_names("another version");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_its_owner_may_look),
		cmocka_unit_test(a_process_may_hide_from_its_owner),
		cmocka_unit_test(a_zombie_is_not_taken_for_another_users),
		pair_test(looking_cannot_change_anything),
		pair_test(a_child_shares_nothing_with_its_parent),
		cmocka_unit_test(a_worker_does_without_shared_memory),
		pair_test(a_damaged_arena_does_not_crash_the_reader),
	};

	return run_selected_tests(tests, argc, argv);
}
