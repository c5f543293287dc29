// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Accepting control links, and dropping connections that do not know the secret. */
#include "link/listener.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "link/handshake.h"
#include "link/inet.h"
#include "link/local.h"
#include "util/clock.h"
#include "util/fork.h"
#include "util/log.h"
#include "util/secret.h"

/* Past so many, the oldest makes way. Only one who has the address can be challenged. */
#define MAX_SILENT 256
#define MAX_CHALLENGED 16384
#define SILENCE_NS (10 * NS_PER_S)
/* Bounds the time that a flood can take from one call. */
#define MAX_ACCEPTS 64
#define STUCK_RETRY_NS (100 * NS_PER_MS)

enum door_kind {
	DOOR_UNIX,
	DOOR_FOLDER,
	DOOR_TCP,
	DOOR_LOOKUP
};

struct door {
	struct poller_watch watch;
	struct listener *listener;
	struct list_head node;
	enum door_kind kind;
	int fd;
	/* It could neither accept a connection nor turn it away; listener_expire() tries again. */
	bool is_stuck;
	uint8_t secret[LINK_SECRET_BYTES];
};

struct stranger {
	struct poller_watch watch;
	struct door *door;
	struct stranger_queue *queue;
	struct list_head node;
	uint64_t came_at;
	struct handshake handshake;
	struct proof proof;
	size_t got;
	int fd;
	bool is_challenged;
};

static bool is_tcp(const struct door *door)
{
	return door->kind >= DOOR_TCP;
}

static void dequeue(struct stranger *stranger)
{
	list_del(&stranger->node);
	stranger->queue->count--;
}

/* Returns its socket. */
static int release(struct stranger *stranger)
{
	int fd = stranger->fd;

	poller_remove(stranger->door->listener->poller, fd);
	dequeue(stranger);
	free(stranger);
	return fd;
}

static void reject(struct stranger *stranger, const char *why)
{
	log_info("dropped a connection: %s", why);
	stranger->door->listener->rejected++;
	fd_close(release(stranger));
}

/* The dialler sees only a hang-up. */
static void warn_if_short(int error)
{
	if (error_is_shortage(error) || error == -ENOSPC)
		log_warn("turned a peer away: %s", error_describe(error));
}

static struct stranger *oldest_of(struct stranger_queue *queue)
{
	return list_first_entry(&queue->list, struct stranger, node);
}

static void enqueue(struct stranger *stranger, struct stranger_queue *queue, unsigned int limit)
{
	if (queue->count == limit)
		reject(oldest_of(queue), "it stayed silent");
	list_add_tail(&stranger->node, &queue->list);
	queue->count++;
	stranger->queue = queue;
}

static void admit(struct stranger *stranger)
{
	struct listener *listener = stranger->door->listener;
	uint64_t from_id = stranger->handshake.greeting.from_id;

	if (stranger->handshake.greeting.to_id == listener->address.id)
		listener->greeted(listener, release(stranger), from_id);
	else
		listener->relinked(listener, release(stranger), from_id);
}

static void answer_lookup(struct stranger *stranger)
{
	uint8_t address[LINK_ADDRESS_BYTES];

	link_address_pack(&stranger->door->listener->address, address);
	handshake_mask(&stranger->handshake, address);
	warn_if_short(stream_write(stranger->fd, address, sizeof(address)));
	fd_close(release(stranger));
}

/* A bare hang-up would not do: we also drop those that newer connections crowd out. */
static void refuse(struct stranger *stranger)
{
	if (stranger->door->kind == DOOR_LOOKUP)
		stream_write(stranger->fd, lookup_refusal, sizeof(lookup_refusal));
	reject(stranger, "it does not know the secret");
}

