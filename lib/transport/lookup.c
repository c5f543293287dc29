// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Listening and connecting by host and port. The port only hands out the worker's address. */
#include <ctype.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "link/dial.h"
#include "transport/connect.h"
#include "transport/threads.h"
#include "util/sized.h"

#define MAX_SECRET_BYTES 4096
#define RETRY_MS 50
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* What an editor or a shell adds around the text must not make it another secret. */
static int take_secret(const char *text, size_t length, const char *source, uint8_t *secret)
{
	size_t start = length >= 3 && !memcmp(text, BYTE_ORDER_MARK, 3) ? 3 : 0;

	while (start < length && isspace((unsigned char)text[start]))
		start++;
	while (length > start && isspace((unsigned char)text[length - 1]))
		length--;
	if (start == length || length > MAX_SECRET_BYTES)
		return fail(-EINVAL, "the secret in %s must have from 1 to %d bytes", source,
			    MAX_SECRET_BYTES);
	secret_from_text(text + start, length - start, secret);
	return 1;
}

static int read_secret_file(const char *path, uint8_t *secret)
{
	char text[2 * MAX_SECRET_BYTES];
	int fd = open(path, O_RDONLY | O_CLOEXEC), result;
	ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof(text));

	if (length < 0)
		result = fail_errno("cannot read the secret file %s", path);
	else
		result = take_secret(text, length, path, secret);
	if (fd >= 0)
		close(fd);
	explicit_bzero(text, sizeof(text));
	return result;
}

int read_secret(const struct shunt_context *context, const struct shunt_secret_attr *given,
		uint8_t secret[LINK_SECRET_BYTES])
{
	struct shunt_secret_attr attr;
	int error = sized_read(&attr, given, shunt_secret_attr);
	const char *file = attr.secret_file ?: context->secret_file;

	memset(secret, 0, LINK_SECRET_BYTES);
	if (error)
		return error;
	if (attr.flags & ~SHUNT_SECRET_NONE ||
	    !!attr.flags + !!attr.secret + !!attr.secret_file > 1)
		return fail(-EINVAL, "give only one of secret, secret_file and SHUNT_SECRET_NONE");
	if (attr.flags)
		return 1;
	if (attr.secret)
		return take_secret(attr.secret, strlen(attr.secret), "struct shunt_secret_attr",
				   secret);
	return file ? read_secret_file(file, secret) : 0;
}

static int split_host_port(const char *text, char host[NI_MAXHOST], uint16_t *port)
{
	const char *colon = text ? strrchr(text, ':') : NULL;
	size_t length = colon ? colon - text : 0;
	bool is_bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
	unsigned long number = 0;
	char *end = NULL;

	if (colon && isdigit((unsigned char)colon[1]))
		number = strtoul(colon + 1, &end, 10);
	if (!end || *end || number > UINT16_MAX || length >= NI_MAXHOST ||
	    (!is_bracketed && memchr(text, ':', length)))
		return fail(-EINVAL,
			    "'%.100s' is not HOST:PORT or [IPV6]:PORT, with a port up to 65535",
			    text ?: "");
	snprintf(host, NI_MAXHOST, "%.*s", (int)length - 2 * is_bracketed, text + is_bracketed);
	*port = number;
	return 0;
}

/* Fills in the port and the IP addresses, of which an empty host has none. */
static int resolve(const char *host_port, struct link_address *place)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	char host[NI_MAXHOST];
	int error = split_host_port(host_port, host, &place->port);

	if (error || !*host)
		return error;
	error = getaddrinfo(host, NULL, &hints, &found);
	if (error)
		return fail(-ENXIO, "cannot find the host '%.100s': %s", host, gai_strerror(error));
	for (struct addrinfo *at = found; at && place->nr_ips < LINK_MAX_IPS; at = at->ai_next)
		place->nr_ips +=
			ip_from_socket_address(at->ai_addr, &place->ips[place->nr_ips], NULL);
	freeaddrinfo(found);
	return 0;
}

static bool is_all_loopback(const struct link_address *place)
{
	for (int i = 0; i < place->nr_ips; i++)
		if (!ip_is_loopback(&place->ips[i]))
			return false;
	return place->nr_ips;
}

