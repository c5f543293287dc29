// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Shortages in the NCCL plug-in, with both ends of a connection in one process. */
#include <dlfcn.h>
#include <stdio.h>

#include "adapters/nccl/interface.h"
#include "shortage/end.h"
#include "shortage/hooks.h"

#define SLICE_BYTES (300 * TEST_KIB)
#define NAP_US 100

#define nccl(call) (-(int)(call))

static const struct nccl_plugin_v11 *plugin;
static uint64_t deadline;
/* Of any thread. */
static char warning[1024];

static void keep_warning(enum nccl_level level, unsigned long topics, const char *file, int line,
			 const char *format, ...)
{
	char text[sizeof(warning)] = "";
	va_list args;

	if (level != NCCL_LEVEL_WARN)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	note_report(text);
	memcpy(warning, text, sizeof(text));
}

static const char *last_warning(void)
{
	return warning;
}

static void keep_trying(void)
{
	require(test_now_ms() < deadline);
	test_sleep_us(NAP_US);
}

/* As after an abort, it finds connections open. */
static void finalize(void *session)
{
	require(!plugin->finalize(session));
}

static void carry(void *sender, void *receiver, size_t length)
{
	static char out[SLICE_BYTES], in[SLICE_BYTES];
	const struct nccl_connection_calls *calls = &plugin->calls;
	void *from, *to, *buffer = in, *profile = NULL, *sending = NULL, *receiving = NULL;
	int tag = 0, is_sent = 0, is_received = 0, received = -1;

	pattern_fill(out, length, length);
	twice(nccl(calls->register_memory(sender, out, length, NCCL_MEMORY_HOST, &from)));
	twice(nccl(calls->register_memory(receiver, in, length, NCCL_MEMORY_HOST, &to)));
	once(nccl(calls->receive(receiver, 1, &buffer, &length, &tag, &to, &profile, &receiving)));
	once(nccl(calls->send(sender, out, length, tag, from, NULL, &sending)));
	require(sending && receiving);
	for (; !is_sent || !is_received; keep_trying()) {
		if (!is_sent)
			once(nccl(calls->test(sending, &is_sent, NULL)));
		if (!is_received)
			once(nccl(calls->test(receiving, &is_received, &received)));
	}
	require((size_t)received == length && pattern_matches(in, length, length));
	once(nccl(calls->deregister_memory(sender, from)));
	once(nccl(calls->deregister_memory(receiver, to)));
}

static void communicator(void)
{
	void *session, *listener, *sender = NULL, *receiver = NULL, *offload = NULL;
	char handle[NCCL_HANDLE_BYTES];
	int no_traffic_class = -1;

	deadline = test_now_ms() + PATIENCE_MS;
	shortage_begins();
	twice(nccl(plugin->init(&session, 1, &no_traffic_class, keep_warning, NULL)));
	defer(finalize, session);
	twice(nccl(plugin->listen(session, 0, handle, &listener)));
	for (; !sender || !receiver; keep_trying()) {
		if (!sender)
			once(nccl(plugin->connect(session, 0, handle, &sender, &offload)));
		if (!receiver)
			once(nccl(plugin->calls.accept(listener, &receiver, &offload)));
	}
	once(nccl(plugin->calls.close_listener(listener)));
	carry(sender, receiver, 40);
	carry(sender, receiver, SLICE_BYTES);
	once(nccl(plugin->calls.close_sender(sender)));
	once(nccl(plugin->calls.close_receiver(receiver)));
}

int main(int argc, char **argv)
{
	static struct scenario scenarios[] = {
		PAIR_ON("tcp", connecting, EFFORT_ELSEWHERE),
		SCENARIO(communicator, "on_tcp", "tcp", 1, EFFORT_USUAL, "SHUNT_NCCL_THREADS=1"),
		SCENARIO(communicator, "on_fakenic", "fakenic", 1, EFFORT_NONE,
			 "SHUNT_NCCL_THREADS=0"),
	};

	require(!setenv("NCCL_NET", "Shunt", 1));
	require((plugin = dlsym(library_hook("lib/libnccl-net-shunt.so"), "ncclNetPlugin_v11")));
	error_text = last_warning;
	return scenarios_run(scenarios, ARRAY_SIZE(scenarios), argc, argv);
}
