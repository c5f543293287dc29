// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Runs a scenario over and over, with another of Shunt's calls failing each time. */
#include "shortage/trial.h"

#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shortage/clock.h"
#include "shortage/hooks.h"
#include "shortage/ledger.h"
#include "shortage/refusal.h"

#define MAX_RANKS 2
#define MAX_UNDOS 64
/* The one in which calls fail, and the one that shows that all is well again. */
#define NR_RUNS 2
#define MAX_BAD_TRIALS 20

int rank;
const char *(*error_text)(void) = shunt_last_error;

/* Shared by the test and a trial's ranks. */
static struct {
	struct outcome {
		bool has_given_up, has_ended[MAX_RANKS];
	} runs[NR_RUNS];
	bool has_erred, is_explained;
	struct holdings allowed[MAX_RANKS];
} * board;

static const struct scenario *scenario;
/* The trial that sets `allowed`, in which nothing fails. */
static bool is_control;
static bool is_verbose;
/* Between the ranks: one for each run, which a rank hangs up at its end, and one for afterwards. */
static int sockets[NR_RUNS + 1][MAX_RANKS];

/* A rank's own. */
static int run;
static jmp_buf way_out;
static struct undo {
	void (*undo)(void *arg);
	void *arg;
} undos[MAX_UNDOS];
static int nr_undos;

void shortage_begins(void)
{
	if (!run && !is_control)
		refusals_allow(rank);
}

void defer(void (*undo)(void *arg), void *arg)
{
	require(nr_undos < MAX_UNDOS);
	undos[nr_undos++] = (struct undo){ undo, arg };
}

void give_up(void)
{
	WRITE_ONCE(board->runs[run].has_given_up, true);
	longjmp(way_out, 1);
}

void other_rank_may_never_come(void)
{
	clock_may_skip(&board->runs[run].has_ended[!rank]);
}

void note_report(const char *text)
{
	if (refusal_is_named_in(text))
		WRITE_ONCE(board->is_explained, true);
}

static void on_warning(void *arg, enum shunt_log_level level, const char *message)
{
	if (is_verbose)
		fprintf(stderr, "in rank %d, a warning: %s\n", rank, message);
	note_report(message);
}

/* So that an old text cannot pass for the next error's. */
void call_begins(void)
{
	*(char *)error_text() = 0;
}

int call_ends(int result, const char *call, const char *file, int line)
{
	bool has_skipped = clock_has_skipped();
	const char *complaint = NULL;

	clock_may_skip(NULL);
	if (result >= 0)
		return result;
	if (run || !refused_call())
		complaint = "fails with no shortage";
	else if (result == -ETIMEDOUT && !has_skipped)
		complaint = "hangs";
	else if (!*error_text())
		complaint = "fails with no text";
	if (complaint || is_verbose)
		fprintf(stderr, "%s:%d: in rank %d, %.*s %s: %d, \"%s\"\n", file, line, rank,
			(int)strcspn(call, "("), call, complaint ?: "fails", result, error_text());
	if (complaint)
		_exit(1);
	WRITE_ONCE(board->has_erred, true);
	note_report(error_text());
	return result;
}

bool try_swap(struct shunt_worker *worker, const void *own, void *theirs, size_t length)
{
	struct pollfd fds[] = { { .fd = sockets[run][rank], .events = POLLIN },
				{ .fd = worker ? shunt_worker_fd(worker) : -1, .events = POLLIN } };

	if (!tell(fds[0].fd, own, length))
		return false;
	while (!fds[0].revents)
		poll(fds, ARRAY_SIZE(fds), worker && shunt_worker_arm(worker) ? 0 : -1);
	return hear(fds[0].fd, theirs, length);
}

void swap(struct shunt_worker *worker, const void *own, void *theirs, size_t length)
{
	if (!try_swap(worker, own, theirs, length))
		give_up();
}

void meet_other_rank(struct shunt_worker *worker)
{
	char token = 0;

	swap(worker, &token, &token, 1);
}

static bool is_thorough(void)
{
	return test_is_long() || scenario->effort == EFFORT_THOROUGH;
}

static void run_once(void)
{
	if (!setjmp(way_out))
		scenario->body();
	shutdown(sockets[run][rank], SHUT_WR);
	while (nr_undos--)
		undos[nr_undos].undo(undos[nr_undos].arg);
	nr_undos = 0;
	refusals_stop();
	WRITE_ONCE(board->runs[run].has_ended[rank], true);
	require(scenario->ranks == 1 || meet(sockets[NR_RUNS][rank]));
}