int shunt_listen(struct shunt_worker *worker, const char *host_port,
		 const struct shunt_secret_attr *attr)
{
	struct link_address place = {};
	int error = worker_check(worker) ?: resolve(host_port, &place), has_secret;

	if (error)
		return error;
	has_secret = read_secret(worker->context, attr, place.secret);
	if (has_secret < 0)
		return has_secret;
	if (!has_secret && !is_all_loopback(&place))
		return fail(
			-EPERM,
			"listening at '%s' would let anyone on the network connect; set SHUNT_SECRET_FILE, or pass a secret or SHUNT_SECRET_NONE",
			host_port);
	guard_worker(worker);
	/* A name may stand for addresses that this host lacks, such as ::1 without IPv6. */
	for (int i = 0; i < (place.nr_ips ?: 1); i++) {
		error = listener_add_lookup(&worker->listener, place.nr_ips ? &place.ips[i] : NULL,
					    &place.port, place.secret);
		if (error != -EADDRNOTAVAIL && error != -EAFNOSUPPORT)
			break;
	}
	return error ?: place.port;
}

struct lookup {
	struct dial *dial;
	struct dial_result result;
	char why[ERROR_TEXT_BYTES];
};

static void looked_up(void *arg, const struct dial_result *result)
{
	struct lookup *lookup = arg;

	lookup->dial = NULL;
	lookup->result = *result;
	if (result->fd < 0)
		snprintf(lookup->why, sizeof(lookup->why), "%s", shunt_last_error());
	fd_close(result->fd);
}

static bool has_answered(void *lookup)
{
	return !((struct lookup *)lookup)->dial;
}

static bool never(void *arg)
{
	return false;
}

/* The listener may not have started yet, or may have too many clients at once. */
static bool may_pass(int error)
{
	return error == -ECONNREFUSED || error == -EHOSTUNREACH || error == -ECONNRESET;
}

static int look_up(struct shunt_worker *worker, const struct link_address *place, int timeout_ms,
		   struct lookup *lookup)
{
	uint64_t deadline = deadline_after(clock_ns(), timeout_ms);

	do {
		int error =
			dial_start(&worker->poller, worker->context->settings, place,
				   worker->listener.address.id, looked_up, lookup, &lookup->dial);

		if (error)
			looked_up(lookup, &(struct dial_result){ .fd = error });
		worker_expect_events(worker, true);
		if (!worker_wait_until(worker, has_answered, lookup,
				       deadline_timeout_ms(clock_ns(), deadline))) {
			dial_cancel(lookup->dial);
			break;
		}
		if (!may_pass(lookup->result.fd))
			return lookup->result.fd < 0 ? fail(lookup->result.fd, "%s", lookup->why) :
						       0;
		worker_wait_until(
			worker, never, NULL,
			min_u64(RETRY_MS, (unsigned int)deadline_timeout_ms(clock_ns(), deadline)));
	} while (clock_ns() < deadline);
	return fail(-ETIMEDOUT, "no worker answered within %d ms: %s", timeout_ms,
		    *lookup->why ? lookup->why :
				   "it makes no progress, or the network drops our packets");
}

/* The IP address that has just answered is surely one that reaches. */
static void put_first(struct link_address *address, const struct shunt_ip *ip)
{
	struct link_address others = *address;

	if (!address->port || ip_is_loopback(ip))
		return;
	address->ips[0] = *ip;
	address->nr_ips = 1;
	for (int i = 0; i < others.nr_ips && address->nr_ips < LINK_MAX_IPS; i++)
		if (memcmp(&others.ips[i], ip, sizeof(*ip)) != 0)
			address->ips[address->nr_ips++] = others.ips[i];
}

int shunt_connect_host(struct shunt_worker *worker, const char *host_port,
		       const struct shunt_secret_attr *attr, int timeout_ms,
		       struct shunt_peer **peer)
{
	struct link_address place = { .id = LOOKUP_ID }, address;
	struct lookup lookup = {};
	int error = worker_check(worker) ?: resolve(host_port, &place);

	if (error)
		return error;
	if (!peer)
		return fail(-EINVAL, "the place for the new peer is NULL");
	if (!place.nr_ips || !place.port)
		return fail(-EINVAL, "'%s' lacks a host or a port to connect to", host_port);
	error = read_secret(worker->context, attr, place.secret);
	guard_worker(worker);
	if (error >= 0)
		error = worker_check_may_wait(worker) ?:
							look_up(worker, &place, timeout_ms, &lookup);
	if (error)
		return error;
	if (link_address_unpack(lookup.result.address, LINK_ADDRESS_BYTES, &address))
		return fail(-EACCES, "whoever listens at '%s' does not know our secret", host_port);
	put_first(&address, &lookup.result.ip);
	return connect_to(worker, &address, peer);
}
