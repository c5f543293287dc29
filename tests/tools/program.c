// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Running a program from the build folder, and reading what it prints. */
#include "tools/program.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_WORDS 64

struct launch {
	char *command;
	int out[2];
	int err[2];
};

const char *build_folder(void)
{
	static char path[PATH_MAX];

	require(realpath("/proc/self/exe", path));
	return dirname(dirname(path));
}

static void execute(int socket, void *arg)
{
	const struct launch *launch = arg;
	char *words[MAX_WORDS + 1] = { 0 }, *rest = launch->command, path[PATH_MAX];
	int count = 0;

	require(dup2(launch->out[1], STDOUT_FILENO) >= 0);
	require(dup2(launch->err[1], STDERR_FILENO) >= 0);
	while (rest && count < MAX_WORDS) {
		char *word = strsep(&rest, " ");

		if (!count && strchr(word, '='))
			putenv(word);
		else if (*word)
			words[count++] = word;
	}
	require(count);
	snprintf(path, sizeof(path), "%s/%s", words[0][0] == '/' ? "" : build_folder(), words[0]);
	require(!execv(path, words));
}

void program_start(struct program *program, const char *format, ...)
{
	struct launch launch = { .command = program->command };
	va_list args;

	memset(program, 0, sizeof(*program));
	va_start(args, format);
	vsnprintf(program->command, sizeof(program->command), format, args);
	va_end(args);
	assert_ok(pipe2(launch.out, O_CLOEXEC));
	assert_ok(pipe2(launch.err, O_CLOEXEC));
	program->child = child_start(execute, &launch);
	close(launch.out[1]);
	close(launch.err[1]);
	program->out.fd = launch.out[0];
	program->err.fd = launch.err[0];
}

static void show(const struct program *program, const char *what)
{
	fprintf(stderr, "`%s` %s, and printed:\n%s%s\n", program->command, what, program->out.text,
		program->err.text);
}

static void take(struct output *output)
{
	ssize_t got = read(output->fd, output->text + output->length,
			   sizeof(output->text) - 1 - output->length);

	if (got > 0) {
		output->length += got;
		return;
	}
	close(output->fd);
	output->fd = -1;
}

/* False once both outputs have ended. */
static bool read_more(struct program *program)
{
	struct pollfd fds[] = { { program->out.fd, POLLIN, 0 }, { program->err.fd, POLLIN, 0 } };

	if (program->out.fd < 0 && program->err.fd < 0)
		return false;
	if (poll(fds, 2, TEST_TIMEOUT_MS) <= 0) {
		child_kill(&program->child);
		show(program, "hung");
		fail();
	}
	if (fds[0].revents)
		take(&program->out);
	if (fds[1].revents)
		take(&program->err);
	return true;
}

void program_await_line(struct program *program, struct output *output)
{
	while (!strchr(output->text, '\n')) {
		if (read_more(program))
			continue;
		show(program, "ended early");
		fail();
	}
}

void program_finish(struct program *program, int expected)
{
	bool has_report;
	int status;

	while (read_more(program))
		;
	status = child_finish(&program->child);
	/* A sanitizer ends a program with the status of an ordinary failure. */
	has_report = strstr(program->err.text, "Sanitizer") ||
		     strstr(program->err.text, ": runtime error: ");
	if (status != expected || has_report)
		show(program, "went wrong");
	assert_int_equal(status, expected);
	assert_false(has_report);
}

void check_says(const struct output *output, const char *words, const char *file, int line)
{
	if (strstr(output->text, words))
		return;
	fprintf(stderr, "\"%s\" is not in:\n%s\n", words, output->text);
	_fail(file, line);
}
