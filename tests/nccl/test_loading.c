// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Loading, starting and stopping, with and without a GPU's driver, and what is offered. */
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include "gpu/driver.h"
#include "nccl/harness.h"

static int has_name(struct dl_phdr_info *library, size_t size, void *name)
{
	return strstr(library->dlpi_name, name) != NULL;
}

static void it_needs_nothing_of_cuda(void)
{
	void *session;

	plugin_load();
	require(!dl_iterate_phdr(has_name, "libcuda"));
	require(!plugin_init(&session) && memory_kinds() == NCCL_MEMORY_HOST);
	require(!dl_iterate_phdr(has_name, "libcudart"));
	carry_and_stop(session);
	require(!warnings_logged());
}

static void with_the_driver_alone_software_takes_only_host_memory(void)
{
	void *session, *region;
	struct buffer buffer;
	struct link link;

	require(driver_load() && gpu_select(0));
	buffer = buffer_create(NULL, BUFFER_CUDA_MALLOC, SLICE_BYTES);
	session = plugin_start();
	require(memory_kinds() == NCCL_MEMORY_HOST && !dl_iterate_phdr(has_name, "libcudart"));
	link = link_open(session, 0);
	require(calls->register_memory(link.receiver, buffer.at, buffer.length, NCCL_MEMORY_GPU,
				       &region) == NCCL_INVALID_ARGUMENT);
	require(was_logged(NCCL_LEVEL_WARN, "only host memory"));
	link_close(&link);
	carry_and_stop(session);
	require(!controls->launches() && !controls->copies());
}

static void a_device_is_described_as_nccl_requires(void)
{
	static const char *const plugins[][2] = { { "shm,tcp", "tcp-lo" }, { "shm", "shm0" } };

	for (int i = 0; i < 2; i++) {
		struct nccl_properties_v10 properties;
		void *session;

		require(!setenv("SHUNT_PLUGINS", plugins[i][0], 1));
		session = plugin_start();
		require(plugin_devices() == 1 && !plugin_describe(0, &properties));
		require(!strcmp(properties.name, plugins[i][1]) && !properties.pci_path);
		require(properties.max_buffers == 1 && properties.max_connections > 0);
		require(properties.nr_parts == 1 && !properties.parts[0] &&
			!properties.offload_kind);
		require(properties.max_send_bytes && properties.max_send_bytes <= INT32_MAX);
		carry_and_stop(session);
		require(was_logged(NCCL_LEVEL_INFO, "over shm") &&
			!was_logged(NCCL_LEVEL_INFO, "over tcp"));
	}
}

static void a_failed_start_gives_its_reason(void)
{
	static const char *const settings[][3] = {
		{ "SHUNT_PLUGINS", "nonesuch", "nonesuch" },
		{ "SHUNT_NCCL_THREADS", "many", "SHUNT_NCCL_THREADS is 'many'" },
		{ "SHUNT_NCCL_THREADS", "-1", "from 0 to 16" },
		{ "SHUNT_PEER_TIMEOUT", "0", "SHUNT_PEER_TIMEOUT" },
	};

	plugin_load();
	for (size_t i = 0; i < sizeof(settings) / sizeof(settings[0]); i++) {
		void *session;

		require(!setenv(settings[i][0], settings[i][1], 1));
		require(plugin_init(&session) && was_logged(NCCL_LEVEL_WARN, settings[i][2]));
		plugin_finalize(session);
		require(!unsetenv(settings[i][0]));
	}
	plugin_unload();
	carry_and_stop(plugin_start());
}

/* `debug` is NCCL_DEBUG, or NULL. */
static bool failure_is_announced(const char *debug)
{
	int ends[2], old = dup(STDERR_FILENO);
	char said[4096] = "";
	nccl_result result;
	void *session;

	require(!(debug ? setenv("NCCL_DEBUG", debug, 1) : unsetenv("NCCL_DEBUG")) && !pipe(ends));
	dup2(ends[1], STDERR_FILENO);
	result = plugin_init(&session);
	dup2(old, STDERR_FILENO);
	require(!close(old) && !close(ends[1]));
	require(result && read(ends[0], said, sizeof(said) - 1) >= 0 && !close(ends[0]));
	return strstr(said, "NCCL will use another network");
}

static void a_fallback_that_nccl_would_hide_is_announced(void)
{
	require(!setenv("SHUNT_PLUGINS", "nonesuch", 1));
	plugin_load();
	require(!failure_is_announced(NULL) && !unsetenv("NCCL_NET"));
	require(failure_is_announced(NULL) && failure_is_announced(""));
	require(failure_is_announced("VERSION"));
	require(!failure_is_announced("warn") && !failure_is_announced("INFO"));
}

static void await_count(const char *folder, int count)
{
	/* A thread that has been joined may still be listed for a moment. */
	while (count_own(folder) > count)
		keep_trying();
}

static void starting_and_unloading_again_leaves_nothing(void)
{
	int threads = count_own("task"), descriptors;

	carry_and_stop(plugin_start());
	descriptors = count_own("fd");
	for (int round = 0; round < 5; round++) {
		void *first = plugin_start(), *second;
		struct link link = link_open(first, 0);

		require(!plugin_init(&second));
		link_carry(&link, SHORT_BYTES);
		link_close(&link);
		link = link_open(second, 0);
		plugin_finalize(first);
		link_carry(&link, SLICE_BYTES);
		link_close(&link);
		plugin_stop(second);
		await_count("task", threads);
		require(count_own("fd") == descriptors);
	}
}

/* NCCL closes nothing that was not fully connected. Version 10 cannot know, and must survive. */
static void an_abort_may_leave_things_open(void)
{
	int threads = count_own("task");
	void *session = plugin_start(), *listener, *sender;
	struct link link = link_open(session, 0);
	struct memory to = memory_create(link.receiver, SLICE_BYTES);
	char handle[NCCL_HANDLE_BYTES];

	require(try_receive(&to, 0, SLICE_BYTES) && !plugin_listen(session, 0, handle, &listener));
	require(!plugin_connect(session, 0, handle, &sender) && !sender);
	plugin_stop(session);
	if (version > 10)
		await_count("task", threads);
	carry_and_stop(plugin_start());
}

static void start_afresh(int socket, void *arg)
{
	carry_and_stop(plugin_start());
}

static void a_child_of_fork_starts_afresh(void)
{
	void *session = plugin_start();
	struct link link = link_open(session, 0);
	struct child child = child_start(start_afresh, NULL);

	require(!child_finish(&child));
	link_carry(&link, SLICE_BYTES);
	link_close(&link);
	plugin_stop(session);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		nccl_test(it_needs_nothing_of_cuda),
		nccl_test(with_the_driver_alone_software_takes_only_host_memory),
		nccl_test(a_device_is_described_as_nccl_requires),
		nccl_test(a_failed_start_gives_its_reason),
		nccl_test(a_fallback_that_nccl_would_hide_is_announced),
		nccl_test(starting_and_unloading_again_leaves_nothing),
		nccl_test(an_abort_may_leave_things_open),
		nccl_test(a_child_of_fork_starts_afresh),
	};

	return run_selected_tests(tests, argc, argv);
}
