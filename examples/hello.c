// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Two processes exchange a buffer. Build it with: cc hello.c -lshunt */
#include <err.h>
#include <shunt/shunt.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRY(call) ((call) < 0 ? errx(1, "%s: %s", #call, shunt_last_error()) : (void)0)

int main(void)
{
	struct shunt_context *context;
	struct shunt_worker *worker;
	struct shunt_address address;
	struct shunt_peer *peer;
	struct shunt_request *sending, *receiving;
	int ends[2], child, status = 0;
	char out[32] = "", in[32];

	child = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : fork();
	if (child < 0)
		err(1, "cannot start a second process");
	close(ends[!child]);
	snprintf(out, sizeof(out), "hello from the %s", child ? "parent" : "child");
	TRY(shunt_context_create(NULL, &context));
	TRY(shunt_worker_create(context, NULL, &worker));
	TRY(shunt_worker_address(worker, &address));
	/* An address is plain bytes: pass it on by any means. */
	if (write(ends[!!child], &address, sizeof(address)) != sizeof(address) ||
	    read(ends[!!child], &address, sizeof(address)) != sizeof(address))
		errx(1, "cannot swap addresses");
	TRY(shunt_connect(worker, &address, sizeof(address), &peer));
	TRY(shunt_tag_recv(worker, peer, in, sizeof(in), 7, SHUNT_TAG_EXACT, NULL, &receiving));
	TRY(shunt_tag_send(peer, out, sizeof(out), 7, NULL, &sending));
	TRY(shunt_wait(&sending, 10000, NULL));
	TRY(shunt_wait(&receiving, 10000, NULL));
	printf("the %s received \"%s\"\n", child ? "parent" : "child", in);
	shunt_context_destroy(context);
	return child && (wait(&status) < 0 || status);
}
