// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The fabric. A node listens on an abstract Unix socket, whose name is its number and vanishes
 * with it. Requests go down the link that their sender dialled, and answers come back up it.
 */
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "connectx/model/model.h"

#define MAX_LINKS 512
#define READ_BYTES (4 * PACKET_BYTES)

enum {
	WAKER,
	LISTENER,
	FIRST_LINK
};

struct bytes {
	uint8_t *data;
	size_t start, end, size;
};

struct link {
	/* -1 for the one to this very node. */
	int fd;
	/* 0 if the other end dialled. */
	uint32_t node;
	struct bytes in, out;
};

struct wire {
	struct link loopback, *links[MAX_LINKS];
	unsigned int link_count;
	/* Only the engine changes these, and the links, while it runs. */
	struct pollfd polled[FIRST_LINK + MAX_LINKS];
	struct wire *inherited;
};

static struct wire *wire, *inherited;

static socklen_t name_node(uint32_t node, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       sprintf(address->sun_path + 1, "shunt-test-connectx/%u", node);
}

/* Dials out with `listener` at -1. */
static int new_socket(int listener)
{
	int flags = SOCK_NONBLOCK | SOCK_CLOEXEC, fd;

	forks_hold();
	fd = listener < 0 ? socket(AF_UNIX, SOCK_STREAM | flags, 0) :
			    accept4(listener, NULL, NULL, flags);
	fd_adopt(fd, FD_PRIVATE, NULL);
	forks_release();
	return fd;
}

static int claim_node(int fd)
{
	struct sockaddr_un address;

	/* Not 0, and far from the number of a process that has just ended. */
	for (uint32_t tries = 0; tries < MAX_NODES; tries++) {
		model->node = 1 + (getpid() + tries) % (MAX_NODES - 1);
		if (!bind(fd, (struct sockaddr *)&address, name_node(model->node, &address)))
			return listen(fd, MAX_LINKS);
	}
	return -1;
}

int wire_open(void)
{
	int listener, waker, error;

	if (wire)
		return 0;
	listener = new_socket(-1);
	if (listener < 0)
		return -errno;
	waker = claim_node(listener) ? -1 : eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (waker < 0) {
		error = -errno;
		fd_close(listener);
		return error;
	}
	wire = allocate(sizeof(*wire));
	wire->loopback.fd = -1;
	wire->polled[WAKER] = (struct pollfd){ fd_adopt(waker, FD_PRIVATE, NULL), POLLIN, 0 };
	wire->polled[LISTENER] = (struct pollfd){ listener, POLLIN, 0 };
	return 0;
}

/* Anyone may dial an abstract socket. A test may give up root in one of its processes. */
static bool is_trusted(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
	       (peer.uid == geteuid() || !peer.uid || !geteuid());
}

static struct link *add_link(int fd, uint32_t node)
{
	struct link *link;

	if (!is_trusted(fd)) {
		fd_close(fd);
		errno = ECONNREFUSED;
		return NULL;
	}
	if (wire->link_count == MAX_LINKS)
		fault("a process may have only %d links to others", MAX_LINKS);
	link = allocate(sizeof(*link));
	link->fd = fd;
	link->node = node;
	wire->polled[FIRST_LINK + wire->link_count] = (struct pollfd){ fd, POLLIN, 0 };
	wire->links[wire->link_count++] = link;
	return link;
}

static void remove_link(unsigned int index)
{
	struct link *link = wire->links[index];
	unsigned int last = --wire->link_count;

	wire->links[index] = wire->links[last];
	wire->polled[FIRST_LINK + index] = wire->polled[FIRST_LINK + last];
	fd_close(link->fd);
	free(link->in.data);
	free(link->out.data);
	free(link);
}

void wire_close(void)
{
	if (!wire)
		return;
	while (wire->link_count)
		remove_link(0);
	fd_close(wire->polled[WAKER].fd);
	fd_close(wire->polled[LISTENER].fd);
	free(wire->loopback.in.data);
	free(wire->loopback.out.data);
	free(wire);
	wire = NULL;
}

void wire_forget(void)
{
	if (!wire)
		return;
	wire->inherited = inherited;
	inherited = wire;
	wire = NULL;
}

struct link *wire_link_to(uint32_t node)
{
	struct sockaddr_un address;
	int fd, error;

	if (node == model->node)
		return &wire->loopback;
	for (unsigned int i = 0; node && i < wire->link_count; i++)
		if (wire->links[i]->node == node)
			return wire->links[i];
	fd = new_socket(-1);
	if (fd < 0)
		return NULL;
	if (!connect(fd, (struct sockaddr *)&address, name_node(node, &address)))
		return add_link(fd, node);
	error = errno;
	fd_close(fd);
	errno = error;
	return NULL;
}

