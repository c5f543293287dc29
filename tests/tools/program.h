/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Running a program from the build folder, and reading what it prints. */
#ifndef TESTS_TOOLS_PROGRAM_H
#define TESTS_TOOLS_PROGRAM_H

#include "support/unit.h"

#define PERFTEST "bin/shunt_perftest"
#define DEVINFO "bin/shunt_devinfo"

/* Begins a command that is to find the test double of libcuda. It takes build_folder(). */
#define WITH_GPUS "CUDA_VISIBLE_DEVICES=0,1 LD_LIBRARY_PATH=%s/cuda-double "

struct output {
	int fd;
	size_t length;
	char text[32 * TEST_KIB];
};

struct program {
	struct child child;
	char command[512];
	struct output out;
	struct output err;
};

/* The folder that holds bin, lib and tests. */
const char *build_folder(void);

/*
 * The command is split at spaces: NAME=VALUE words for the environment, a path that is absolute
 * or within the build folder, and its arguments.
 */
void program_start(struct program *program, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Waits for `output`, which is the program's, to hold a whole line. */
void program_await_line(struct program *program, struct output *output);

/* Waits for the program and its children to end, and asserts its status, or 128 + the signal. */
void program_finish(struct program *program, int expected);

#define program_run(program, expected, ...) \
	(program_start(program, __VA_ARGS__), program_finish(program, expected))

#define assert_says(output, words) check_says(&(output), (words), __FILE__, __LINE__)
void check_says(const struct output *output, const char *words, const char *file, int line);

#endif
