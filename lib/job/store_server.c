// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Rank 0's stand-in for a TCPStore.
 *
 * The few requests that ranks make are known to the byte, but for an entry, so a connection is
 * dropped at its first wrong byte. Silent ones make way, oldest first, when there are too many.
 */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "job/store.h"
#include "link/inet.h"
#include "transport/worker.h"

/* Beyond one for each rank. */
#define SPARE_CONNECTIONS 128
#define MAX_EVENTS 64

enum form {
	FORM_VALIDATE,
	FORM_READ_NOTICE,
	FORM_APPEND_ENTRY,
	FORM_READ_ROLL,
	NR_FORMS
};

struct connection {
	/* On server->strangers until it has appended an entry, then on server->ranks. */
	struct list_head node;
	bool is_rank;
	int fd;
	struct store_request input;
	/* What it has asked for, if that is not all sent. */
	uint8_t *reply;
	size_t reply_length, sent;
};

struct store_server {
	int listener, epoll;
	struct store_request forms[NR_FORMS];
	struct list_head strangers, ranks;
	int nr_connections;
	/* A rank has come or gone. */
	bool has_news;
	/* A shortage of ours, for which a connection was dropped. */
	int error;
};

static int watch(struct store_server *server, int operation, int fd, uint32_t events, void *owner)
{
	struct epoll_event event = { .events = events, .data.ptr = owner };

	return epoll_ctl(server->epoll, operation, fd, &event) ? fail_errno("epoll_ctl() failed") :
								 0;
}

static void drop(struct store *store, struct connection *connection)
{
	struct store_server *server = store->server;

	/* A child of fork() may have a copy yet, so closing alone would not end the watch. */
	epoll_ctl(server->epoll, EPOLL_CTL_DEL, connection->fd, NULL);
	fd_close(connection->fd);
	server->has_news |= connection->is_rank;
	server->nr_connections--;
	store->job->worker->listener.rejected += !connection->is_rank;
	list_del(&connection->node);
	free(connection->reply);
	free(connection);
}

static bool drop_oldest(struct store *store, struct list_head *connections)
{
	if (list_empty(connections))
		return false;
	drop(store, list_first_entry(connections, struct connection, node));
	return true;
}

void server_close(struct store *store)
{
	struct store_server *server = store->server;
	struct connection *connection, *next;

	fd_close(server->listener);
	list_splice_tail_init(&server->ranks, &server->strangers);
	list_for_each_entry_safe(connection, next, &server->strangers, node)
		drop(store, connection);
	fd_close(server->epoll);
	free(server);
	store->server = NULL;
}

int server_open(struct store *store, const struct shunt_ip *ip)
{
	static const uint8_t any_entry[STORE_MAX_VALUE_BYTES];
	struct store_server *server = calloc(1, sizeof(*server));
	const char *roll = store->keys[KEY_ROLL];
	uint16_t port = store->port;
	int error;

	if (!server)
		return fail(-ENOMEM, "no memory for a job");
	store->server = server;
	list_init(&server->strangers);
	list_init(&server->ranks);
	store_compose(&server->forms[FORM_VALIDATE], STORE_VALIDATE, NULL, NULL, 0);
	store_compose(&server->forms[FORM_READ_NOTICE], STORE_COMPARE_SET, store->keys[KEY_NOTICE],
		      NULL, 0);
	store_compose(&server->forms[FORM_APPEND_ENTRY], STORE_APPEND, roll, any_entry,
		      store->entry_bytes);
	store_compose(&server->forms[FORM_READ_ROLL], STORE_COMPARE_SET, roll, NULL, 0);

	server->epoll = fd_open(epoll_create1(EPOLL_CLOEXEC));
	if (server->epoll < 0)
		server->listener = fail(server->epoll, "cannot create an epoll descriptor: %s",
					error_describe(server->epoll));
	else
		server->listener = inet_listen(store->settings, ip, &port);
	error = server->listener < 0 ?
			server->listener :
			watch(server, EPOLL_CTL_ADD, server->listener, EPOLLIN, NULL);
	if (error)
		server_close(store);
	return error;
}

bool server_has_ranks(const struct store *store)
{
	return store->server && !list_empty(&store->server->ranks);
}

/* A rank that is dropped before it has appended simply dials again. */
static int take_connection(struct store *store)
{
	struct store_server *server = store->server;
	int fd = inet_accept(store->settings, server->listener);
	struct connection *connection;

	if (fd == -EMFILE || fd == -ENFILE)
		return drop_oldest(store, &server->strangers) ? 0 : fd;
	if (fd < 0)
		return 0;
	if (server->nr_connections >= store->job->size + SPARE_CONNECTIONS)
		drop_oldest(store, &server->strangers);
	connection = calloc(1, sizeof(*connection));
	if (!connection) {
		fd_close(fd);
		return fail(-ENOMEM, "no memory for a connection");
	}
	connection->fd = fd;
	list_add_tail(&connection->node, &server->strangers);
	server->nr_connections++;
	if (watch(server, EPOLL_CTL_ADD, fd, EPOLLIN, connection))
		drop(store, connection);
	return 0;
}

