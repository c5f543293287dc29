// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Accepting control links, and dropping those that do not know the secret. */
#include <stdlib.h>
#include <sys/eventfd.h>

#include "link/link.h"
#include "link/local.h"
#include "util/fork.h"
#include "util/log.h"
#include "util/secret.h"

/* Past this many silent connections, the oldest makes way. */
#define MAX_STRANGERS 256
/* Bounds the time that a flood can take from one call; more than a backlog holds. */
#define MAX_ACCEPTS 8192

struct stranger {
	struct poller_watch watch;
	struct listener *listener;
	struct list_head node;
	int fd;
};

/* Returns its socket. */
static int release_stranger(struct stranger *stranger)
{
	int fd = stranger->fd;

	poller_remove(stranger->listener->poller, fd);
	list_del(&stranger->node);
	stranger->listener->nr_strangers--;
	free(stranger);
	return fd;
}

static void reject(struct listener *listener, int fd, const char *why)
{
	log_info("dropped a connection: %s", why);
	listener->rejected++;
	fd_close(fd);
}

static void hear_stranger(struct poller_watch *watch)
{
	struct stranger *stranger = container_of(watch, struct stranger, watch);
	struct listener *listener = stranger->listener;
	struct link_greeting greeting;
	int length = local_recv(stranger->fd, &greeting, sizeof(greeting), NULL), fd;

	if (length == -EAGAIN)
		return;
	fd = release_stranger(stranger);
	if (length != sizeof(greeting) || greeting.version != LINK_VERSION)
		reject(listener, fd, "it did not begin with Shunt's greeting");
	else if (!secrets_equal(greeting.secret, listener->address.secret, LINK_SECRET_BYTES))
		reject(listener, fd, "it does not know this worker's secret");
	else
		listener->greeted(listener, fd, greeting.from_id);
}

static void admit(struct listener *listener, int fd)
{
	struct stranger *stranger = malloc(sizeof(*stranger));

	if (!stranger || poller_add(listener->poller, fd, &stranger->watch)) {
		free(stranger);
		reject(listener, fd, "there is no memory for it");
		return;
	}
	if (listener->nr_strangers == MAX_STRANGERS) {
		struct stranger *oldest =
			list_first_entry(&listener->strangers, struct stranger, node);

		reject(listener, release_stranger(oldest), "it stayed silent");
	}
	*stranger = (struct stranger){ .watch = { hear_stranger }, .listener = listener, .fd = fd };
	list_add_tail(&stranger->node, &listener->strangers);
	listener->nr_strangers++;
	hear_stranger(&stranger->watch);
}

static int open_spare(void)
{
	return fd_open(eventfd(0, EFD_CLOEXEC));
}

/* Left in the backlog, the connection would keep us awake and its dialler waiting for ever. */
static int turn_away(struct listener *listener, int cause)
{
	int fd;

	fd_close(listener->spare_fd);
	fd = local_accept(listener->fd);
	if (fd >= 0) {
		log_warn("turned a peer away: %s", error_describe(cause));
		listener->rejected++;
		fd_close(fd);
	}
	listener->spare_fd = open_spare();
	return fd;
}

static void accept_all(struct poller_watch *watch)
{
	struct listener *listener = container_of(watch, struct listener, watch);

	for (int i = 0, fd = 0; i < MAX_ACCEPTS && fd >= 0; i++) {
		fd = local_accept(listener->fd);
		if (fd >= 0)
			admit(listener, fd);
		else if (fd == -EMFILE || fd == -ENFILE)
			fd = turn_away(listener, fd);
	}
}

void listener_hear_all(struct listener *listener)
{
	struct stranger *stranger, *next;

	list_for_each_entry_safe(stranger, next, &listener->strangers, node)
		hear_stranger(&stranger->watch);
	accept_all(&listener->watch);
}

int listener_open(struct listener *listener, struct poller *poller,
		  void (*greeted)(struct listener *listener, int fd, uint64_t from_id))
{
	int error;

	*listener = (struct listener){ .watch = { accept_all }, .greeted = greeted };
	list_init(&listener->strangers);
	error = random_bytes(&listener->address, sizeof(listener->address));
	if (error)
		return error;
	listener->fd = local_listen(listener->address.socket_name);
	if (listener->fd < 0)
		return listener->fd;
	listener->spare_fd = open_spare();
	listener->poller = poller;
	error = poller_add(poller, listener->fd, &listener->watch);
	if (error)
		listener_close(listener);
	return error;
}

void listener_close(struct listener *listener)
{
	struct stranger *stranger, *next;

	if (!listener->poller)
		return;
	list_for_each_entry_safe(stranger, next, &listener->strangers, node)
		fd_close(release_stranger(stranger));
	poller_remove(listener->poller, listener->fd);
	fd_close(listener->fd);
	fd_close(listener->spare_fd);
	listener->poller = NULL;
}
