// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Opening and closing connections, by active messages between lanes:
 *
 *	sender		receiver
 *	OPEN	->
 *		<-	OPENED, or CLOSED if there is no such listener
 *	CLOSED	<->	CLOSED, each when NCCL closes its end
 */
#include <stdlib.h>
#include <string.h>

#include "net.h"

#define HANDLE_VERSION 1
/* Bounds what a peer can make a listener hold. NCCL makes one connection for each. */
#define MAX_UNACCEPTED 64
#define TAIL_OFFSET (SHUNT_ADDRESS_BYTES - SHUNT_ADDRESS_SPARE_BYTES)

_Static_assert(SHUNT_ADDRESS_BYTES == NCCL_HANDLE_BYTES, "a handle is an address");
_Static_assert(sizeof(struct handle_tail) == SHUNT_ADDRESS_SPARE_BYTES, "with a tail");

enum note_type {
	NOTE_OPEN,
	NOTE_OPENED,
	NOTE_CLOSED,
};

struct note {
	uint32_t id;
	/* In OPEN. */
	uint32_t listener;
	/* In a sender's CLOSED: the messages that it has sent. Some may still be on their way. */
	uint64_t count;
};

static int tell(struct shunt_peer *peer, enum note_type type, struct note note)
{
	return shunt_am_send(peer, type, &note, sizeof(note), NULL, 0, NULL, NULL);
}

/* A peer that has gone needs no note. */
static void tell_or_warn(struct shunt_peer *peer, enum note_type type, struct note note)
{
	if (tell(peer, type, note) == -ENOMEM)
		warn("the other rank will wait in vain for connection %u: %s", note.id,
		     shunt_last_error());
}

static struct contact *contact_of(struct lane *lane, struct shunt_peer *peer)
{
	struct contact *contact;

	LIST_FOREACH(contact, &lane->contacts, in_lane)
	if (contact->peer == peer)
		return contact;
	contact = calloc(1, sizeof(*contact));
	if (contact) {
		contact->peer = peer;
		LIST_INSERT_HEAD(&lane->contacts, contact, in_lane);
	}
	return contact;
}

static bool has_gone(const struct contact *contact)
{
	int status = contact->peer ? shunt_peer_status(contact->peer) : -ENOTCONN;

	return status && status != -EINPROGRESS;
}

static void drop_gone_contacts(struct lane *lane)
{
	for (struct contact *contact = LIST_FIRST(&lane->contacts), *next; contact;
	     contact = next) {
		next = LIST_NEXT(contact, in_lane);
		if (contact->nr_connections || !has_gone(contact))
			continue;
		if (contact->peer)
			shunt_peer_close(contact->peer, 0);
		LIST_REMOVE(contact, in_lane);
		free(contact);
	}
}

/* `peer` is NULL for a listener. */
static struct connection *add_connection(struct lane *lane, enum role role, struct shunt_peer *peer,
					 uint32_t id)
{
	struct contact *contact = peer ? contact_of(lane, peer) : NULL;
	struct connection *connection = contact || !peer ? calloc(1, sizeof(*connection)) : NULL;

	if (!connection)
		return NULL;
	connection->role = role;
	connection->lane = lane;
	connection->id = id;
	connection->first_failed = UINT64_MAX;
	connection->contact = contact;
	if (contact)
		contact->nr_connections++;
	TAILQ_INSERT_HEAD(&lane->connections, connection, in_lane);
	return connection;
}

static struct connection *find_connection(struct lane *lane, struct shunt_peer *peer, uint32_t id)
{
	struct connection *found;

	TAILQ_FOREACH(found, &lane->connections, in_lane)
	if (found->id == id && (found->contact ? peer && found->contact->peer == peer : !peer))
		break;
	return found;
}

/* Once both ends have closed, no more can come. */
static void discard_messages(struct lane *lane, struct shunt_peer *peer, uint32_t id)
{
	uint64_t tag = tag_of(id, 0);
	struct shunt_request *request;

	while (shunt_tag_probe(lane->worker, peer, tag, TAG_ID_MASK, NULL) > 0 &&
	       !shunt_tag_recv(lane->worker, peer, NULL, 0, tag, TAG_ID_MASK, NULL, &request))
		shunt_test(&request, NULL);
}

static void remove_connection(struct connection *connection)
{
	struct note note = { .id = connection->id, .count = connection->nr_submitted };
	struct contact *contact = connection->contact;

	if (connection->first_failed < note.count)
		note.count = connection->first_failed;
	if (contact && contact->peer) {
		tell_or_warn(contact->peer, NOTE_CLOSED, note);
		if (connection->role == RECEIVER && connection->is_hung_up)
			discard_messages(connection->lane, contact->peer, connection->id);
	}
	if (contact)
		contact->nr_connections--;
	TAILQ_REMOVE(&connection->lane->connections, connection, in_lane);
	for (int i = 0; i < NCCL_MAX_REQUESTS; i++)
		free(connection->transfers[i].why);
	free(connection);
}

