// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Large messages over shm between siblings, as Yama takes away the right to read a sender. */
#include <shunt/shunt.h>
#include <shunt/stat.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/guest.h"

#define SCOPE_FILE "/proc/sys/kernel/yama/ptrace_scope"
#define SEED 5

struct sibling {
	/* Joins it to the other one. */
	int link;
	bool may_read;
	size_t length;
	struct shunt_worker *worker;
	struct shunt_peer *peer;
};

static void progress_until_told(struct sibling *self)
{
	char token;

	while (!is_readable(self->link, 1))
		shunt_progress(self->worker);
	require(hear(self->link, &token, 1));
}

static void connect_siblings(struct sibling *self)
{
	struct shunt_context_attr attr = { .size = sizeof(attr), .plugins = "shm" };
	struct shunt_context *context;
	struct shunt_address address;

	become_ordinary_user();
	require(!shunt_context_create(&attr, &context));
	require(!shunt_worker_create(context, NULL, &self->worker));
	require(!shunt_worker_address(self->worker, &address));
	require(tell(self->link, &address, sizeof(address)));
	require(hear(self->link, &address, sizeof(address)));
	require(!shunt_connect(self->worker, &address, sizeof(address), &self->peer));
	require(eventually((shunt_progress(self->worker), !shunt_peer_status(self->peer))));
	require(tell(self->link, "", 1));
	progress_until_told(self);
}

/* It makes no progress after the offer, which is when a receiver turns to reading its memory. */
static void send_and_stall(int socket, void *arg)
{
	struct sibling *self = arg;
	uint8_t *buffer = pages_filled(self->length, 0);
	struct shunt_request *request;

	pattern_fill(buffer, self->length, SEED);
	connect_siblings(self);
	require(!shunt_tag_send(self->peer, buffer, self->length, 1, NULL, &request));
	progress_until_told(self);
	require(meet(self->link) && meet(self->link));
	require(!shunt_wait(&request, TEST_TIMEOUT_MS, NULL));
	progress_until_told(self);
}

static struct shunt_worker_stats stats_after_progress(struct sibling *self)
{
	struct shunt_worker_stats stats = { .size = sizeof(stats) };

	shunt_progress(self->worker);
	require(!shunt_worker_query(self->worker, &stats));
	return stats;
}

/* Looking, as shunt_stat does, takes no ptrace right. */
static void see_the_siblings_send(const struct sibling *self)
{
	struct shunt_stat_operation send = { .size = sizeof(send) };
	struct shunt_stat_peer sender = { .size = sizeof(sender) };
	struct shunt_snapshot *ours, *theirs;

	require(!shunt_snapshot_create(getpid(), NULL, &ours) &&
		!shunt_snapshot_peer(ours, 0, &sender));
	require(!shunt_snapshot_create(sender.pid, NULL, &theirs));
	require(!shunt_snapshot_operation(theirs, 0, &send) && send.bytes == self->length);
	shunt_snapshot_destroy(ours);
	shunt_snapshot_destroy(theirs);
}

static void receive_from_stalled(int socket, void *arg)
{
	struct sibling *self = arg;
	uint8_t *buffer = pages_filled(self->length, 0);
	struct shunt_worker_stats stats;
	struct shunt_request *request;
	struct shunt_status status;

	connect_siblings(self);
	require(eventually(
		shunt_tag_probe(self->worker, self->peer, 1, SHUNT_MASK_EXACT, &status)));
	require(tell(self->link, "", 1) && meet(self->link));
	see_the_siblings_send(self);
	require(!shunt_tag_recv(self->worker, self->peer, buffer, self->length, 1, SHUNT_MASK_EXACT,
				NULL, &request));
	if (self->may_read)
		require(!shunt_wait(&request, TEST_TIMEOUT_MS, NULL));
	else
		require(eventually(stats_after_progress(self).copy_refusals));

	require(meet(self->link));
	require(!shunt_wait(&request, TEST_TIMEOUT_MS, NULL));
	require(pattern_matches(buffer, self->length, SEED));
	stats = stats_after_progress(self);
	require(stats.copy_refusals == !self->may_read);
	require(!!stats.copied_bytes == self->may_read);
	require(tell(self->link, "", 1));
	/* Our acknowledgement may still be on its way out. */
	require(eventually((shunt_progress(self->worker), shunt_peer_status(self->peer))));
}

static void test_scope(void **state)
{
	const char *scope = *state;
	struct sibling self = { .may_read = *scope == '0',
				.length = test_size(64 * TEST_MIB, 64 * TEST_MIB) };
	struct child sender, receiver;
	int ends[2];

	assert_true(file_write(SCOPE_FILE, scope));
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	self.link = ends[0];
	sender = child_start(send_and_stall, &self);
	close(ends[0]);
	self.link = ends[1];
	receiver = child_start(receive_from_stalled, &self);
	close(ends[1]);
	if (child_finish(&receiver)) {
		child_kill(&sender);
		fail_msg("the receiver failed under scope %s", scope);
	}
	assert_int_equal(child_finish(&sender), 0);
}

#define scope_test(name, scope) ((struct CMUnitTest){ name, test_scope, NULL, NULL, scope })

/* Scope 3 lasts until the guest ends, so this program is the last to run in it. */
int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		scope_test("test_scope_0_lets_the_receiver_read", "0"),
		scope_test("test_scope_1_falls_back", "1"),
		scope_test("test_scope_2_falls_back", "2"),
		scope_test("test_scope_3_falls_back", "3"),
	};

	return run_guest_tests(tests, argc, argv);
}
