// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Dialling a listener over TCP. */
#include "link/dial.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>

#include "link/inet.h"
#include "link/link.h"
#include "util/clock.h"
#include "util/fork.h"
#include "util/log.h"
#include "util/secret.h"

/* How long an address that has answered waits for a better one. */
#define GRACE_NS (50 * NS_PER_MS)
/* A listener drops a connection that stays silent, as ours does while this process computes. */
#define MAX_TRIES 4
/* A drop before a greeting that is this late is our own doing, and is not counted as a try. */
#define LATE_NS (5 * NS_PER_MS)

enum attempt_state {
	ATTEMPT_FAILED,
	ATTEMPT_CONNECTING,
	ATTEMPT_AWAITS_CHALLENGE,
	ATTEMPT_ANSWERED,
	ATTEMPT_AWAITS_ADDRESS,
};

struct attempt {
	struct poller_watch watch;
	struct dial *dial;
	struct handshake handshake;
	struct dial_result result;
	size_t got;
	enum attempt_state state;
	int tries;
	uint64_t started_at;
};

struct dial {
	struct poller *poller;
	const struct shunt_net_settings *settings;
	dial_done_fn *done;
	void *arg;
	struct poller_watch grace_watch;
	int grace_timer;
	/* Of the attempts that have failed: the most telling error, and each one's reason. */
	int error;
	char reasons[ERROR_TEXT_BYTES];
	uint16_t port, nr_attempts;
	bool was_refused;
	struct attempt attempts[];
};

static void close_attempt(struct attempt *attempt)
{
	if (attempt->state != ATTEMPT_FAILED) {
		poller_remove(attempt->dial->poller, attempt->result.fd);
		fd_close(attempt->result.fd);
	}
	attempt->state = ATTEMPT_FAILED;
}

void dial_cancel(struct dial *dial)
{
	if (!dial)
		return;
	for (int i = 0; i < dial->nr_attempts; i++)
		close_attempt(&dial->attempts[i]);
	if (dial->grace_timer >= 0)
		poller_remove(dial->poller, dial->grace_timer);
	fd_close(dial->grace_timer);
	free(dial);
}

static void give_up(struct attempt *attempt, int error, const char *why)
{
	struct dial *dial = attempt->dial;
	size_t used = strlen(dial->reasons);
	char text[SHUNT_IP_TEXT_BYTES];

	snprintf(dial->reasons + used, sizeof(dial->reasons) - used, "%s%s: %s", used ? "; " : "",
		 ip_format(&attempt->result.ip, text), why ?: error_describe(error));
	dial->was_refused |= error == -ECONNREFUSED || error == -ENXIO;
	if (dial->error != -EACCES && dial->error != -EMFILE)
		dial->error = error == -ETIMEDOUT ? -EHOSTUNREACH : error;
	close_attempt(attempt);
}

static void start_attempt(struct attempt *attempt)
{
	struct dial *dial = attempt->dial;
	int fd = inet_dial(dial->settings, NULL, &attempt->result.ip, dial->port), error = fd;

	attempt->tries++;
	attempt->started_at = clock_ns();
	attempt->got = 0;
	if (fd >= 0) {
		inet_bound_silence(dial->settings, fd);
		attempt->result.fd = fd;
		attempt->state = ATTEMPT_CONNECTING;
		error = random_bytes(attempt->handshake.greeting.bytes, LINK_SECRET_BYTES) ?:
				poller_add_writable(dial->poller, fd, &attempt->watch);
	}
	if (error)
		give_up(attempt, error, NULL);
}

static int report_failure(const struct dial *dial)
{
	return fail(dial->error, "cannot reach port %u at %s", dial->port, dial->reasons);
}

static void finish(struct dial *dial, struct attempt *winner)
{
	struct dial_result result =
		winner ? winner->result : (struct dial_result){ .fd = report_failure(dial) };
	dial_done_fn *done = dial->done;
	void *arg = dial->arg;

	result.was_refused = dial->was_refused;
	if (winner) {
		poller_remove(dial->poller, result.fd);
		winner->state = ATTEMPT_FAILED;
	}
	dial_cancel(dial);
	done(arg, &result);
}

static int send_proof(struct attempt *attempt)
{
	struct proof proof = handshake_proof(&attempt->handshake, DIALLER_PROVES);

	return stream_write(attempt->result.fd, &proof, sizeof(proof));
}

