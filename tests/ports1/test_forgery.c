// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Replies that no honest context sends. */
#include <dlfcn.h>
#include <limits.h>

#include "ports1/contexts.h"
#include "support/unit.h"

/* The adapter has a fail() of its own. */
#undef fail
#include "adapters/ports1/runtime.h"

static int32_t forged_result;

/* The adapter finds this one first. */
int shunt_am_send(struct shunt_peer *peer, unsigned int id, const void *header,
		  size_t header_length, const void *payload, size_t length,
		  const struct shunt_op_attr *attr, struct shunt_request **request)
{
	__typeof__(shunt_am_send) *real = dlsym(RTLD_NEXT, __func__);
	struct reply reply;

	if (id == AM_REPLY) {
		reply = *(const struct reply *)header;
		reply.result = __atomic_load_n(&forged_result, __ATOMIC_RELAXED);
		header = &reply;
	}
	return real(peer, id, header, header_length, payload, length, attr, request);
}

static void a_result_that_is_no_failure_is_not_passed_on(void)
{
	static const int32_t results[] = { INT_MIN, -EINPROGRESS };
	int handle;

	for (size_t i = 0; i < sizeof(results) / sizeof(results[0]); i++) {
		__atomic_store_n(&forged_result, results[i], __ATOMIC_RELAXED);
		ok(ports1_RemoteAction(ports1_ContextOf(0), 0, NULL, 0, &handle));
		expect(ports1_Wait(&handle), -EPROTO, "could not take an action");
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		in_contexts(1, a_result_that_is_no_failure_is_not_passed_on),
	};

	return run_selected_tests(tests, argc, argv);
}
