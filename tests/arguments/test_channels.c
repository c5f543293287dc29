// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Bad arguments to a hub of one rank, on the double of the CUDA driver. */
#include <shunt/channel.h>

#include "arguments/refused.h"
#include "gpu/driver.h"
#include "job/fixture.h"

#define BYTES 4096

static struct shunt_context *context;

static int open_context(void **state)
{
	forget_launchers(state);
	require(driver_load());
	gpu_select(0);
	return shunt_context_create(NULL, &context);
}

static int close_context(void **state)
{
	shunt_context_destroy(context);
	return 0;
}

static int create_hub(struct shunt_hub_attr attr, struct shunt_hub **hub)
{
	attr.max_transfers = attr.max_transfers ?: 16;
	return shunt_hub_create(context, &attr, TEST_TIMEOUT_MS, hub);
}

#define hub_with(hub, ...) create_hub((struct shunt_hub_attr){ __VA_ARGS__ }, hub)

static struct shunt_channel *open_channel(struct shunt_hub *hub, uint32_t flags)
{
	struct shunt_channel_attr attr = { .flags = flags };
	struct shunt_channel *channel;

	assert_ok(shunt_channel_open(hub, 0, 1, &attr, &channel));
	return channel;
}

static void a_hub_refuses_bad_attributes(void **state)
{
	struct shunt_hub *hub = NULL;

	assert_refused(hub_with(NULL), "place for the new hub");
	assert_refused(hub_with(&hub, .flags = UNKNOWN_FLAG), "0x40000000");
	assert_refused(hub_with(&hub, .path = SHUNT_CHANNEL_PATH_PROXY + 1), "path, 3");
	assert_refused(hub_with(&hub, .max_transfers = UINT32_MAX), "not 4294967295");
	assert_refused(hub_with(&hub, .flags = SHUNT_HUB_PROXY_CPU, .proxy_cpu = -2), "no CPU -2");
	assert_null(hub);
	assert_refused(shunt_hub_rank(NULL), "hub is NULL");
}

static void channels_and_transfers_refuse_bad_arguments(void **state)
{
	static const struct shunt_channel_driver no_calls;
	static char bytes[BYTES];
	struct shunt_channel_attr flags = { .flags = UNKNOWN_FLAG },
				  driver = { .driver = &no_calls };
	struct shunt_transfer_attr parts = { .partitions = 2 };
	struct shunt_transfer *transfers[2];
	struct shunt_channel *channel;
	struct shunt_hub *hubs[2];

	for (int i = 0; i < 2; i++) {
		assert_ok(hub_with(&hubs[i]));
		channel = open_channel(hubs[i], 0);
		assert_ok(shunt_send_create(channel, bytes, BYTES, NULL, &transfers[i]));
	}
	assert_refused(shunt_send_create(channel, bytes, BYTES, NULL, NULL), "place for the new");
	assert_refused(shunt_channel_open(hubs[0], 0, 1, NULL, NULL), "place for the new channel");
	assert_refused(shunt_channel_open(hubs[0], 0, 1, &flags, &channel), "0x40000000");
	assert_refused(shunt_channel_open(hubs[0], 0, 1, &driver, &channel), "needs start, test");
	channel = open_channel(hubs[0], SHUNT_CHANNEL_PARTITIONED);
	assert_refused(shunt_send_create(channel, NULL, BYTES, &parts, transfers),
		       "needs a buffer");
	assert_refused(shunt_transfer_start(NULL, 1), "list of transfers is NULL");
	assert_refused(shunt_transfer_start(transfers, 2), "different hubs");
	assert_refused(shunt_transfer_on_awaited(transfers[0], NULL), "function is NULL");
	assert_refused(shunt_transfer_for_kernel(transfers[0], NULL), "handle to fill");
	/* A send that had started would still be waiting for its receive. */
	for (int i = 0; i < 2; i++)
		assert_ok(shunt_hub_destroy(hubs[i], TEST_TIMEOUT_MS));
}

static void memory_must_be_the_hubs_gpus(void **state)
{
	struct buffer own = buffer_create(NULL, BUFFER_CUDA_MALLOC, BYTES), foreign;
	struct shunt_transfer *transfer;
	struct shunt_segment *segment;
	struct shunt_hub *hub;

	gpu_select(1);
	foreign = buffer_create(NULL, BUFFER_CUDA_MALLOC, BYTES);
	assert_ok(hub_with(&hub, .flags = SHUNT_HUB_GPU, .gpu = 0));
	assert_refused(shunt_send_create(open_channel(hub, 0), foreign.at, BYTES, NULL, &transfer),
		       "on GPU 1, and the hub on GPU 0");
	assert_refused(shunt_segment_create(hub, foreign.at, BYTES, TEST_TIMEOUT_MS, &segment),
		       "on GPU 1, and the hub on GPU 0");
	assert_refused(shunt_segment_create(hub, own.at + 4, 8, TEST_TIMEOUT_MS, &segment),
		       "not aligned");
	assert_ok(shunt_segment_create(hub, own.at, BYTES, TEST_TIMEOUT_MS, &segment));
	assert_refused(shunt_segment_for_kernel(segment, NULL), "handle to fill");
	assert_ok(shunt_hub_destroy(hub, TEST_TIMEOUT_MS));
	buffer_destroy(&foreign);
	gpu_select(0);
	buffer_destroy(&own);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_hub_refuses_bad_attributes),
		cmocka_unit_test(channels_and_transfers_refuse_bad_arguments),
		cmocka_unit_test(memory_must_be_the_hubs_gpus),
	};

	cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
	return cmocka_run_group_tests(tests, open_context, close_context);
}
