// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Ordinary users' processes that transfer until they are ended, on the plug-in in SHUNT_PLUGINS. */
#include "teardown/stream.h"

#include <sys/mman.h>
#include <unistd.h>

#include "util/compiler.h"

static const char *plugin(void)
{
	const char *name = getenv("SHUNT_PLUGINS");

	require(name);
	return name;
}

/* Several of loop's stretches, or of Soft-RoCE's much slower packets. */
static size_t transfer_bytes(void)
{
	return (strcmp(plugin(), "loop") ? 4 : 192) * TEST_KIB;
}

struct progress *progress_share(size_t count)
{
	void *shared = mmap(NULL, count * sizeof(struct progress), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	require(shared != MAP_FAILED);
	return shared;
}

struct stream stream_join(int socket)
{
	struct stream stream;
	struct shunt_mr *mr;

	become_ordinary_user();
	stream.end = endpoint_open(plugin(), transfer_bytes());
	endpoint_connect(&stream.end, socket);
	require(!shunt_mr_register(stream.end.pd, stream.end.buffer, transfer_bytes(), ALL_ACCESS,
				   &mr));
	stream.peer.address = (uintptr_t)stream.end.buffer;
	stream.peer.rkey = shunt_mr_rkey(mr);
	require(tell(socket, &stream.peer, sizeof(stream.peer)) &&
		hear(socket, &stream.peer, sizeof(stream.peer)));
	return stream;
}

static void post(struct stream *stream, uint32_t opcode)
{
	struct endpoint *end = &stream->end;
	struct shunt_sge sge = { end->buffer, transfer_bytes(), shunt_mr_lkey(end->mr) };
	struct shunt_recv_wr recv = { .sges = &sge, .nr_sges = 1 };

	if (opcode == SHUNT_WR_RECV)
		require(!shunt_post_recv(end->qp, &recv, NULL));
	else
		require(!endpoint_post(end, opcode, sge.length, stream->peer.address,
				       stream->peer.rkey));
}

void stream_run(struct stream *stream, bool sends, struct progress *progress, int report)
{
	struct shunt_wc wc;

	if (sends) {
		post(stream, SHUNT_WR_RECV);
		post(stream, SHUNT_WR_RECV);
	}
	post(stream, SHUNT_WR_WRITE);
	post(stream, SHUNT_WR_READ);
	if (sends)
		post(stream, SHUNT_WR_SEND);
	for (uint64_t completed = 1;; completed++) {
		require(shunt_cq_wait(stream->end.cq, &wc, 1, TEST_TIMEOUT_MS) == 1);
		if (wc.status)
			break;
		post(stream, wc.opcode);
		store_release(&progress->completed, completed);
		require(completed > 1 || tell(report, "", 1));
	}
	store_release(&progress->failure, wc.status);
	close(report);
	for (;;)
		pause();
}
