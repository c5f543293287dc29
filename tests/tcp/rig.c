// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A QP of the tcp plug-in on loopback, whose peer is a plain socket that the test drives. */
#include "tcp/rig.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define PEER_ID UINT64_MAX

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static uint64_t deadline;

static union socket_address to_socket_address(const struct shunt_ip *ip, uint16_t port)
{
	union socket_address address = { .v6 = { AF_INET6, htons(port) } };

	memcpy(&address.v6.sin6_addr, ip, sizeof(*ip));
	if (IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr)) {
		address.v4 = (struct sockaddr_in){ AF_INET, htons(port), {}, {} };
		memcpy(&address.v4.sin_addr, ip->bytes + 12, sizeof(address.v4.sin_addr));
	}
	return address;
}

static void load_plugin(struct rig *rig)
{
	struct shunt_device_list_attr attr = { .size = sizeof(attr), .plugins = "tcp" };
	char program[PATH_MAX], file[2 * PATH_MAX];

	assert_ok(setenv("SHUNT_NICS", "lo", 1));
	assert_ok(shunt_device_list_create(&attr, &rig->devices));
	assert_present(shunt_device_list_get(rig->devices, 0));
	assert_present(realpath("/proc/self/exe", program));
	snprintf(file, sizeof(file), "%s/lib/shunt/shunt-tcp.so", dirname(dirname(program)));
	rig->library = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
	assert_present(rig->library);
	rig->plugin = dlsym(rig->library, "shunt_plugin");
	rig->ops = rig->plugin->messages;
}

int rig_setup(void **state)
{
	static struct rig rig;

	rig = (struct rig){ .socket = -1 };
	shunt_log_set(SHUNT_LOG_ERROR, NULL, NULL);
	load_plugin(&rig);
	assert_ok(rig.plugin->open(shunt_device_list_get(rig.devices, 0), &rig.hca));
	assert_ok(rig.plugin->pd_create(rig.hca, &rig.pd));
	assert_ok(rig.ops->worker_create(rig.hca, &rig.worker));
	rig_reconnect(&rig);
	*state = &rig;
	return 0;
}

static void hang_up(struct rig *rig)
{
	if (rig->socket >= 0)
		close(rig->socket);
	rig->socket = -1;
	if (rig->qp)
		rig->ops->qp_destroy(rig->qp);
}

int rig_teardown(void **state)
{
	struct rig *rig = *state;

	hang_up(rig);
	rig->ops->worker_destroy(rig->worker);
	rig->plugin->pd_destroy(rig->pd);
	rig->plugin->close(rig->hca);
	dlclose(rig->library);
	shunt_device_list_destroy(rig->devices);
	return 0;
}

void rig_renew(struct rig *rig)
{
	struct shunt_qp_address address;

	hang_up(rig);
	deadline = test_now_ms() + TEST_TIMEOUT_MS;
	assert_ok(rig->ops->qp_create(rig->worker, rig->pd, &rig->qp));
	rig->ops->qp_address(rig->qp, &address);
	memcpy(&rig->address, &address, sizeof(rig->address));
}

int rig_listen(const struct rig *rig, int nth, struct shunt_qp_address *opaque)
{
	const struct shunt_ip *ip = &rig->address.ips[nth];
	struct tcp_address address = { TCP_MAGIC, TCP_VERSION, 1, 0, PEER_ID, {}, { *ip } };
	union socket_address own = to_socket_address(ip, 0);
	int fd = socket(own.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	socklen_t length = sizeof(own);

	require(fd >= 0 && !bind(fd, &own.any, length) && !listen(fd, 1));
	require(!getsockname(fd, &own.any, &length));
	address.port = ntohs(own.v4.sin_port);
	*opaque = (struct shunt_qp_address){};
	memcpy(opaque, &address, sizeof(address));
	return fd;
}

void rig_answer(struct rig *rig, int listener)
{
	struct tcp_greeting greeting = { TCP_MAGIC, TCP_VERSION, rig->address.id, PEER_ID, {} };
	struct tcp_greeting heard;

	rig->socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	close(listener);
	assert_ok(setsockopt(rig->socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
	memcpy(greeting.to_token, rig->address.token, TCP_TOKEN_BYTES);
	assert_true(rig_hear(rig, rig->socket, &heard, sizeof(heard)));
	assert_true(rig_tell(rig, &greeting, sizeof(greeting)));
	assert_true(rig_hear(rig, rig->socket, &heard, sizeof(heard)));
	assert_ok(rig->qp->status);
}

void rig_connect(struct rig *rig, int nth)
{
	struct shunt_qp_address address;
	int listener = rig_listen(rig, nth, &address);

	assert_ok(rig->ops->qp_connect(rig->qp, &address));
	rig_answer(rig, listener);
}

void rig_reconnect(struct rig *rig)
{
	rig_renew(rig);
	rig_connect(rig, 0);
}

int rig_dial(const struct rig *rig)
{
	union socket_address address = to_socket_address(&rig->address.ips[0], rig->address.port);
	int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	require(fd >= 0 && !connect(fd, &address.any, sizeof(address)));
	return fd;
}

void rig_turn(struct rig *rig)
{
	struct shunt_hca_qp *ready;

	require(test_now_ms() < deadline);
	rig->ops->service(rig->worker);
	rig->ops->poll(rig->worker, &ready, 1);
}

bool rig_tell(struct rig *rig, const void *bytes, size_t length)
{
	for (size_t done = 0; done < length; rig_turn(rig)) {
		ssize_t sent = send(rig->socket, (const char *)bytes + done, length - done,
				    MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent < 0 && errno != EAGAIN)
			return false;
		done += sent > 0 ? sent : 0;
	}
	return true;
}

bool rig_hear(struct rig *rig, int socket, void *bytes, size_t length)
{
	for (size_t done = 0; done < length; rig_turn(rig)) {
		ssize_t got = recv(socket, (char *)bytes + done, length - done, MSG_DONTWAIT);

		if (!got || (got < 0 && errno != EAGAIN))
			return false;
		done += got > 0 ? got : 0;
	}
	return true;
}

bool rig_tell_frame(struct rig *rig, uint16_t type, const void *payload, uint32_t length)
{
	static const uint64_t padding;
	struct tcp_frame frame = { length, type, 0 };

	return rig_tell(rig, &frame, sizeof(frame)) && rig_tell(rig, payload, length) &&
	       rig_tell(rig, &padding, -length % sizeof(padding));
}

void rig_expect_message(struct rig *rig, uint32_t length, uint64_t seed)
{
	const void *message;
	uint32_t found;

	while (!(message = rig->ops->peek(rig->qp, &found))) {
		assert_ok(rig->qp->status);
		rig_turn(rig);
	}
	assert_int_equal(found, length);
	assert_int_equal((uintptr_t)message % sizeof(uint64_t), 0);
	assert_true(pattern_matches(message, length, seed));
	rig->ops->release(rig->qp);
}

int rig_await_end(struct rig *rig)
{
	uint32_t length;

	while (!rig->qp->status) {
		assert_null(rig->ops->peek(rig->qp, &length));
		rig_turn(rig);
	}
	return rig->qp->status;
}