static bool start_grace(struct dial *dial)
{
	struct itimerspec grace = { .it_value.tv_nsec = GRACE_NS };

	if (dial->grace_timer >= 0)
		return true;
	dial->grace_timer = fd_open(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
	return dial->grace_timer >= 0 && !timerfd_settime(dial->grace_timer, 0, &grace, NULL) &&
	       !poller_add(dial->poller, dial->grace_timer, &dial->grace_watch);
}

/* Only the winner gets our proof, so the listener sees one connection. May free the dial. */
static void choose(struct dial *dial, bool may_wait)
{
	bool better_is_pending = false;

	for (int i = 0; i < dial->nr_attempts; i++) {
		struct attempt *attempt = &dial->attempts[i];
		int error;

		if (attempt->state != ATTEMPT_ANSWERED) {
			better_is_pending |= attempt->state != ATTEMPT_FAILED;
			continue;
		}
		if (better_is_pending && may_wait && start_grace(dial))
			return;
		error = send_proof(attempt);
		if (!error) {
			finish(dial, attempt);
			return;
		}
		give_up(attempt, error, NULL);
	}
	if (!better_is_pending)
		finish(dial, NULL);
}

static void grace_is_over(struct poller_watch *watch)
{
	struct dial *dial = container_of(watch, struct dial, grace_watch);

	poller_remove(dial->poller, dial->grace_timer);
	fd_close(dial->grace_timer);
	dial->grace_timer = -1;
	choose(dial, false);
}

static int greet(struct attempt *attempt)
{
	int fd = attempt->result.fd, error;

	if (clock_ns() - attempt->started_at > LATE_NS && socket_has_hung_up(fd))
		attempt->tries--;
	/* A connection that has failed gives its error here. */
	error = stream_write(fd, &attempt->handshake.greeting, sizeof(struct greeting));
	if (error)
		return error;
	attempt->state = ATTEMPT_AWAITS_CHALLENGE;
	poller_remove(attempt->dial->poller, fd);
	return poller_add(attempt->dial->poller, fd, &attempt->watch);
}

static int hear_challenge(struct attempt *attempt)
{
	struct handshake *handshake = &attempt->handshake;
	int error = stream_read(attempt->result.fd, &handshake->challenge, sizeof(struct challenge),
				&attempt->got);

	if (error)
		return error;
	if (!handshake_is_proved(handshake, LISTENER_PROVES, &handshake->challenge.proof))
		return -ENXIO;
	attempt->got = 0;
	if (handshake->greeting.to_id != LOOKUP_ID) {
		attempt->state = ATTEMPT_ANSWERED;
		return 0;
	}
	attempt->state = ATTEMPT_AWAITS_ADDRESS;
	return send_proof(attempt);
}

static void handle_failure(struct attempt *attempt, int error)
{
	bool was_dropped = error == -ECONNRESET && attempt->state <= ATTEMPT_AWAITS_CHALLENGE;

	if (was_dropped && attempt->tries < MAX_TRIES) {
		close_attempt(attempt);
		start_attempt(attempt);
	} else if (was_dropped) {
		give_up(attempt, -ENXIO,
			"it is out of descriptors, or something else listens there, or another release of Shunt");
	} else if (error == -ENXIO) {
		give_up(attempt, error,
			"something else listens there, or another release of Shunt");
	} else if (error == -ECONNREFUSED) {
		give_up(attempt, error, "the connection is refused, so nobody listens there");
	} else if (error == -ECONNRESET) {
		give_up(attempt, error, "the listener hung up during the handshake");
	} else if (error == -EACCES && attempt->state == ATTEMPT_AWAITS_ADDRESS) {
		give_up(attempt, -EACCES, "the listener has another secret; see SHUNT_SECRET_FILE");
	} else {
		give_up(attempt, error, NULL);
	}
}

static void attempt_is_ready(struct poller_watch *watch)
{
	struct attempt *attempt = container_of(watch, struct attempt, watch);
	struct dial_result *result = &attempt->result;
	/* One that has answered has nothing more to say, unless it has closed. */
	int error = -ECONNRESET;

	if (attempt->state == ATTEMPT_CONNECTING) {
		error = greet(attempt);
	} else if (attempt->state == ATTEMPT_AWAITS_CHALLENGE) {
		error = hear_challenge(attempt);
	} else if (attempt->state == ATTEMPT_AWAITS_ADDRESS) {
		error = stream_read(result->fd, result->address, LINK_ADDRESS_BYTES, &attempt->got);
		if (!error && !memcmp(result->address, lookup_refusal, LINK_ADDRESS_BYTES))
			error = -EACCES;
		if (!error) {
			handshake_mask(&attempt->handshake, result->address);
			finish(attempt->dial, attempt);
			return;
		}
	}
	if (error && error != -EAGAIN)
		handle_failure(attempt, error);
	choose(attempt->dial, true);
}

bool dial_has_connected(const struct dial *dial)
{
	for (int i = 0; i < dial->nr_attempts; i++) {
		const struct attempt *attempt = &dial->attempts[i];

		/* This process may have been away since its connection was made. */
		if (attempt->state > ATTEMPT_CONNECTING ||
		    (attempt->state == ATTEMPT_CONNECTING &&
		     poll(&(struct pollfd){ attempt->result.fd, POLLOUT, 0 }, 1, 0) > 0))
			return true;
	}
	return false;
}

bool dial_was_refused(const struct dial *dial)
{
	return dial->was_refused;
}

int dial_start(struct poller *poller, const struct shunt_net_settings *settings,
	       const struct link_address *to, uint64_t from_id, dial_done_fn *done, void *arg,
	       struct dial **started)
{
	struct dial *dial = calloc(1, sizeof(*dial) + to->nr_ips * sizeof(struct attempt));
	bool any_started = false;
	int error;

	if (!dial)
		return fail(-ENOMEM, "no memory to dial a peer");
	*dial = (struct dial){ poller, settings,      done, arg,      { grace_is_over },
			       -1,     -EHOSTUNREACH, "",   to->port, to->nr_ips,
			       false };
	for (int i = 0; i < to->nr_ips; i++) {
		struct attempt *attempt = &dial->attempts[i];

		attempt->watch.readable = attempt_is_ready;
		attempt->dial = dial;
		attempt->result.ip = to->ips[i];
		attempt->handshake.greeting = greeting_make(from_id, to->id);
		memcpy(attempt->handshake.secret, to->secret, LINK_SECRET_BYTES);
		start_attempt(attempt);
		any_started |= attempt->state != ATTEMPT_FAILED;
	}
	if (any_started) {
		*started = dial;
		return 0;
	}
	error = report_failure(dial);
	dial_cancel(dial);
	return error;
}
