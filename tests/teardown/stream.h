/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Ordinary users' processes that transfer until they are ended, on the plug-in in SHUNT_PLUGINS. */
#ifndef TESTS_TEARDOWN_STREAM_H
#define TESTS_TEARDOWN_STREAM_H

#include "guest/endpoint.h"

struct stream {
	struct endpoint end;
	struct {
		uint64_t address;
		uint64_t rkey;
	} peer;
};

/* Where a process tells another how its stream is doing. */
struct progress {
	uint64_t completed;
	uint32_t failure;
};

struct progress *progress_share(size_t count);

/* Gives up root, connects to the process behind `socket`, and grants it some pinned memory. */
struct stream stream_join(int socket);

/*
 * Keeps a write and a read in flight, and with `sends` a send too. It writes a byte to `report`
 * after the first completion, and idles after a failure.
 */
void stream_run(struct stream *stream, bool sends, struct progress *progress, int report)
	__attribute__((noreturn));

#endif