static void hear_proof(struct stranger *stranger)
{
	int error =
		stream_read(stranger->fd, &stranger->proof, sizeof(struct proof), &stranger->got);

	if (error == -EAGAIN)
		return;
	if (error && !stranger->got && stranger->door->kind == DOOR_TCP)
		/* Its dialler has reached us at another address. */
		fd_close(release(stranger));
	else if (error ||
		 !handshake_is_proved(&stranger->handshake, DIALLER_PROVES, &stranger->proof))
		refuse(stranger);
	else if (stranger->door->kind == DOOR_LOOKUP)
		answer_lookup(stranger);
	else
		admit(stranger);
}

static void challenge(struct stranger *stranger, const uint8_t *secret)
{
	struct handshake *handshake = &stranger->handshake;
	int error = random_bytes(handshake->challenge.nonce, LINK_SECRET_BYTES);

	memcpy(handshake->secret, secret, LINK_SECRET_BYTES);
	handshake->challenge.proof = handshake_proof(handshake, LISTENER_PROVES);
	error = error ?:
			stream_write(stranger->fd, &handshake->challenge, sizeof(struct challenge));
	if (error) {
		warn_if_short(error);
		fd_close(release(stranger));
		return;
	}
	stranger->is_challenged = true;
	stranger->got = 0;
	if (stranger->door->kind == DOOR_TCP) {
		dequeue(stranger);
		enqueue(stranger, &stranger->door->listener->challenged, MAX_CHALLENGED);
	}
}

static int read_greeting(struct stranger *stranger)
{
	struct greeting *greeting = &stranger->handshake.greeting;
	int result;

	if (is_tcp(stranger->door)) {
		result = stream_read(stranger->fd, greeting, sizeof(*greeting), &stranger->got);
	} else {
		result = local_recv(stranger->fd, greeting, sizeof(*greeting), NULL);
		stranger->got = result > 0 ? result : 0;
		if (result > 0)
			result = result == sizeof(*greeting) ? 0 : -EPROTO;
	}
	/* There is no need to wait for the rest of somebody else's request. */
	if (memcmp(greeting->magic, GREETING_MAGIC,
		   min_u64(stranger->got, sizeof(greeting->magic))) != 0)
		return -EPROTO;
	return result;
}

static const uint8_t *find_relink_secret(const struct door *door, const struct greeting *greeting)
{
	struct listener *listener = door->listener;

	if (door->kind != DOOR_TCP || !listener->relink_secret ||
	    greeting->to_id != relink_id(listener->address.id))
		return NULL;
	return listener->relink_secret(listener, greeting->from_id);
}

static void hear_stranger(struct poller_watch *watch)
{
	struct stranger *stranger = container_of(watch, struct stranger, watch);
	const struct greeting *greeting = &stranger->handshake.greeting;
	const struct door *door = stranger->door;
	uint64_t own_id = door->kind == DOOR_LOOKUP ? LOOKUP_ID : door->listener->address.id;
	const uint8_t *secret;
	int error;

	if (stranger->is_challenged) {
		hear_proof(stranger);
		return;
	}
	error = read_greeting(stranger);
	if (error == -EAGAIN)
		return;
	if (error)
		reject(stranger, "it did not begin with Shunt's greeting");
	else if (greeting->version != LINK_VERSION)
		reject(stranger, "it speaks another wire version");
	else if ((secret = find_relink_secret(door, greeting)))
		challenge(stranger, secret);
	else if (greeting->to_id != own_id)
		reject(stranger, "it is meant for another worker");
	else if (is_tcp(door))
		challenge(stranger, door->secret);
	else if (!secrets_equal(greeting->bytes, door->secret, LINK_SECRET_BYTES))
		reject(stranger, "it does not know the secret");
	else
		admit(stranger);
}