static void be_rank(int socket, void *arg)
{
	alarm(2 * PATIENCE_MS / 1000);
	require(!setenv("SHUNT_PLUGINS", scenario->plugins, 1));
	require(!scenario->setting || !putenv(scenario->setting));
	run_once();
	if (is_control || scenario->effort == EFFORT_ELSEWHERE)
		board->allowed[rank] = ledger_holdings();
	if (is_control || (is_thorough() && READ_ONCE(board->runs[0].has_given_up))) {
		run++;
		run_once();
	}
	require(ledger_is_within(&board->allowed[rank]));
}

/* The first to fail takes the other with it, rather than leave it waiting. */
static int finish_ranks(struct child *children)
{
	siginfo_t ended = {};
	int first, status;

	require(!waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT));
	first = ended.si_pid != children[0].pid;
	status = child_finish(&children[first]);
	if (scenario->ranks == 1)
		return status;
	if (status) {
		child_kill(&children[!first]);
		return status;
	}
	require(!waitid(P_PID, children[!first].pid, &ended, WEXITED | WNOWAIT));
	return child_finish(&children[!first]);
}

static bool trial_passes(enum refusal_mode mode)
{
	struct child children[MAX_RANKS] = {};
	uint64_t began = test_now_ms();
	int status;

	memset(board->runs, 0, sizeof(board->runs));
	board->has_erred = board->is_explained = false;
	refusal_prepare(mode);
	for (int i = 0; i <= NR_RUNS; i++)
		require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets[i]));
	for (rank = 0; rank < scenario->ranks; rank++)
		children[rank] = child_start(be_rank, NULL);
	for (int i = 0; i <= NR_RUNS; i++)
		require(!close(sockets[i][0]) && !close(sockets[i][1]));
	status = finish_ranks(children);
	if (!status && board->has_erred && !board->is_explained) {
		fputs("no error or warning names the shortage; SHORTAGE_VERBOSE=1 shows them\n",
		      stderr);
		status = 1;
	}
	if ((status || is_verbose) && refused_call())
		refusal_show();
	if (status || is_verbose)
		fprintf(stderr, "the trial ended with status %d, in %llu ms\n\n", status,
			(unsigned long long)(test_now_ms() - began));
	return !status;
}

static void set_up(void)
{
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	require(board != MAP_FAILED);
	library_hook("lib/libshunt.so.1");
	library_hook("lib/shunt/shunt-shm.so");
	library_hook("lib/shunt/shunt-tcp.so");
	library_spare("tests/plugins/shunt-fakenic.so");
	require(!setenv("SHUNT_PLUGIN_PATH", built("tests/plugins"), 1));
	require(!setenv("SHUNT_NICS", "lo", 0));
	is_verbose = getenv("SHORTAGE_VERBOSE");
	shunt_log_set(SHUNT_LOG_WARN, on_warning, NULL);
}

static void try_scenario(void **state)
{
	int nr_refusals = 0, nr_errors = 0, nr_bad = 0;
	enum refusal_mode last;

	scenario = *state;
	last = is_thorough() ? REFUSE_FOR_A_WHILE : REFUSE_ONCE;
	is_control = true;
	assert_true(trial_passes(REFUSE_NONE));
	is_control = false;
	if (test_is_long())
		refusals_forget();
	for (enum refusal_mode mode = REFUSE_ONCE; mode <= last; mode++) {
		do {
			nr_bad += !trial_passes(mode);
			nr_refusals += !!refused_call();
			nr_errors += board->runs[0].has_given_up;
		} while (refused_call() && nr_bad < MAX_BAD_TRIALS);
	}
	print_message("%d calls failed in turn, and %d of them ended the scenario\n", nr_refusals,
		      nr_errors);
	assert_int_equal(nr_bad, 0);
	assert_true(refusal_has_seen_call());
}

int scenarios_run(struct scenario *scenarios, size_t count, int argc, char **argv)
{
	struct CMUnitTest tests[count];
	size_t nr_tests = 0;

	set_up();
	for (struct scenario *next = scenarios; next < scenarios + count; next++) {
		scenario = next;
		if (next->effort == EFFORT_ELSEWHERE)
			require(test_is_long() || trial_passes(REFUSE_NONE));
		else if (next->effort != EFFORT_NONE || test_is_long())
			tests[nr_tests++] = (struct CMUnitTest){ next->name, try_scenario,
								 .initial_state = next };
	}
	cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
	return _cmocka_run_group_tests("shortage", tests, nr_tests, NULL, NULL);
}
