// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Rank 1 breaks the protocols of channels, and rank 0 gets errors that say so. */
#include <limits.h>

#include "gpu/forger.h"
#include "gpu/team.h"
#include "util/compiler.h"

#define TOTAL_BYTES 64

static const struct forgery {
	/* The whole, the piece's offset, and its length. */
	uint64_t header[3];
	size_t header_bytes, piece_bytes;
	const char *words;
} * forgery;

static void forge_records(struct team *team)
{
	const int32_t no_errno = INT_MIN;
	struct shunt_segment *segment;

	if (team->rank) {
		forge_gathered(team->hub, &no_errno, 1);
		forge_gathered(team->hub, &no_errno, sizeof(no_errno));
	} else {
		require_error(shunt_segment_create(team->hub, NULL, 0, TEST_TIMEOUT_MS, &segment),
			      -EPROTO, "rank 1 has made another collective call");
		require_error(shunt_segment_create(team->hub, NULL, 0, TEST_TIMEOUT_MS, &segment),
			      -EREMOTEIO, strerror(EPROTO));
	}
	team_meet(team);
}

static void a_bad_record_fails_a_collective_call(int rank, int socket)
{
	teams_run(2, WAY_PROXY, forge_records, NULL);
}

static void forge_piece(struct team *team)
{
	struct shunt_channel *channel =
		team_channel(team, !team->rank, 1, SHUNT_CHANNEL_PARTITIONED);
	struct shunt_transfer_attr attr = { .size = sizeof(attr), .partitions = 2 };
	static char bytes[TOTAL_BYTES];
	struct shunt_transfer *receive;

	if (team->rank) {
		forge_on_channel(channel, forgery->header, forgery->header_bytes);
		forge_on_channel(channel, bytes, forgery->piece_bytes);
	}
	team_meet(team);
	if (!team->rank) {
		must(shunt_recv_create(channel, bytes, sizeof(bytes), &attr, &receive));
		must(shunt_transfer_start(&receive, 1));
		require_error(shunt_transfer_wait(receive, TEST_TIMEOUT_MS, NULL), -EPROTO,
			      forgery->words);
	}
	team_meet(team);
}

static void a_piece_that_is_not_as_announced_ends_the_channels(int rank, int socket)
{
	static const struct forgery forgeries[] = {
		{ { TOTAL_BYTES, 0, TOTAL_BYTES },
		  24,
		  TOTAL_BYTES - 1,
		  "shorter than was announced" },
		{ { TOTAL_BYTES, 0, TOTAL_BYTES }, 17, TOTAL_BYTES, "badly announced" },
		{ { TOTAL_BYTES, 0, 0 }, 24, 0, "badly announced" },
	};

	for (forgery = forgeries; forgery < forgeries + ARRAY_SIZE(forgeries); forgery++)
		teams_run(2, WAY_PROXY, forge_piece, NULL);
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(a_bad_record_fails_a_collective_call, TEST_DOUBLE_ONLY),
		GPU_TEST(a_piece_that_is_not_as_announced_ends_the_channels, TEST_DOUBLE_ONLY),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
