// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* How much of the kernel's memory and time an ordinary user can take, and that it pays for it. */
#include <sched.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest/raw/loop.h"
#include "util/compiler.h"

#define CGROUPS "/sys/fs/cgroup"
#define CGROUP CGROUPS "/greedy"
#define QUEUE_BYTES (4 * TEST_MIB)
#define SMALL_OBJECTS 2000
#define FILES 4

static void run_to_the_end(void (*body)(int socket, void *arg), void *arg)
{
	struct child child = child_start(body, arg);

	assert_int_equal(child_finish(&child), 0);
}

static int open_loop(void)
{
	struct shunt_broker *broker;

	return broker_ops.open(SHUNT_LOOP_DRIVER, "loop0", NULL, NULL, &broker);
}

static void hold_files(int socket, void *arg)
{
	become_ordinary_user();
	/* Its mappings keep this one open. */
	broker_ops.close(end_open().broker);
	for (int i = 1; i < FILES; i++)
		require(broker_dial(SHUNT_BROKER_ABI) >= 0);
	require(meet(socket) && meet(socket));
}

static void open_one_more(int socket, void *expected)
{
	become_ordinary_user();
	require(open_loop() == *(int *)expected);
	require(!*(int *)expected || strstr(shunt_last_error(), "max_files"));
}

static void test_open_files_count_across_processes_even_without_a_context(void **state)
{
	long long usual = quota_set("max_files", FILES);
	struct child holder = child_start(hold_files, NULL);
	struct end roots;

	assert_true(meet(holder.socket));
	run_to_the_end(open_one_more, &(int){ -EDQUOT });
	roots = end_open();
	end_close(&roots);
	assert_true(meet(holder.socket));
	assert_int_equal(child_finish(&holder), 0);
	run_to_the_end(open_one_more, &(int){ 0 });
	quota_set("max_files", usual);
}

static void open_under_two_ids(int socket, void *is_ordinary)
{
	if (is_ordinary)
		become_ordinary_user();
	require(!unshare(CLONE_NEWUSER) && meet(socket) && meet(socket));
	require(!setresuid(0, 0, 0) && !open_loop());
	require(!setresuid(1, 1, 1) && open_loop() == (is_ordinary ? -EDQUOT : 0));
}

/* As newuidmap does for a user who has subordinate ids. */
static void run_with_more_ids(void *is_ordinary)
{
	struct child child = child_start(open_under_two_ids, is_ordinary);
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/uid_map", child.pid);
	assert_true(meet(child.socket) && file_write(path, "0 100000 2") && meet(child.socket));
	assert_int_equal(child_finish(&child), 0);
}

static void test_a_users_namespace_shares_its_quota_but_roots_does_not(void **state)
{
	long long usual = quota_set("max_contexts", 1);

	run_with_more_ids(&usual);
	run_with_more_ids(NULL);
	quota_set("max_contexts", usual);
}

static bool add_qp(struct end *end)
{
	struct shunt_loop_qp_in in = { .slot = SLOT };
	int error = broker_ops.create(end->broker, &end->parents, BLOB(in), BLOB(end->layout),
				      &end->qp);

	require(!error || error == -EDQUOT);
	return !error;
}

/* Each QP holds the ring of a peer that has gone, and never asks to map it. */
static void keep_dead_peers_rings(struct end *end)
{
	struct end peer = *end;

	while (add_qp(end) && add_qp(&peer)) {
		require(!end_name(end, peer.layout.address) &&
			!end_name(&peer, end->layout.address));
		require(!broker_ops.destroy(peer.broker, peer.qp));
	}
}

/* A revoked ring turns into a private copy as it is touched. */
static void keep_revoked_rings(struct end *end)
{
	while (add_qp(end)) {
		void *ring = end_map(end, end->layout.send_ring);

		require(!broker_ops.destroy(end->broker, end->qp));
		memset(ring, 1, end->layout.send_ring.length);
	}
}

static void keep_empty_regions(struct end *end)
{
	for (int i = 0; i < SMALL_OBJECTS; i++)
		registered(end, NULL, 0, ALL_RIGHTS);
}

