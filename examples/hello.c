// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A child process sends a buffer to its parent. Build it with: cc hello.c -lshunt */
#include <err.h>
#include <shunt/shunt.h>
#include <stdio.h>
#include <unistd.h>

#define TRY(call) ((call) < 0 ? errx(1, "%s: %s", #call, shunt_last_error()) : (void)0)

int main(void)
{
	struct shunt_context *context;
	struct shunt_worker *worker;
	struct shunt_address address; /* plain bytes: pass it on by any means */
	struct shunt_peer *peer = SHUNT_ANY_PEER;
	struct shunt_request *request;
	char out[] = "hello from the child", in[32] = "";
	int ends[2], child = pipe(ends) ? -1 : fork();

	if (child < 0 || close(ends[!child]))
		err(1, "cannot start a child");
	TRY(shunt_context_create(NULL, &context));
	TRY(shunt_worker_create(context, NULL, &worker));
	if (child) {
		TRY(shunt_worker_address(worker, &address));
		TRY(write(ends[1], &address, sizeof(address)));
		TRY(shunt_tag_recv(worker, peer, in, sizeof(in), 7, SHUNT_MASK_ANY, NULL,
				   &request));
	} else {
		ssize_t length = read(ends[0], &address, sizeof(address));

		TRY(shunt_connect(worker, &address, length, &peer));
		TRY(shunt_tag_send(peer, out, sizeof(out), 7, NULL, &request));
	}
	TRY(shunt_wait(&request, 10000, NULL));
	printf("%s \"%s\"\n", child ? "received" : "sent", child ? in : out);
	shunt_context_destroy(context);
}
