// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Without a secret, whoever holds MASTER_PORT can seal any notice. */
#include <sys/socket.h>
#include <unistd.h>

#include "job/fixture.h"
#include "job/seal.h"
#include "util/secret.h"

#define ROLL_REFUSED 2

/* For seal_close(). */
int random_bytes(void *bytes, size_t length)
{
	memset(bytes, 1, length);
	return 0;
}

static void be_refused(struct rank *self)
{
	struct shunt_job *job;

	require(shunt_job_join(self->worker, NULL, TEST_TIMEOUT_MS, &job) == -ECONNABORTED);
	require(error_says("rank 0 gave up: ?[2J?"));
}

static void a_refusal_is_safe_to_print(void **state)
{
	struct {
		uint64_t length;
		struct seal seal;
		struct {
			uint64_t round;
			uint32_t verdict, nr_entries;
			char text[256];
		} notice;
	} reply = { .length = sizeof(reply) - sizeof(reply.length),
		    .notice = { .verdict = ROLL_REFUSED, .text = "\033[2J\n" } };
	uint8_t no_secret[SIPHASH_KEY_BYTES] = {}, key[SIPHASH_KEY_BYTES];
	int port = 0, listener = bind_loopback(&port), connection;
	struct child rank;

	seal_key(no_secret, "/shunt/1/0///roll", key);
	assert_ok(seal_close(key, &reply.seal, &reply.notice, sizeof(reply.notice)));
	assert_ok(listen(listener, 1));
	setenv("MASTER_ADDR", "127.0.0.1", 1);
	set_number("MASTER_PORT", port);
	set_number("WORLD_SIZE", 2);
	set_number("RANK", 1);
	rank = rank_start(be_refused, 1, 2, NULL);
	connection = accept(listener, NULL, NULL);
	assert_true(tell(connection, &reply, sizeof(reply)));
	assert_int_equal(child_finish(&rank), 0);
	close(connection);
	close(listener);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_refusal_is_safe_to_print, forget_launchers),
	};

	return run_selected_tests(tests, argc, argv);
}