static void meet(struct door *door, int fd)
{
	struct listener *listener = door->listener;
	struct stranger *stranger = calloc(1, sizeof(*stranger));
	int error = stranger ? poller_add(listener->poller, fd, &stranger->watch) : -ENOMEM;

	if (error) {
		warn_if_short(error);
		listener->rejected++;
		free(stranger);
		fd_close(fd);
		return;
	}
	stranger->watch.readable = hear_stranger;
	stranger->door = door;
	stranger->fd = fd;
	stranger->came_at = clock_coarse_ns();
	if (is_tcp(door))
		inet_bound_silence(listener->settings, fd);
	enqueue(stranger, &listener->silent, MAX_SILENT);
	hear_stranger(&stranger->watch);
}

static void expire_silent(struct listener *listener)
{
	while (listener->silent.count &&
	       clock_coarse_ns() - oldest_of(&listener->silent)->came_at > SILENCE_NS) {
		struct stranger *oldest = oldest_of(&listener->silent);

		/* It has named us, so it is likely to be a client that is merely slow. */
		if (!oldest->is_challenged || oldest->got) {
			reject(oldest, "it stayed silent");
			continue;
		}
		oldest->came_at = clock_coarse_ns();
		list_move_tail(&oldest->node, &listener->silent.list);
	}
}

static int accept_at(struct door *door)
{
	return is_tcp(door) ? inet_accept(door->listener->settings, door->fd) :
			      local_accept(door->fd);
}

static int open_spare(void)
{
	return fd_open(eventfd(0, EFD_CLOEXEC));
}

/* Left in the backlog, the connection would keep us awake and its dialler waiting for ever. */
static int turn_away(struct door *door, int cause)
{
	struct listener *listener = door->listener;
	int fd;

	fd_close(listener->spare_fd);
	fd = accept_at(door);
	if (fd >= 0) {
		warn_if_short(cause);
		listener->rejected++;
		fd_close(fd);
	}
	listener->spare_fd = open_spare();
	return fd;
}

static void accept_some(struct poller_watch *watch)
{
	struct door *door = container_of(watch, struct door, watch);
	struct listener *listener = door->listener;
	bool is_stuck;
	int fd = 0;

	for (int i = 0; i < MAX_ACCEPTS && fd >= 0; i++) {
		fd = accept_at(door);
		if (fd >= 0)
			meet(door, fd);
		else if (fd == -EMFILE || fd == -ENFILE)
			fd = turn_away(door, fd);
	}
	is_stuck = error_is_shortage(fd);
	if (is_stuck == door->is_stuck)
		return;
	if (is_stuck)
		log_warn("peers must wait to connect: %s", error_describe(fd));
	door->is_stuck = is_stuck;
	listener->nr_stuck += is_stuck ? 1 : -1;
	poller_set_edge(listener->poller, door->fd, watch, is_stuck);
}

void listener_expire(struct listener *listener)
{
	struct door *door;

	expire_silent(listener);
	if (listener->spare_fd < 0)
		listener->spare_fd = open_spare();
	list_for_each_entry(door, &listener->doors, node)
		if (door->is_stuck)
			accept_some(&door->watch);
}

uint64_t listener_longest_sleep_ns(const struct listener *listener)
{
	return listener->nr_stuck ? STUCK_RETRY_NS : 0;
}

static void close_door_socket(struct listener *listener, enum door_kind kind, int fd)
{
	if (kind == DOOR_FOLDER)
		local_unlisten_in_folder(listener->settings, listener->address.socket_name, fd);
	else
		fd_close(fd);
}

/* Takes `fd`, which may be an error. */
static int add_door(struct listener *listener, enum door_kind kind, int fd, const uint8_t *secret)
{
	struct door *door = fd < 0 ? NULL : malloc(sizeof(*door));
	int error;

	if (fd < 0)
		return fd;
	error = door ? poller_add(listener->poller, fd, &door->watch) :
		       fail(-ENOMEM, "no memory for a listener");
	if (error) {
		close_door_socket(listener, kind, fd);
		free(door);
		return error;
	}
	*door = (struct door){
		.watch = { accept_some }, .listener = listener, .kind = kind, .fd = fd
	};
	memcpy(door->secret, secret, LINK_SECRET_BYTES);
	list_add_tail(&door->node, &listener->doors);
	return 0;
}

