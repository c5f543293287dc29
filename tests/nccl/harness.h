/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* NCCL's side of the plug-in's interface. Each case runs in a child, once for each version. */
#ifndef TESTS_NCCL_HARNESS_H
#define TESTS_NCCL_HARNESS_H

#include <stdbool.h>

#include "adapters/nccl/interface.h"
#include "support/unit.h"

#define SHORT_BYTES 40
/* What NCCL's Simple protocol sends at a time. */
#define SLICE_BYTES TEST_MIB

extern int version;
/* Between plugin_load() and plugin_unload(). */
extern const struct nccl_connection_calls *calls;

/* Version 10 runs with no copying threads, and 11 with two each way. */
void run_in_each_version(void **body);
#define nccl_test(body)                                                                  \
	{                                                                                \
		.name = #body, .test_func = run_in_each_version, .initial_state = (body) \
	}

/* A file in the build's folder. The text lasts until the next call. */
const char *built(const char *name);
void plugin_load(void);
void plugin_unload(void);
nccl_result plugin_init(void **session);
void plugin_finalize(void *session);
/* Loads and initialises it, and returns the session. */
void *plugin_start(void);
/* Finalises and unloads it. */
void plugin_stop(void *session);

int plugin_devices(void);
nccl_result plugin_describe(int device, struct nccl_properties_v10 *properties);
/* Of device 0. */
int memory_kinds(void);
nccl_result plugin_listen(void *session, int device, void *handle, void **listener);
nccl_result plugin_connect(void *session, int device, void *handle, void **sender);

/* Whether a message at that level has had these words. */
bool was_logged(enum nccl_level level, const char *words);
int warnings_logged(void);
/* The entries of a folder of /proc/self. */
int count_own(const char *folder);

/* Yields, and fails the test once it has lasted too long. */
void keep_trying(void);

struct link {
	void *sender, *receiver;
};

/* Connects and accepts in turn, from one thread. */
struct link link_open(void *session, int device);
void link_close(struct link *link);
/* A connection with the process at the other end of `socket`, which calls the other of these. */
void *receiver_open(void *session, int device, int socket);
void *sender_open(void *session, int device, int socket);

struct memory {
	void *connection;
	char *bytes;
	void *region;
};

struct memory memory_create(void *connection, size_t length);
/* Deregisters and unmaps it, so that any later touch is a crash. */
void memory_destroy(struct memory *memory, size_t length);

/* NULL if the connection has no room. */
void *try_send(const struct memory *memory, size_t offset, size_t length);
void *try_receive(const struct memory *memory, size_t offset, size_t length);
/* Tests until the request ends. `length` may be NULL. */
nccl_result await_request(void *request, int *length);
/* Moves one message that holds a pattern into a longer buffer, and checks it. */
void link_carry(struct link *link, size_t length);
/* Does so over a connection of its own, and then plugin_stop(). */
void carry_and_stop(void *session);

#endif