/* These return false if the connection is to be dropped. */

/* A rank that is dropped once the roll is complete finds nobody to dial again, so we must give up.
 */
static bool drop_for(struct store *store, int error)
{
	if (error_is_shortage(error))
		store->server->error =
			fail(error, "cannot answer a rank: %s", error_describe(error));
	return false;
}

static bool begin_reply(struct store *store, struct connection *connection,
			const struct store_value *value)
{
	uint64_t length = value->length;

	connection->sent = 0;
	connection->reply_length = sizeof(length) + length;
	connection->reply = malloc(connection->reply_length);
	if (!connection->reply)
		return drop_for(store, -ENOMEM);
	memcpy(connection->reply, &length, sizeof(length));
	if (length)
		memcpy(connection->reply + sizeof(length), value->bytes, length);
	return true;
}

static bool send_reply(struct store *store, struct connection *connection)
{
	ssize_t sent = send(connection->fd, connection->reply + connection->sent,
			    connection->reply_length - connection->sent, MSG_NOSIGNAL);

	if (sent < 0)
		return errno == EAGAIN || drop_for(store, -errno);
	connection->sent += sent;
	if (connection->sent == connection->reply_length) {
		free(connection->reply);
		connection->reply = NULL;
	}
	return true;
}

static bool append_entry(struct store *store, struct connection *connection, const void *entry)
{
	if (connection->is_rank || !store->admits(store, entry) ||
	    store->values[KEY_ROLL].length + store->entry_bytes > store->max_roll_bytes ||
	    store_write(store, STORE_APPEND, KEY_ROLL, entry, store->entry_bytes))
		return false;
	connection->is_rank = true;
	list_move_tail(&connection->node, &store->server->ranks);
	store->server->has_news = true;
	return true;
}

static bool obey(struct store *store, struct connection *connection, enum form form)
{
	const uint8_t *end = connection->input.bytes + store->server->forms[form].length;

	switch (form) {
	case FORM_READ_NOTICE:
		return begin_reply(store, connection, &store->values[KEY_NOTICE]);
	case FORM_APPEND_ENTRY:
		return append_entry(store, connection, end - store->entry_bytes);
	case FORM_READ_ROLL:
		return connection->is_rank &&
		       begin_reply(store, connection, &store->values[KEY_ROLL]);
	default:
		return true;
	}
}

/* The form that the input begins, or NR_FORMS. */
static enum form recognise(const struct store *store, const struct store_request *input)
{
	enum form form = 0;

	for (; form < NR_FORMS; form++) {
		const struct store_request *known = &store->server->forms[form];
		size_t fixed = known->length - (form == FORM_APPEND_ENTRY ? store->entry_bytes : 0);

		if (!memcmp(input->bytes, known->bytes, min_u64(fixed, input->length)))
			break;
	}
	return form;
}

static bool take_requests(struct store *store, struct connection *connection)
{
	struct store_request *input = &connection->input;
	ssize_t got = recv(connection->fd, input->bytes + input->length,
			   sizeof(input->bytes) - input->length, 0);

	if (got <= 0)
		return got && errno == EAGAIN;
	input->length += got;
	while (input->length) {
		enum form form = recognise(store, input);
		size_t length;

		/* A rank waits for each answer. */
		if (form == NR_FORMS || connection->reply)
			return false;
		length = store->server->forms[form].length;
		if (input->length < length)
			break;
		if (!obey(store, connection, form))
			return false;
		input->length -= length;
		memmove(input->bytes, input->bytes + length, input->length);
	}
	return true;
}

static bool attend(struct store *store, struct connection *connection)
{
	if (!connection->reply && !take_requests(store, connection))
		return false;
	if (connection->reply && !send_reply(store, connection))
		return false;
	return !watch(store->server, EPOLL_CTL_MOD, connection->fd,
		      connection->reply ? EPOLLOUT : EPOLLIN, connection);
}

static int handle_events(struct store *store)
{
	struct epoll_event events[MAX_EVENTS];
	int count = epoll_wait(store->server->epoll, events, MAX_EVENTS, 0);
	bool is_dialled = false;

	for (int i = 0; i < count; i++) {
		struct connection *connection = events[i].data.ptr;

		if (!connection)
			is_dialled = true;
		else if (!attend(store, connection))
			drop(store, connection);
	}
	/* Last, because it may drop a connection that `events` points to. */
	return store->server->error ?: is_dialled ? take_connection(store) : 0;
}

int server_run(struct store *store, uint64_t until)
{
	struct store_server *server = store->server;
	int error = 0;

	server->has_news = false;
	while (!error && !server->has_news && clock_ns() < until)
		if (job_sleep(store->job, server->epoll, POLLIN, until))
			error = handle_events(store);
	return error;
}
