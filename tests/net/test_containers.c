// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Peers on one host, in different namespaces, with and without a shared folder. */
#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net/network.h"

#define ALL_KINDS (CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWNET)

static char folder[] = "/tmp/shunt-folder-XXXXXX";

struct container {
	int kinds;
	const char *socket_dir;
	const char *plugin;
	/* Joins the two containers. */
	int ends[2];
	int rank;
};

static void move_buffer(struct end *end, bool sends, bool shared, const char *plugin)
{
	void *buffer = buffer_new(end, LONG_BYTES, shared);
	bool is_mapped = shared && !strcmp(plugin, "shm");
	struct shunt_request *request;
	struct shunt_status status;

	pattern_fill(buffer, LONG_BYTES, sends);
	request = sends ? start_send(end, buffer, LONG_BYTES, 1) :
			  start_recv(end, buffer, LONG_BYTES, 1);
	/* The receiver then tries to read the sender, whose process id means nothing to it. */
	if (sends)
		test_sleep_us(5000);
	require(!shunt_wait(&request, TEST_TIMEOUT_MS, &status));
	require(pattern_matches(buffer, LONG_BYTES, true));
	require((status.protocol == SHUNT_PROTOCOL_MAPPED) == is_mapped);
	buffer_free(end, buffer, shared);
}

static void run_inside(int socket, void *arg)
{
	const struct container *container = arg;
	struct end end;

	require((getpid() == 1) == !!(container->kinds & CLONE_NEWPID));
	count_warnings();
	end_join(&end, container->ends[container->rank],
		 CONTEXT(.socket_dir = container->socket_dir));
	require(!strcmp(path_of(&end).plugin, container->plugin));
	for (int i = 0; i < 4; i++)
		move_buffer(&end, container->rank == i % 2, i / 2, container->plugin);
	require(!shunt_peer_close(end.peer, TEST_TIMEOUT_MS));
	end_close(&end);
}

static void run_container(int socket, void *arg)
{
	const struct container *container = arg;
	struct child first;

	close(container->ends[!container->rank]);
	host_enter(container->rank && container->kinds & CLONE_NEWNET ? east : west);
	require(unshare_somehow(container->kinds & ~CLONE_NEWNET));
	first = child_start(run_inside, arg);
	require(!child_finish(&first));
}

static int count_files(void)
{
	DIR *entries = opendir(folder);
	int count = 0;

	assert_present(entries);
	for (struct dirent *entry; (entry = readdir(entries));)
		count += entry->d_name[0] != '.';
	closedir(entries);
	return count;
}

static void run_two_containers(int kinds, const char *socket_dir)
{
	struct container container = { .kinds = kinds,
				       .socket_dir = socket_dir,
				       .plugin = kinds & CLONE_NEWNET && !socket_dir ? "tcp" :
										       "shm" };
	struct child children[2];

	assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, container.ends));
	for (container.rank = 0; container.rank < 2; container.rank++)
		children[container.rank] = child_start(run_container, &container);
	close(container.ends[0]);
	close(container.ends[1]);
	assert_ok(child_finish(&children[0]));
	assert_ok(child_finish(&children[1]));
	assert_int_equal(count_files(), 0);
}

static void memory_is_shared_whenever_a_descriptor_can_pass(void **state)
{
	static const int kinds[] = {
		CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWIPC,
		CLONE_NEWNS,   CLONE_NEWNET, ALL_KINDS & ~CLONE_NEWNET,
		ALL_KINDS,
	};

	lay_cable("eth0", "192.0.2.");
	for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); i++) {
		run_two_containers(kinds[i], NULL);
		run_two_containers(kinds[i], folder);
	}
}

static void a_folder_needs_no_network(void **state)
{
	struct pair pair;

	run_two_containers(ALL_KINDS, folder);
	pair_open_apart(&pair, NULL);
	assert_result(pair_dial(&pair), -ECONNREFUSED);
	assert_error_names("SHUNT_SOCKET_DIR");
	pair_close(&pair);
}

static void listen_until_killed(int socket, void *arg)
{
	struct end end;

	end_open_on(&end, east, CONTEXT(.socket_dir = folder));
	require(meet(socket));
	pause();
}

static void the_next_start_removes_only_the_sockets_of_the_dead(void **state)
{
	struct child living = child_start(listen_until_killed, NULL);
	struct child dead = child_start(listen_until_killed, NULL);
	struct end end;

	assert_true(meet(living.socket) && meet(dead.socket));
	child_kill(&dead);
	assert_int_equal(count_files(), 2);
	end_open_on(&end, west, CONTEXT(.socket_dir = folder));
	end_close(&end);
	assert_int_equal(count_files(), 1);
	child_kill(&living);
	end_open_on(&end, west, CONTEXT(.socket_dir = folder));
	end_close(&end);
	assert_int_equal(count_files(), 0);
}

static void a_missing_folder_is_named(void **state)
{
	struct shunt_context *context = NULL;
	struct shunt_worker *worker;
	int error = shunt_context_create(CONTEXT(.socket_dir = "/no/such/folder"), &context);

	assert_result(error ?: shunt_worker_create(context, NULL, &worker), -ENOENT);
	assert_error_names("/no/such/folder");
	shunt_context_destroy(context);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		network_test(memory_is_shared_whenever_a_descriptor_can_pass),
		network_test(a_folder_needs_no_network),
		network_test(the_next_start_removes_only_the_sockets_of_the_dead),
		network_test(a_missing_folder_is_named),
	};
	int failures;

	hosts_begin();
	require(mkdtemp(folder));
	failures = run_selected_tests(tests, argc, argv);
	rmdir(folder);
	return failures;
}
