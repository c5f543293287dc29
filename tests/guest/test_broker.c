// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The broker's contract, through its client and a mock driver. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/client.h"
#include "guest/driver/mock_abi.h"
#include "guest/guest.h"
#include "util/fork.h"

#define MOCK_FILE "mock/shunt_mock.ko"
#define MAP_BYTES (2 * PAGE)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define BLOB(variable) SHUNT_BROKER_BLOB(variable, MOCK_REVISION)

static const struct shunt_broker_ops *const ops = &broker_ops;
static struct shunt_broker *broker;

static int open_mock(struct shunt_broker **opened)
{
	return ops->open(MOCK_DRIVER, "mock0", NULL, NULL, opened);
}

static int set_up(void **state)
{
	return module_load(MOCK_FILE) ? open_mock(&broker) : -1;
}

static int tear_down(void **state)
{
	ops->close(broker);
	return 0;
}

static int try_create(struct shunt_broker_object object, struct mock_blob *blob, uint32_t *handle)
{
	return ops->create(broker, &object, blob ? BLOB(*blob) : NULL, blob ? BLOB(*blob) : NULL,
			   handle);
}

static uint32_t create(struct shunt_broker_object object, struct mock_blob *blob)
{
	uint32_t handle = 0;

	assert_ok(try_create(object, blob, &handle));
	return handle;
}

static const struct shunt_broker_object a_pd = { .kind = SHUNT_OBJECT_PD };

static struct shunt_broker_object a_cq(int event_fd)
{
	return (struct shunt_broker_object){ .kind = SHUNT_OBJECT_CQ, .event_fd = event_fd };
}

struct mapped {
	uint32_t handle;
	uint64_t offset;
	uint8_t *bytes;
};

static struct mapped create_mapped(uint32_t flags)
{
	struct mock_blob blob = { .flags = MOCK_MAP | flags };
	struct mapped mapped = { .handle = create(a_pd, &blob) };

	mapped.offset = blob.offset;
	assert_ok(ops->map(broker, blob.offset, MAP_BYTES,
			   flags & MOCK_READ_ONLY ? PROT_READ : READ_WRITE,
			   (void **)&mapped.bytes));
	assert_true(bytes_all_equal(mapped.bytes, MAP_BYTES, MOCK_PAGE_BYTE));
	return mapped;
}

static void run_in_child(void (*body)(int socket, void *arg), void *arg)
{
	struct child child = child_start(body, arg);

	assert_int_equal(child_finish(&child), 0);
}

static void test_version_mismatch_names_both(void **state)
{
	struct shunt_abi_hca hca = { 0 };
	char words[128];
	int fd;

	for (int abi = SHUNT_BROKER_ABI - 1; abi <= SHUNT_BROKER_ABI + 1; abi += 2) {
		assert_result(broker_dial(abi), -EPROTO);
		snprintf(words, sizeof(words), "ABI %d, but the kernel module speaks %d to %d", abi,
			 SHUNT_BROKER_ABI, SHUNT_BROKER_ABI);
		assert_error_names(words);
		assert_error_names(abi < SHUNT_BROKER_ABI ? "update the library" :
							    "update the module");
	}
	fd = open("/dev/shunt", O_RDWR);
	assert_true(ioctl(fd, SHUNT_IOC_NEXT_HCA, &hca) && errno == EPROTO);
	close(fd);
}

static void test_older_driver_is_named_and_leaks_nothing(void **state)
{
	struct mock_blob blob;
	uint32_t handle;

	assert_result(ops->create(broker, &a_pd, NULL, SHUNT_BROKER_BLOB(blob, 4), &handle),
		      -EPROTO);
	assert_error_names("the driver has revision 3, but the plug-in needs 4");
	assert_ok(ops->destroy(broker, SHUNT_CONTEXT_HANDLE));
}

