// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reaching the store at MASTER_PORT, as a client of TCPStore's protocol. */
#include "job/store.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "link/handshake.h"
#include "link/inet.h"
#include "util/fork.h"

/* What a client of PyTorch 2.2 or later begins with. */
#define VALIDATION_MAGIC 0x3c85f7ceu
/* Then the host's next address gets its turn. */
#define DIAL_NS (3 * NS_PER_S)

static void put_bytes(struct store_request *request, const void *bytes, size_t length)
{
	if (length)
		memcpy(request->bytes + request->length, bytes, length);
	request->length += length;
}

static void put_string(struct store_request *request, const void *bytes, uint64_t length)
{
	put_bytes(request, &length, sizeof(length));
	put_bytes(request, bytes, length);
}

void store_compose(struct store_request *request, enum store_verb verb, const char *key,
		   const void *bytes, size_t length)
{
	request->bytes[0] = verb;
	request->length = 1;
	if (!key) {
		put_bytes(request, &(uint32_t){ VALIDATION_MAGIC }, sizeof(uint32_t));
		return;
	}
	put_string(request, key, strlen(key));
	put_string(request, bytes, length);
	if (verb == STORE_COMPARE_SET)
		put_string(request, NULL, 0);
}

void store_close(struct store *store)
{
	if (store->server)
		server_close(store);
	if (store->is_connected)
		fd_close(store->fd);
	store->is_connected = false;
	for (int key = 0; key < NR_STORE_KEYS; key++) {
		free(store->values[key].bytes);
		store->values[key] = (struct store_value){};
	}
}

static int close_if(struct store *store, int error)
{
	if (error)
		store_close(store);
	return error;
}

static int await(struct store *store, short events, uint64_t until)
{
	while (!job_sleep(store->job, store->fd, events, until))
		if (clock_ns() >= until)
			return fail(-ETIMEDOUT, "it does not answer");
	return 0;
}

static int hung_up(int error)
{
	if (error_is_shortage(error))
		return fail(error, "cannot talk to the job's store: %s", error_describe(error));
	return fail(
		error,
		"it hung up; it may belong to another job, or be no TCPStore of PyTorch 2.2 or later");
}

static int request(struct store *store, enum store_verb verb, const char *key, const void *bytes,
		   size_t length)
{
	struct store_request composed;
	int error = 0;

	store_compose(&composed, verb, key, bytes, length);
	for (size_t done = 0; !error && done < composed.length;) {
		ssize_t sent = send(store->fd, composed.bytes + done, composed.length - done,
				    MSG_NOSIGNAL);

		if (sent >= 0)
			done += sent;
		else if (errno == EAGAIN)
			error = await(store, POLLOUT, store->job->deadline);
		else
			error = hung_up(error_from_errno());
	}
	return error;
}

static int receive(struct store *store, void *bytes, size_t length)
{
	size_t got = 0;
	int error;

	while ((error = stream_read(store->fd, bytes, length, &got)) == -EAGAIN) {
		error = await(store, POLLIN, store->job->deadline);
		if (error)
			return error;
	}
	return error ? hung_up(error) : 0;
}

static int resolve(struct store *store)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	int result = getaddrinfo(store->host, NULL, &hints, &found);

	store->nr_ips = store->next_ip = 0;
	store->was_vacant = false;
	if (result)
		return fail(-EHOSTUNREACH, "the name cannot be resolved: %s", gai_strerror(result));
	for (struct addrinfo *at = found; at && store->nr_ips < STORE_MAX_IPS; at = at->ai_next)
		store->nr_ips +=
			ip_from_socket_address(at->ai_addr, &store->ips[store->nr_ips], NULL);
	freeaddrinfo(found);
	return store->nr_ips ? 0 : fail(-EHOSTUNREACH, "the name has no IP address");
}

static bool is_ip_address(const char *host)
{
	struct in6_addr parsed;

	return inet_pton(AF_INET, host, &parsed) > 0 || inet_pton(AF_INET6, host, &parsed) > 0;
}

/* Whether serve() keeps to loopback. */
static bool is_private(const struct store *store)
{
	return !strcmp(store->host, "localhost") ||
	       (is_ip_address(store->host) && ip_is_loopback(store->ips));
}

