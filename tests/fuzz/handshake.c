// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Proving a listener's secret, on a Unix socket, on TCP and for a look-up, with strangers about.
 *
 * A dialler that lacks the secret is never let in, whatever it sends or has overheard of others. An
 * honest one is let in afterwards.
 */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "fuzz/rig/tamper.h"
#include "fuzz/rig/world.h"
#include "link/dial.h"
#include "link/handshake.h"
#include "link/inet.h"
#include "link/link.h"
#include "link/listener.h"
#include "util/clock.h"
#include "util/fork.h"

#define MAX_CALLERS 8
#define HONEST_ID 0x1122334455667788ull
#define OUTSIDER_ID 0x8899aabbccddeeffull

enum door {
	BY_UNIX,
	BY_TCP,
	BY_LOOK_UP,
	NR_DOORS
};

static const struct shunt_net_settings settings = { .nics = "lo", .peer_timeout_s = 4 };
static const uint8_t users_secret[LINK_SECRET_BYTES] = "what users know";
static const struct shunt_interface interface = {
	.nr_ips = 2,
	.ips = { { { [10] = 0xff, 0xff, 127, 0, 0, 2 } }, { { [10] = 0xff, 0xff, 127, 0, 0, 3 } } },
};

static struct poller poller;
static struct listener listener;
static uint16_t look_up_port;
static unsigned int nr_admitted, nr_informed, nr_honest;

static struct caller {
	struct dial *dial;
	int fd;
	bool is_honest;
} callers[MAX_CALLERS];

static void admitted(struct listener *unused, int fd, uint64_t from_id)
{
	nr_admitted++;
	fd_close(fd);
}

static void dialled(void *arg, const struct dial_result *result)
{
	struct caller *caller = arg;
	struct link_address address;

	caller->dial = NULL;
	caller->fd = checked(result->fd);
	if (result->fd < 0 || link_address_unpack(result->address, LINK_ADDRESS_BYTES, &address))
		return;
	expect(caller->is_honest, "an outsider has learnt the address");
	nr_informed++;
}

static void take_turn(const struct step *step)
{
	for (int i = 0; i <= step->which % 16 && poller_run(&poller, 0); i++)
		world_flush();
}

static void let_time_pass(const struct step *step)
{
	world_pass_time(step->where % 16384 * NS_PER_MS);
	listener_expire(&listener);
	take_turn(step);
}

static void hang_up(const struct step *step)
{
	struct caller *caller = &callers[step->end % MAX_CALLERS];

	dial_cancel(caller->dial);
	fd_close(caller->fd);
	*caller = (struct caller){ .fd = -1 };
}

static struct link_address address_of(enum door door)
{
	struct link_address address = listener.address;

	if (door == BY_LOOK_UP) {
		address = (struct link_address){ LOOKUP_ID, .port = look_up_port, .nr_ips = 1 };
		address.ips[0] = interface.ips[0];
		memcpy(address.secret, users_secret, sizeof(users_secret));
	}
	return address;
}

/* Caller number `end`, by the door `how`. It lacks the secret if `value` is odd. */
static void call(const struct step *step)
{
	struct caller *caller = &callers[step->end % MAX_CALLERS];
	enum door door = step->how % NR_DOORS;
	struct link_address to = address_of(door);
	struct link link;

	hang_up(step);
	caller->is_honest = !(step->value & 1);
	nr_honest += caller->is_honest;
	/* Too much for an edit to mend. */
	for (size_t i = 0; i < sizeof(to.secret) && !caller->is_honest; i++)
		to.secret[i] = i;
	if (door != BY_UNIX) {
		checked(dial_start(&poller, &settings, &to,
				   caller->is_honest ? HONEST_ID : OUTSIDER_ID, dialled, caller,
				   &caller->dial));
	} else {
		link_init(&link, &poller, NULL);
		if (!checked(link_dial_unix(&link, &settings, &to, HONEST_ID)))
			link_close(&link);
	}
	take_turn(step);
}

/* A plain socket, which sends `where` bytes of a greeting, and of zeros after that. */
static void intrude(const struct step *step)
{
	struct caller *caller = &callers[step->end % MAX_CALLERS];
	struct link_address to = address_of(step->how & 1 ? BY_TCP : BY_LOOK_UP);
	struct greeting greetings[2] = { greeting_make(OUTSIDER_ID, to.id) };

	if (caller->fd < 0 && !caller->dial)
		caller->fd = inet_dial(&settings, NULL, to.ips, to.port);
	if (caller->fd >= 0)
		stream_write(caller->fd, greetings, step->where % sizeof(greetings));
	take_turn(step);
}

static void settle(void)
{
	for (int i = 0; i < 3; i++) {
		world_flush();
		while (poller_run(&poller, 0))
			;
		world_pass_time(100 * NS_PER_MS);
	}
}

static void play(const struct step *choices)
{
	struct step last = { .how = choices->how };

	nr_admitted = nr_informed = nr_honest = look_up_port = 0;
	for (int i = 0; i < MAX_CALLERS; i++)
		callers[i] = (struct caller){ .fd = -1 };
	expect(!poller_init(&poller) && !listener_open(&listener, &poller, &settings, admitted) &&
		       !listener_add_interfaces(&listener, &interface, 1) &&
		       !listener_add_lookup(&listener, interface.ips, &look_up_port, users_secret),
	       "nothing can listen");
	script_play();
	settle();
	/* A greeting on a Unix socket holds the secret, so a script can repeat it. */
	expect(nr_honest || !nr_admitted, "an outsider has been let in");

	tamper_stop();
	nr_admitted = nr_informed = 0;
	call(&last);
	settle();
	expect(last.how % NR_DOORS == BY_LOOK_UP ? nr_informed : nr_admitted,
	       "an honest caller is kept out");
	for (last.end = 0; last.end < MAX_CALLERS; last.end++)
		hang_up(&last);
	listener_close(&listener);
	poller_destroy(&poller);
}

static void write_seeds(void)
{
	for (enum door door = 0; door < NR_DOORS; door++) {
		for (int lacks_secret = 0; lacks_secret < 2; lacks_secret++) {
			script_begin(.how = door);
			script_add(intrude, 1, .how = door, .where = 20 + 44 * lacks_secret);
			script_add(edit_socket, .which = door, .how = EDIT_HOLD, .where = 5);
			script_add(call, 0, 15, door, .value = lacks_secret);
			script_add(let_time_pass, .where = 11000);
			script_save();
		}
	}
}

const struct target handshake_target = {
	.name = "handshake",
	.reaches = "read_greeting hear_proof refuse answer_lookup hear_challenge handle_failure",
	.write_seeds = write_seeds,
	.play = play,
	.verbs = (verb_fn *const[]){ call, intrude, hang_up, take_turn, let_time_pass, edit_socket,
				     edit_socket, edit_socket, NULL },
};
