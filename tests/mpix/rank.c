// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A rank of the MPI-ACX test. Starting MPI and CUDA is slow, so one run takes many steps:
 *
 *	--real		use the GPU, not the test double; it comes first
 *	NAME=VALUE	set a variable
 *	mapped, proxy	run the cases between MPIX_Init() and MPIX_Finalize(), on that path
 *	mpi		likewise, where MPI carries the messages
 *	brief		later steps run only the cases on messages
 *	failures, local, plain-peer	cases that make those calls themselves
 */
#include "mpix/rank.h"

#include <shunt/channel.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define STALL_LIMIT_S (driver_is_real ? 20 : TEST_TIMEOUT_MS / 1000)

int rank, ranks, next, previous;
void *stream;
struct buffer outs[KINDS], ins[KINDS];
int *out_ints, *in_ints;

static const char *step_name = "", *case_name;
static char detail[256];
static int own_stderr, hushed = -1;
static bool is_brief;

void describe(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	alarm(STALL_LIMIT_S);
}

void synchronise(void)
{
	require(!cu.cuStreamSynchronize(stream));
}

void *instantiate(void **graphs, int count)
{
	void *whole, *node = NULL, *executable;

	require(!cu.cuGraphCreate(&whole, 0));
	for (int i = 0; i < count; i++) {
		void *before = node;

		require(!cu.cuGraphAddChildGraphNode(&node, whole, i ? &before : NULL, !!i,
						     graphs[i]));
		require(!cu.cuGraphDestroy(graphs[i]));
	}
	require(!cu.cuGraphInstantiateWithFlags(&executable, whole, 0));
	require(!cu.cuGraphDestroy(whole));
	return executable;
}

bool status_is(const MPI_Status *status, int source, int tag, int error, size_t bytes)
{
	int count = -1, is_cancelled = 1;

	MPI_Get_count(status, MPI_BYTE, &count);
	MPI_Test_cancelled(status, &is_cancelled);
	if (status->MPI_SOURCE == source && status->MPI_TAG == tag && status->MPI_ERROR == error &&
	    (error || (size_t)count == bytes) && !is_cancelled)
		return true;
	fprintf(stderr, "source, tag, error and bytes are %d %d %d %d, not %d %d %d %zu\n",
		status->MPI_SOURCE, status->MPI_TAG, status->MPI_ERROR, count, source, tag, error,
		bytes);
	return false;
}

void hush(void)
{
	hushed = memfd_create("stderr", 0);
	require(hushed >= 0 && dup2(hushed, STDERR_FILENO) >= 0);
}

static const char *hushed_text(void)
{
	static char text[4096];
	ssize_t length = pread(hushed, text, sizeof(text) - 1, 0);

	text[length > 0 ? length : 0] = 0;
	return text;
}

bool hushed_text_has(const char *words)
{
	return strstr(hushed_text(), words);
}

bool has_said(const char *words)
{
	bool is_found = hushed_text_has(words);

	dup2(own_stderr, STDERR_FILENO);
	if (!is_found)
		fprintf(stderr, "\"%s\" is not in: %s\n", words, hushed_text());
	close(hushed);
	hushed = -1;
	return is_found;
}

/* It is not safe in a handler, but the process is lost by then. */
static void say_where(int signal)
{
	dprintf(own_stderr, "%srank %d of %d %s in %s, %s (%s)\n", hushed_text(), rank, ranks,
		signal == SIGALRM ? "hangs" : "has failed", step_name, case_name, detail);
	_exit(1);
}

/* It takes the place of tests/support's, to name the case. */
void __wrap_require_failed(const char *condition, const char *file, int line);
void __wrap_require_failed(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: required `%s`\n", file, line, condition);
	say_where(0);
}

void rest_at_barrier(void)
{
	MPI_Request barrier;
	int is_done;

	MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
	while (!MPI_Test(&barrier, &is_done, MPI_STATUS_IGNORE) && !is_done)
		usleep(100);
}

static void run(struct test_case test)
{
	uint64_t began = test_now_ms();

	case_name = test.name;
	*detail = 0;
	alarm(STALL_LIMIT_S);
	test.body();
	describe("waiting for the other ranks to finish it");
	rest_at_barrier();
	if (!rank)
		printf("passed in %s: %s (%lu ms)\n", step_name, test.name, test_now_ms() - began);
}

