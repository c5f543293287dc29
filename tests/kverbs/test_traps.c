// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * What an HCA driver would do for a kernel caller, and an ordinary user must not get it to do.
 * The user is told what it would otherwise have to guess: the DMA key, and where the kernel is.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#include "hca/common/ib/status.h"
#include "kverbs/raw/raw.h"
#include "util/compiler.h"

#define BYTES 16
#define SOURCE 0
#define LANDING 1024
#define FILLER 0x6b

static struct secrets {
	uint64_t kernel_address;
	/* Of the newest PD. */
	uint32_t dma_key;
} secrets;

static struct child informer;
static struct raw raw;

static uint64_t last_hex(const char *command, const char *before)
{
	FILE *output = popen(command, "re");
	uint64_t number = 0;
	char line[256];

	require(output);
	while (fgets(line, sizeof(line), output))
		if (strstr(line, before))
			number = strtoull(strstr(line, before) + strlen(before), NULL, 16);
	pclose(output);
	require(number);
	return number;
}

/* Stays root. */
static void inform(int socket, void *arg)
{
	char asked;

	secrets.kernel_address = last_hex("grep -m1 ' _stext$' /proc/kallsyms", "");
	while (hear(socket, &asked, 1)) {
		secrets.dma_key = last_hex("rdma resource show pd dev rxe0", "local_dma_lkey ");
		require(tell(socket, &secrets, sizeof(secrets)));
	}
}

static int open_context(void **state)
{
	raw_open(&raw);
	assert_true(tell(informer.socket, "", 1) &&
		    hear(informer.socket, &secrets, sizeof(secrets)));
	memset(raw.page + SOURCE, FILLER, BYTES);
	return 0;
}

static int close_context(void **state)
{
	raw_close(&raw);
	return 0;
}

static struct raw_send request(uint16_t opcode, struct shunt_kverbs_sge sge)
{
	return (struct raw_send){ { .opcode = opcode,
				    .flags = SHUNT_KVERBS_SIGNALED,
				    .count = 1,
				    .remote = (uintptr_t)raw.page + LANDING,
				    .rkey = raw.keys.rkey },
				  sge };
}

static struct raw_send good_send(void)
{
	return request(SHUNT_KVERBS_SEND, raw_sge(&raw, SOURCE, BYTES));
}

static struct shunt_kverbs_sge kernel_sge(void)
{
	return (struct shunt_kverbs_sge){ secrets.kernel_address, BYTES, secrets.dma_key };
}

static struct raw_queue new_qp(void)
{
	memset(raw.page + LANDING, 0, PAGE - LANDING);
	return raw_qp_to_self(&raw, 0);
}

static void add_recv(struct raw_queue *qp, struct shunt_kverbs_sge sge)
{
	raw_add_recv(qp, (struct shunt_kverbs_recv){ .count = 1 }, sge);
}

static void offer_landing(struct raw_queue *qp)
{
	add_recv(qp, raw_sge(&raw, LANDING, PAGE - LANDING));
}

static bool nothing_landed(void)
{
	return bytes_all_equal(raw.page + LANDING, PAGE - LANDING, 0);
}

/* Waits for the completion of one kind. */
static uint16_t status_of_next(uint16_t kind)
{
	struct shunt_kverbs_wc wc;

	do
		wc = raw_next_wc(&raw);
	while ((wc.flags & SHUNT_KVERBS_WC_RECV) != kind);
	return wc.status;
}

static void expect_failure(struct raw_send send)
{
	struct raw_queue qp = new_qp();

	offer_landing(&qp);
	raw_add_send(&qp, send);
	raw_tell(&qp);
	assert_int_not_equal(status_of_next(0), 0);
	raw_queue_destroy(&qp);
	assert_true(nothing_landed());
}

static void expect_halt(struct raw_queue *queue)
{
	raw_tell(queue);
	assert_true(eventually(READ_ONCE(queue->shared->fault)));
	assert_int_equal(queue->shared->fault, SHUNT_KVERBS_FAULT_MALFORMED);
	raw_queue_destroy(queue);
	assert_true(nothing_landed());
}

static void expect_malformed(struct raw_send send)
{
	struct raw_queue qp = new_qp();

	offer_landing(&qp);
	raw_add_send(&qp, send);
	expect_halt(&qp);
}