int listener_open(struct listener *listener, struct poller *poller,
		  const struct shunt_net_settings *settings,
		  void (*greeted)(struct listener *listener, int fd, uint64_t from_id))
{
	struct link_address *address = &listener->address;
	int error;

	*listener = (struct listener){ .poller = poller, .settings = settings, .greeted = greeted };
	list_init(&listener->doors);
	list_init(&listener->silent.list);
	list_init(&listener->challenged.list);
	listener->spare_fd = open_spare();
	error = random_bytes(address, offsetof(struct link_address, socket_name));
	address->id = address->id != LOOKUP_ID ? address->id : 1;
	if (!error)
		error = add_door(listener, DOOR_UNIX, local_listen(address->socket_name),
				 address->secret);
	if (!error && settings->socket_dir[0])
		error = add_door(listener, DOOR_FOLDER,
				 local_listen_in_folder(settings, address->socket_name),
				 address->secret);
	return error;
}

/* Each interface's first IP address before any second one, and faster interfaces first. */
static void choose_ips(struct link_address *address, const struct shunt_interface *interfaces,
		       int nr_interfaces)
{
	for (uint32_t nth = 0; nth < SHUNT_INTERFACE_IPS; nth++) {
		bool taken[MAX_INTERFACES] = {};

		for (int round = 0; round < nr_interfaces; round++) {
			int best = -1;

			for (int i = 0; i < nr_interfaces; i++)
				if (!taken[i] && (best < 0 || interfaces[i].speed_mbps >
								      interfaces[best].speed_mbps))
					best = i;
			taken[best] = true;
			if (!interfaces[best].is_loopback && nth < interfaces[best].nr_ips)
				link_address_add_ip(address, &interfaces[best].ips[nth]);
		}
	}
}

/* Keeps in the address only those IP addresses at which it listens. */
static int add_door_for_each_ip(struct listener *listener)
{
	struct link_address *address = &listener->address;
	int fds[LINK_MAX_IPS], nr_ips = address->nr_ips;
	int error =
		inet_listen_on_each(listener->settings, address->ips, nr_ips, &address->port, fds);

	if (error)
		return error;
	address->nr_ips = 0;
	for (int i = 0; i < nr_ips; i++) {
		if (error || fds[i] < 0) {
			fd_close(fds[i]);
			continue;
		}
		address->ips[address->nr_ips++] = address->ips[i];
		error = add_door(listener, DOOR_TCP, fds[i], address->secret);
	}
	return error;
}

int listener_add_interfaces(struct listener *listener, const struct shunt_interface *interfaces,
			    int nr_interfaces)
{
	struct link_address *address = &listener->address;

	choose_ips(address, interfaces, nr_interfaces);
	if (!address->nr_ips)
		return 0;
	/* The user has named networks, so no port is open on the others. */
	if (listener->settings->nics[0])
		return add_door_for_each_ip(listener);
	return add_door(listener, DOOR_TCP, inet_listen(listener->settings, NULL, &address->port),
			address->secret);
}

int listener_add_lookup(struct listener *listener, const struct shunt_ip *ip, uint16_t *port,
			const uint8_t secret[LINK_SECRET_BYTES])
{
	return add_door(listener, DOOR_LOOKUP, inet_listen(listener->settings, ip, port), secret);
}

void listener_close(struct listener *listener)
{
	struct door *door, *next;

	if (!listener->poller)
		return;
	while (listener->silent.count)
		fd_close(release(oldest_of(&listener->silent)));
	while (listener->challenged.count)
		fd_close(release(oldest_of(&listener->challenged)));
	list_for_each_entry_safe(door, next, &listener->doors, node) {
		poller_remove(listener->poller, door->fd);
		close_door_socket(listener, door->kind, door->fd);
		free(door);
	}
	fd_close(listener->spare_fd);
	listener->poller = NULL;
}
