// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Software verbs against a peer that writes its own messages, straight into the plug-in. */
#include <dlfcn.h>
#include <shunt/plugin.h>
#include <stdio.h>

#include "hca/common/soft_wire.h"
#include "verbs/fixture.h"

#define WINDOW 256

struct rig {
	/* The QP under test. The peer may touch only `window`, in the middle of its buffer. */
	struct end end;
	struct region window;
	void *library;
	const struct shunt_plugin *plugin;
	const struct shunt_message_ops *ops;
	struct shunt_hca *hca;
	struct shunt_hca_worker *worker;
	struct shunt_hca_qp *link;
};

struct message {
	struct wire_request request;
	uint8_t data[2 * WINDOW];
};

static void drive_link(struct rig *rig)
{
	struct shunt_hca_qp *ready;

	rig->ops->service(rig->worker);
	rig->ops->poll(rig->worker, &ready, 1);
}

static void reconnect(struct rig *rig)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct shunt_qp_address address;

	if (!rig->ops) {
		print_message("The device has verbs of its own.\n");
		skip();
		abort();
	}
	if (rig->link)
		rig->ops->qp_destroy(rig->link);
	assert_ok(shunt_qp_destroy(rig->end.qp));
	rig->end.qp = end_create_qp(&rig->end, NULL);
	assert_ok(rig->ops->qp_create(rig->worker, NULL, &rig->link));
	assert_ok(shunt_qp_get_address(rig->end.qp, &address));
	assert_ok(rig->ops->qp_connect(rig->link, &address));
	rig->ops->qp_address(rig->link, &address);
	assert_ok(shunt_qp_connect(rig->end.qp, &address));
	while (shunt_qp_status(rig->end.qp) || rig->link->status) {
		assert_true(test_now_ms() < deadline);
		drive_link(rig);
	}
}

static int rig_setup(void **state)
{
	static struct rig rig;
	char file[128];

	rig = (struct rig){ 0 };
	end_open(&rig.end, 0);
	rig.window.bytes = rig.end.buffer.bytes + WINDOW;
	assert_ok(shunt_mr_register(rig.end.pd, rig.window.bytes, WINDOW, ALL_ACCESS,
				    &rig.window.mr));
	rig.window.lkey = shunt_mr_lkey(rig.window.mr);
	rig.window.rkey = shunt_mr_rkey(rig.window.mr);

	snprintf(file, sizeof(file), "lib/shunt/shunt-%s.so", tested->plugin);
	rig.library = dlopen(built(file), RTLD_NOW | RTLD_NOLOAD);
	assert_present(rig.library);
	rig.plugin = dlsym(rig.library, "shunt_plugin");
	rig.ops = rig.plugin->messages;
	if (rig.ops) {
		assert_ok(rig.plugin->open(tested, &rig.hca));
		assert_ok(rig.ops->worker_create(rig.hca, &rig.worker));
	}
	*state = &rig;
	return 0;
}

static int rig_teardown(void **state)
{
	struct rig *rig = *state;

	if (rig->ops) {
		rig->ops->qp_destroy(rig->link);
		rig->ops->worker_destroy(rig->worker);
		rig->plugin->close(rig->hca);
	}
	dlclose(rig->library);
	assert_ok(shunt_mr_deregister(rig->window.mr));
	end_close(&rig->end);
	return 0;
}

#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* False if there is no room, or the QP under test has hung up. */
static bool inject(struct rig *rig, const void *message, uint32_t length)
{
	void *room = rig->link->status ? NULL : rig->ops->reserve(rig->link, length);

	if (room) {
		memcpy(room, message, length);
		rig->ops->commit(rig->link, length);
	}
	return room;
}

static struct message request(const struct rig *rig, uint8_t opcode, uint64_t length)
{
	return (struct message){ .request = {
					 .header = { WIRE_VERSION, WIRE_REQUEST, 0, opcode, 0 },
					 .length = length,
					 .remote = (uintptr_t)rig->window.bytes,
					 .rkey = rig->window.rkey,
				 } };
}

