// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Fails each allocation that is made in or below our modules, in turn. Then it aims at each of
 * their calls of an allocator, which shows that the scenarios reach them all.
 */
#include <fcntl.h>
#include <limits.h>
#include <shunt/abi/loop.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest/driver/mock_abi.h"
#include "guest/endpoint.h"
#include "teardown/audit.h"
#include "teardown/direct.h"
#include "teardown/injection.h"

#define HANDLES_IN_A_NODE 64
#define MOCK_MAP_BYTES (2 * PAGE)
#define NEXT_PAGE_TABLE (2 * TEST_MIB)
#define UNUSED_ADDRESSES ((char *)0x200000000000)

/* Returns 0, or the error that stopped it. Either way it has released all that it made. */
typedef int scenario_fn(void);

struct attempt {
	scenario_fn *scenario;
	unsigned int nth;
	int error;
	bool nth_has_failed;
};

static struct site sites[128];
static bool has_given_error[ARRAY_SIZE(sites)];
static size_t nr_sites;

/* Its first use needs a page table. */
static void *map_far_away(size_t length, int protection, int flags, int fd, off_t offset)
{
	static char *next = UNUSED_ADDRESSES;
	void *mapped;

	next += NEXT_PAGE_TABLE;
	mapped = mmap(next, length, protection, flags | MAP_FIXED_NOREPLACE, fd, offset);
	require(mapped != MAP_FAILED);
	return mapped;
}

static int touch(void *mapped)
{
	return madvise(mapped, MOCK_MAP_BYTES, MADV_POPULATE_WRITE) ? -errno : 0;
}

static int map_and_revoke(int fd)
{
	struct mock_blob blob = { .flags = MOCK_MAP | MOCK_KEEP_CONTENTS };
	struct shunt_abi_call call = { .kind = SHUNT_OBJECT_PD };
	int handle, error;
	void *mapped;

	call.in = call.out = DIRECT_BLOB(blob, MOCK_REVISION);
	handle = direct_create(fd, call);
	if (handle < 0)
		return handle;
	mapped = map_far_away(MOCK_MAP_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			      (off_t)blob.offset);
	error = touch(mapped);
	require(!direct_destroy(fd, handle));
	error = error ?: touch(mapped);
	require(error || bytes_all_equal(mapped, MOCK_MAP_BYTES, MOCK_PAGE_BYTE));
	require(!munmap(mapped, MOCK_MAP_BYTES));
	return error;
}

static int use_mock(void)
{
	int fd = direct_open(), error;

	if (fd < 0)
		return fd;
	error = direct_create_context(fd, "mock0") ?: map_and_revoke(fd);
	close(fd);
	return error;
}

static int use_edu(void)
{
	int fd = direct_open(), error;

	if (fd < 0)
		return fd;
	error = direct_create_context(fd, "edu_");
	close(fd);
	return error;
}