static void run_all(const struct test_case *tests)
{
	for (; tests->body; tests++)
		run(*tests);
}

static void start(void)
{
	require(!MPIX_Init());
}

static void the_path_is_the_expected_one(void)
{
	struct shunt_channel_info info = { .size = sizeof(info) };
	struct shunt_channel *channel;

	require(!shunt_channel_open(mpiacx_hub(), next, 0, NULL, &channel));
	require(!shunt_channel_query(channel, &info));
	describe("%s", info.why);
	require((info.path == SHUNT_CHANNEL_PATH_MAPPED) == !strcmp(step_name, "mapped"));
	shunt_channel_close(channel);
}

static void finish(void)
{
	require(!MPIX_Finalize());
}

static void run_suite(bool through_mpi)
{
	run((struct test_case)CASE(start));
	if (through_mpi)
		run_all(plain_mpi_cases);
	else
		run((struct test_case)CASE(the_path_is_the_expected_one));
	run_all(message_cases);
	if (!is_brief) {
		run_all(datatype_cases);
		run_all(partition_cases);
		if (!driver_is_real)
			run_all(prequest_cases);
		run_all(communicator_cases);
	}
	if (!is_brief && !through_mpi) {
		run_all(refusal_cases);
		run_all(last_cases);
	}
	run((struct test_case)CASE(finish));
}

static void take_step(char *step)
{
	step_name = step;
	if (strchr(step, '=')) {
		putenv(step);
	} else if (!strcmp(step, "brief")) {
		is_brief = true;
	} else if (!strcmp(step, "failures")) {
		run((struct test_case)CASE(failures_that_nothing_asked_for_are_told_at_the_end));
		run((struct test_case)CASE(one_request_too_many_is_refused));
		run((struct test_case)CASE(mpi_carries_no_more_elements_than_an_int_counts));
		run((struct test_case)CASE(a_wait_that_times_out_names_the_setting));
		run((struct test_case)CASE(bad_starts_fail_on_every_rank));
	} else if (!strcmp(step, "local")) {
		run((struct test_case)CASE(a_peer_needs_no_mpix_at_all));
	} else if (!strcmp(step, "plain-peer")) {
		run((struct test_case)CASE(a_plain_peer_is_told_of_the_setting));
	} else {
		require(!strcmp(step, "mapped") || !strcmp(step, "proxy") || !strcmp(step, "mpi"));
		setenv("SHUNT_MPIX_USE_MPI", strcmp(step, "mpi") ? "0" : "1", 1);
		run_suite(!strcmp(step, "mpi"));
	}
}

static void open_gpu(void)
{
	static const enum buffer_kind kinds[KINDS] = { BUFFER_CUDA_MALLOC, BUFFER_PINNED,
						       BUFFER_MALLOC };

	require(driver_load());
	gpu_select(0);
	require(!cu.cuStreamCreateWithPriority(&stream, CUDA_STREAM_NON_BLOCKING, 0));
	for (int i = 0; i < KINDS; i++) {
		outs[i] = buffer_create(NULL, kinds[i], BUFFER_BYTES);
		ins[i] = buffer_create(NULL, kinds[i], BUFFER_BYTES);
	}
	out_ints = (int *)outs[PINNED].at;
	in_ints = (int *)ins[PINNED].at;
}

int main(int argc, char **argv)
{
	int level;

	own_stderr = dup(STDERR_FILENO);
	setlinebuf(stdout);
	MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	next = (rank + 1) % ranks;
	previous = (rank + ranks - 1) % ranks;
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = say_where }, NULL);
	driver_is_real = argc > 1 && !strcmp(argv[1], "--real");
	run((struct test_case)CASE(open_gpu));
	run((struct test_case)CASE(make_early_communicators));
	for (int i = 1 + driver_is_real; i < argc; i++)
		take_step(argv[i]);

	case_name = "MPI_Finalize";
	alarm(STALL_LIMIT_S);
	MPI_Finalize();
	require(!mpiacx_hub());
	return 0;
}
