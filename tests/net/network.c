// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Two made-up hosts for each test, and what it asks of the workers on them. */
#include "net/network.h"

#include <stdio.h>

int west, east;

int network_setup(void **state)
{
	west = host_create();
	east = host_create();
	return 0;
}

void lay_cable(const char *name, const char *prefix)
{
	const char *rest = strchr(prefix, ':') ? "/64 nodad" : "/24";

	hosts_link(west, east, name);
	host_ip(west, "address add %s1%s dev %s", prefix, rest, name);
	host_ip(east, "address add %s2%s dev %s", prefix, rest, name);
}

void add_dead_end(int host, const char *name, const char *address)
{
	hosts_link(host, host_create(), name);
	host_ip(host, "address add %s dev %s", address, name);
}

void pair_open_apart(struct pair *pair, const struct shunt_context_attr *attr)
{
	end_open_on(&pair->a, west, attr);
	end_open_on(&pair->b, east, attr);
}

int pair_dial(struct pair *pair)
{
	struct shunt_request *request;
	struct shunt_status status;
	int error;

	host_enter(pair->a.host);
	error = shunt_connect(pair->a.worker, &pair->b.address, sizeof(pair->b.address),
			      &pair->a.peer);
	error = error ?: pair_await_change(pair, pair->a.peer, -EINPROGRESS);
	if (error)
		return error;
	request = start_send(&pair->a, NULL, 0, 0);
	assert_ok(pair_wait(pair, &request, NULL));
	request = start_recv(&pair->b, NULL, 0, 0);
	assert_ok(pair_wait(pair, &request, &status));
	pair->b.peer = status.peer;
	return 0;
}

void pair_exchange(struct pair *pair)
{
	static char out[LONG_BYTES], in[LONG_BYTES];
	struct end *ends[] = { &pair->a, &pair->b };

	for (int i = 0; i < 4; i++) {
		size_t length = i < 2 ? 8 : LONG_BYTES;
		struct shunt_request *send, *recv;

		pattern_fill(out, length, i);
		recv = start_recv(ends[!(i % 2)], in, length, i);
		send = start_send(ends[i % 2], out, length, i);
		assert_ok(pair_wait(pair, &recv, NULL));
		assert_ok(pair_wait(pair, &send, NULL));
		assert_true(pattern_matches(in, length, i));
	}
}

struct shunt_path path_of(struct end *end)
{
	return path_to(end->peer);
}

uint64_t sent_through(int host, const char *interface)
{
	uint64_t bytes = 0;
	char line[256], *at;
	FILE *table;

	host_enter(host);
	table = fopen("/proc/thread-self/net/dev", "re");
	assert_present(table);
	while (fgets(line, sizeof(line), table)) {
		at = strstr(line, interface);
		/* Eight columns are of what was received. */
		for (int i = 0; at && i < 9; i++)
			bytes = strtoull(i ? at : strchr(at, ':') + 1, &at, 10);
	}
	fclose(table);
	return bytes;
}