static void test_input_blobs_grow_at_the_end(void **state)
{
	static union {
		struct mock_blob known;
		uint8_t bytes[SHUNT_BLOB_MAX + 1];
	} in = { .known.word = 42 };
	struct shunt_broker_blob blob = { &in, SHUNT_BLOB_MAX, MOCK_REVISION + 1 };
	struct mock_blob out;

	assert_ok(ops->ci_data_in(broker, 0, &blob));
	assert_ok(ops->ci_data_out(broker, 0, BLOB(out)));
	assert_int_equal(out.word, 42);

	in.bytes[SHUNT_BLOB_MAX - 1] = 1;
	assert_result(ops->ci_data_in(broker, 0, &blob), -E2BIG);
	assert_error_names("revision 4 sets fields past byte 24");
	blob.length = SHUNT_BLOB_MAX + 1;
	assert_result(ops->ci_data_in(broker, 0, &blob), -E2BIG);
	assert_error_names("4097 bytes exceeds the limit of 4096");
	blob.length = MOCK_BLOB_MIN - 1;
	assert_result(ops->ci_data_in(broker, 0, &blob), -EINVAL);
	assert_error_names("has 7 bytes, but needs 8");

	blob.length = MOCK_BLOB_MIN;
	assert_ok(ops->ci_data_in(broker, 0, &blob));
	assert_ok(ops->ci_data_out(broker, 0, BLOB(out)));
	assert_int_equal(out.word, 0);
	blob.data = NULL;
	assert_result(ops->ci_data_in(broker, 0, &blob), -EFAULT);
}

static void test_output_blobs_fit_their_room(void **state)
{
	uint8_t room[64];
	struct shunt_broker_blob blob = { room, 4, 1 };
	uint32_t handle;

	memset(room, 0xff, sizeof(room));
	assert_ok(ops->ci_data_out(broker, 0, &blob));
	assert_int_equal(blob.length, sizeof(struct mock_blob));
	assert_int_equal(blob.revision, MOCK_REVISION);
	assert_true(bytes_all_equal(room, 4, 0) && bytes_all_equal(room + 4, 60, 0xff));
	assert_ok(ops->ci_data_out(broker, 0, BLOB(room)));
	assert_true(bytes_all_equal(room, sizeof(room), 0));

	/* An object whose handle could not be told is gone again. */
	blob.data = NULL;
	assert_result(ops->create(broker, &a_pd, NULL, &blob, &handle), -EFAULT);
	assert_ok(ops->destroy(broker, SHUNT_CONTEXT_HANDLE));
}

static struct shunt_broker_object create_parents(void)
{
	struct shunt_broker_object object = { .kind = SHUNT_OBJECT_SRQ, .event_fd = -1 };

	object.pd = create(a_pd, NULL);
	object.send_cq = create(a_cq(-1), NULL);
	object.recv_cq = create(a_cq(-1), NULL);
	object.srq = create(object, NULL);
	object.kind = SHUNT_OBJECT_QP;
	return object;
}

static void test_dependencies_hold_objects(void **state)
{
	struct shunt_broker_object good = create_parents(), bad = good;
	uint32_t parents[] = { good.srq, good.send_cq, good.recv_cq, good.pd, 0 };
	uint32_t qp = create(good, NULL), handle;

	bad.recv_cq = good.pd;
	assert_result(try_create(bad, NULL, &handle), -ENOENT);
	assert_error_names("is not a CQ");
	bad.kind = SHUNT_OBJECT_KINDS;
	assert_result(try_create(bad, NULL, &handle), -EINVAL);
	bad.kind = SHUNT_OBJECT_CONTEXT;
	assert_result(try_create(bad, NULL, &handle), -EEXIST);
	assert_result(try_create(a_cq(STDOUT_FILENO), NULL, &handle), -EINVAL);
	assert_error_names("not an eventfd");
	assert_result(try_create(good, &(struct mock_blob){ MOCK_MAP, EIO, 0, 0 }, &handle), -EIO);
	assert_error_names("mock0: told to fail");

	for (size_t i = 0; i < ARRAY_SIZE(parents); i++)
		assert_result(ops->destroy(broker, parents[i]), -EBUSY);
	assert_ok(ops->destroy(broker, qp));
	assert_result(ops->destroy(broker, qp), -ENOENT);
	assert_result(ops->doorbell(broker, qp, MOCK_CQ_EVENT), -ENOENT);
	for (size_t i = 0; i < ARRAY_SIZE(parents); i++)
		assert_ok(ops->destroy(broker, parents[i]));
}

