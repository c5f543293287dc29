// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Traffic that notices anything lost, repeated, overtaken or changed. */
#include "rails/traffic.h"

#define NR_MESSAGES 12
/* The last but one is long, and the last tells that its sender's puts have been flushed. */
#define LONG_MESSAGE (NR_MESSAGES - 2)
#define LAST_MESSAGE (NR_MESSAGES - 1)
#define GOTTEN_SEED 7

/* What the peer may reach. A round has two areas of its own, and the next the other two. */
enum area {
	SIGNALLED,
	FENCED,
	GOTTEN = 4,
	/* Not in the window. */
	FIRST_OUT,
	SECOND_OUT,
	GOT,
	IN,
	NR_AREAS
};

struct words {
	uint64_t signal, counter;
};

struct traffic {
	struct end *end;
	size_t length;
	struct words *words;
	struct shunt_key keys[2];
	struct shunt_remote *remote;
	long round, allowed;
	int error;
	bool is_under_way, has_seen_signal, has_sent_last;
	uint64_t old;
	struct shunt_request *key_sent, *key_heard, *flush;
	struct shunt_request *sends[NR_MESSAGES], *receives[NR_MESSAGES];
	char out[NR_MESSAGES][EAGER_BYTES], in[NR_MESSAGES][EAGER_BYTES];
};

static uint64_t offset_of(const struct traffic *traffic, enum area area)
{
	return sizeof(struct words) +
	       (area + (area < GOTTEN ? traffic->round % 2 * 2 : 0)) * traffic->length;
}

static char *area_of(const struct traffic *traffic, enum area area)
{
	return (char *)traffic->words + offset_of(traffic, area);
}

static uint64_t tag_of(const struct traffic *traffic, int message)
{
	return traffic->round * NR_MESSAGES + message;
}

static size_t length_of(const struct traffic *traffic, int message)
{
	uint64_t seed = tag_of(traffic, message);

	if (message == LONG_MESSAGE)
		return traffic->length;
	return test_random(&seed) % (message % 3 ? 64 : EAGER_BYTES);
}

struct traffic *traffic_open(struct end *end, size_t length)
{
	struct traffic *traffic = calloc(1, sizeof(*traffic));
	struct shunt_window *window;

	require(traffic);
	traffic->end = end;
	traffic->length = length;
	traffic->words = calloc(1, offset_of(traffic, NR_AREAS));
	require(traffic->words);
	pattern_fill(area_of(traffic, GOTTEN), length, GOTTEN_SEED);
	host_enter(end->host);
	require(!shunt_window_create(end->worker, traffic->words, offset_of(traffic, FIRST_OUT),
				     NULL, &window));
	require(!shunt_window_key(window, &traffic->keys[0]));
	traffic->key_heard = start_recv(end, &traffic->keys[1], SHUNT_KEY_BYTES, UINT64_MAX);
	traffic->key_sent = start_send(end, &traffic->keys[0], SHUNT_KEY_BYTES, UINT64_MAX);
	return traffic;
}

void traffic_allow(struct traffic *traffic, long rounds)
{
	traffic->allowed = rounds;
}

void traffic_free(struct traffic *traffic)
{
	free(traffic->words);
	free(traffic);
}

static int send_message(struct traffic *traffic, int i)
{
	char *out = i == LONG_MESSAGE ? area_of(traffic, FIRST_OUT) : traffic->out[i];

	pattern_fill(out, length_of(traffic, i), tag_of(traffic, i));
	return shunt_tag_send(traffic->end->peer, out, length_of(traffic, i), tag_of(traffic, i),
			      NULL, &traffic->sends[i]);
}

static char *place_of(struct traffic *traffic, int i)
{
	return i == LONG_MESSAGE ? area_of(traffic, IN) : traffic->in[i];
}

static int post_messages(struct traffic *traffic)
{
	int error = 0;

	/* They take any tag, so that only the order puts each message in its place. */
	for (int i = 0; i < NR_MESSAGES && !error; i++)
		error = shunt_tag_recv(traffic->end->worker, traffic->end->peer,
				       place_of(traffic, i), length_of(traffic, i), 0,
				       SHUNT_MASK_ANY, NULL, &traffic->receives[i]);
	for (int i = 0; i < LAST_MESSAGE && !error; i++)
		error = send_message(traffic, i);
	return error;
}

static int post_one_sided(struct traffic *traffic)
{
	const struct shunt_signal signal = { sizeof(signal), .value = traffic->round + 1 };
	char *first = area_of(traffic, FIRST_OUT), *second = area_of(traffic, SECOND_OUT);
	struct shunt_remote *remote = traffic->remote;
	size_t length = traffic->length;
	int error;

	pattern_fill(second, length, ~traffic->round);
	memset(area_of(traffic, GOT), 0, length);
	error = shunt_put_signal(remote, offset_of(traffic, SIGNALLED), first, length, &signal,
				 NULL, NULL);
	error = error ?:
			shunt_get(remote, offset_of(traffic, GOTTEN), area_of(traffic, GOT), length,
				  NULL, NULL);
	error = error ?:
			shunt_atomic(remote, offsetof(struct words, counter), SHUNT_ATOMIC_ADD, 1,
				     0, &traffic->old, NULL);
	error = error ?: shunt_put(remote, offset_of(traffic, FENCED), first, length, NULL, NULL);
	error = error ?: shunt_rma_fence(traffic->end->peer);
	error = error ?: shunt_put(remote, offset_of(traffic, FENCED), second, length, NULL, NULL);
	return error ?: shunt_rma_flush(traffic->end->worker, traffic->end->peer, &traffic->flush);
}

