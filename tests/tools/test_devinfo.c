// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The contracts of shunt_devinfo and of the hello example. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "tools/json.h"
#include "tools/program.h"

static struct program program;

static void lists_devices_for_people(void **state)
{
	program_run(&program, 0, "SHUNT_PLUGINS=shm " DEVINFO);
	assert_says(program.out, "Device shm0\n");
	assert_says(program.out, "max message:");
	assert_says(program.out, "needs_target_progress");
	assert_says(program.out, "GPU");
	assert_string_equal(program.err.text, "");
}

static void lists_devices_as_json(void **state)
{
	const char *all = program.out.text, *device;

	program_run(&program, 0, DEVINFO " --json -d shm0");
	assert_string_equal(json_line(all), "");
	device = json_value(all, "devices") + 1;
	assert_json(device, "name", "\"shm0\"");
	assert_json(device, "plugin", "\"shm\"");
	assert_json(device, "ports", "1");
	assert_true(json_number(device, "max_message") >= TEST_MIB);
	assert_int_equal(*json_value(device, "capabilities"), '[');
	assert_int_equal(*json_value(all, "skipped"), '[');
	if (!strncmp(json_value(all, "gpus"), "[]", 2))
		assert_int_equal(*json_value(all, "why_no_gpu"), '"');
}

static void lists_gpus(void **state)
{
	const char *gpu;

	program_run(&program, 0, WITH_GPUS DEVINFO " --json", build_folder());
	assert_string_equal(json_line(program.out.text), "");
	gpu = json_value(program.out.text, "gpus") + 1;
	assert_json(gpu, "ordinal", "0");
	assert_memory_equal(json_value(gpu, "uuid"), "\"GPU-", 5);
	assert_true(json_number(gpu, "memory_bytes") > 0);
	assert_says(program.out, "\"ordinal\":1");
	program_run(&program, 0, WITH_GPUS DEVINFO, build_folder());
	assert_says(program.out, "\nGPU 1: ");
}

/* Its name has a quote, a backslash, a tab, a letter of two bytes, and a byte that is no letter. */
static void tells_why_an_oddly_named_plugin_was_skipped(void **state)
{
	char folder[] = "/tmp/shunt-test-XXXXXX", file[PATH_MAX];
	static struct program text;

	assert_present(mkdtemp(folder));
	snprintf(file, sizeof(file), "%s/shunt-q\"\\\t\xc3\xa9\xff.so", folder);
	assert_ok(close(creat(file, 0600)));
	program_run(&program, 0, "SHUNT_PLUGIN_PATH=%s " DEVINFO " --json", folder);
	program_run(&text, 0, "SHUNT_PLUGIN_PATH=%s " DEVINFO, folder);
	assert_ok(unlink(file));
	assert_ok(rmdir(folder));

	assert_string_equal(json_line(program.out.text), "");
	assert_says(program.out, "{\"plugin\":\"q\\\"\\\\\\u0009\xc3\xa9\\ufffd\",\"why\":\"");
	assert_says(program.out, "{\"name\":\"shm0\"");
	assert_says(text.out, "Skipped plug-in q\"");
}

static void fails_without_a_device(void **state)
{
	program_run(&program, 1, DEVINFO " -d nosuch0");
	assert_says(program.err, "no device 'nosuch0'");
	program_run(&program, 1, "SHUNT_PLUGINS=nosuch " DEVINFO " --json");
	assert_string_equal(json_line(program.out.text), "");
	assert_json(program.out.text, "devices", "[]");
	assert_says(program.out, "{\"plugin\":\"nosuch\",\"why\":");
}

static void explains_its_flags(void **state)
{
	program_run(&program, 0, DEVINFO " --help");
	assert_says(program.out, "Examples:");
	program_run(&program, 0, DEVINFO " --version");
	assert_says(program.out, shunt_version());
	program_run(&program, 2, DEVINFO " --jason");
	assert_says(program.err, "unknown option --jason");
	program_run(&program, 2, DEVINFO " shm0");
	assert_says(program.err, "-d");
}

static void hello_exchanges_a_buffer(void **state)
{
	program_run(&program, 0, "examples/hello");
	assert_says(program.out, "received \"hello from the child\"\n");
	assert_says(program.out, "sent \"hello from the child\"\n");
}

static void hello_reports_errors(void **state)
{
	program_run(&program, 1, "SHUNT_PLUGINS=nosuch examples/hello");
	assert_says(program.err, "nosuch");
	assert_string_equal(program.out.text, "");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lists_devices_for_people),
		cmocka_unit_test(lists_devices_as_json),
		cmocka_unit_test(lists_gpus),
		cmocka_unit_test(tells_why_an_oddly_named_plugin_was_skipped),
		cmocka_unit_test(fails_without_a_device),
		cmocka_unit_test(explains_its_flags),
		cmocka_unit_test(hello_exchanges_a_buffer),
		cmocka_unit_test(hello_reports_errors),
	};

	return run_selected_tests(tests, argc, argv);
}
