// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Many pending handles; in a long run, as many as there may be. */
#include "ports1/contexts.h"

#define MOST_HANDLES (1 << 20)

static void pending_handles_all_complete(void)
{
	static int handles[MOST_HANDLES], words[MOST_HANDLES];
	int count = test_count(1000, MOST_HANDLES), extra;

	for (int i = 0; i < count; i++)
		ok(ports1_Irecv(&words[i], sizeof(int), rank, 1, NULL, &handles[i]));
	if (count == MOST_HANDLES)
		expect(ports1_Irecv(words, sizeof(int), rank, 1, NULL, &extra), -EMFILE,
		       "1048576 handles are pending, which is the most; wait for some");
	for (int i = 0; i < count; i++) {
		ok(ports1_Send(&i, sizeof(i), rank, 1));
		ok(ports1_Wait(&handles[i]));
		require(words[i] == i);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		in_contexts(1, pending_handles_all_complete),
	};

	return run_selected_tests(tests, argc, argv);
}
