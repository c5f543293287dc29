// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Containers and sandboxes: no /dev/shm, and system calls that are taken away. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/fixture.h"

#define NO_NAMESPACES 77
#define PART_BYTES (100 * TEST_KIB)

enum dev_shm {
	SHM_64_MIB,
	SHM_1_MIB,
	SHM_READ_ONLY,
	SHM_ABSENT,
	SHM_FILLED_MID_RUN,
	SHM_KINDS
};

static enum dev_shm dev_shm;

static void fill_dev_shm(void)
{
	static char block[64 * TEST_KIB];
	int fd = open("/dev/shm/filler", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	require(fd >= 0);
	while (write(fd, block, sizeof(block)) > 0)
		;
	require(errno == ENOSPC);
	close(fd);
}

static void all_to_all(struct rank *rank)
{
	struct shunt_request *requests[2 * 16];
	struct end *end = &rank->end;

	for (int shared = 0; shared < 2; shared++) {
		char *out = buffer_new(end, PART_BYTES, shared);
		char *in = buffer_new(end, rank->size * PART_BYTES, shared);

		pattern_fill(out, PART_BYTES, rank->number);
		for (int i = 0; i < rank->size; i++) {
			end->peer = rank->peers[i];
			requests[2 * i] = start_recv(end, in + i * PART_BYTES, PART_BYTES, shared);
			requests[2 * i + 1] = start_send(end, out, PART_BYTES, shared);
		}
		if (dev_shm == SHM_FILLED_MID_RUN && !rank->number && !shared)
			fill_dev_shm();
		for (int i = 0; i < rank->size; i++) {
			require(!finish(requests[2 * i]) && !finish(requests[2 * i + 1]));
			require(pattern_matches(in + i * PART_BYTES, PART_BYTES, i));
		}
		buffer_free(end, out, shared);
		buffer_free(end, in, shared);
	}
}

static void run_job_with_dev_shm(int socket, void *arg)
{
	const char *options = dev_shm == SHM_64_MIB ? "size=64m" : "size=1m";
	/* The broker's node must stay in reach, so there /dev/shm is merely closed to us. */
	const char *point =
		dev_shm == SHM_ABSENT && access("/dev/shunt", F_OK) ? "/dev" : "/dev/shm";
	bool read_only = dev_shm == SHM_READ_ONLY || dev_shm == SHM_ABSENT;

	if (!enter_own_mounts() ||
	    mount("tmpfs", point, "tmpfs", read_only ? MS_RDONLY : 0, options))
		_exit(NO_NAMESPACES);
	run_ranks((int)test_briefly(test_in_guest() ? 4 : 16, 2), all_to_all);
}

static void sixteen_ranks_need_no_dev_shm(void **state)
{
	for (dev_shm = 0; dev_shm < SHM_KINDS; dev_shm++) {
		struct child job = child_start(run_job_with_dev_shm, NULL);
		int status = child_finish(&job);

		if (status == NO_NAMESPACES) {
			print_message("this user may not make a mount namespace\n");
			skip();
		}
		assert_ok(status);
	}
}

static bool by_seccomp;

/* The sender holds back until the receiver has tried to read by itself. */
static void transfer_from_lazy_sender(struct rank *rank, size_t length, uint64_t tag)
{
	struct end *end = &rank->end;
	char *buffer = buffer_new(end, length, false);
	struct shunt_request *request;

	if (rank->number) {
		recv_pattern(end, length, tag);
	} else {
		pattern_fill(buffer, length, tag);
		request = start_send(end, buffer, length, tag);
		test_sleep_us(test_in_guest() ? 1000000 : 200000);
		require(!finish(request));
	}
	free(buffer);
}

static void sync_with_peer(struct end *end)
{
	send_pattern(end, 1, 0);
	recv_pattern(end, 1, 0);
}

static void lose_the_right_to_read(struct rank *rank)
{
	struct end *end = &rank->end;
	int refusals = rank->number && device_has_cap(SHUNT_CAP_PLAIN_READ);

	count_warnings();
	end->peer = rank->peers[!rank->number];
	transfer_from_lazy_sender(rank, LONG_BYTES, 1);
	if (by_seccomp)
		forbid_system_call(SYS_process_vm_readv);
	else
		require(!prctl(PR_SET_DUMPABLE, 0));
	for (uint64_t tag = 2; tag < 4; tag++) {
		sync_with_peer(end);
		transfer_from_lazy_sender(rank, test_size(64 * TEST_MIB, 64 * TEST_MIB), tag);
	}
	require(end_stats(end).copy_refusals == (uint64_t)refusals);
	require(warnings_counted() == refusals);
}

static void run_siblings_as_a_user(int socket, void *arg)
{
	/* Keeps the plug-ins loaded, in case that user cannot reach this folder. */
	struct shunt_device_list *list;

	require(!shunt_device_list_create(NULL, &list));
	become_ordinary_user();
	run_ranks(2, lose_the_right_to_read);
}

static void losing_the_right_to_read_a_peer_costs_one_notice(void **state)
{
	by_seccomp = true;
	run_ranks(2, lose_the_right_to_read);
	by_seccomp = false;
	run_in_child(run_siblings_as_a_user, NULL);
}

static void stream_and_sleep(struct rank *rank)
{
	struct end *end = &rank->end;

	end->peer = rank->peers[!rank->number];
	for (int round = 0; round < 4; round++) {
		if (round == 1)
			forbid_system_call(SYS_membarrier);
		for (size_t i = 0; i < test_briefly(3000, 100); i++)
			(rank->number ? recv_pattern : send_pattern)(end, 8, i);
		if (!rank->number)
			test_sleep_us(5000);
		sync_with_peer(end);
	}
}

static void losing_membarrier_loses_no_wake_up(void **state)
{
	run_ranks(2, stream_and_sleep);
}

static void set_up_under_a_file_size_limit(int socket, void *arg)
{
	struct rlimit limit = { TEST_MIB, TEST_MIB };
	struct end end;
	void *buffer;

	require(!setrlimit(RLIMIT_FSIZE, &limit));
	end_open(&end, NULL);
	require(shunt_alloc(end.context, 2 * TEST_MIB, NULL, &buffer) == -EFBIG);
	require(strstr(shunt_last_error(), "2097152 bytes"));
	end_close(&end);
}

static void shared_memory_that_cannot_be_had_is_an_error_with_its_size(void **state)
{
	run_in_child(set_up_under_a_file_size_limit, NULL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sixteen_ranks_need_no_dev_shm),
		cmocka_unit_test(losing_the_right_to_read_a_peer_costs_one_notice),
		cmocka_unit_test(losing_membarrier_loses_no_wake_up),
		cmocka_unit_test(shared_memory_that_cannot_be_had_is_an_error_with_its_size),
	};

	return run_selected_tests(tests, argc, argv);
}
