// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* NCCL's side of the plug-in's interface. */
#include "nccl/harness.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define GUARD 0x5a
#define SLACK 64

int version;
const struct nccl_connection_calls *calls;

static void *library;
static const struct nccl_plugin_v10 *v10;
static const struct nccl_plugin_v11 *v11;
static uint64_t deadline;

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char logs[NCCL_LEVEL_INFO + 1][16384];
static int nr_warnings;

static void run_body(int socket, void *body)
{
	deadline = test_now_ms() + (test_is_long() ? 10 : 2) * TEST_TIMEOUT_MS;
	require(!setenv("SHUNT_NCCL_THREADS", version == 10 ? "0" : "2", 1));
	require(!setenv("NCCL_NET", "Shunt", 1));
	((void (*)(void))body)();
}

void run_in_each_version(void **body)
{
	for (version = 10; version <= 11; version++) {
		struct child child = child_start(run_body, *body);

		if (child_finish(&child))
			fail_msg("in version %d", version);
	}
}

static void take_message(enum nccl_level level, unsigned long topics, const char *file, int line,
			 const char *format, ...)
{
	char text[1024];
	va_list args;
	size_t used;

	require((level == NCCL_LEVEL_WARN || level == NCCL_LEVEL_INFO) && topics & NCCL_TOPIC_NET);
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	pthread_mutex_lock(&log_lock);
	used = strlen(logs[level]);
	snprintf(logs[level] + used, sizeof(logs[level]) - used, "%s\n", text);
	if (level == NCCL_LEVEL_WARN && nr_warnings++ < 10)
		fprintf(stderr, "NCCL WARN %s\n", text);
	pthread_mutex_unlock(&log_lock);
}

bool was_logged(enum nccl_level level, const char *words)
{
	bool found;

	pthread_mutex_lock(&log_lock);
	found = strstr(logs[level], words);
	pthread_mutex_unlock(&log_lock);
	return found;
}

int warnings_logged(void)
{
	return nr_warnings;
}

int count_own(const char *folder)
{
	char path[64];
	DIR *entries;
	int count = 0;

	snprintf(path, sizeof(path), "/proc/self/%s", folder);
	require((entries = opendir(path)));
	while (readdir(entries))
		count++;
	closedir(entries);
	return count;
}

void keep_trying(void)
{
	require(test_now_ms() < deadline);
	sched_yield();
}

