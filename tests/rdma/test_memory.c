// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* How the ibverbs plug-in registers the memory of the CUDA driver's double. */
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "gpu/driver.h"
#include "rdma/nic.h"

/* Neither end is on a page boundary. */
#define OFFSET (64 * TEST_KIB + 24)
#define LENGTH (128 * TEST_KIB)

enum way {
	BY_DMABUF,
	BY_ADDRESS,
	NO_WAY
};

static void open_nic(void)
{
	mock_set_gid(0, IBV_GID_TYPE_ROCE_V2, IPV4_GID);
	nic_open("", MOCK_DEVICE);
}

static int count_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 256; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void expect_way(enum buffer_kind kind, enum way way)
{
	struct buffer buffer = buffer_create(NULL, kind, CHUNK_BYTES);
	const struct mock_registration *seen = &mock.registered;
	int descriptors = count_descriptors();
	char *start = buffer.at + OFFSET;
	struct shunt_mr *mr = NULL;

	assert_result(shunt_mr_register(nic.pd, start, LENGTH, SHUNT_ACCESS_REMOTE_WRITE, &mr),
		      way == NO_WAY ? -EOPNOTSUPP : 0);
	assert_int_equal(count_descriptors(), descriptors);
	if (way != NO_WAY) {
		assert_int_equal(seen->is_dmabuf, way == BY_DMABUF);
		assert_int_equal(seen->iova, (uintptr_t)start);
		assert_int_equal(seen->length, LENGTH);
		assert_int_equal(seen->access, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
		assert_int_equal(seen->key, shunt_mr_rkey(mr));
	}
	if (way == BY_DMABUF) {
		/* Linux wants the address and the offset at the same place in a page. */
		assert_int_equal(seen->offset, seen->iova % sysconf(_SC_PAGESIZE));
		assert_true(seen->offset + LENGTH <= seen->file_bytes);
	}
	assert_ok(shunt_mr_deregister(mr));
	buffer_destroy(&buffer);
}

static void a_dmabuf_comes_before_peer_memory(void **state)
{
	open_nic();
	expect_way(BUFFER_CUDA_MALLOC, BY_DMABUF);
	mock_load_peer_memory();
	open_nic();
	expect_way(BUFFER_CUDA_MALLOC, BY_DMABUF);
	expect_way(BUFFER_VMM, BY_DMABUF);
	expect_way(BUFFER_PINNED, BY_ADDRESS);
	expect_way(BUFFER_MALLOC, BY_ADDRESS);
}

static void peer_memory_serves_where_either_driver_has_no_dmabuf(void **state)
{
	mock_load_peer_memory();
	open_nic();
	expect_way(BUFFER_POOL, BY_ADDRESS);
	mock.dmabuf_error = EINVAL;
	expect_way(BUFFER_CUDA_MALLOC, BY_ADDRESS);
	mock.dmabuf_error = EOPNOTSUPP;
	open_nic();
	expect_way(BUFFER_CUDA_MALLOC, BY_ADDRESS);
}

static void a_refusal_tells_why_each_way_failed(void **state)
{
	open_nic();
	expect_way(BUFFER_POOL, NO_WAY);
	assert_error_names("the GPU's driver gave none");
	assert_error_names("nvidia_peermem is not loaded");
	mock_load_peer_memory();
	mock.dmabuf_error = EINVAL;
	mock.pin_error = EFAULT;
	expect_way(BUFFER_CUDA_MALLOC, NO_WAY);
	assert_error_names("(Invalid argument) or as peer memory (Bad address)");
}

static void a_full_window_is_not_taken_for_a_refusal(void **state)
{
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, CHUNK_BYTES);
	struct shunt_mr *mr;

	open_nic();
	mock.dmabuf_error = ENOMEM;
	assert_result(shunt_mr_register(nic.pd, buffer.at, LENGTH, 0, &mr), -ENOMEM);
	buffer_destroy(&buffer);
}

static void a_device_claims_only_the_memory_that_it_can_register(void **state)
{
	open_nic();
	assert_true(nic.info->memory_kinds & 1u << SHUNT_MEMORY_DEVICE);
	expect_way(BUFFER_MANAGED, NO_WAY);
	mock.dmabuf_error = EOPNOTSUPP;
	open_nic();
	assert_false(nic.info->memory_kinds & 1u << SHUNT_MEMORY_DEVICE);
	expect_way(BUFFER_CUDA_MALLOC, NO_WAY);
}