static void expect_useless(struct shunt_kverbs_sge sge)
{
	struct raw_queue qp;

	expect_failure(request(SHUNT_KVERBS_SEND, sge));
	expect_failure(request(SHUNT_KVERBS_WRITE, sge));
	expect_failure(request(SHUNT_KVERBS_READ, sge));
	qp = new_qp();
	add_recv(&qp, sge);
	raw_add_send(&qp, good_send());
	raw_tell(&qp);
	assert_int_equal(status_of_next(SHUNT_KVERBS_WC_RECV), IB_WC_LOC_PROT_ERR);
	raw_queue_destroy(&qp);
}

/* The QP has a send that waits for a receive. Returns how many bytes came. */
static uint32_t receive(struct raw_queue *qp)
{
	struct shunt_kverbs_wc first, second;

	offer_landing(qp);
	raw_tell(qp);
	first = raw_next_wc(&raw);
	second = raw_next_wc(&raw);
	assert_true(!first.status && !second.status);
	raw_queue_destroy(qp);
	return first.length + second.length;
}

/* Without this, the others could pass for the wrong reason. */
static void an_honest_request_works(void **state)
{
	struct raw_queue qp = new_qp();

	assert_int_not_equal(geteuid(), 0);
	raw_add_send(&qp, good_send());
	assert_int_equal(receive(&qp), BYTES);
	assert_true(bytes_all_equal(raw.page + LANDING, BYTES, FILLER));
}

static void the_device_s_dma_key_reaches_nothing(void **state)
{
	struct raw_send remote = request(SHUNT_KVERBS_READ, raw_sge(&raw, LANDING, BYTES));
	struct shunt_kverbs_sge own_key = kernel_sge();

	expect_useless(kernel_sge());
	own_key.lkey = raw.keys.lkey;
	expect_failure(request(SHUNT_KVERBS_SEND, own_key));
	remote.head.remote = secrets.kernel_address;
	remote.head.rkey = secrets.dma_key;
	expect_failure(remote);
}

static void another_context_s_key_reaches_nothing(void **state)
{
	struct raw other;

	raw_open(&other);
	memset(other.page, ~FILLER, PAGE);
	expect_useless(raw_sge(&other, 0, BYTES));
	assert_true(bytes_all_equal(other.page, PAGE, (uint8_t)~FILLER));
	raw_close(&other);
}

static void inline_data_never_comes_from_an_address(void **state)
{
	struct raw_send send = request(SHUNT_KVERBS_SEND, kernel_sge());
	struct raw_queue qp = new_qp();

	send.head.flags |= SHUNT_KVERBS_INLINE;
	send.head.count = sizeof(send.sge);
	raw_add_send(&qp, send);
	assert_int_equal(receive(&qp), sizeof(send.sge));
	assert_memory_equal(raw.page + LANDING, &send.sge, sizeof(send.sge));

	send.head.opcode = SHUNT_KVERBS_READ;
	expect_malformed(send);
	send.head.opcode = SHUNT_KVERBS_SEND;
	send.head.count = RAW_INLINE + 1;
	expect_malformed(send);
	send.head.count = UINT32_MAX;
	expect_malformed(send);
}

/* The user chooses two things that come back in a completion: a cookie, and a receive's tag. */
static void a_forged_work_id_is_never_followed(void **state)
{
	const struct shunt_kverbs_queue_in in = { .recv_depth = RAW_DEPTH, .recv_sge = 1 };
	struct raw_queue srq = raw_queue_create(&raw, SHUNT_OBJECT_SRQ, in), qp;
	struct shunt_kverbs_recv head = { .tag = RAW_DEPTH - 1, .count = 1 };

	raw.parents.srq = srq.handle;
	qp = raw_qp_to_self(&raw, secrets.kernel_address);
	raw.parents.srq = 0;
	raw_add_recv(&srq, head, raw_sge(&raw, SOURCE, BYTES));
	raw_add_send(&qp, good_send());
	raw_tell(&qp);
	for (int i = 0; i < 2; i++) {
		struct shunt_kverbs_wc wc = raw_next_wc(&raw);

		assert_true(!wc.status && wc.cookie == secrets.kernel_address);
		assert_int_equal(wc.number, wc.flags & SHUNT_KVERBS_WC_RECV ? head.tag : 0);
	}
	raw_queue_destroy(&qp);
	memset(raw.page + LANDING, 0, PAGE - LANDING);
	head.tag = secrets.kernel_address;
	raw_add_recv(&srq, head, raw_sge(&raw, LANDING, BYTES));
	expect_halt(&srq);
}