const char *built(const char *name)
{
	static char path[2 * PATH_MAX];
	char program[PATH_MAX] = "";

	require(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	*strrchr(program, '/') = 0;
	snprintf(path, sizeof(path), "%s/../%s", program, name);
	return path;
}

void plugin_load(void)
{
	require((library = dlopen(built("lib/libnccl-net-shunt.so"), RTLD_NOW | RTLD_LOCAL)));
	require((v10 = dlsym(library, "ncclNetPlugin_v10")));
	require((v11 = dlsym(library, "ncclNetPlugin_v11")));
	require(!strcmp(version == 10 ? v10->name : v11->name, "Shunt"));
	calls = version == 10 ? &v10->calls : &v11->calls;
}

void plugin_unload(void)
{
	require(!dlclose(library));
}

nccl_result plugin_init(void **session)
{
	int no_traffic_class = -1;

	*session = NULL;
	return version == 10 ? v10->init(take_message, NULL) :
			       v11->init(session, 1, &no_traffic_class, take_message, NULL);
}

void plugin_finalize(void *session)
{
	require(version == 10 || !v11->finalize(session));
}

void *plugin_start(void)
{
	void *session;

	plugin_load();
	require(!plugin_init(&session));
	return session;
}

void plugin_stop(void *session)
{
	plugin_finalize(session);
	plugin_unload();
}

int plugin_devices(void)
{
	int count;

	require(!(version == 10 ? v10->count_devices : v11->count_devices)(&count));
	return count;
}

nccl_result plugin_describe(int device, struct nccl_properties_v10 *properties)
{
	struct nccl_properties_v11 longer = {};
	nccl_result result;

	if (version == 10)
		return v10->describe(device, properties);
	result = v11->describe(device, &longer);
	require(result || longer.max_joined_requests == 1);
	*properties = longer.common;
	return result;
}

nccl_result plugin_listen(void *session, int device, void *handle, void **listener)
{
	return version == 10 ? v10->listen(device, handle, listener) :
			       v11->listen(session, device, handle, listener);
}

nccl_result plugin_connect(void *session, int device, void *handle, void **sender)
{
	int no_traffic_class = -1;
	void *offload = NULL;

	return version == 10 ? v10->connect(device, &no_traffic_class, handle, sender, &offload) :
			       v11->connect(session, device, handle, sender, &offload);
}

struct link link_open(void *session, int device)
{
	char handle[NCCL_HANDLE_BYTES];
	struct link link = {};
	void *listener;

	require(!plugin_listen(session, device, handle, &listener));
	for (; !link.sender || !link.receiver; keep_trying()) {
		require(link.sender || !plugin_connect(session, device, handle, &link.sender));
		require(link.receiver || !calls->accept(listener, &link.receiver, NULL));
	}
	require(!calls->close_listener(listener));
	return link;
}

void link_close(struct link *link)
{
	require(!calls->close_sender(link->sender) && !calls->close_receiver(link->receiver));
}

void *receiver_open(void *session, int device, int socket)
{
	char handle[NCCL_HANDLE_BYTES];
	void *listener, *receiver = NULL;

	require(!plugin_listen(session, device, handle, &listener));
	require(tell(socket, handle, sizeof(handle)));
	for (; !receiver; keep_trying())
		require(!calls->accept(listener, &receiver, NULL));
	require(!calls->close_listener(listener));
	return receiver;
}

void *sender_open(void *session, int device, int socket)
{
	char handle[NCCL_HANDLE_BYTES];
	void *sender = NULL;

	require(hear(socket, handle, sizeof(handle)));
	for (; !sender; keep_trying())
		require(!plugin_connect(session, device, handle, &sender));
	return sender;
}

struct memory memory_create(void *connection, size_t length)
{
	struct memory memory = { .connection = connection };

	memory.bytes =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(memory.bytes != MAP_FAILED);
	require(!calls->register_memory(connection, memory.bytes, length, NCCL_MEMORY_HOST,
					&memory.region));
	return memory;
}

void memory_destroy(struct memory *memory, size_t length)
{
	require(!calls->deregister_memory(memory->connection, memory->region));
	require(!munmap(memory->bytes, length));
}

/* NCCL leaves an old request in the place of the new, or for a receive of LL the value 1. */

void *try_send(const struct memory *memory, size_t offset, size_t length)
{
	void *request = &request;

	require(!calls->send(memory->connection, memory->bytes + offset, length, 3, memory->region,
			     NULL, &request));
	require(request != &request);
	return request;
}

void *try_receive(const struct memory *memory, size_t offset, size_t length)
{
	void *buffer = memory->bytes + offset, *region = memory->region, *profile = NULL;
	void *request = (void *)1;
	int tag = 3;

	require(!calls->receive(memory->connection, 1, &buffer, &length, &tag, &region, &profile,
				&request));
	require(request != (void *)1);
	return request;
}

nccl_result await_request(void *request, int *length)
{
	nccl_result result;
	int is_done;

	require(request);
	while (!(result = calls->test(request, &is_done, length)) && !is_done)
		keep_trying();
	return result;
}

void link_carry(struct link *link, size_t length)
{
	struct memory from = memory_create(link->sender, length + SLACK);
	struct memory to = memory_create(link->receiver, length + SLACK);
	/* A buffer that the user has registered may begin anywhere. */
	size_t offset = length % 2;
	int sent = -1, received = -1;
	void *send, *receive;

	pattern_fill(from.bytes, length, length);
	memset(to.bytes, GUARD, length + SLACK);
	receive = try_receive(&to, offset, length + SLACK - offset);
	send = try_send(&from, 0, length);
	require(!await_request(receive, &received) && !await_request(send, &sent));
	require((size_t)sent == length && (size_t)received == length);
	require(pattern_matches(to.bytes + offset, length, length));
	require(bytes_all_equal(to.bytes + offset + length, SLACK - offset, GUARD));
	memory_destroy(&from, length + SLACK);
	memory_destroy(&to, length + SLACK);
}

int memory_kinds(void)
{
	struct nccl_properties_v10 properties;

	require(!plugin_describe(0, &properties));
	return properties.memory_kinds;
}

void carry_and_stop(void *session)
{
	struct link link = link_open(session, 0);

	link_carry(&link, SLICE_BYTES);
	link_close(&link);
	plugin_stop(session);
}
