// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * What a program can do to its descriptor and mappings behind the library's back. In each case a
 * peer is writing and reading the owner's memory, and the owner's pins show whether its context
 * still lives.
 */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "teardown/audit.h"
#include "teardown/direct.h"
#include "teardown/procfs.h"
#include "teardown/stream.h"

#define AFTER_EXEC "--after-exec"
#define MAX_HANDLE 16

/* A process's context, as Linux sees it. */
struct context {
	struct stream stream;
	struct mappings mappings;
	int fd;
	/* To the test's own process. */
	int socket;
};

struct scene {
	void (*act)(struct context *context);
	int cable[2];
	struct child owner, peer;
	long long pins_without_owner;
};

static struct progress *peers_progress;

static long long pinned_pages_of(pid_t pid)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	return file_number(path, "VmPin:") * (long long)TEST_KIB / (long long)PAGE;
}

static void be_peer(int socket, void *arg)
{
	const struct scene *scene = arg;
	struct stream stream = stream_join(scene->cable[0]);

	stream_run(&stream, false, peers_progress, socket);
}

static void be_owner(int socket, void *arg)
{
	const struct scene *scene = arg;
	struct context context = { .stream = stream_join(scene->cable[1]), .socket = socket };

	context.fd = broker_descriptor_of(getpid());
	context.mappings = broker_mappings_of(getpid());
	require(context.fd >= 0 && context.mappings.count);
	require(meet(socket) && meet(socket));
	scene->act(&context);
	/* It lives on, so that its exit frees nothing for it. */
	require(meet(socket));
	pause();
}

static struct scene begin(void (*act)(struct context *context))
{
	struct scene scene = { .act = act };
	char token;

	*peers_progress = (struct progress){ 0 };
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, scene.cable));
	scene.peer = child_start(be_peer, &scene);
	scene.owner = child_start(be_owner, &scene);
	close(scene.cable[0]);
	close(scene.cable[1]);
	assert_true(hear(scene.peer.socket, &token, 1) && meet(scene.owner.socket));
	assert_true(pinned_pages_of(scene.owner.pid) > 0);
	scene.pins_without_owner = pinned_pages() - pinned_pages_of(scene.owner.pid);
	assert_true(meet(scene.owner.socket));
	return scene;
}

static void assert_context_ends(const struct scene *scene)
{
	assert_true(eventually(pinned_pages() == scene->pins_without_owner));
}

static void finish(struct scene *scene)
{
	long long pins_without_both = scene->pins_without_owner - pinned_pages_of(scene->peer.pid);

	child_kill(&scene->peer);
	child_kill(&scene->owner);
	assert_true(eventually(pinned_pages() == pins_without_both));
}

static void expect_to_end_the_context(void (*act)(struct context *context))
{
	struct scene scene = begin(act);

	assert_true(meet(scene.owner.socket));
	assert_context_ends(&scene);
	finish(&scene);
}

/* More than those that were in flight. */
static void require_traffic(void)
{
	uint64_t enough = load_acquire(&peers_progress->completed) + 4;

	require(eventually(load_acquire(&peers_progress->completed) > enough));
}

static void unmap_all(const struct mappings *mappings)
{
	for (size_t i = 0; i < mappings->count; i++)
		require(!munmap(mappings->each[i].start, mappings->each[i].length));
}

static int ring(int fd, uint32_t handle)
{
	return ioctl(fd, SHUNT_IOC_DOORBELL, &(struct shunt_abi_doorbell){ handle, 0 }) ? -errno :
											  0;
}

static void require_useless(int fd)
{
	require(direct_destroy(fd, SHUNT_CONTEXT_HANDLE) == -EPERM && ring(fd, 1) == -EPERM);
	require(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED && errno == EPERM);
}

static void close_then_unmap(struct context *context)
{
	struct shunt_pd *pd;

	require(!close(context->fd));
	require(shunt_pd_create(context->stream.end.device, &pd) == -EBADF);
	require_traffic();
	unmap_all(&context->mappings);
}

static void close_before_munmap_ends_it_with_the_last_mapping(void **state)
{
	expect_to_end_the_context(close_then_unmap);
}

static void unmap_then_close(struct context *context)
{
	unmap_all(&context->mappings);
	require_traffic();
	require(!close(context->fd));
}

static void munmap_before_close_ends_it_with_the_descriptor(void **state)
{
	expect_to_end_the_context(unmap_then_close);
}