static void note_path(struct connection *connection, struct shunt_peer *peer)
{
	struct shunt_path path = { .size = sizeof(path) };

	connection->is_open = true;
	if (shunt_path_query(peer, NULL, 0, &path))
		return;
	connection->is_copied = net.threads_copy && device_is_software(path.device);
	inform("connection %u %s over %s (%s)", connection->id,
	       connection->role == SENDER ? "sends" : "receives", path.plugin, path.device);
}

static bool has_room(const struct connection *listener)
{
	const struct connection *next = TAILQ_FIRST(&listener->lane->connections);
	int count = 0;

	for (; next != listener; next = TAILQ_NEXT(next, in_lane))
		count += next->listener == listener;
	return count < MAX_UNACCEPTED;
}

static void on_open(struct lane *lane, struct shunt_peer *peer, const struct note *note)
{
	struct connection *listener = find_connection(lane, NULL, note->listener);
	struct connection *receiver = NULL;

	if (listener && !has_room(listener)) {
		warn("refused a connection: %d already wait for this listener to accept them",
		     MAX_UNACCEPTED);
	} else if (listener) {
		receiver = add_connection(lane, RECEIVER, peer, note->id);
		if (!receiver)
			warn("no memory to accept a connection");
	}
	if (receiver) {
		receiver->listener = listener;
		note_path(receiver, peer);
	}
	tell_or_warn(peer, receiver ? NOTE_OPENED : NOTE_CLOSED, (struct note){ .id = note->id });
}

static void on_note(void *arg, const struct shunt_am *message)
{
	const struct note *note = message->header;
	struct connection *connection;
	struct lane *lane = arg;

	if (message->header_length != sizeof(*note))
		return;
	if (message->id == NOTE_OPEN) {
		on_open(lane, message->peer, note);
		return;
	}
	connection = find_connection(lane, message->peer, note->id);
	if (!connection) {
		discard_messages(lane, message->peer, note->id);
	} else if (message->id == NOTE_OPENED) {
		note_path(connection, message->peer);
	} else {
		connection->is_hung_up = true;
		connection->last_count = connection->role == RECEIVER ? note->count : 0;
		transfers_cancel_orphans(connection);
	}
}

int connections_listen_for_peers(struct lane *lane)
{
	int error = 0;

	for (int type = NOTE_OPEN; type <= NOTE_CLOSED && !error; type++)
		error = shunt_am_set_handler(lane->worker, type, on_note, lane);
	return error;
}

static void put_device(struct device *device)
{
	if (--device->nr_users)
		return;
	for (int role = SENDER; role <= RECEIVER; role++) {
		for (int i = 0; i < MAX_LANES; i++) {
			if (device->lanes[role][i])
				lane_destroy(device->lanes[role][i]);
			device->lanes[role][i] = NULL;
		}
	}
	device->next_lane = 0;
}

static void put_lane(struct lane *lane)
{
	pthread_mutex_lock(&net.lock);
	put_device(lane->device);
	pthread_mutex_unlock(&net.lock);
}

/* Listeners take their lanes in turn. A sender follows its listener, so that few lanes meet. */
static nccl_result get_lane(int index, enum role role, uint8_t *number, struct lane **lane)
{
	struct device *device;
	struct lane **place;
	nccl_result result = device_find(index, &device);

	if (result)
		return result;
	pthread_mutex_lock(&net.lock);
	*number = (role == SENDER ? *number : device->next_lane++) % device->nr_lanes;
	place = &device->lanes[role][*number];
	result = *place ? NCCL_OK : lane_create(device, place);
	device->nr_users += !result;
	*lane = *place;
	pthread_mutex_unlock(&net.lock);
	return result;
}

static void join_session(struct connection *connection, struct session *session, bool is_open)
{
	pthread_mutex_lock(&net.lock);
	if (connection->session)
		LIST_REMOVE(connection, in_session);
	connection->session = session;
	if (is_open)
		LIST_INSERT_HEAD(&session->open, connection, in_session);
	else
		LIST_INSERT_HEAD(&session->connecting, connection, in_session);
	pthread_mutex_unlock(&net.lock);
}

nccl_result connection_listen(struct session *session, int device, void *handle, void **created)
{
	struct handle_tail tail = { .version = HANDLE_VERSION };
	struct connection *listener;
	struct lane *lane;
	nccl_result result = get_lane(device, RECEIVER, &tail.lane, &lane);

	if (result)
		return result;
	lane_enter(lane);
	listener = add_connection(lane, LISTENER, NULL, ++lane->last_id);
	lane_leave(lane);
	if (!listener) {
		put_lane(lane);
		return fail(-ENOMEM, "no memory for a listener");
	}
	join_session(listener, session, true);
	tail.listener = listener->id;
	tail.is_direct = lane->device->is_direct;
	memcpy(handle, &lane->address, TAIL_OFFSET);
	memcpy((char *)handle + TAIL_OFFSET, &tail, sizeof(tail));
	*created = listener;
	return NCCL_OK;
}