static void assert_only_window_changed(const struct rig *rig)
{
	assert_true(bytes_all_equal(rig->end.buffer.bytes, WINDOW, UNTOUCHED));
	assert_true(bytes_all_equal(rig->window.bytes + WINDOW, 64 * TEST_KIB, UNTOUCHED));
}

static void expect_broken(struct rig *rig, int error, const char *words)
{
	assert_result(status_after(&rig->end, rig->end.qp, 0), error);
	assert_error_names(words);
	assert_only_window_changed(rig);
	reconnect(rig);
}

static void malformed_headers_break_the_qp_and_say_how(void **state)
{
	static const struct {
		struct wire_header header;
		uint32_t length;
		const char *words;
	} cases[] = {
		{ { WIRE_VERSION, WIRE_ACK, 0, 0, 0 }, 0, "shorter than a header" },
		{ { WIRE_VERSION, WIRE_ACK, 0, 0, 0 }, 7, "shorter than a header" },
		{ { 9, WIRE_ACK, 0, 0, 0 }, 8, "version 9 of software verbs, and we speak 1" },
		{ { WIRE_VERSION, 200, 0, 0, 0 }, 8, "unknown type" },
		{ { WIRE_VERSION, WIRE_ACK, 0, 0, 1 }, 8, "more than was sent" },
		{ { WIRE_VERSION, WIRE_ACK, 0, 0, UINT32_MAX }, 8, "more than was sent" },
		{ { WIRE_VERSION, WIRE_MORE, 0, 0, 0 }, 16, "outside a request" },
		{ { WIRE_VERSION, WIRE_RESPONSE, 0, 0, 0 }, 16, "no read asked" },
		{ { WIRE_VERSION, WIRE_REFUSE, 0, SHUNT_WC_SUCCESS, 0 }, 8, "unknown status" },
		{ { WIRE_VERSION, WIRE_REQUEST, 0, SHUNT_WR_WRITE, 0 }, 39, "cut short" },
		{ { WIRE_VERSION, WIRE_REQUEST, 0, SHUNT_WR_RECV, 0 }, 40, "unknown opcode" },
	};
	struct rig *rig = *state;

	reconnect(rig);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct message message = { .request.header = cases[i].header };

		assert_true(inject(rig, &message, cases[i].length));
		expect_broken(rig, -EPROTO, cases[i].words);
	}
}

static void a_send_cannot_bring_more_than_it_announced(void **state)
{
	struct rig *rig = *state;
	struct message message = request(rig, SHUNT_WR_SEND_IMM, WINDOW);

	reconnect(rig);
	post_recv(&rig->end, 1, WINDOW, WINDOW);
	assert_true(inject(rig, &message, sizeof(message.request) + WINDOW + 1));
	expect_broken(rig, -EPROTO, "more data");

	post_recv(&rig->end, 1, WINDOW, WINDOW);
	assert_true(inject(rig, &message, sizeof(message.request) + 1));
	assert_true(inject(rig, &message, sizeof(message.request) + 1));
	expect_broken(rig, -EPROTO, "middle of another");
}

static void rdma_messages_work_only_where_software_checks_the_keys(void **state)
{
	struct rig *rig = *state;

	reconnect(rig);
	for (uint32_t opcode = SHUNT_WR_WRITE; opcode <= SHUNT_WR_COMPARE_SWAP; opcode++) {
		struct message message = request(rig, opcode, 8);
		uint32_t data = opcode > SHUNT_WR_READ ? 16 : opcode == SHUNT_WR_READ ? 0 : 8;
		bool keyed = tested->caps & SHUNT_CAP_KEYED_COPY;

		/* In software's own table, the local key is the one with all the rights. */
		message.request.rkey = rig->window.lkey;
		memset(message.data, 1, data);
		memset(rig->window.bytes, 1 + (opcode != SHUNT_WR_COMPARE_SWAP), 8);
		message.data[0] = 7;
		post_recv(&rig->end, 1, 0, 0);
		assert_true(inject(rig, &message, sizeof(message.request) + data));
		settle(&rig->end);
		assert_int_equal(rig->window.bytes[0] >= 7, !keyed && opcode != SHUNT_WR_READ);
		assert_result(shunt_qp_status(rig->end.qp), keyed ? -EACCES : 0);
		reconnect(rig);
	}
}

