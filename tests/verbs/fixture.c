// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the verbs tests share: running on each device, and connected QPs with their buffers. */
#include "verbs/fixture.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define SETTLE_ROUNDS 100
#define SETTLE_MS 5

const struct shunt_device_info *tested;
static struct shunt_device_list *devices;

static void raise_memlock_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_MEMLOCK, &limit);
}

int run_tests_on_each_device(const struct CMUnitTest *tests, size_t count, int argc, char **argv)
{
	const char *plugin, *why;
	int failed = 0, used = 0;

	raise_memlock_limit();
	require(!shunt_device_list_create(NULL, &devices));
	cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
	for (int i = 0; (tested = shunt_device_list_get(devices, i)); i++) {
		if (!(tested->caps & SHUNT_CAP_CONNECTS))
			continue;
		print_message("On device %s, of plug-in %s:\n", tested->name, tested->plugin);
		failed |= _cmocka_run_group_tests(tested->name, tests, count, NULL, NULL);
		used++;
	}
	if (!used)
		print_error("There is no device that connects.\n");
	for (int i = 0; !used && !shunt_device_list_skipped(devices, i, &plugin, &why); i++)
		print_error("Skipped %s: %s\n", plugin, why);
	shunt_device_list_destroy(devices);
	return failed || !used;
}

const char *built(const char *file)
{
	static char path[2 * PATH_MAX];
	char program[PATH_MAX];

	require(realpath("/proc/self/exe", program));
	snprintf(path, sizeof(path), "%s/%s", dirname(dirname(program)), file);
	return path;
}

bool next_edge_size(size_t *index, size_t *size)
{
	/* Every size that may share a few cache lines with a header, then powers of two. */
	const size_t dense = 200, first_power = 256, around = 3;
	size_t at = (*index)++;

	if (at < dense)
		*size = at;
	else
		*size = (first_power << (at - dense) / around) + (at - dense) % around - 1;
	return *size <= BUFFER_BYTES / 2 + 1;
}

struct region region_create(struct end *end, size_t length, uint32_t access)
{
	struct region region = { .length = length };

	region.bytes =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(region.bytes != MAP_FAILED);
	memset(region.bytes, UNTOUCHED, length);
	require(!shunt_mr_register(end->pd, region.bytes, length, access, &region.mr));
	region.lkey = shunt_mr_lkey(region.mr);
	region.rkey = shunt_mr_rkey(region.mr);
	return region;
}

void region_destroy(struct region *region)
{
	require(!shunt_mr_deregister(region->mr));
	munmap(region->bytes, region->length);
}

struct shunt_sge region_sge(const struct region *region, size_t offset, size_t length)
{
	return (struct shunt_sge){ region->bytes + offset, length, region->lkey };
}

struct target region_target(const struct region *region, size_t offset)
{
	return (struct target){ (uintptr_t)region->bytes + offset, region->rkey };
}

struct shunt_qp *end_create_qp(struct end *end, const struct shunt_qp_attr *given)
{
	struct shunt_qp_attr attr = given ? *given : (struct shunt_qp_attr){ 0 };
	struct shunt_qp *qp;

	attr.size = sizeof(attr);
	if (!attr.user)
		attr.user = end;
	if (!attr.send_cq) {
		attr.send_cq = end->send_cq;
		attr.recv_cq = end->recv_cq;
	}
	host_enter(end->host);
	require(!shunt_qp_create(end->pd, &attr, &qp));
	return qp;
}

static void open_device(struct end *end, const char *plugin, uint32_t flags)
{
	struct shunt_device_list_attr choice = { .size = sizeof(choice), .plugins = plugin };
	struct shunt_device_attr attr = { .size = sizeof(attr), .flags = flags };
	struct shunt_device_list *list = devices;

	require(!plugin || !shunt_device_list_create(&choice, &list));
	require(!shunt_device_open(list, tested->name, &attr, &end->device));
	if (plugin)
		shunt_device_list_destroy(list);
}

static void open_nth_end(struct end *end, unsigned int nth, uint32_t device_flags)
{
	*end = (struct end){ .host = host_of_end(nth) };
	host_enter(end->host);
	open_device(end, plugin_of_end(nth), device_flags);
	require(!shunt_pd_create(end->device, &end->pd));
	require(!shunt_cq_create(end->device, NULL, &end->send_cq));
	require(!shunt_cq_create(end->device, NULL, &end->recv_cq));
	end->qp = end_create_qp(end, NULL);
	end->buffer = region_create(end, BUFFER_BYTES, ALL_ACCESS);
}

void end_open(struct end *end, uint32_t device_flags)
{
	open_nth_end(end, 0, device_flags);
}

void end_close(struct end *end)
{
	require(!shunt_qp_destroy(end->qp));
	region_destroy(&end->buffer);
	require(!shunt_cq_destroy(end->send_cq) && !shunt_cq_destroy(end->recv_cq));
	require(!shunt_pd_destroy(end->pd) && !shunt_device_close(end->device));
}

void end_open_across(struct end *end, int socket)
{
	struct shunt_qp_address address;
	struct target own;

	end_open(end, SHUNT_DEVICE_NO_LOCK);
	own = region_target(&end->buffer, 0);
	require(!shunt_qp_get_address(end->qp, &address));
	require(tell(socket, &address, sizeof(address)) && tell(socket, &own, sizeof(own)));
	require(hear(socket, &address, sizeof(address)) && hear(socket, &end->remote, sizeof(own)));
	require(!shunt_qp_connect(end->qp, &address));
	require(!status_after(end, end->qp, -EINPROGRESS));
	require(meet(socket));
}