static nccl_result start_connecting(struct session *session, int device, const void *handle)
{
	struct connection *sender = NULL;
	struct handle_tail tail;
	struct shunt_peer *peer;
	nccl_result result;
	struct lane *lane;
	int error;

	memcpy(&tail, (const char *)handle + TAIL_OFFSET, sizeof(tail));
	if (tail.version != HANDLE_VERSION)
		return fail(
			-EINVAL,
			"the other rank's handle is not from this plug-in; give every rank the same NCCL_NET_PLUGIN, and NCCL_NET=Shunt");
	result = get_lane(device, SENDER, &tail.lane, &lane);
	if (result)
		return result;
	lane_enter(lane);
	error = shunt_connect(lane->worker, handle, NCCL_HANDLE_BYTES, &peer) ?:
			tell(peer, NOTE_OPEN, (struct note){ ++lane->last_id, tail.listener, 0 });
	if (error)
		result = fail(error, "cannot connect: %s", shunt_last_error());
	else
		sender = add_connection(lane, SENDER, peer, lane->last_id);
	lane_leave(lane);
	if (!sender) {
		put_lane(lane);
		return result ?: fail(-ENOMEM, "no memory for a connection");
	}
	memcpy(&sender->handle, handle, NCCL_HANDLE_BYTES);
	sender->may_reach_gpu = tail.is_direct;
	join_session(sender, session, false);
	return NCCL_OK;
}

/* A handle has no room to remember the attempt. */
static struct connection *find_attempt(struct session *session, const void *handle)
{
	struct connection *sender = NULL;

	pthread_mutex_lock(&net.lock);
	if (session)
		LIST_FOREACH(sender, &session->connecting, in_session)
	if (!memcmp(&sender->handle, handle, NCCL_HANDLE_BYTES))
		break;
	pthread_mutex_unlock(&net.lock);
	return sender;
}

static nccl_result check_attempt(const struct connection *sender)
{
	if (sender->is_open)
		return NCCL_OK;
	if (sender->is_hung_up)
		return fail(-ECONNREFUSED,
			    "cannot connect: the other rank has stopped listening, or accepting");
	if (has_gone(sender->contact))
		return fail(-ECONNREFUSED, "cannot connect: %s",
			    sender->contact->peer ? shunt_last_error() :
						    "the other rank does not answer");
	return NCCL_OK;
}

nccl_result connection_connect(struct session *session, int device, void *handle, void **connected)
{
	struct connection *sender = find_attempt(session, handle);
	nccl_result result;
	bool is_open;

	*connected = NULL;
	if (!sender)
		return start_connecting(session, device, handle);
	lane_enter(sender->lane);
	transfers_drive(sender->lane);
	result = check_attempt(sender);
	is_open = sender->is_open;
	lane_leave(sender->lane);
	if (result) {
		connection_close(sender);
	} else if (is_open) {
		join_session(sender, session, true);
		*connected = sender;
	}
	return result;
}

/* The one that has waited longest. */
static struct connection *find_unaccepted(const struct connection *listener)
{
	struct connection *next, *found = NULL;

	/* The list has the newest first, and receivers are younger than their listener. */
	for (next = TAILQ_FIRST(&listener->lane->connections); next != listener;
	     next = TAILQ_NEXT(next, in_lane))
		if (next->listener == listener)
			found = next;
	return found;
}

nccl_result connection_accept(void *accepting, void **accepted, void **offload)
{
	struct connection *listener = accepting, *receiver;
	struct lane *lane = listener->lane;

	lane_enter(lane);
	transfers_drive(lane);
	receiver = find_unaccepted(listener);
	if (receiver)
		receiver->listener = NULL;
	lane_leave(lane);
	*accepted = receiver;
	if (!receiver)
		return NCCL_OK;
	pthread_mutex_lock(&net.lock);
	lane->device->nr_users++;
	pthread_mutex_unlock(&net.lock);
	join_session(receiver, listener->session, true);
	return NCCL_OK;
}

nccl_result connection_close(void *closed)
{
	struct connection *connection = closed, *unaccepted;
	nccl_result result = NCCL_OK;
	struct lane *lane;

	if (!connection)
		return NCCL_OK;
	lane = connection->lane;
	while (!LIST_EMPTY(&connection->regions))
		result = region_destroy(connection, LIST_FIRST(&connection->regions)) ?: result;
	pthread_mutex_lock(&net.lock);
	LIST_REMOVE(connection, in_session);
	pthread_mutex_unlock(&net.lock);

	lane_enter(lane);
	transfers_abandon(connection, NULL);
	while (connection->role == LISTENER && (unaccepted = find_unaccepted(connection)))
		remove_connection(unaccepted);
	remove_connection(connection);
	drop_gone_contacts(lane);
	lane_leave(lane);
	put_lane(lane);
	return result;
}