static void destroy_then_use(struct context *context)
{
	const struct mappings *mappings = &context->mappings;

	/* Parents are older than what depends on them. */
	for (int handle = MAX_HANDLE; handle > 0; handle--)
		direct_destroy(context->fd, handle);
	require(!direct_destroy(context->fd, SHUNT_CONTEXT_HANDLE));
	for (int handle = 0; handle <= MAX_HANDLE; handle++)
		require(direct_destroy(context->fd, handle) == -ENOENT &&
			ring(context->fd, handle) == -ENOENT);
	for (size_t i = 0; i < mappings->count; i++) {
		memset(mappings->each[i].start, 0xff, mappings->each[i].length);
		require(mmap(NULL, mappings->each[i].length, PROT_READ, MAP_SHARED, context->fd,
			     mappings->each[i].offset) == MAP_FAILED);
		require(errno == ENXIO);
	}
}

static void handles_and_mappings_are_harmless_after_destruction(void **state)
{
	expect_to_end_the_context(destroy_then_use);
}

static void *call_until_closed(void *arg)
{
	const struct context *context = arg;

	for (uint32_t handle = 0; ring(context->fd, handle) != -EBADF;)
		handle = (handle + 1) % MAX_HANDLE;
	return NULL;
}

static void close_under_a_caller(struct context *context)
{
	pthread_t thread;

	unmap_all(&context->mappings);
	require(!pthread_create(&thread, NULL, call_until_closed, context));
	require_traffic();
	require(!close(context->fd) && !pthread_join(thread, NULL));
}

static void closing_under_another_threads_calls_ends_it(void **state)
{
	expect_to_end_the_context(close_under_a_caller);
}

static void require_success(pid_t pid)
{
	int status;

	require(waitpid(pid, &status, 0) == pid && !status);
}

static void fork_and_spawn(struct context *context)
{
	/* The bare system call skips the library's own care for its descriptors. */
	pid_t pid = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

	if (!pid) {
		require(!broker_mappings_of(getpid()).count);
		require_useless(context->fd);
		_exit(close(context->fd));
	}
	require_success(pid);
	/* This child shares the address space until it execs. */
	require(!posix_spawnp(&pid, "true", NULL, NULL, (char *[]){ "true", NULL }, environ));
	require_success(pid);
	require_traffic();
}

static void children_neither_use_nor_end_it(void **state)
{
	struct scene scene = begin(fork_and_spawn);

	assert_true(meet(scene.owner.socket));
	assert_true(pinned_pages() > scene.pins_without_owner);
	finish(&scene);
}

static void exec_with_the_descriptor(struct context *context)
{
	require(dup2(context->socket, STDIN_FILENO) == STDIN_FILENO);
	require(!fcntl(context->fd, F_SETFD, 0));
	require(!execl("/proc/self/exe", "descriptors", AFTER_EXEC, NULL));
}

static int after_exec(void)
{
	require_useless(broker_descriptor_of(getpid()));
	require(meet(STDIN_FILENO));
	return pause();
}

static void exec_ends_it_though_the_descriptor_stays_open(void **state)
{
	expect_to_end_the_context(exec_with_the_descriptor);
}

/* Sends `fd`, or with -1 returns the one that it receives. */
static int pass_descriptor(int socket, int fd)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = { .header = { .cmsg_len = CMSG_LEN(sizeof(int)),
				  .cmsg_level = SOL_SOCKET,
				  .cmsg_type = SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ &(char){ 0 }, 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };

	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	require((fd < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0)) == 1);
	memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}

static void give_away_twice(struct context *context)
{
	pass_descriptor(context->socket, context->fd);
	pass_descriptor(context->socket, context->fd);
}

static void a_passed_descriptor_serves_not_even_root_and_keeps_nothing(void **state)
{
	struct scene scene = begin(give_away_twice);
	struct pollfd kept = { .fd = pass_descriptor(scene.owner.socket, -1) };

	assert_ok(close(pass_descriptor(scene.owner.socket, -1)));
	require_useless(kept.fd);
	require_traffic();

	assert_ok(kill(scene.owner.pid, SIGKILL));
	assert_context_ends(&scene);
	assert_true(poll(&kept, 1, TEST_TIMEOUT_MS) == 1 && (kept.revents & POLLHUP));
	require_useless(kept.fd);
	assert_ok(close(kept.fd));
	finish(&scene);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(close_before_munmap_ends_it_with_the_last_mapping),
		cmocka_unit_test(munmap_before_close_ends_it_with_the_descriptor),
		cmocka_unit_test(handles_and_mappings_are_harmless_after_destruction),
		cmocka_unit_test(closing_under_another_threads_calls_ends_it),
		cmocka_unit_test(children_neither_use_nor_end_it),
		cmocka_unit_test(exec_ends_it_though_the_descriptor_stays_open),
		cmocka_unit_test(a_passed_descriptor_serves_not_even_root_and_keeps_nothing),
	};

	if (argc > 1 && !strcmp(argv[1], AFTER_EXEC))
		return after_exec();
	peers_progress = progress_share(1);
	return run_audited_tests(tests, argc, argv);
}