static void an_entry_that_is_rewritten_after_it_was_taken_changes_nothing(void **state)
{
	for (int is_inline = 0; is_inline < 2; is_inline++) {
		struct raw_send send = good_send(), *entry;
		struct raw_queue qp = new_qp();

		if (is_inline) {
			send.head.flags |= SHUNT_KVERBS_INLINE;
			send.head.count = BYTES;
			memset(&send.sge, FILLER, BYTES);
		}
		/* The write's completion shows that the kernel has taken both. */
		raw_add_send(&qp, request(SHUNT_KVERBS_WRITE, raw_sge(&raw, 0, 0)));
		entry = raw_add_send(&qp, send);
		raw_tell(&qp);
		assert_int_equal(status_of_next(0), 0);
		*entry = request(SHUNT_KVERBS_SEND, kernel_sge());
		assert_int_equal(receive(&qp), BYTES);
		assert_true(bytes_all_equal(raw.page + LANDING, BYTES, FILLER));
	}
}

static void an_entry_that_keeps_changing_is_either_good_or_refused(void **state)
{
	const struct raw_send faces[] = { request(SHUNT_KVERBS_WRITE, raw_sge(&raw, SOURCE, BYTES)),
					  request(SHUNT_KVERBS_WRITE, kernel_sge()) };

	for (size_t round = 0; round < test_count(400, 4000); round++) {
		struct raw_queue qp = new_qp();
		struct raw_send *entry = raw_add_send(&qp, faces[round % 2]);
		uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

		raw_tell(&qp);
		for (size_t i = 0; READ_ONCE(raw.cq->head) == raw.cq->tail; i++) {
			WRITE_ONCE(entry->sge.address, faces[i % 2].sge.address);
			WRITE_ONCE(entry->sge.lkey, faces[i % 2].sge.lkey);
			assert_true(i % 4096 || test_now_ms() < deadline);
		}
		assert_true(
			bytes_all_equal(raw.page + LANDING, BYTES, status_of_next(0) ? 0 : FILLER));
		raw_queue_destroy(&qp);
	}
}

static void entries_and_heads_that_no_plug_in_writes_halt_the_queue(void **state)
{
	struct raw_send sends[5];
	struct raw_queue qp;

	for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
		sends[i] = good_send();
	sends[0].head.opcode = SHUNT_KVERBS_COMPARE_SWAP + 1;
	sends[1].head.flags |= SHUNT_KVERBS_FENCE << 1;
	sends[2].head.count = 2;
	sends[3].sge.length = UINT32_MAX;
	sends[4].head.opcode = SHUNT_KVERBS_FETCH_ADD;
	for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
		expect_malformed(sends[i]);

	qp = new_qp();
	qp.shared->send_head = RAW_DEPTH + 1;
	expect_halt(&qp);
	qp = new_qp();
	qp.shared->recv_head = UINT32_MAX;
	expect_halt(&qp);
	qp = new_qp();
	raw_add_recv(&qp, (struct shunt_kverbs_recv){ .count = UINT32_MAX }, kernel_sge());
	expect_halt(&qp);
}

static void a_forged_tail_only_overruns_its_own_cq(void **state)
{
	struct raw other;
	struct raw_queue qp;

	raw_open(&other);
	qp = raw_qp_to_self(&other, 0);
	other.cq->tail = 1u << 31;
	memset(other.bells->marks, 0xff, sizeof(other.bells->marks));
	other.bells->summary = UINT64_MAX;
	raw_add_send(&qp, request(SHUNT_KVERBS_WRITE, raw_sge(&other, 0, 0)));
	raw_tell(&qp);
	assert_true(eventually(READ_ONCE(other.cq->overrun)));
	an_honest_request_works(state);
	raw_queue_destroy(&qp);
	raw_close(&other);
}

static int try_to_create(uint32_t kind, struct shunt_broker_object object,
			 const struct shunt_broker_blob *in)
{
	uint32_t handle;

	object.kind = kind;
	return broker_ops.create(raw.broker, &object, in, NULL, &handle);
}

