// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Jobs of PORTS1 contexts in child processes. They meet by torchrun's variables, on loopback. */
#include "ports1/contexts.h"

#include <stdio.h>
#include <unistd.h>

#define TAG_SHARE 1000000

int rank, size, to_test;

static void (*job_body)(void);
static int reservation;

void expect_at(int result, int expected, const char *words, const char *call, const char *file,
	       int line)
{
	if (result == expected && strstr(ports1_LastError(), words))
		return;
	fprintf(stderr, "rank %d got %d, not %d and \"%s\"; the last error was: %s\n", rank, result,
		expected, words, ports1_LastError());
	require_failed(call, file, line);
}

static void be_context(int socket, void *port)
{
	to_test = socket;
	setenv("SHUNT_NICS", "lo", 0);
	setenv("MASTER_ADDR", "127.0.0.1", 1);
	set_number("MASTER_PORT", *(int *)port);
	set_number("RANK", rank);
	set_number("WORLD_SIZE", size);
	ports1_SetTimeout(TEST_TIMEOUT_MS);
	ok(ports1_Init());
	require(ports1_Rank() == rank && ports1_Size() == size);
	job_body();
	if (ports1_Rank() >= 0)
		ok(ports1_Finalize());
}

void contexts_start(struct child *children, int count, void (*body)(void))
{
	int port = 0;

	forget_launchers(NULL);
	reservation = bind_loopback(&port);
	job_body = body;
	size = count;
	for (rank = 0; rank < count; rank++)
		children[rank] = child_start(be_context, &port);
}

void contexts_finish(struct child *children, int count)
{
	ranks_finish(children, count);
	close(reservation);
}

void contexts_run(int count, void (*body)(void))
{
	struct child children[MAX_CONTEXTS];

	contexts_start(children, count, body);
	contexts_finish(children, count);
}

void run_job_case(void **state)
{
	const struct job_case *job = *state;

	contexts_run(job->count, job->body);
}

GlobalPointer share_with_previous(size_t length, void **own)
{
	GlobalPointer ours, theirs;
	int handle;

	*own = ports1_SharedMalloc(length);
	require(*own);
	ours = ports1_toGlobalPointer(memset(*own, 0, length));
	ok(ports1_Isend(&ours, sizeof(ours), (rank + size - 1) % size, TAG_SHARE, &handle));
	ok(ports1_Recv(&theirs, sizeof(theirs), (rank + 1) % size, TAG_SHARE, NULL));
	ok(ports1_Wait(&handle));
	return theirs;
}

GlobalPointer advanced(GlobalPointer pointer, size_t bytes)
{
	pointer.P = (char *)pointer.P + bytes;
	return pointer;
}
