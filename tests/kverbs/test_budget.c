// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The limit on the device's own queues, which its driver charges to no one. */
#include <stdio.h>
#include <unistd.h>

#include "kverbs/raw/raw.h"
#include "util/compiler.h"

#define PARAMETER "/sys/module/shunt_kverbs/parameters/max_device_bytes"
#define LIMIT (32 << 20)
#define DEPTH 4096
#define MOST 256

static long long usual_limit;

static bool set_limit(long long bytes)
{
	char text[32];

	snprintf(text, sizeof(text), "%lld", bytes);
	return file_write(PARAMETER, text);
}

static int lower_limit(void **state)
{
	usual_limit = file_number(PARAMETER, "");
	return !set_limit(LIMIT);
}

static int restore_limit(void **state)
{
	return !set_limit(usual_limit);
}

static void open_as(struct raw *raw, uid_t user)
{
	assert_ok(setresuid(user, -1, -1));
	raw_open(raw);
	assert_ok(setresuid(0, -1, -1));
}

static int create(struct raw *raw, uint32_t kind, uint32_t *handle)
{
	struct shunt_kverbs_queue_in queue = { .recv_depth = DEPTH, .recv_sge = 2 };
	struct shunt_kverbs_cq_in cq = { .depth = DEPTH };

	if (kind == SHUNT_OBJECT_QP) {
		queue.send_depth = DEPTH;
		queue.send_sge = 1;
		queue.inline_bytes = SHUNT_KVERBS_MAX_INLINE;
	}
	raw->parents.kind = kind;
	return broker_ops.create(raw->broker, &raw->parents,
				 kind == SHUNT_OBJECT_CQ ? BLOB(cq) : BLOB(queue), NULL, handle);
}

/* Returns how many the user could make. */
static int fill(struct raw *raw, uint32_t kind, uint32_t *handles)
{
	int count = 0, error;

	while (!(error = create(raw, kind, &handles[count])))
		assert_true(++count < MOST);
	assert_result(error, -EDQUOT);
	assert_error_names("max_device_bytes");
	return count;
}

/* Soft-RoCE's queues are among the kernel's mappings, in lines that start with their addresses. */
static long long bytes_in_rxe_queues(void)
{
	FILE *mappings = fopen("/proc/vmallocinfo", "re");
	long long total = 0;
	char line[256];

	assert_present(mappings);
	while (fgets(line, sizeof(line), mappings))
		if (strstr(line, "rxe_queue_init"))
			total += strtoll(line + strcspn(line, " "), NULL, 10);
	fclose(mappings);
	return total;
}

static void a_user_gets_about_its_limit_and_can_have_it_again(void **state)
{
	static const uint32_t kinds[] = { SHUNT_OBJECT_CQ, SHUNT_OBJECT_SRQ, SHUNT_OBJECT_QP };
	long long baseline = bytes_in_rxe_queues();
	uint32_t handles[MOST];
	struct raw raw;

	open_as(&raw, 1001);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		int count = fill(&raw, kinds[i], handles);

		/* Each has a page of header and one of guard as well. */
		assert_in_range(bytes_in_rxe_queues() - baseline, LIMIT / 2,
				LIMIT + 4 * PAGE * (count + 1));
		assert_ok(broker_ops.destroy(raw.broker, handles[count - 1]));
		assert_int_equal(fill(&raw, kinds[i], &handles[count - 1]), 1);
		while (count--)
			assert_ok(broker_ops.destroy(raw.broker, handles[count]));
	}
	raw_close(&raw);
}

static void a_user_s_contexts_share_it_and_other_users_have_their_own(void **state)
{
	struct raw first, second, other;
	uint32_t handles[MOST];

	open_as(&first, 1001);
	open_as(&second, 1001);
	open_as(&other, 1002);
	assert_true(fill(&first, SHUNT_OBJECT_QP, handles) > 0);
	assert_int_equal(fill(&second, SHUNT_OBJECT_QP, handles), 0);
	assert_ok(create(&other, SHUNT_OBJECT_QP, handles));
	raw_close(&first);
	assert_ok(create(&second, SHUNT_OBJECT_QP, handles));
	raw_close(&second);
	raw_close(&other);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_user_gets_about_its_limit_and_can_have_it_again,
						lower_limit, restore_limit),
		cmocka_unit_test_setup_teardown(
			a_user_s_contexts_share_it_and_other_users_have_their_own, lower_limit,
			restore_limit),
	};

	return run_guest_tests(tests, argc, argv);
}