static void test_each_quota_refuses_and_recovers(void **state)
{
	static const struct {
		const char *name;
		uint32_t kind;
		int limit;
	} quotas[] = {
		{ "max_pds", SHUNT_OBJECT_PD, 2 },
		{ "max_cqs", SHUNT_OBJECT_CQ, 3 },
		{ "max_mrs", SHUNT_OBJECT_MR, 1 },
		{ "max_srqs", SHUNT_OBJECT_SRQ, 2 },
		{ "max_qps", SHUNT_OBJECT_QP, 1 },
		{ "max_queue_bytes", SHUNT_OBJECT_PD, MAP_BYTES },
	};
	struct shunt_broker_object object = create_parents();
	struct mock_blob blob = { .flags = MOCK_MAP };
	uint32_t last, handle;
	char words[128];

	for (size_t i = 0; i < ARRAY_SIZE(quotas); i++) {
		long long usual = quota_set(quotas[i].name, quotas[i].limit);

		object.kind = quotas[i].kind;
		last = create(object, &blob);
		assert_result(try_create(object, &blob, &handle), -EDQUOT);
		snprintf(words, sizeof(words), "%s is %d, %d in use", quotas[i].name,
			 quotas[i].limit, quotas[i].limit);
		assert_error_names(words);
		assert_ok(ops->destroy(broker, last));
		assert_ok(ops->destroy(broker, create(object, &blob)));
		quota_set(quotas[i].name, usual);
	}
}

static void test_a_mapping_is_charged_until_it_is_unmapped(void **state)
{
	long long usual = quota_set("max_queue_bytes", MAP_BYTES);
	struct mapped mapped = create_mapped(MOCK_KEEP_CONTENTS);
	struct mock_blob blob = { .flags = MOCK_MAP };
	uint32_t handle;

	assert_ok(ops->destroy(broker, mapped.handle));
	assert_result(try_create(a_pd, &blob, &handle), -EDQUOT);
	ops->close(broker);
	assert_ok(open_mock(&broker));
	assert_ok(munmap(mapped.bytes, PAGE));
	assert_result(try_create(a_pd, &blob, &handle), -EDQUOT);
	assert_error_names("max_queue_bytes is 8192, 8192 in use");
	assert_ok(munmap(mapped.bytes + PAGE, PAGE));
	assert_ok(try_create(a_pd, &blob, &handle));
	quota_set("max_queue_bytes", usual);
}

static void open_as_two_users(int socket, void *arg)
{
	struct shunt_broker *second;

	require(open_mock(&second) == -EDQUOT);
	become_ordinary_user();
	require(!open_mock(&second));
}

static void test_quotas_are_per_user_across_processes(void **state)
{
	long long usual = quota_set("max_contexts", 1);

	run_in_child(open_as_two_users, NULL);
	quota_set("max_contexts", usual);
}

static void try_anothers_numbers(int socket, void *arg)
{
	const struct mapped *theirs = arg;
	struct shunt_broker_object mr = { .kind = SHUNT_OBJECT_MR, .pd = theirs->handle };
	struct mock_blob blob = { 0 };
	uint32_t handle;
	void *bytes;

	become_ordinary_user();
	require(!open_mock(&broker));
	require(ops->map(broker, theirs->offset, MAP_BYTES, PROT_READ, &bytes) == -ENXIO);
	require(ops->ci_data_out(broker, theirs->handle, BLOB(blob)) == -ENOENT);
	require(ops->ci_data_in(broker, theirs->handle, BLOB(blob)) == -ENOENT);
	require(ops->doorbell(broker, theirs->handle, MOCK_OBJECT_EVENT) == -ENOENT);
	require(ops->destroy(broker, theirs->handle) == -ENOENT);
	require(try_create(mr, NULL, &handle) == -ENOENT);

	/* Once the same numbers exist here, they name our own things. */
	blob.flags = MOCK_MAP;
	require(!try_create(a_pd, &blob, &handle));
	require(handle == theirs->handle && blob.offset == theirs->offset);
	require(!ops->map(broker, blob.offset, MAP_BYTES, READ_WRITE, &bytes));
	require(bytes_all_equal(bytes, MAP_BYTES, MOCK_PAGE_BYTE));
	memset(bytes, 2, MAP_BYTES);
	require(!ops->destroy(broker, handle));
}