static int pin_untouched(int fd, int pd, int protection)
{
	void *page = map_far_away(PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct shunt_loop_mr_in in = { (uintptr_t)page, PAGE, SHUNT_LOOP_REMOTE_READ, 0 };
	struct shunt_abi_call call = { .kind = SHUNT_OBJECT_MR,
				       .pd = pd,
				       .in = DIRECT_BLOB(in, SHUNT_LOOP_REVISION) };
	int handle = direct_create(fd, call);

	return handle < 0 ? handle : 0;
}

/* What the library does not reach: a second node of handles, and pages that it has not touched. */
static int use_loop_directly(void)
{
	int fd = direct_open(), handle, error;

	if (fd < 0)
		return fd;
	handle = direct_create_context(fd, "loop0");
	while (handle >= 0 && handle < HANDLES_IN_A_NODE)
		handle = direct_create(fd, (struct shunt_abi_call){ .kind = SHUNT_OBJECT_PD });
	error = handle < 0 ? handle : pin_untouched(fd, handle, PROT_READ);
	error = error ?: pin_untouched(fd, handle, PROT_READ | PROT_WRITE);
	close(fd);
	return error;
}

struct verbs {
	struct shunt_device *device;
	struct shunt_pd *pd;
	struct shunt_cq *cq;
	struct shunt_srq *srq;
	struct shunt_qp *qps[2];
	struct shunt_mr *mr;
	uint8_t *bytes;
};

static struct shunt_device_list *list_devices(const char *plugins)
{
	const struct shunt_device_list_attr attr = { .size = sizeof(attr), .plugins = plugins };
	struct shunt_device_list *list;

	require(!shunt_device_list_create(&attr, &list));
	return list;
}

static int open_device(const char *plugin, struct shunt_device **device)
{
	struct shunt_device_list *list = list_devices(plugin);
	const char *name, *why;
	int error = -ENOMEM;

	if (shunt_device_list_get(list, 0)) {
		error = shunt_device_open(list, NULL, NULL, device);
	} else {
		for (int i = 0; !shunt_device_list_skipped(list, i, &name, &why); i++)
			require(strcmp(name, plugin) != 0 || strstr(why, "memory"));
	}
	shunt_device_list_destroy(list);
	return error;
}

/* Small ones, since each of their pages is an allocation. */
static int create_queues(struct verbs *verbs)
{
	const struct shunt_cq_attr cq = { .size = sizeof(cq), .depth = 16 };
	const struct shunt_srq_attr srq = { .size = sizeof(srq), .depth = 4 };
	struct shunt_qp_attr attr = { .size = sizeof(attr), .send_depth = 4, .recv_depth = 4 };
	int error = shunt_cq_create(verbs->device, &cq, &verbs->cq);

	attr.send_cq = verbs->cq;
	error = error ?: shunt_srq_create(verbs->pd, &srq, &verbs->srq);
	error = error ?: shunt_qp_create(verbs->pd, &attr, &verbs->qps[0]);
	attr.srq = verbs->srq;
	return error ?: shunt_qp_create(verbs->pd, &attr, &verbs->qps[1]);
}

static int connect_both(struct verbs *verbs)
{
	struct shunt_qp_address address;
	int error = 0;

	for (int i = 0; i < 2 && !error; i++)
		error = shunt_qp_get_address(verbs->qps[!i], &address) ?:
				shunt_qp_connect(verbs->qps[i], &address);
	/* Linux may take a failed allocation for the lack of a route. */
	if (error == -EHOSTUNREACH && !strstr(shunt_last_error(), "memory"))
		return -ENOMEM;
	if (error)
		return error;
	/* The end that did not fail sees its peer go. */
	for (int i = 0; i < 2 && error != -ENOMEM; i++) {
		int status;

		require(eventually((status = shunt_qp_status(verbs->qps[i])) != -EINPROGRESS));
		error = status ?: error;
	}
	return error;
}

static void write_to_second_page(struct verbs *verbs)
{
	struct shunt_sge sge = { verbs->bytes, 8, shunt_mr_lkey(verbs->mr) };
	struct shunt_send_wr wr = { .sges = &sge,
				    .nr_sges = 1,
				    .opcode = SHUNT_WR_WRITE,
				    .flags = SHUNT_SEND_SIGNALED,
				    .remote = (uintptr_t)verbs->bytes + PAGE,
				    .rkey = shunt_mr_rkey(verbs->mr) };
	struct shunt_wc wc;

	memset(verbs->bytes, 7, sge.length);
	require(!shunt_post_send(verbs->qps[0], &wr, NULL));
	require(shunt_cq_wait(verbs->cq, &wc, 1, TEST_TIMEOUT_MS) == 1 && !wc.status);
	require(bytes_all_equal(verbs->bytes + PAGE, sge.length, 7));
	require(!shunt_qp_abort(verbs->qps[1]));
}

static void destroy_all(struct verbs *verbs)
{
	require(!shunt_mr_deregister(verbs->mr));
	/* Closing the device would hide a deregistration that had only seemed to succeed. */
	require(!file_number("/proc/self/status", "VmPin:"));
	require(!shunt_qp_destroy(verbs->qps[0]) && !shunt_qp_destroy(verbs->qps[1]));
	require(!shunt_srq_destroy(verbs->srq) && !shunt_cq_destroy(verbs->cq));
	require(!shunt_pd_destroy(verbs->pd) && !shunt_device_close(verbs->device));
}

static int use_verbs(const char *plugin)
{
	struct verbs verbs = { .bytes = pages_filled(2 * PAGE, 0) };
	int error;

	become_ordinary_user();
	error = open_device(plugin, &verbs.device);
	if (error)
		return error;
	error = shunt_pd_create(verbs.device, &verbs.pd);
	error = error ?: create_queues(&verbs);
	error = error ?: shunt_mr_register(verbs.pd, verbs.bytes, 2 * PAGE, ALL_ACCESS, &verbs.mr);
	error = error ?: connect_both(&verbs);
	if (!error)
		write_to_second_page(&verbs);
	destroy_all(&verbs);
	return error;
}

static int use_loop(void)
{
	return use_verbs("loop");
}

static int use_kverbs(void)
{
	return use_verbs("kverbs");
}

/* A device that the driver could not add is told of only in the kernel's log. */
static int offers(const char *hca_name)
{
	int fd = direct_open(), id;

	if (fd < 0)
		return fd;
	id = direct_find(fd, hca_name);
	close(fd);
	return id == -ENOENT ? -ENOMEM : id < 0 ? id : 0;
}

static int add_rdma_device(void)
{
	int error;

	require(!system("rdma link add rxe1 type rxe netdev d1"));
	error = offers("rxe1");
	require(!error || !system("dmesg --read-clear | grep -c 'cannot add it' >/dev/null"));
	require(!system("rdma link delete rxe1"));
	return error;
}

static int load_and_unload(const char *module, const char *hca_name)
{
	char path[PATH_MAX];
	int error;

	snprintf(path, sizeof(path), "%s/%s.ko", getenv("SHUNT_TEST_MODULES"), module);
	if (syscall(SYS_finit_module, open(path, O_RDONLY), "", 0))
		return -errno;
	error = hca_name ? offers(hca_name) : 0;
	require(module_unload(module));
	return error;
}

static int load_broker(void)
{
	return load_and_unload("shunt", NULL);
}

static int load_loop(void)
{
	return load_and_unload("shunt_loop", "loop0");
}

static int load_kverbs(void)
{
	return load_and_unload("shunt_kverbs", "rxe0");
}

static void make_attempt(int socket, void *arg)
{
	struct attempt *attempt = arg;

	fail_nth(attempt->nth);
	attempt->error = attempt->scenario();
	attempt->nth_has_failed = nth_has_failed();
	require(tell(socket, attempt, sizeof(*attempt)));
}

/* Soft-RoCE passes on Linux's ENFILE for a socket that could not be allocated. */
static bool is_shortage(int error)
{
	return error == -ENOMEM || error == -ENFILE;
}

static struct attempt run(scenario_fn *scenario, unsigned int nth)
{
	struct attempt attempt = { .scenario = scenario, .nth = nth };
	struct child child = child_start(make_attempt, &attempt);
	bool ended = hear(child.socket, &attempt, sizeof(attempt));

	if (child_finish(&child) || !ended || (attempt.error && !is_shortage(attempt.error)))
		fail_msg("with allocation %u failing, the error was %d", nth, attempt.error);
	return attempt;
}

/* A run need not fail: a cache may take over, or a second try. */
static void fail_each_in_turn(scenario_fn *scenario)
{
	unsigned int nth = 0, errors = 0;
	struct attempt attempt;

	do {
		attempt = run(scenario, ++nth);
		errors += !!attempt.error;
	} while (attempt.nth_has_failed);
	assert_ok(attempt.error);
	assert_true(errors);
	print_message("failed each of %u allocations, and %u gave an error\n", nth - 1, errors);
}

static void aim_at_sites(scenario_fn *scenario, const char *module)
{
	for (size_t i = 0; i < nr_sites; i++) {
		struct attempt attempt;

		if (has_given_error[i] || strcmp(sites[i].module, module) != 0)
			continue;
		fail_at(&sites[i]);
		attempt = run(scenario, 0);
		has_given_error[i] = site_has_failed() && attempt.error;
	}
}

static void the_brokers_mappings(void **state)
{
	assert_true(module_load("mock/shunt_mock.ko"));
	fail_each_in_turn(use_mock);
	aim_at_sites(use_mock, "shunt");
	assert_true(module_unload("shunt_mock"));
}

static void dma_memory_and_registers(void **state)
{
	assert_true(edu_load());
	fail_each_in_turn(use_edu);
	aim_at_sites(use_edu, "shunt");
	assert_true(module_unload("shunt_edu"));
}

static void every_object_of_loop(void **state)
{
	fail_each_in_turn(use_loop);
	aim_at_sites(use_loop, "shunt");
	aim_at_sites(use_loop, "shunt_loop");
	aim_at_sites(use_loop_directly, "shunt");
}

static void every_object_of_kverbs(void **state)
{
	fail_each_in_turn(use_kverbs);
	aim_at_sites(use_kverbs, "shunt_kverbs");
}

static void a_new_rdma_device(void **state)
{
	assert_ok(system("ip link add d1 up type dummy"));
	assert_ok(run(add_rdma_device, 0).error);
	aim_at_sites(add_rdma_device, "shunt_kverbs");
	assert_ok(system("ip link delete d1"));
}

static void loading_each_module(void **state)
{
	/* The first HCA is the one that makes the broker's table grow. */
	assert_true(module_unload("shunt_kverbs") && module_unload("shunt_loop"));
	fail_each_in_turn(load_loop);
	aim_at_sites(load_loop, "shunt");
	fail_each_in_turn(load_kverbs);
	assert_true(module_unload("shunt"));
	fail_each_in_turn(load_broker);
	assert_true(module_load("shunt.ko"));
	assert_true(module_load("shunt_loop.ko") && module_load("shunt_kverbs.ko"));
}

static void every_site_has_given_an_error(void **state)
{
	size_t missed = 0;

	for (size_t i = 0; i < nr_sites; i++) {
		if (!has_given_error[i])
			print_error("not the call of %s at %s+%#lx in %s\n", sites[i].callee,
				    sites[i].section, sites[i].offset, sites[i].module);
		missed += !has_given_error[i];
	}
	print_message("%zu of %zu sites\n", nr_sites - missed, nr_sites);
	assert_true(nr_sites && !missed);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_brokers_mappings),
		cmocka_unit_test(dma_memory_and_registers),
		cmocka_unit_test(every_object_of_loop),
		cmocka_unit_test(every_object_of_kverbs),
		cmocka_unit_test(a_new_rdma_device),
		cmocka_unit_test(loading_each_module),
		cmocka_unit_test(every_site_has_given_an_error),
	};

	require_guest();
	injection_begin();
	/* It keeps the plug-ins loaded, so that no child needs to. */
	list_devices("loop,kverbs");
	nr_sites = allocation_sites(sites, ARRAY_SIZE(sites));
	return run_audited_tests(tests, argc, argv);
}