/* It is cleared when seen, so one that lands again is found. */
static void watch_signal(struct traffic *traffic)
{
	uint64_t signal = __atomic_load_n(&traffic->words->signal, __ATOMIC_ACQUIRE);

	/* The peer may be a round ahead, once it has had our last message. */
	if (!signal || (traffic->has_seen_signal && signal == (uint64_t)traffic->round + 2))
		return;
	require(signal == (uint64_t)traffic->round + 1 && !traffic->has_seen_signal);
	require(pattern_matches(area_of(traffic, SIGNALLED), traffic->length,
				tag_of(traffic, LONG_MESSAGE)));
	traffic->words->signal = 0;
	traffic->has_seen_signal = true;
}

static int test_receive(struct traffic *traffic, int i)
{
	struct shunt_status status;
	int result;

	if (!traffic->receives[i])
		return 0;
	result = shunt_test(&traffic->receives[i], &status);
	if (result)
		return result;
	require(status.tag == tag_of(traffic, i) && status.length == length_of(traffic, i));
	require(pattern_matches(place_of(traffic, i), status.length, status.tag));
	if (i == LAST_MESSAGE)
		require(pattern_matches(area_of(traffic, FENCED), traffic->length,
					~traffic->round));
	return 0;
}

/* 0 once the round is over. */
static int test_round(struct traffic *traffic)
{
	int result = shunt_test(&traffic->flush, NULL);

	watch_signal(traffic);
	if (!result && !traffic->has_sent_last && traffic->has_seen_signal) {
		require(traffic->old == (uint64_t)traffic->round);
		require(pattern_matches(area_of(traffic, GOT), traffic->length, GOTTEN_SEED));
		traffic->has_sent_last = true;
		result = send_message(traffic, LAST_MESSAGE);
	}
	for (int i = 0; i < NR_MESSAGES && !result; i++)
		result = test_receive(traffic, i) ?: shunt_test(&traffic->sends[i], NULL);
	return result ?: traffic->has_sent_last ? 0 : -EINPROGRESS;
}

static int advance(struct traffic *traffic)
{
	int result = shunt_test(&traffic->key_sent, NULL) ?: shunt_test(&traffic->key_heard, NULL);

	if (!result && !traffic->remote)
		result = shunt_remote_open(traffic->end->peer, &traffic->keys[1], SHUNT_KEY_BYTES,
					   &traffic->remote);
	if (result || (!traffic->is_under_way && traffic->round == traffic->allowed))
		return result;
	if (!traffic->is_under_way) {
		traffic->is_under_way = true;
		return post_messages(traffic) ?: post_one_sided(traffic);
	}
	result = test_round(traffic);
	if (!result) {
		traffic->round++;
		traffic->is_under_way = traffic->has_seen_signal = traffic->has_sent_last = false;
	}
	return result;
}

long traffic_step(struct traffic *traffic)
{
	int result;

	host_enter(traffic->end->host);
	shunt_progress(traffic->end->worker);
	result = traffic->error ?: advance(traffic);
	traffic->error = result == -EINPROGRESS ? 0 : result;
	return traffic->error ?: traffic->round;
}

void duet_begin(struct duet *duet, size_t length)
{
	duet->a = traffic_open(&duet->pair.a, length);
	duet->b = traffic_open(&duet->pair.b, length);
	duet->rounds = 0;
}

void duet_start(struct duet *duet, long count, int steps)
{
	duet->rounds += count;
	traffic_allow(duet->a, duet->rounds);
	traffic_allow(duet->b, duet->rounds);
	while (steps--)
		require(traffic_step(duet->a) >= 0 && traffic_step(duet->b) >= 0);
}

int duet_run(struct duet *duet, long count)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	long a = -1, b = -1;

	duet_start(duet, count, 0);
	for (int idle = 0; a < duet->rounds || b < duet->rounds; idle++) {
		long before = a;

		b = traffic_step(duet->b);
		a = traffic_step(duet->a);
		if (a < 0)
			return (int)a;
		require(b >= 0 || shunt_peer_status(duet->pair.b.peer));
		if (a != before) {
			deadline = test_now_ms() + TEST_TIMEOUT_MS;
			idle = 0;
		}
		/* A rail is being waited for, and other tests can use the core. */
		if (idle > 1000)
			test_sleep_us(500);
		require(test_now_ms() < deadline);
	}
	return 0;
}

void duet_run_until(struct duet *duet, enum shunt_rail_state state, int count)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;

	while (count_rails(duet->pair.a.peer, state) != count ||
	       count_rails(duet->pair.b.peer, state) != count) {
		require(!duet_run(duet, 1) && test_now_ms() < deadline);
		test_sleep_us(20000);
	}
}

void duet_end(struct duet *duet)
{
	pair_close(&duet->pair);
	traffic_free(duet->a);
	traffic_free(duet->b);
}

struct shunt_rail rails_on(struct shunt_peer *peer, const char *device)
{
	struct shunt_path path = path_to(peer);
	struct shunt_rail sum = {};

	for (const struct shunt_rail *rail = path.rails; rail < path.rails + path.nr_rails;
	     rail++) {
		if (strcmp(rail->device, device) != 0)
			continue;
		sum.state = rail->state;
		sum.failures += rail->failures;
		sum.send_mbps += rail->send_mbps;
		sum.read_mbps += rail->read_mbps;
		sum.bytes += rail->bytes;
	}
	return sum;
}