static void test_another_users_handles_and_offsets_are_useless(void **state)
{
	struct mapped mine = create_mapped(0);

	memset(mine.bytes, 1, MAP_BYTES);
	run_in_child(try_anothers_numbers, &mine);
	assert_true(bytes_all_equal(mine.bytes, MAP_BYTES, 1));
	assert_ok(ops->destroy(broker, mine.handle));
	ops->unmap(broker, mine.bytes, MAP_BYTES);
}

struct inheritance {
	struct mapped mapped;
	int fd;
};

static void try_inheritance(int socket, void *arg)
{
	const struct inheritance *parents = arg;
	struct shunt_abi_call call = { .handle = parents->mapped.handle };

	require(msync(parents->mapped.bytes, MAP_BYTES, MS_ASYNC) && errno == ENOMEM);
	require(ops->destroy(broker, call.handle) == -ECHILD);
	require(ioctl(parents->fd, SHUNT_IOC_DESTROY, &call) && errno == EPERM);
	require(mmap(NULL, MAP_BYTES, PROT_READ, MAP_SHARED, parents->fd, parents->mapped.offset) ==
		MAP_FAILED);
	require(errno == EPERM);
	ops->close(broker);
}

static void test_a_copied_descriptor_serves_nobody_else(void **state)
{
	struct inheritance ours = { create_mapped(0), dup(ops->event_fd(broker)) };

	run_in_child(try_inheritance, &ours);
	assert_true(bytes_all_equal(ours.mapped.bytes, MAP_BYTES, MOCK_PAGE_BYTE));
	assert_ok(ops->destroy(broker, ours.mapped.handle));
	ops->unmap(broker, ours.mapped.bytes, MAP_BYTES);
	close(ours.fd);
}

static void test_mmap_is_exact(void **state)
{
	struct mapped mapped = create_mapped(MOCK_READ_ONLY);
	uint64_t offset = mapped.offset;
	void *bytes;

	assert_result(ops->map(broker, offset, PAGE, PROT_READ, &bytes), -EINVAL);
	assert_result(ops->map(broker, offset, MAP_BYTES + PAGE, PROT_READ, &bytes), -EINVAL);
	assert_result(ops->map(broker, offset + PAGE, MAP_BYTES, PROT_READ, &bytes), -EINVAL);
	assert_result(ops->map(broker, 0, MAP_BYTES, PROT_READ, &bytes), -ENXIO);
	assert_result(ops->map(broker, offset, MAP_BYTES, READ_WRITE, &bytes), -EACCES);
	assert_ptr_equal(
		mmap(NULL, MAP_BYTES, PROT_READ, MAP_PRIVATE, ops->event_fd(broker), offset),
		MAP_FAILED);
	assert_true(mprotect(mapped.bytes, MAP_BYTES, READ_WRITE) && errno == EACCES);
	assert_ptr_equal(mremap(mapped.bytes, MAP_BYTES, 2 * MAP_BYTES, MREMAP_MAYMOVE),
			 MAP_FAILED);
	ops->unmap(broker, mapped.bytes, MAP_BYTES);
}

static void test_destroying_revokes_split_and_moved_mappings(void **state)
{
	struct mapped mapped = create_mapped(0);
	uint8_t *moved = mremap(mapped.bytes + PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
				pages_filled(PAGE, 1));
	void *again;

	assert_ptr_not_equal(moved, MAP_FAILED);
	assert_ok(madvise(moved, PAGE, MADV_DONTNEED));
	assert_true(bytes_all_equal(moved, PAGE, MOCK_PAGE_BYTE));
	assert_ok(ops->destroy(broker, mapped.handle));

	memset(mapped.bytes, 3, PAGE / 2);
	assert_true(bytes_all_equal(mapped.bytes + PAGE / 2, PAGE / 2, 0));
	assert_true(bytes_all_equal(moved, PAGE, 0));
	assert_result(ops->map(broker, mapped.offset, MAP_BYTES, PROT_READ, &again), -ENXIO);
	munmap(mapped.bytes, PAGE);
	munmap(moved, PAGE);
}

