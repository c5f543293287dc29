// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What NCCL finds in the library: each version's table, and its sessions. */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "net.h"

#define NETWORK_NAME "Shunt"

struct net net = { .lock = PTHREAD_MUTEX_INITIALIZER };
/* Version 10 has one session, which nothing ends. */
static struct session *only_session;

/* The parent's threads and workers are not the child's. */
static void forget_parent(void)
{
	net = (struct net){ .lock = PTHREAD_MUTEX_INITIALIZER };
	only_session = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parent);
}

static bool nccl_shows_warnings(void)
{
	static const char *const levels[] = { "WARN", "INFO", "ABORT", "TRACE" };

	for (size_t i = 0; i < sizeof(levels) / sizeof(levels[0]); i++)
		if (!strcasecmp(getenv("NCCL_DEBUG") ?: "", levels[i]))
			return true;
	return false;
}

/* Without NCCL_NET, NCCL would go on over its own sockets. */
static void announce_fallback(void)
{
	if (!getenv("NCCL_NET") && !nccl_shows_warnings())
		fputs("shunt: the NCCL plug-in cannot start, so NCCL will use another network. NCCL_DEBUG=WARN shows why, and NCCL_NET=Shunt makes it an error.\n",
		      stderr);
}

static nccl_result init_v11(void **created, uint64_t communicator, void *config,
			    nccl_logger *logger, void *profiler)
{
	struct session *session = calloc(1, sizeof(*session));
	nccl_result result = NCCL_OK;

	log_use(logger);
	pthread_mutex_lock(&net.lock);
	if (!session)
		result = fail(-ENOMEM, "no memory for a communicator");
	else if (!net.nr_sessions)
		result = devices_open();
	net.nr_sessions += !result;
	pthread_mutex_unlock(&net.lock);
	*created = result ? NULL : session;
	if (result) {
		free(session);
		announce_fallback();
	}
	return result;
}

static struct connection *any_connection(const struct session *session)
{
	return LIST_FIRST(&session->connecting) ?: LIST_FIRST(&session->open);
}

static nccl_result finalize_v11(void *finished)
{
	struct session *session = finished;

	if (!session)
		return NCCL_OK;
	/* An abort leaves behind what was still connecting. */
	while (any_connection(session))
		connection_close(any_connection(session));
	free(session);
	pthread_mutex_lock(&net.lock);
	if (!--net.nr_sessions)
		devices_close();
	pthread_mutex_unlock(&net.lock);
	return NCCL_OK;
}

static nccl_result describe_v11(int device, struct nccl_properties_v11 *properties)
{
	properties->max_joined_requests = 1;
	return device_describe(device, &properties->common);
}

static nccl_result listen_v11(void *session, int device, void *handle, void **listener)
{
	return connection_listen(session, device, handle, listener);
}

static nccl_result connect_v11(void *session, int device, void *handle, void **sender,
			       void **offload)
{
	return connection_connect(session, device, handle, sender);
}

static nccl_result init_v10(nccl_logger *logger, void *profiler)
{
	if (only_session && any_connection(only_session))
		return NCCL_OK;
	finalize_v11(only_session);
	return init_v11((void **)&only_session, 0, NULL, logger, profiler);
}

static nccl_result listen_v10(int device, void *handle, void **listener)
{
	return connection_listen(only_session, device, handle, listener);
}

static nccl_result connect_v10(int device, void *config, void *handle, void **sender,
			       void **offload)
{
	return connection_connect(only_session, device, handle, sender);
}

#define CONNECTION_CALLS                                                                     \
	{                                                                                    \
		.accept = connection_accept, .register_memory = region_create,               \
		.deregister_memory = region_destroy, .send = transfer_send,                  \
		.receive = transfer_receive, .flush = transfer_flush, .test = transfer_test, \
		.close_sender = connection_close, .close_receiver = connection_close,        \
		.close_listener = connection_close,                                          \
	}

SHUNT_API const struct nccl_plugin_v10 ncclNetPlugin_v10 = {
	.name = NETWORK_NAME,
	.init = init_v10,
	.count_devices = devices_count,
	.describe = device_describe,
	.listen = listen_v10,
	.connect = connect_v10,
	.calls = CONNECTION_CALLS,
};

SHUNT_API const struct nccl_plugin_v11 ncclNetPlugin_v11 = {
	.name = NETWORK_NAME,
	.init = init_v11,
	.count_devices = devices_count,
	.describe = describe_v11,
	.listen = listen_v11,
	.connect = connect_v11,
	.calls = CONNECTION_CALLS,
	.finalize = finalize_v11,
};
