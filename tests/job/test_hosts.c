// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Jobs on hosts that differ in name and clock: this program stands in for libc's calls for both. */
#include <shunt/trace.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "job/fixture.h"

#define NR_RANKS 6
/* Far less than the clocks differ by, and far more than a loaded machine's quickest round trip. */
#define TOLERANCE_US 1e6
/* A trace's own reading of one host's clock is this exact. */
#define SAME_HOST_US 200.0

static int nr_hosts, own_host = -1;
static char trace_path[] = "/tmp/shunt-trace-XXXXXX";
/* Shared with the ranks: the true time before and after each one's event. */
static double (*moments)[2];

SHUNT_API int gethostname(char *name, size_t len)
{
	snprintf(name, len, "host%d", 100 - own_host);
	return 0;
}

/* Host 0 is an hour ahead, and the others are ahead of it or behind. */
SHUNT_API int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int result = syscall(SYS_clock_gettime, clock_id, tp);

	if (clock_id == CLOCK_REALTIME && own_host >= 0)
		tp->tv_sec += 3600 + (own_host % 2 ? -60 : 60) * own_host;
	return result;
}

static double true_time_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void be_on_host(struct rank *self)
{
	struct shunt_job *job;

	own_host = self->rank % nr_hosts;
	job = gathered_join(self);
	for (int rank = 0; rank < self->size; rank++)
		require(shunt_job_host(job, rank) == rank % nr_hosts);
	pass_token(self, job, 1000);
	require(!shunt_job_leave(job, TEST_TIMEOUT_MS));
}

/* 18 hosts are enough for a host to be below another than rank 0's. */
static void hosts_are_numbered_by_their_lowest_ranks(void **state)
{
	struct child children[36];

	nr_hosts = 18;
	gathered_start(children, 36, be_on_host);
	ranks_finish(children, 36);
}

/* Even ranks have SHUNT_TRACE, and odd ones open the file once they have joined. */
static void be_traced(struct rank *self)
{
	struct shunt_job *job;

	own_host = self->rank % nr_hosts;
	if (self->rank % 2 == 0) {
		shunt_context_destroy(self->context);
		setenv("SHUNT_TRACE", trace_path, 1);
		rank_open(self);
		shunt_trace_event(1, self->rank);
		require(!shunt_trace_flush());
	}
	job = gathered_join(self);
	require(self->rank % 2 == 0 || !shunt_trace_open(trace_path, NULL));
	moments[self->rank][0] = true_time_us();
	shunt_trace_event(7000 + self->rank, 0);
	moments[self->rank][1] = true_time_us();
	require(!shunt_trace_close() && !shunt_job_leave(job, TEST_TIMEOUT_MS));
}

static double number_after(const char *line, const char *key)
{
	const char *found = strstr(line, key);

	assert_present(found);
	return strtod(found + strlen(key), NULL);
}

/* The time of the rank's event, whose process must last have been named for that rank. */
static double read_event(FILE *trace, int rank)
{
	double time_us = -1, process = -1, named = -1;
	char line[1024], title[32];

	snprintf(title, sizeof(title), " %d\",\"ph\"", 7000 + rank);
	for (rewind(trace); fgets(line, sizeof(line), trace);)
		if (strstr(line, title)) {
			time_us = number_after(line, "\"ts\":");
			process = number_after(line, "\"pid\":");
		}
	for (rewind(trace); fgets(line, sizeof(line), trace);)
		if (strstr(line, "process_name") && number_after(line, "\"pid\":") == process)
			named = strstr(line, "\"rank ") ? number_after(line, "\"rank ") : -1;
	assert_int_equal(named, rank);
	return time_us;
}

static void all_ranks_are_on_one_time_line(void **state)
{
	struct child children[NR_RANKS];
	double times_us[NR_RANKS];
	FILE *trace = fdopen(mkstemp(trace_path), "r");

	assert_present(trace);
	moments = mmap(NULL, NR_RANKS * sizeof(*moments), PROT_READ | PROT_WRITE,
		       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_true(moments != MAP_FAILED);
	nr_hosts = 3;
	gathered_start(children, NR_RANKS, be_traced);
	ranks_finish(children, NR_RANKS);
	unlink(trace_path);
	for (int rank = 0; rank < NR_RANKS; rank++) {
		times_us[rank] = read_event(trace, rank);
		for (int other = 0; other < rank; other++) {
			double slack = (rank - other) % nr_hosts ? TOLERANCE_US : SAME_HOST_US;
			double apart = times_us[rank] - times_us[other];

			assert_true(apart >= moments[rank][0] - moments[other][1] - slack);
			assert_true(apart <= moments[rank][1] - moments[other][0] + slack);
		}
	}
	fclose(trace);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hosts_are_numbered_by_their_lowest_ranks),
		cmocka_unit_test(all_ranks_are_on_one_time_line),
	};

	return run_selected_tests(tests, argc, argv);
}
