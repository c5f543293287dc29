// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Who is offered a device, and what its users see when it goes. These tests have rxe1 to
 * themselves. */
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "guest/guest.h"
#include "verbs/fixture.h"

#define ADD_DEVICE "rdma link add rxe1 type rxe netdev d1"
#define IN_FLIGHT 8
#define BYTES 4000

static void stream_until_it_fails(int socket, void *arg)
{
	uint64_t posted = 0, done = 0;
	struct shunt_wc wc = { 0 };
	struct shunt_qp *qp;
	struct pair *pair;
	struct end *a;

	become_ordinary_user();
	pair_setup((void **)&pair);
	a = &pair->a;
	a->peer = NULL;
	/* Every request ends, once and in order; after the first failure none is added. */
	while (!wc.status || done < posted) {
		for (; !wc.status && posted - done < IN_FLIGHT; posted++)
			post(a->qp, posted % 2 ? SHUNT_WR_READ : SHUNT_WR_WRITE, posted,
			     region_sge(&a->buffer, 0, BYTES), a->remote);
		wc = next_wc(a, a->send_cq);
		require(wc.id == done++);
		if (done == 2 * (uint64_t)IN_FLIGHT)
			require(!wc.status && tell(socket, "", 1));
	}
	require(meet(socket));
	require(shunt_qp_status(pair->b.qp) == -ENODEV && strstr(shunt_last_error(), "removed"));
	post_send(a, 0, 0, 0);
	expect_wc(a, a->send_cq, 0, SHUNT_WC_FLUSHED);
	require(shunt_qp_create(a->pd,
				&(struct shunt_qp_attr){ .size = sizeof(struct shunt_qp_attr),
							 .send_cq = a->send_cq },
				&qp) == -ENODEV);
	pair_teardown((void **)&pair);
}

static void sleep_until_it_fails(int socket, void *arg)
{
	struct end end;

	become_ordinary_user();
	end_open(&end, 0);
	post_recv(&end, 1, 0, BYTES);
	require(tell(socket, "", 1));
	expect_wc(&end, end.recv_cq, 1, SHUNT_WC_FLUSHED);
	require(meet(socket));
	require(shunt_qp_status(end.qp) == -ENODEV);
	end_close(&end);
}

static struct child start_user(void (*body)(int socket, void *arg))
{
	struct child child = child_start(body, NULL);
	char ready;

	assert_true(hear(child.socket, &ready, 1));
	return child;
}

static void remove_under_traffic(const char *command)
{
	long long baseline = pinned_pages();
	struct child users[] = { start_user(sleep_until_it_fails),
				 start_user(stream_until_it_fails) };

	assert_true(pinned_pages() > baseline);
	assert_ok(system(command));
	/* The users still hold their handles. */
	assert_int_equal(pinned_pages(), baseline);
	for (size_t i = 0; i < ARRAY_SIZE(users); i++) {
		assert_true(meet(users[i].socket));
		assert_ok(child_finish(&users[i]));
	}
}

/* The RDMA core warns of any object that is left, which fails the guest. */
static void removing_the_device_under_traffic_gives_errors_and_frees_all(void **state)
{
	remove_under_traffic("rdma link delete rxe1");
	assert_ok(system(ADD_DEVICE));
}

static bool has_no_objects(void)
{
	return !system("rdma resource show rxe1 | grep -q ': pd 1 cq 1 qp 1 cm_id 0 mr 0 '");
}

static void unloading_the_module_under_traffic_does_the_same(void **state)
{
	remove_under_traffic("rmmod shunt_kverbs");
	assert_true(has_no_objects());
	assert_true(module_load("shunt_kverbs.ko"));
}

static void a_process_that_is_killed_under_traffic_leaves_nothing(void **state)
{
	long long baseline = pinned_pages();
	struct child child = start_user(stream_until_it_fails);

	assert_false(has_no_objects());
	child_kill(&child);
	assert_true(eventually(has_no_objects()));
	assert_int_equal(pinned_pages(), baseline);
}

static bool is_offered(const char *plugins)
{
	const struct shunt_device_list_attr attr = { .size = sizeof(attr), .plugins = plugins };
	const struct shunt_device_info *info;
	struct shunt_device_list *list;
	bool found = false;

	require(!shunt_device_list_create(&attr, &list));
	for (int i = 0; (info = shunt_device_list_get(list, i)); i++)
		found |= !strcmp(info->plugin, "kverbs");
	shunt_device_list_destroy(list);
	return found;
}

static void it_is_used_only_when_asked_for(void **state)
{
	const char *plugin, *why = "";
	struct shunt_device_list *list;

	assert_ok(unsetenv("SHUNT_PLUGINS"));
	assert_ok(shunt_device_list_create(NULL, &list));
	for (int i = 0; !shunt_device_list_skipped(list, i, &plugin, &why); i++)
		if (!strcmp(plugin, "kverbs"))
			break;
	assert_present(strstr(why, "only if SHUNT_PLUGINS names it"));
	assert_string_equal(plugin, "kverbs");
	shunt_device_list_destroy(list);
	assert_true(is_offered("kverbs"));
}

static void look_from_a_new_namespace(int socket, void *expected)
{
	require(!unshare(CLONE_NEWNET));
	become_ordinary_user();
	require(is_offered("kverbs") == !!expected);
}

static bool set_mode(const char *mode)
{
	char command[64];

	snprintf(command, sizeof(command), "rdma system set netns %s 2>/dev/null", mode);
	/* The kernel refuses until the last other namespace has been cleaned up. */
	return eventually(!system(command));
}

static void another_network_namespace_sees_it_only_in_shared_mode(void **state)
{
	struct child child = child_start(look_from_a_new_namespace, "");
	int status;

	assert_ok(child_finish(&child));
	assert_true(set_mode("exclusive"));
	child = child_start(look_from_a_new_namespace, NULL);
	status = child_finish(&child) ?: !is_offered("kverbs");
	assert_true(set_mode("shared"));
	assert_ok(status);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_process_that_is_killed_under_traffic_leaves_nothing),
		cmocka_unit_test(unloading_the_module_under_traffic_does_the_same),
		cmocka_unit_test(it_is_used_only_when_asked_for),
		cmocka_unit_test(another_network_namespace_sees_it_only_in_shared_mode),
		cmocka_unit_test(removing_the_device_under_traffic_gives_errors_and_frees_all),
	};
	int failed;

	require_guest();
	require(!setenv("SHUNT_NICS", "rxe1", 1));
	require(!system(
		"ip link add d1 up type dummy && ip address add 198.51.100.1/24 dev d1 && " ADD_DEVICE));
	failed = run_on_each_device(tests, argc, argv);
	return system("rdma link delete rxe1 && ip link delete d1") || failed;
}
