// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Making the debug kernel's allocations fail: the slab's and the page allocator's. */
#include "teardown/injection.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "guest/guest.h"

#define KNOBS "/sys/kernel/debug/"
/* On x86-64. */
#define MODULES_START 0xffffffffa0000000
#define MODULES_END 0xffffffffff000000
/* An xarray tries twice, and kvmalloc() falls back. A page fault would retry for ever. */
#define FAILURES_AT_A_SITE 4

static int nth_fd = -1;

static void set_knob(const char *injector, const char *knob, unsigned long value)
{
	char path[128], text[32];

	snprintf(path, sizeof(path), KNOBS "%s/%s", injector, knob);
	snprintf(text, sizeof(text), "%lu", value);
	require(file_write(path, text));
}

static void set_for_both(const char *knob, unsigned long value)
{
	set_knob("failslab", knob, value);
	set_knob("fail_page_alloc", knob, value);
}

/* An allocation can fail only if its stack has a return address in the range. */
static void aim(unsigned long start, unsigned long end)
{
	set_for_both("require-start", start);
	set_for_both("require-end", end);
}

size_t allocation_sites(struct site *sites, size_t room)
{
	FILE *list = popen("tests/teardown/allocation-sites \"$SHUNT_TEST_MODULES\"/*.ko", "r");
	char offset[32];
	size_t count = 0;

	require(list);
	for (struct site *site = sites; fscanf(list, "%15s %31s %31s %63s", site->module,
					       site->section, offset, site->callee) == 4;
	     site++) {
		site->offset = strtoul(offset, NULL, 16);
		require(++count < room);
	}
	require(!pclose(list));
	return count;
}

/* It allocates a record beside each block. Its entry points lie together. */
static void spare_kmemleak(void)
{
	FILE *found = popen("grep -A1 -E ' kmemleak_(alloc|vmalloc|scan_area)$' "
			    "/lib/modules/$(uname -r)/build/System.map",
			    "r");
	char line[128];

	require(found && fgets(line, sizeof(line), found));
	set_for_both("reject-start", strtoul(line, NULL, 16));
	while (fgets(line, sizeof(line), found))
		;
	set_for_both("reject-end", strtoul(line, NULL, 16));
	require(!pclose(found));
}

void injection_begin(void)
{
	if (access(KNOBS "failslab/require-start", W_OK)) {
		fprintf(stderr, "this test runs only under tests/vm/run --kernel debug\n");
		exit(1);
	}
	/* Linux warns of some failures. A WARN() still panics, and the detectors print errors. */
	require(file_write("/proc/sys/kernel/printk", "4"));
	set_for_both("verbose", 0);
	set_for_both("ignore-gfp-wait", 0);
	set_for_both("stacktrace-depth", 32);
	set_knob("fail_page_alloc", "ignore-gfp-highmem", 0);
	set_knob("fail_page_alloc", "min-order", 0);
	aim(MODULES_START, MODULES_END);
	spare_kmemleak();
	/* fail-nth would count copies from good addresses too, which no real kernel fails. */
	set_knob("fail_usercopy", "require-end", 0);
}

static void write_nth(unsigned int nth)
{
	char text[16];
	int length = snprintf(text, sizeof(text), "%u", nth);

	require(pwrite(nth_fd, text, length, 0) == length);
}

void fail_nth(unsigned int nth)
{
	nth_fd = open("/proc/thread-self/fail-nth", O_RDWR | O_CLOEXEC);
	write_nth(nth);
}

bool nth_has_failed(void)
{
	char left;

	require(pread(nth_fd, &left, 1, 0) == 1);
	write_nth(0);
	close(nth_fd);
	return left == '0';
}

void fail_at(const struct site *site)
{
	unsigned long returns_to;
	char text[128];
	FILE *file;

	snprintf(text, sizeof(text), "/sys/module/%s/sections/%s", site->module, site->section);
	file = fopen(text, "r");
	require(file && fgets(text, sizeof(text), file) && !fclose(file));
	/* The offset is that of the call's last four bytes. */
	returns_to = strtoul(text, NULL, 16) + site->offset + 4;
	aim(returns_to, returns_to + 1);
	set_for_both("times", FAILURES_AT_A_SITE);
	set_for_both("probability", 100);
}

bool site_has_failed(void)
{
	set_for_both("probability", 0);
	aim(MODULES_START, MODULES_END);
	return file_number(KNOBS "failslab/times", "") < FAILURES_AT_A_SITE ||
	       file_number(KNOBS "fail_page_alloc/times", "") < FAILURES_AT_A_SITE;
}