static void pass_huge_blobs(struct end *end)
{
	struct shunt_broker_blob blob = { end, UINT32_MAX, 1 };

	require(broker_ops.ci_data_in(end->broker, SHUNT_CONTEXT_HANDLE, &blob) == -E2BIG);
	require(strstr(shunt_last_error(), "limit of 4096"));
	require(add_qp(end));
}

static void hoard(int socket, void *how)
{
	struct end end;

	require(file_write(CGROUP "/cgroup.procs", "0"));
	become_ordinary_user();
	end = end_open();
	(*(void (**)(struct end *))how)(&end);
	require(meet(socket) && meet(socket));
}

/* What the hoarder's memory cgroup is charged for the kernel's memory. */
static long long bytes_taken_by(void (*how)(struct end *end))
{
	struct child child;
	long long bytes;

	assert_true(!mount("none", CGROUPS, "cgroup2", 0, NULL) || errno == EBUSY);
	assert_true(file_write(CGROUPS "/cgroup.subtree_control", "+memory"));
	assert_ok(mkdir(CGROUP, 0755));
	assert_true(file_write(CGROUP "/memory.max", "64M"));
	child = child_start(hoard, &how);
	assert_true(meet(child.socket));
	bytes = file_number(CGROUP "/memory.stat", "kernel ");
	assert_true(meet(child.socket));
	assert_int_equal(child_finish(&child), 0);
	assert_true(eventually(!rmdir(CGROUP)));
	return bytes;
}

static void test_queues_stay_within_the_quota_and_count_in_the_cgroup(void **state)
{
	long long usual = quota_set("max_queue_bytes", QUEUE_BYTES);
	long long unmapped = bytes_taken_by(keep_dead_peers_rings);
	long long revoked = bytes_taken_by(keep_revoked_rings);

	quota_set("max_queue_bytes", usual);
	assert_in_range(unmapped, QUEUE_BYTES * 3 / 4, QUEUE_BYTES * 5 / 4);
	assert_in_range(revoked, QUEUE_BYTES * 3 / 4, QUEUE_BYTES * 5 / 4);
}

static void test_an_object_is_small_and_counts_in_the_cgroup(void **state)
{
	assert_in_range(bytes_taken_by(keep_empty_regions), SMALL_OBJECTS * 200,
			SMALL_OBJECTS * 2 * TEST_KIB);
}

static void test_a_huge_blob_is_refused_before_it_takes_memory(void **state)
{
	assert_in_range(bytes_taken_by(pass_huge_blobs), 0, 2 * TEST_MIB);
}

static void leave_with_a_cq(int socket, void *event_fd)
{
	struct shunt_broker_object cq = { .kind = SHUNT_OBJECT_CQ, .event_fd = *(int *)event_fd };
	struct end end;
	uint32_t handle;

	become_ordinary_user();
	end = link_over(socket);
	require(!broker_ops.create(end.broker, &cq, NULL, NULL, &handle));
}

/* A signal costs as much as its eventfd has watchers, and a kernel thread might be paying. */
static void test_an_owners_exit_signals_none_of_its_cqs(void **state)
{
	int event_fd = eventfd(0, EFD_NONBLOCK);
	struct child child = child_start(leave_with_a_cq, &event_fd);
	struct end end = link_over(child.socket);

	assert_int_equal(child_finish(&child), 0);
	assert_true(eventually(READ_ONCE(end.queue->state) & SHUNT_LOOP_QP_ABANDONED));
	assert_false(is_readable(event_fd, 0));
	end_close(&end);
	close(event_fd);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_open_files_count_across_processes_even_without_a_context),
		cmocka_unit_test(test_a_users_namespace_shares_its_quota_but_roots_does_not),
		cmocka_unit_test(test_queues_stay_within_the_quota_and_count_in_the_cgroup),
		cmocka_unit_test(test_an_object_is_small_and_counts_in_the_cgroup),
		cmocka_unit_test(test_a_huge_blob_is_refused_before_it_takes_memory),
		cmocka_unit_test(test_an_owners_exit_signals_none_of_its_cqs),
	};

	return run_guest_tests(tests, argc, argv);
}