static void test_a_mapping_outlives_close(void **state)
{
	struct mapped mapped = create_mapped(0);

	ops->close(broker);
	assert_true(bytes_all_equal(mapped.bytes, MAP_BYTES, MOCK_PAGE_BYTE));
	munmap(mapped.bytes, MAP_BYTES);
	assert_ok(open_mock(&broker));
}

static bool was_signalled(int event_fd)
{
	eventfd_t count;

	return !eventfd_read(event_fd, &count);
}

static void expect_event(struct shunt_broker *from, uint32_t type, uint32_t handle, uint32_t detail)
{
	struct shunt_abi_event event;

	assert_true(is_readable(ops->event_fd(from), 0));
	assert_ok(ops->next_event(from, &event));
	assert_int_equal(event.type, type);
	assert_int_equal(event.handle, handle);
	assert_int_equal(event.detail, detail);
}

static void test_events_reach_their_descriptors(void **state)
{
	int first = eventfd(0, EFD_NONBLOCK), second = eventfd(0, EFD_NONBLOCK);
	uint32_t cq = create(a_cq(first), NULL);
	struct shunt_abi_event event;
	struct shunt_broker *other;

	create(a_cq(second), NULL);
	assert_ok(open_mock(&other));
	assert_ok(ops->doorbell(broker, cq, MOCK_CQ_EVENT));
	assert_true(was_signalled(first) && !was_signalled(second));
	assert_false(is_readable(ops->event_fd(broker), 0));

	assert_ok(ops->doorbell(broker, cq, MOCK_OBJECT_EVENT));
	assert_true(eventually(was_signalled(first)) && eventually(was_signalled(second)));
	expect_event(broker, SHUNT_ABI_EVENT_OBJECT_ERROR, cq, MOCK_EVENT_DETAIL);
	assert_result(ops->next_event(other, &event), -EAGAIN);

	for (int i = 0; i < 100; i++)
		assert_ok(ops->doorbell(broker, 0, MOCK_PORT_EVENT));
	for (int i = 0; i < 64; i++)
		expect_event(other, SHUNT_ABI_EVENT_PORT_DOWN, 0, MOCK_EVENT_DETAIL);
	expect_event(other, SHUNT_ABI_EVENT_OVERFLOW, 0, 0);
	assert_false(is_readable(ops->event_fd(other), 0));
	ops->close(other);
	close(first);
	close(second);
}

static void look_from_another_namespace(int socket, void *arg)
{
	struct shunt_abi_call call = { .kind = SHUNT_OBJECT_CONTEXT };
	struct shunt_abi_hca hca;

	require(!ops->find(MOCK_DRIVER, 0, &hca));
	call.hca = hca.id;
	require(!unshare(CLONE_NEWNET));
	require(ops->find(MOCK_DRIVER, 0, &hca) == -ENODEV);
	require(ioctl(broker_dial(SHUNT_BROKER_ABI), SHUNT_IOC_CREATE, &call) && errno == ENODEV);
	require(!ops->find("loop", 0, &hca));
}

static void test_hidden_and_unusable_devices_do_not_open(void **state)
{
	struct shunt_abi_hca hca;
	struct shunt_broker *other;

	run_in_child(look_from_another_namespace, NULL);
	assert_result(ops->find(MOCK_DRIVER, 1, &hca), -ENODEV);
	assert_error_names("mock1 is not used: " MOCK_UNUSABLE);
	assert_result(ops->open(MOCK_DRIVER, "mock1", NULL, NULL, &other), -EOPNOTSUPP);
	assert_error_names(MOCK_UNUSABLE);
}