static void a_peer_cannot_queue_reads_without_end(void **state)
{
	struct rig *rig = *state;
	struct message message = request(rig, SHUNT_WR_READ, BUFFER_BYTES);

	reconnect(rig);
	message.request.remote = (uintptr_t)rig->end.buffer.bytes;
	message.request.rkey = rig->end.buffer.rkey;
	/* A socket's buffers can swallow the responses to the first few. */
	for (int i = 0; i < 2 * WIRE_MAX_READS; i++)
		assert_true(inject(rig, &message, sizeof(message.request)));
	if (tested->caps & SHUNT_CAP_KEYED_COPY)
		expect_broken(rig, -EACCES, "no key");
	else
		expect_broken(rig, -EPROTO, "too many reads");
}

/* Mostly right, so that a run gets deep before it breaks the QP. */
static uint32_t make_up(struct rig *rig, struct message *message, uint64_t *seed)
{
	static const uint8_t types[] = { WIRE_SHORT_SEND, WIRE_REQUEST, WIRE_REQUEST,  WIRE_REQUEST,
					 WIRE_MORE,	  WIRE_ACK,	WIRE_RESPONSE, WIRE_WAIT,
					 WIRE_RESUME,	  WIRE_REFUSE };
	uint32_t data = test_random(seed) % 4 ? 8u << test_random(seed) % 2 :
						test_random(seed) % sizeof(message->data);
	struct wire_header *header = &message->request.header;

	*message = request(rig, test_random(seed) % 8, data);
	header->type = types[test_random(seed) % (test_random(seed) % 2 ? 4 : sizeof(types))];
	header->flags = test_random(seed) % 4;
	header->finished = test_random(seed) % 8 ? 0 : test_random(seed) % 4;
	if (header->code >= SHUNT_WR_READ || !(test_random(seed) % 4))
		message->request.length = test_random(seed) % 8 ? 8 : -(test_random(seed) % 999);
	if (!(test_random(seed) % 4))
		message->request.remote += test_random(seed) % (3 * (uint64_t)WINDOW) - WINDOW;
	return data + (header->type == WIRE_REQUEST ? sizeof(message->request) : sizeof(*header));
}

static void made_up_messages_touch_only_what_the_keys_allow(void **state)
{
	struct rig *rig = *state;
	struct shunt_sge sge = region_sge(&rig->window, 0, WINDOW);
	uint64_t seed = 1;

	for (size_t round = 0; round < test_count(2000, 20000); round++) {
		struct message message;
		uint64_t posted = 0;

		reconnect(rig);
		for (int i = 0; i < 50 && !shunt_qp_status(rig->end.qp); i++) {
			if (test_random(&seed) % 2)
				post_recv_sge(rig->end.qp, 0, sge);
			if (!(test_random(&seed) % 3))
				post(rig->end.qp, i % 2 ? SHUNT_WR_SEND : SHUNT_WR_READ, posted++,
				     sge, (struct target){ 0 });
			inject(rig, &message, make_up(rig, &message, &seed));
		}
		assert_ok(shunt_qp_abort(rig->end.qp));
		for (uint64_t id = 0; id < posted; id++)
			assert_int_equal(next_wc(&rig->end, rig->end.send_cq).id, id);
		assert_only_window_changed(rig);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(malformed_headers_break_the_qp_and_say_how),
		rig_test(a_send_cannot_bring_more_than_it_announced),
		rig_test(rdma_messages_work_only_where_software_checks_the_keys),
		rig_test(a_peer_cannot_queue_reads_without_end),
		rig_test(made_up_messages_touch_only_what_the_keys_allow),
	};

	return run_on_each_device(tests, argc, argv);
}