/* Packets start on word boundaries, and stay on them when they are moved. */
static void *make_room(struct bytes *bytes, size_t room)
{
	size_t used = bytes->start - bytes->start % sizeof(uint64_t);

	if (used && (bytes->start == bytes->end || bytes->size - bytes->end < room)) {
		memmove(bytes->data, bytes->data + used, bytes->end - used);
		bytes->start -= used;
		bytes->end -= used;
	}
	if (bytes->size - bytes->end < room) {
		bytes->size = 2 * (bytes->end + room);
		bytes->data = reallocarray(bytes->data, 1, bytes->size);
		if (!bytes->data)
			fault("out of memory");
	}
	return bytes->data + bytes->end;
}

static size_t packet_bytes(size_t payload)
{
	return sizeof(struct packet) + align_up(payload, sizeof(uint64_t));
}

struct packet *link_reserve(struct link *link, size_t payload)
{
	return make_room(&link->out, packet_bytes(payload));
}

void link_commit(struct link *link, const struct packet *packet)
{
	link->out.end += packet_bytes(packet->payload);
}

void wire_flush(void)
{
	for (unsigned int i = 0; wire && i < wire->link_count; i++) {
		struct bytes *out = &wire->links[i]->out;
		ssize_t sent;

		if (out->start == out->end)
			continue;
		sent = send(wire->links[i]->fd, out->data + out->start, out->end - out->start,
			    MSG_NOSIGNAL);
		/* A link that has broken is dropped once all that came in on it has been read. */
		if (sent >= 0 || errno != EAGAIN)
			out->start = sent < 0 ? out->end : out->start + sent;
	}
}

void wire_prepare_wait(void)
{
	for (unsigned int i = 0; i < wire->link_count; i++) {
		const struct bytes *out = &wire->links[i]->out;

		wire->polled[FIRST_LINK + i].events =
			POLLIN | (out->start < out->end ? POLLOUT : 0);
	}
}

void wire_wait(uint64_t ns)
{
	struct timespec timeout = { ns / NS_PER_S, ns % NS_PER_S };

	/* It refuses more entries than RLIMIT_NOFILE, which a test may have lowered. */
	if (ppoll(wire->polled, FIRST_LINK + wire->link_count, &timeout, NULL) < 0)
		nanosleep(&timeout, NULL);
	wire->polled[LISTENER].events = POLLIN;
}

void wire_wake(void)
{
	if (wire)
		eventfd_write(wire->polled[WAKER].fd, 1);
}

static void deliver(struct link *link)
{
	struct bytes *in = &link->in;

	while (in->end - in->start >= sizeof(struct packet)) {
		const struct packet *packet = (const void *)(in->data + in->start);

		if (in->end - in->start < packet_bytes(packet->payload))
			return;
		in->start += packet_bytes(packet->payload);
		if (packet->verdict == REQUEST)
			responder_hear(link, packet);
		else
			requester_hear(packet);
	}
}

static bool loop_back(void)
{
	struct link *link = &wire->loopback;
	struct bytes emptied = link->in;

	if (link->out.start == link->out.end)
		return false;
	link->in = link->out;
	link->out = emptied;
	deliver(link);
	return true;
}

static void read_link(unsigned int index)
{
	struct link *link = wire->links[index];
	ssize_t count = read(link->fd, make_room(&link->in, READ_BYTES), READ_BYTES);
	uint32_t node = link->node;

	if (count > 0) {
		link->in.end += count;
		deliver(link);
	} else if (!count || errno != EAGAIN) {
		remove_link(index);
		if (node)
			requester_lose_node(node);
	}
}

bool wire_receive(void)
{
	struct pollfd *polled = wire->polled;
	bool any = loop_back();
	eventfd_t wakes;

	/* The requests, and then their answers. */
	loop_back();
	for (unsigned int i = wire->link_count; i--;) {
		any |= polled[FIRST_LINK + i].revents;
		if (polled[FIRST_LINK + i].revents & ~POLLOUT)
			read_link(i);
	}
	if (polled[WAKER].revents)
		any |= !eventfd_read(polled[WAKER].fd, &wakes);
	if (polled[LISTENER].revents) {
		int fd = new_socket(polled[LISTENER].fd);

		/* Out of descriptors, it tries again after one sleep. */
		if (fd < 0)
			polled[LISTENER].events = 0;
		else
			any |= !!add_link(fd, 0);
	}
	return any;
}