/* Other hosts may know a name by any of our addresses, and an address may be translated. */
static int serve(struct store *store)
{
	bool is_exact = is_ip_address(store->host) || is_private(store);
	int error = -EADDRNOTAVAIL;

	for (int i = 0; is_exact && i < store->nr_ips; i++)
		if (error == -EADDRNOTAVAIL || error == -EAFNOSUPPORT)
			error = server_open(store, &store->ips[i]);
	if (error == -EADDRNOTAVAIL && !is_private(store))
		return server_open(store, NULL);
	return error;
}

/* For when nobody holds the port. Each rank judges for itself: rank 0 could tell no late one. */
static int check_guarded(const struct store *store)
{
	if (!store->is_unguarded || is_private(store))
		return 0;
	return fail(
		-EPERM,
		"no store holds MASTER_PORT %u at MASTER_ADDR %.128s, and rank 0 listening there would let anyone on the network join; on every rank, set SHUNT_SECRET_FILE, or pass a secret or SHUNT_SECRET_NONE",
		store->port, store->host);
}

/* A socket that dials a free port of its own host may be given that very port. */
static bool reached_itself(int fd)
{
	struct sockaddr_storage own = {}, other = {};
	socklen_t own_length = sizeof(own), other_length = sizeof(other);
	const struct linger at_once = { .l_onoff = 1 };

	if (getsockname(fd, (struct sockaddr *)&own, &own_length) ||
	    getpeername(fd, (struct sockaddr *)&other, &other_length) ||
	    memcmp(&own, &other, own_length) != 0)
		return false;
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
	return true;
}

static int dial(struct store *store, const struct shunt_ip *ip)
{
	int error, cause = 0, fd = inet_dial(store->settings, NULL, ip, store->port);
	socklen_t length = sizeof(cause);

	if (fd < 0)
		return fd;
	store->fd = fd;
	store->is_connected = true;
	error = await(store, POLLOUT, min_u64(clock_ns() + DIAL_NS, store->job->deadline));
	if (error)
		return error;
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &length);
	if (cause == ECONNREFUSED || (!cause && reached_itself(fd)))
		return fail(-ECONNREFUSED, "nobody listens there");
	if (cause)
		return fail(-cause, "cannot connect: %s", error_describe(-cause));
	return request(store, STORE_VALIDATE, NULL, NULL, 0);
}

int store_open(struct store *store)
{
	int error = store->next_ip < store->nr_ips ? 0 : resolve(store);

	if (error)
		return error;
	if (store->may_serve) {
		/* Only taking the port shows that it was free. Nobody has been accepted yet. */
		error = serve(store) ?: close_if(store, check_guarded(store));
		if (error != -EADDRINUSE)
			return error;
	}
	error = close_if(store, dial(store, &store->ips[store->next_ip++]));
	store->was_vacant |= error == -ECONNREFUSED;
	if (error && store->was_vacant && store->next_ip == store->nr_ips)
		return check_guarded(store) ?: error;
	return error;
}

static int resize(struct store_value *value, size_t length)
{
	uint8_t *bytes = realloc(value->bytes, length + 1);

	if (!bytes)
		return fail(-ENOMEM, "no memory for %zu bytes of addresses", length);
	value->bytes = bytes;
	value->length = length;
	return 0;
}

int store_write(struct store *store, enum store_verb verb, enum store_key key, const void *bytes,
		size_t length)
{
	struct store_value *value = &store->values[key];
	size_t kept = verb == STORE_APPEND ? value->length : 0;
	int error;

	if (!store->server)
		return close_if(store, request(store, verb, store->keys[key], bytes, length));
	error = resize(value, kept + length);
	if (!error && length)
		memcpy(value->bytes + kept, bytes, length);
	return error;
}

int store_read(struct store *store, enum store_key key)
{
	struct store_value *value = &store->values[key];
	uint64_t length = 0;
	int error;

	if (store->server)
		return 0;
	error = request(store, STORE_COMPARE_SET, store->keys[key], NULL, 0);
	error = error ?: receive(store, &length, sizeof(length));
	if (!error && length > (key == KEY_ROLL ? store->max_roll_bytes : STORE_MAX_VALUE_BYTES))
		error = fail(-EPROTO, "what answers there is no TCPStore, or holds too much");
	return close_if(store, error			     ?:
				       resize(value, length) ?:
							       receive(store, value->bytes, length));
}

int store_idle(struct store *store, uint64_t until)
{
	if (store->server)
		return server_run(store, until);
	while (clock_ns() < until)
		job_sleep(store->job, -1, 0, until);
	return 0;
}
