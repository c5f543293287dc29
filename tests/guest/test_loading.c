// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Drivers that load on demand. A script stands in for modprobe, and notes what it is asked for. */
#include <fcntl.h>
#include <shunt/abi/broker.h>
#include <shunt/devices.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest/guest.h"

#define MODPROBE_SETTING "/proc/sys/kernel/modprobe"
#define SCRIPT "/tmp/modprobe"
#define ASKED "/tmp/modprobe-asked"

static int replace_modprobe(void **state)
{
	FILE *script = fopen(SCRIPT, "w");

	assert_non_null(script);
	fprintf(script,
		"#!/bin/sh\n"
		"echo \"$3\" >>" ASKED "\n"
		"[ \"$3\" != shunt-driver-slow ] || exec flock -w %d " ASKED " true\n"
		"for module in '%s'/*.ko; do\n"
		"	[ \"$(modinfo -F alias \"$module\")\" != \"$3\" ] || insmod \"$module\"\n"
		"done\n",
		(int)(TEST_TIMEOUT_MS / 1000), getenv("SHUNT_TEST_MODULES"));
	assert_ok(fclose(script));
	assert_ok(chmod(SCRIPT, 0755));
	assert_ok(close(creat(ASKED, 0644)));
	return file_write(MODPROBE_SETTING, SCRIPT) ? 0 : -1;
}

static int restore_modprobe(void **state)
{
	return file_write(MODPROBE_SETTING, "/sbin/modprobe") ? 0 : -1;
}

static void assert_asked(const char *expected)
{
	char asked[256] = "";
	int fd = open(ASKED, O_RDONLY);

	assert_true(read(fd, asked, sizeof(asked) - 1) >= 0);
	close(fd);
	assert_string_equal(asked, expected);
}

static bool has_device(const char *plugin)
{
	const struct shunt_device_list_attr attr = { sizeof(attr), .plugins = plugin };
	struct shunt_device_list *list;
	bool has;

	assert_ok(shunt_device_list_create(&attr, &list));
	has = shunt_device_list_get(list, 0);
	shunt_device_list_destroy(list);
	return has;
}

static void a_plugin_has_its_driver_loaded_once(void **state)
{
	assert_true(eventually(module_unload("shunt_loop")));
	assert_true(has_device("loop"));
	assert_true(has_device("loop"));
	assert_asked("shunt-driver-loop\n");
}

static int dial(void)
{
	struct shunt_abi_version version = { .client = SHUNT_BROKER_ABI };
	int fd = open("/dev/shunt", O_RDWR);

	require(!ioctl(fd, SHUNT_IOC_VERSION, &version));
	return fd;
}

static void only_plain_names_reach_modprobe(void **state)
{
	struct shunt_abi_driver bad[] = { { "" }, { "../x" }, { "a b" }, { "*" }, { "" } };
	struct shunt_abi_driver absent = { "absent" };
	const size_t count = sizeof(bad) / sizeof(bad[0]);
	int fd = dial();

	memset(bad[count - 1].name, 'a', sizeof(bad[0].name));
	for (size_t i = 0; i < count; i++)
		assert_true(ioctl(fd, SHUNT_IOC_LOAD_DRIVER, &bad[i]) && errno == EINVAL);
	assert_ok(ioctl(fd, SHUNT_IOC_LOAD_DRIVER, &absent));
	close(fd);
	assert_asked("shunt-driver-absent\n");
}

static void ask_for_the_slow_driver(int socket, void *arg)
{
	become_ordinary_user();
	require(!ioctl(dial(), SHUNT_IOC_LOAD_DRIVER, &(struct shunt_abi_driver){ "slow" }));
}

static void a_slow_load_holds_up_no_other_user(void **state)
{
	struct child child;
	int asked = open(ASKED, O_RDONLY), fd;

	assert_ok(flock(asked, LOCK_EX));
	child = child_start(ask_for_the_slow_driver, NULL);
	assert_true(eventually(lseek(asked, 0, SEEK_END) > 0));
	assert_true(has_device("loop"));
	fd = dial();
	assert_ok(ioctl(fd, SHUNT_IOC_LOAD_DRIVER, &(struct shunt_abi_driver){ "absent" }));
	assert_false(is_readable(child.socket, 0));

	assert_ok(flock(asked, LOCK_UN));
	assert_int_equal(child_finish(&child), 0);
	close(fd);
	close(asked);
	assert_asked("shunt-driver-slow\nshunt-driver-absent\n");
}

#define loading_test(test) cmocka_unit_test_setup_teardown(test, replace_modprobe, restore_modprobe)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		loading_test(a_plugin_has_its_driver_loaded_once),
		loading_test(only_plain_names_reach_modprobe),
		loading_test(a_slow_load_holds_up_no_other_user),
	};

	return run_guest_tests(tests, argc, argv);
}
