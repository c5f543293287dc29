// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Workers for the transport's tests. */
#include "transport/fixture.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "connectx/controls.h"
#include "transport/request.h"

#define MAX_RANKS 64
/* Far more turns than any answer takes. */
#define QUIET_TURNS 64
#define TURNS_PER_NAP 8

static int nr_warnings;

/* How many ends this process has open; those that it has inherited do not count. */
static unsigned int *nr_open_ends(void)
{
	static unsigned int count;
	static pid_t counter;

	if (counter != getpid())
		count = 0;
	counter = getpid();
	return &count;
}

void end_open(struct end *end, const struct shunt_context_attr *attr)
{
	end_open_on(end, host_of_end(*nr_open_ends()), attr);
}

void end_open_on(struct end *end, int host, const struct shunt_context_attr *attr)
{
	struct shunt_context_attr chosen = attr ? *attr : (struct shunt_context_attr){};

	chosen.plugins = chosen.plugins ?: plugin_of_end(*nr_open_ends());
	*end = (struct end){ .host = host };
	++*nr_open_ends();
	host_enter(host);
	require(!shunt_context_create(chosen.plugins ? &chosen : attr, &end->context));
	require(!shunt_worker_create(end->context, NULL, &end->worker));
	require(!shunt_worker_address(end->worker, &end->address));
}

void end_close(struct end *end)
{
	*nr_open_ends() -= !!end->context;
	shunt_context_destroy(end->context);
	*end = (struct end){};
}

struct shunt_peer *end_dial(struct end *end, const struct shunt_address *address)
{
	struct shunt_peer *peer;

	host_enter(end->host);
	require(!shunt_connect(end->worker, address, sizeof(*address), &peer));
	return peer;
}

static void await_connection(struct end *end, struct shunt_peer *peer)
{
	while (shunt_peer_status(peer) == -EINPROGRESS)
		require(!shunt_worker_wait(end->worker, TEST_TIMEOUT_MS));
}

void end_join(struct end *end, int socket, const struct shunt_context_attr *attr)
{
	struct shunt_address theirs;

	end_open(end, attr);
	require(tell(socket, &end->address, sizeof(theirs)) &&
		hear(socket, &theirs, sizeof(theirs)));
	end->peer = end_dial(end, &theirs);
	await_connection(end, end->peer);
	require(!shunt_peer_status(end->peer));
	require(meet(socket));
}

struct shunt_worker_stats end_stats(struct end *end)
{
	struct shunt_worker_stats stats = { .size = sizeof(stats) };

	require(!shunt_worker_query(end->worker, &stats));
	return stats;
}

static int end_turn(struct end *end)
{
	host_enter(end->host);
	return end->worker ? shunt_progress(end->worker) : 0;
}

bool pair_turn(struct pair *pair, uint64_t deadline)
{
	int a = end_turn(&pair->a);
	int b = end_turn(&pair->b);

	require(a >= 0 && b >= 0);
	require(test_now_ms() < deadline);
	return a || b;
}

void let_the_device_work(void)
{
	if (connectx())
		connectx()->catch_up();
	else
		test_sleep_us(test_in_guest() ? 500 : 10);
}

void pair_settle(struct pair *pair)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	for (int quiet = 0; quiet < QUIET_TURNS;) {
		quiet = pair_turn(pair, deadline) ? 0 : quiet + 1;
		if (quiet % TURNS_PER_NAP == TURNS_PER_NAP / 2)
			let_the_device_work();
	}
}

int pair_wait(struct pair *pair, struct shunt_request **request, struct shunt_status *status)
{
	uint64_t deadline = test_now_ms() + 5 * TEST_TIMEOUT_MS;
	struct end *owner = *request && (*request)->worker == pair->a.worker ? &pair->a : &pair->b;

	for (;;) {
		int result;

		host_enter(owner->host);
		result = shunt_test(request, status);
		if (result != -EINPROGRESS)
			return result;
		pair_turn(pair, deadline);
	}
}

int pair_await_change(struct pair *pair, struct shunt_peer *peer, int from)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	while (shunt_peer_status(peer) == from)
		pair_turn(pair, deadline);
	return shunt_peer_status(peer);
}

void pair_open(struct pair *pair, const struct shunt_context_attr *attr)
{
	end_open(&pair->a, attr);
	end_open(&pair->b, attr);
	pair_connect(pair);
}

struct shunt_path path_to(struct shunt_peer *peer)
{
	struct shunt_path path = { .size = sizeof(path) };

	require(!shunt_path_query(peer, "", 1, &path));
	return path;
}

int count_rails(struct shunt_peer *peer, enum shunt_rail_state state)
{
	struct shunt_path path = path_to(peer);
	int count = 0;

	for (uint64_t i = 0; i < path.nr_rails; i++)
		count += path.rails[i].state == state;
	return count;
}

void pair_connect(struct pair *pair)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	pair->a.peer = end_dial(&pair->a, &pair->b.address);
	pair->b.peer = end_dial(&pair->b, &pair->a.address);
	require(!pair_await_change(pair, pair->a.peer, -EINPROGRESS));
	require(!pair_await_change(pair, pair->b.peer, -EINPROGRESS));
	while (count_rails(pair->a.peer, SHUNT_RAIL_CONNECTING) ||
	       count_rails(pair->b.peer, SHUNT_RAIL_CONNECTING))
		pair_turn(pair, deadline);
}