static void test_removal_revokes_wakes_and_fails(void **state)
{
	struct mapped plain = create_mapped(0), kept = create_mapped(MOCK_KEEP_CONTENTS);
	uint32_t qp = create(create_parents(), NULL), handle;
	int event_fd = eventfd(0, EFD_NONBLOCK);

	create(a_cq(event_fd), NULL);
	assert_true(module_unload("shunt_mock"));

	assert_true(was_signalled(event_fd));
	expect_event(broker, SHUNT_ABI_EVENT_DEVICE_GONE, 0, 0);
	assert_true(bytes_all_equal(plain.bytes, MAP_BYTES, 0));
	assert_true(bytes_all_equal(kept.bytes, MAP_BYTES, MOCK_PAGE_BYTE));
	assert_result(ops->doorbell(broker, qp, MOCK_CQ_EVENT), -ENODEV);
	assert_result(try_create(a_pd, NULL, &handle), -ENODEV);
	assert_error_names("the device was removed");
	assert_ok(ops->destroy(broker, qp));
	ops->unmap(broker, plain.bytes, MAP_BYTES);
	ops->unmap(broker, kept.bytes, MAP_BYTES);
	close(event_fd);
}

static void churn_until_told(int socket, void *arg)
{
	bool has_told = false;

	while (!is_readable(socket, 0)) {
		struct mock_blob blob = { .flags = MOCK_MAP };
		uint32_t handle;
		void *bytes;

		if (open_mock(&broker))
			continue;
		if (!try_create(a_pd, &blob, &handle) &&
		    !ops->map(broker, blob.offset, MAP_BYTES, READ_WRITE, &bytes)) {
			for (int i = 0; i < 20; i++) {
				memset(bytes, i, MAP_BYTES);
				require(!madvise(bytes, MAP_BYTES, MADV_DONTNEED));
				ops->doorbell(broker, handle, MOCK_OBJECT_EVENT);
			}
			ops->unmap(broker, bytes, MAP_BYTES);
			has_told = has_told || tell(socket, "", 1);
		}
		ops->close(broker);
	}
}

static void test_removal_races_with_every_call(void **state)
{
	struct child child = child_start(churn_until_told, NULL);
	char token;

	assert_true(hear(child.socket, &token, 1));
	for (size_t round = 0; round < test_count(600, 10000); round++) {
		test_sleep_us(round % 10 * 1000);
		assert_true(module_unload("shunt_mock"));
		assert_true(module_load(MOCK_FILE));
	}
	assert_true(tell(child.socket, "", 1));
	assert_int_equal(child_finish(&child), 0);
}

static void open_closed_node(int socket, void *arg)
{
	become_ordinary_user();
	require(open_mock(&broker) == -EACCES);
	require(strstr(shunt_last_error(), "not permitted"));
}

static void test_a_closed_or_missing_node_is_explained(void **state)
{
	struct shunt_abi_hca hca;
	int error;

	assert_ok(chmod("/dev/shunt", 0600));
	run_in_child(open_closed_node, NULL);
	assert_ok(chmod("/dev/shunt", 0666));

	assert_ok(rename("/dev/shunt", "/dev/shunt-away"));
	error = ops->find(MOCK_DRIVER, 0, &hca);
	assert_ok(rename("/dev/shunt-away", "/dev/shunt"));
	assert_result(error, -ENOENT);
	assert_error_names("module is loaded, but");
}

#define broker_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		broker_test(test_version_mismatch_names_both),
		broker_test(test_older_driver_is_named_and_leaks_nothing),
		broker_test(test_input_blobs_grow_at_the_end),
		broker_test(test_output_blobs_fit_their_room),
		broker_test(test_dependencies_hold_objects),
		broker_test(test_each_quota_refuses_and_recovers),
		broker_test(test_a_mapping_is_charged_until_it_is_unmapped),
		broker_test(test_quotas_are_per_user_across_processes),
		broker_test(test_another_users_handles_and_offsets_are_useless),
		broker_test(test_a_copied_descriptor_serves_nobody_else),
		broker_test(test_mmap_is_exact),
		broker_test(test_destroying_revokes_split_and_moved_mappings),
		broker_test(test_a_mapping_outlives_close),
		broker_test(test_events_reach_their_descriptors),
		broker_test(test_hidden_and_unusable_devices_do_not_open),
		broker_test(test_a_closed_or_missing_node_is_explained),
		broker_test(test_removal_revokes_wakes_and_fails),
		broker_test(test_removal_races_with_every_call),
	};
	int failures = run_guest_tests(tests, argc, argv);

	return failures || !eventually(module_unload("shunt_mock") || errno == ENOENT);
}