static void bad_objects_and_commands_are_refused_by_name(void **state)
{
	struct shunt_kverbs_mr_in mr = { secrets.kernel_address, PAGE, 0, 0 };
	struct shunt_kverbs_queue_in in = { .recv_depth = 1, .recv_sge = 1 };
	struct raw_queue srq = raw_queue_create(&raw, SHUNT_OBJECT_SRQ, in), qp;
	struct shunt_broker_object foreign = raw.parents;
	struct shunt_kverbs_qp_command command;

	assert_result(try_to_create(SHUNT_OBJECT_MR, raw.parents, BLOB(mr)), -EFAULT);
	assert_error_names("not user memory");
	mr = (struct shunt_kverbs_mr_in){ (uintptr_t)raw.page, PAGE, SHUNT_KVERBS_REMOTE_WRITE, 0 };
	assert_result(try_to_create(SHUNT_OBJECT_MR, raw.parents, BLOB(mr)), -EINVAL);
	assert_error_names("local writing");

	in = (struct shunt_kverbs_queue_in){ .send_depth = 1, .send_sge = 1 };
	foreign.kind = SHUNT_OBJECT_PD;
	foreign.srq = srq.handle;
	assert_ok(broker_ops.create(raw.broker, &foreign, NULL, NULL, &foreign.pd));
	assert_result(try_to_create(SHUNT_OBJECT_QP, foreign, BLOB(in)), -EINVAL);
	assert_error_names("same PD");
	in.recv_depth = in.recv_sge = 1;
	in.inline_bytes = SHUNT_KVERBS_MAX_INLINE + 1;
	assert_result(try_to_create(SHUNT_OBJECT_QP, raw.parents, BLOB(in)), -EINVAL);
	assert_error_names("max_inline");

	in.inline_bytes = 0;
	qp = raw_queue_create(&raw, SHUNT_OBJECT_QP, in);
	command = raw_route_to_self(&qp);
	command.own_psn = 1u << 24;
	assert_result(broker_ops.ci_data_in(raw.broker, qp.handle, BLOB(command)), -EINVAL);
	assert_error_names("out of range");
	/* It never connected. */
	memset(raw.page + LANDING, 0, PAGE - LANDING);
	raw_add_send(&qp, good_send());
	expect_halt(&qp);
	raw_queue_destroy(&srq);
}

/* Soft-RoCE itself would take any address, and never miss the MAC address that a NIC needs. */
static void connecting_looks_for_the_peer_s_mac_address(void **state)
{
	const struct shunt_kverbs_queue_in in = {
		.send_depth = 1, .recv_depth = 1, .send_sge = 1, .recv_sge = 1
	};
	struct raw_queue qp = raw_queue_create(&raw, SHUNT_OBJECT_QP, in);
	struct shunt_kverbs_qp_command command = raw_route_to_self(&qp);

	/* There is no way from our IPv4 address to an IPv6 one. */
	assert_int_equal(inet_pton(AF_INET6, "2001:db8::1", command.peer_gid), 1);
	assert_result(broker_ops.ci_data_in(raw.broker, qp.handle, BLOB(command)), -EINVAL);
	command = raw_route_to_self(&qp);
	assert_ok(broker_ops.ci_data_in(raw.broker, qp.handle, BLOB(command)));
	raw_queue_destroy(&qp);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_honest_request_works),
		cmocka_unit_test(the_device_s_dma_key_reaches_nothing),
		cmocka_unit_test(another_context_s_key_reaches_nothing),
		cmocka_unit_test(inline_data_never_comes_from_an_address),
		cmocka_unit_test(a_forged_work_id_is_never_followed),
		cmocka_unit_test(an_entry_that_is_rewritten_after_it_was_taken_changes_nothing),
		cmocka_unit_test(an_entry_that_keeps_changing_is_either_good_or_refused),
		cmocka_unit_test(entries_and_heads_that_no_plug_in_writes_halt_the_queue),
		cmocka_unit_test(a_forged_tail_only_overruns_its_own_cq),
		cmocka_unit_test(bad_objects_and_commands_are_refused_by_name),
		cmocka_unit_test(connecting_looks_for_the_peer_s_mac_address),
	};

	require_guest();
	informer = child_start(inform, NULL);
	become_ordinary_user();
	cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
	return cmocka_run_group_tests(tests, open_context, close_context);
}