void pair_close(struct pair *pair)
{
	end_close(&pair->a);
	end_close(&pair->b);
}

void twins_meet(void)
{
}

void twins_meet_serving(struct pair *pair)
{
}

int64_t of_twin(int64_t value)
{
	return value;
}

int pair_setup(void **state)
{
	static struct pair pair;

	pair_open(&pair, NULL);
	*state = &pair;
	return 0;
}

int pair_teardown(void **state)
{
	pair_close(*state);
	return 0;
}

struct shunt_request *start_send(struct end *end, const void *buffer, size_t length, uint64_t tag)
{
	struct shunt_request *request;

	require(!shunt_tag_send(end->peer, buffer, length, tag, NULL, &request));
	return request;
}

struct shunt_request *start_recv(struct end *end, void *buffer, size_t length, uint64_t tag)
{
	struct shunt_request *request;

	require(!shunt_tag_recv(end->worker, end->peer, buffer, length, tag, SHUNT_MASK_EXACT, NULL,
				&request));
	return request;
}

int finish(struct shunt_request *request)
{
	return shunt_wait(&request, 5 * TEST_TIMEOUT_MS, NULL);
}

void send_pattern(struct end *end, size_t length, uint64_t tag)
{
	void *buffer = buffer_new(end, length, false);

	pattern_fill(buffer, length, tag);
	require(!finish(start_send(end, buffer, length, tag)));
	free(buffer);
}

void recv_pattern(struct end *end, size_t length, uint64_t tag)
{
	void *buffer = buffer_new(end, length, false);

	require(!finish(start_recv(end, buffer, length, tag)));
	require(pattern_matches(buffer, length, tag));
	free(buffer);
}

void *buffer_new(struct end *end, size_t length, bool shared)
{
	void *buffer = NULL;

	if (shared)
		require(!shunt_alloc(end->context, length, NULL, &buffer));
	else
		buffer = calloc(1, length ?: 1);
	require(buffer);
	return buffer;
}

void buffer_free(struct end *end, void *buffer, bool shared)
{
	if (shared)
		require(!shunt_free(end->context, buffer));
	else
		free(buffer);
}

bool device_has_cap(uint64_t cap)
{
	const struct shunt_device_info *best;
	struct shunt_device_list *list;
	bool has;

	require(!shunt_device_list_create(NULL, &list));
	best = shunt_device_list_get(list, 0);
	require(best);
	has = best->caps & cap;
	shunt_device_list_destroy(list);
	return has;
}

bool device_reads(void)
{
	return !device_has_cap(SHUNT_CAP_PLAIN_READ | SHUNT_CAP_KEYED_COPY);
}

void forbid_system_call(int system_call)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(filter[0]), filter };

	require(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	require(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static void count_warning(void *arg, enum shunt_log_level level, const char *message)
{
	nr_warnings++;
}

void count_warnings(void)
{
	nr_warnings = 0;
	shunt_log_set(SHUNT_LOG_WARN, count_warning, NULL);
}

int warnings_counted(void)
{
	return nr_warnings;
}

struct launch {
	int number, size;
	void (*body)(struct rank *rank);
};

static void rank_main(int socket, void *arg)
{
	const struct launch *launch = arg;
	struct shunt_address addresses[MAX_RANKS];
	struct shunt_peer *peers[MAX_RANKS];
	struct rank rank = { launch->number, launch->size, .peers = peers };

	end_open(&rank.end, NULL);
	require(tell(socket, &rank.end.address, sizeof(addresses[0])));
	require(hear(socket, addresses, rank.size * sizeof(addresses[0])));
	for (int i = 0; i < rank.size; i++)
		peers[i] = end_dial(&rank.end, &addresses[i]);
	for (int i = 0; i < rank.size; i++)
		await_connection(&rank.end, peers[i]);
	require(!end_stats(&rank.end).peer_failures);
	require(meet(socket));
	launch->body(&rank);
	end_close(&rank.end);
}

void run_ranks(int size, void (*body)(struct rank *rank))
{
	struct shunt_address addresses[MAX_RANKS];
	struct child children[MAX_RANKS];
	char token;

	require(size <= MAX_RANKS);
	for (int i = 0; i < size; i++) {
		children[i] = child_start(rank_main, &(struct launch){ i, size, body });
		require(hear(children[i].socket, &addresses[i], sizeof(addresses[i])));
	}
	for (int i = 0; i < size; i++)
		require(tell(children[i].socket, addresses, size * sizeof(addresses[0])));
	for (int i = 0; i < size; i++)
		require(hear(children[i].socket, &token, 1));
	for (int i = 0; i < size; i++)
		require(tell(children[i].socket, &token, 1));
	for (int i = 0; i < size; i++)
		require(!child_finish(&children[i]));
}

void run_in_child(void (*body)(int socket, void *arg), void *arg)
{
	struct child child = child_start(body, arg);

	assert_ok(child_finish(&child));
}