void join(struct end *a, struct shunt_qp *first, struct end *b, struct shunt_qp *second)
{
	struct shunt_qp_address to_first, to_second;

	require(!shunt_qp_get_address(first, &to_first) &&
		!shunt_qp_get_address(second, &to_second));
	host_enter(a->host);
	require(!shunt_qp_connect(first, &to_second));
	host_enter(b->host);
	require(!shunt_qp_connect(second, &to_first));
}

void pair_renew(struct pair *pair, const struct shunt_qp_attr *attr)
{
	require(!shunt_qp_destroy(pair->a.qp) && !shunt_qp_destroy(pair->b.qp));
	pair->a.qp = end_create_qp(&pair->a, attr);
	pair->b.qp = end_create_qp(&pair->b, attr);
	join(&pair->a, pair->a.qp, &pair->b, pair->b.qp);
	require(!status_after(&pair->a, pair->a.qp, -EINPROGRESS));
	require(!status_after(&pair->b, pair->b.qp, -EINPROGRESS));
}

int pair_setup(void **state)
{
	static struct pair pair;

	end_open(&pair.a, 0);
	open_nth_end(&pair.b, 1, 0);
	pair.a.peer = &pair.b;
	pair.b.peer = &pair.a;
	pair.a.remote = region_target(&pair.b.buffer, 0);
	pair.b.remote = region_target(&pair.a.buffer, 0);
	pair_renew(&pair, NULL);
	*state = &pair;
	return 0;
}

int pair_teardown(void **state)
{
	struct pair *pair = *state;

	end_close(&pair->a);
	end_close(&pair->b);
	return 0;
}

void post(struct shunt_qp *qp, uint32_t opcode, uint64_t id, struct shunt_sge sge,
	  struct target target)
{
	struct shunt_send_wr wr = {
		.id = id,
		.sges = &sge,
		.nr_sges = 1,
		.opcode = opcode,
		.flags = SHUNT_SEND_SIGNALED,
		.imm = ~(uint32_t)id,
		.remote = target.address,
		.rkey = target.rkey,
		.operand = 1,
	};

	require(!shunt_post_send(qp, &wr, NULL));
}

void post_send(struct end *end, uint64_t id, size_t offset, size_t length)
{
	post(end->qp, SHUNT_WR_SEND, id, region_sge(&end->buffer, offset, length), end->remote);
}

void post_recv_sge(struct shunt_qp *qp, uint64_t id, struct shunt_sge sge)
{
	struct shunt_recv_wr wr = { .id = id, .sges = &sge, .nr_sges = 1 };

	require(!shunt_post_recv(qp, &wr, NULL));
}

void post_recv(struct end *end, uint64_t id, size_t offset, size_t length)
{
	post_recv_sge(end->qp, id, region_sge(&end->buffer, offset, length));
}

/* Asking for a status makes progress, and takes no completion. */
static void nudge(struct end *end)
{
	if (end && end->qp)
		shunt_qp_status(end->qp);
}

/* Soft-RoCE needs the guest's CPU, and no call from us. The pause grows with the wait. */
static void let_the_kernel_work(uint64_t waited_ms)
{
	if (test_in_guest() &&
	    !(tested->caps & (SHUNT_CAP_NEEDS_TARGET_PROGRESS | SHUNT_CAP_KEYED_COPY)))
		test_sleep_us(100 + 100 * waited_ms);
}

struct shunt_wc next_wc(struct end *end, struct shunt_cq *cq)
{
	uint64_t began = test_now_ms();
	struct shunt_wc wc;
	int count;

	if (!end->peer) {
		require(shunt_cq_wait(cq, &wc, 1, TEST_TIMEOUT_MS) == 1);
		return wc;
	}
	while (!(count = shunt_cq_poll(cq, &wc, 1))) {
		uint64_t waited_ms = test_now_ms() - began;

		require(waited_ms < TEST_TIMEOUT_MS);
		nudge(end->peer);
		let_the_kernel_work(waited_ms);
	}
	require(count == 1);
	return wc;
}

struct shunt_wc expect_wc(struct end *end, struct shunt_cq *cq, uint64_t id, uint32_t status)
{
	struct shunt_wc wc = next_wc(end, cq);

	if (wc.id != id || wc.status != status) {
		fprintf(stderr, "request %llu ended in \"%s\"; expected were %llu and \"%s\"\n",
			(unsigned long long)wc.id, shunt_wc_status_name(wc.status),
			(unsigned long long)id, shunt_wc_status_name(status));
		nudge(end);
	}
	require(wc.id == id && wc.status == status);
	return wc;
}

void settle(struct end *end)
{
	uint64_t deadline = test_now_ms() + SETTLE_MS;

	for (int i = 0; i < SETTLE_ROUNDS || test_now_ms() < deadline; i++) {
		nudge(end);
		nudge(end->peer);
	}
}

bool stays_empty(struct end *end, struct shunt_cq *cq)
{
	struct shunt_wc wc;

	settle(end);
	return !shunt_cq_poll(cq, &wc, 1);
}

int status_after(struct end *end, struct shunt_qp *qp, int status)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	int now;

	while ((now = shunt_qp_status(qp)) == status) {
		require(test_now_ms() < deadline);
		if (end->peer)
			nudge(end->peer);
		else
			test_sleep_us(100);
	}
	return now;
}