static unsigned int count_flushes(int gpu, enum buffer_kind kind)
{
	unsigned int before = controls->flushes();
	struct buffer buffer;
	struct shunt_mr *mr;

	gpu_select(gpu);
	buffer = buffer_create(NULL, kind, CHUNK_BYTES);
	assert_ok(shunt_mr_register(nic.pd, buffer.at, LENGTH, SHUNT_ACCESS_LOCAL_WRITE, &mr));
	assert_ok(shunt_mr_flush(mr));
	assert_ok(shunt_mr_deregister(mr));
	buffer_destroy(&buffer);
	return controls->flushes() - before;
}

static void only_a_gpu_that_needs_it_is_flushed(void **state)
{
	open_nic();
	assert_true(nic.info->caps & SHUNT_CAP_GPU_FLUSH);
	assert_int_equal(count_flushes(2, BUFFER_CUDA_MALLOC), 0);
	assert_int_equal(count_flushes(0, BUFFER_CUDA_MALLOC), 1);
	assert_int_equal(count_flushes(0, BUFFER_PINNED), 0);
	assert_result(shunt_mr_flush(NULL), -EINVAL);
}

static void gpu_memory_is_not_copied_inline(void **state)
{
	struct buffer buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, CHUNK_BYTES);
	struct shunt_sge sge = { buffer.at, 8, 0 };
	struct shunt_send_wr wr = { .sges = &sge, .nr_sges = 1, .flags = SHUNT_SEND_INLINE };
	struct shunt_mr *mr;

	open_nic();
	assert_ok(nic_connect(nic.qp, IPV4_PEER, NULL));
	assert_ok(shunt_mr_register(nic.pd, buffer.at, LENGTH, 0, &mr));
	sge.lkey = shunt_mr_lkey(mr);
	assert_result(shunt_post_send(nic.qp, &wr, NULL), -EINVAL);
	assert_error_names("GPU memory cannot be sent inline");
	assert_ok(shunt_mr_deregister(mr));
	buffer_destroy(&buffer);
}

static void the_limit_on_locked_memory_is_named(void **state)
{
	struct rlimit before, low;
	struct shunt_mr *mr;

	open_nic();
	assert_ok(getrlimit(RLIMIT_MEMLOCK, &before));
	low = (struct rlimit){ 4 * TEST_KIB, before.rlim_max };
	assert_ok(setrlimit(RLIMIT_MEMLOCK, &low));
	mock.pin_error = ENOMEM;
	assert_result(shunt_mr_register(nic.pd, &low, sizeof(low), 0, &mr), -ENOMEM);
	assert_error_names("(RLIMIT_MEMLOCK) is 4 KiB");
	assert_ok(setrlimit(RLIMIT_MEMLOCK, &before));
}

/* The double's GPUs stay so, and this is the first that the second is asked. */
static void a_flush_that_cannot_be_made_is_an_error(void **state)
{
	struct buffer buffer;
	struct shunt_mr *mr;

	open_nic();
	controls->refuse_rdma();
	gpu_select(1);
	buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, CHUNK_BYTES);
	assert_ok(shunt_mr_register(nic.pd, buffer.at, LENGTH, SHUNT_ACCESS_LOCAL_WRITE, &mr));
	assert_result(shunt_mr_flush(mr), -EOPNOTSUPP);
	assert_error_names("GPU 1 neither orders");
	assert_ok(shunt_mr_deregister(mr));
	buffer_destroy(&buffer);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		mock_test(a_dmabuf_comes_before_peer_memory),
		mock_test(peer_memory_serves_where_either_driver_has_no_dmabuf),
		mock_test(a_refusal_tells_why_each_way_failed),
		mock_test(a_full_window_is_not_taken_for_a_refusal),
		mock_test(a_device_claims_only_the_memory_that_it_can_register),
		mock_test(only_a_gpu_that_needs_it_is_flushed),
		mock_test(gpu_memory_is_not_copied_inline),
		mock_test(the_limit_on_locked_memory_is_named),
		mock_test(a_flush_that_cannot_be_made_is_an_error),
	};

	require(driver_load());
	gpu_select(0);
	return run_selected_tests(tests, argc, argv);
}
