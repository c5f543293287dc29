// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A test double of PyTorch's TCPStore, with the requests that jobs make. */
#include "job/store_double.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "job/fixture.h"

#define MAX_CLIENTS 64
#define MAX_PAIRS 16

enum {
	VALIDATE = 0,
	SET = 1,
	COMPARE_SET = 2,
	APPEND = 9
};

struct string {
	uint64_t length;
	char bytes[32 * TEST_KIB];
};

static struct pair {
	struct string key, value;
} pairs[MAX_PAIRS];

static bool hear_string(int fd, struct string *string)
{
	if (!hear(fd, &string->length, sizeof(string->length)))
		return false;
	require(string->length <= sizeof(string->bytes));
	return !string->length || hear(fd, string->bytes, string->length);
}

static bool are_equal(const struct string *a, const struct string *b)
{
	return a->length == b->length && !memcmp(a->bytes, b->bytes, a->length);
}

static struct string *value_of(const struct string *key)
{
	struct pair *pair = pairs;

	while (pair->key.length && !are_equal(&pair->key, key))
		require(++pair < pairs + MAX_PAIRS);
	pair->key = *key;
	return &pair->value;
}

static bool answer(int fd)
{
	static struct string key, given, desired;
	struct string *value;
	uint32_t magic;
	uint8_t verb;

	if (!hear(fd, &verb, 1))
		return false;
	if (verb == VALIDATE)
		return hear(fd, &magic, sizeof(magic)) && magic == 0x3c85f7ce;
	require(verb == SET || verb == COMPARE_SET || verb == APPEND);
	if (!hear_string(fd, &key) || !hear_string(fd, &given))
		return false;
	value = value_of(&key);
	if (verb == COMPARE_SET) {
		if (!hear_string(fd, &desired))
			return false;
		if (are_equal(value, &given))
			*value = desired;
		return tell(fd, value, sizeof(value->length) + value->length);
	}
	if (verb == SET)
		value->length = 0;
	require(value->length + given.length <= sizeof(value->bytes));
	memcpy(value->bytes + value->length, given.bytes, given.length);
	value->length += given.length;
	return true;
}

static void report(int socket)
{
	size_t bytes = 0;

	for (int i = 0; i < MAX_PAIRS; i++)
		bytes += pairs[i].value.length;
	require(meet(socket) && tell(socket, &bytes, sizeof(bytes)));
}

static void serve(int socket, void *port)
{
	struct pollfd fds[MAX_CLIENTS] = { { socket, POLLIN, 0 },
					   { bind_loopback(port), POLLIN, 0 } };
	int count = 2;

	require(!listen(fds[1].fd, MAX_CLIENTS) && meet(socket));
	while (poll(fds, count, -1) > 0) {
		for (int i = count - 1; i >= 2; i--) {
			if (!fds[i].revents || answer(fds[i].fd))
				continue;
			close(fds[i].fd);
			fds[i] = fds[--count];
		}
		if (fds[1].revents) {
			require(count < MAX_CLIENTS);
			fds[count++] = (struct pollfd){ accept(fds[1].fd, NULL, NULL), POLLIN, 0 };
		}
		if (fds[0].revents)
			report(socket);
	}
}

struct child store_double_start(int port)
{
	struct child store = child_start(serve, &port);

	require(meet(store.socket));
	return store;
}

size_t store_double_bytes(struct child *store)
{
	size_t bytes = 0;

	require(meet(store->socket) && hear(store->socket, &bytes, sizeof(bytes)));
	return bytes;
}
