// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The example driver and plug-in, as built from the installed headers, on QEMU's edu device. */
#include <stdio.h>
#include <unistd.h>

#include "guest/endpoint.h"

#define DRIVER_FOLDER "/sys/bus/pci/drivers/shunt_edu"
#define BYTES 3000
#define OFFSET 500

static int set_up(void **state)
{
	return edu_load() ? 0 : -1;
}

static int tear_down(void **state)
{
	return module_unload("shunt_edu") ? 0 : -1;
}

static uint32_t transfer_polling(struct endpoint *end, uint32_t opcode)
{
	struct shunt_wc wc;

	require(!endpoint_post(end, opcode, BYTES, OFFSET, 0));
	while (!shunt_cq_poll(end->cq, &wc, 1))
		;
	return wc.status;
}

/* Leaves other bytes in the DMA buffer, so that only the device can bring the pattern back. */
static void overwrite_dma_buffer(struct endpoint *end)
{
	memset(end->buffer, 0, PAGE);
	assert_ok(endpoint_post(end, SHUNT_WR_WRITE, OFFSET, 0, 0));
	assert_ok(endpoint_wait(end));
}

static void test_dma_takes_no_system_call(void **state)
{
	struct endpoint end = endpoint_open("edu", PAGE);
	int counter = syscall_counter_open();

	pattern_fill(end.buffer, BYTES, 1);
	assert_ok(transfer_polling(&end, SHUNT_WR_WRITE));
	assert_int_equal(syscalls_since(counter), 0);

	overwrite_dma_buffer(&end);
	syscalls_since(counter);
	assert_ok(transfer_polling(&end, SHUNT_WR_READ));
	assert_int_equal(syscalls_since(counter), 0);
	assert_true(pattern_matches(end.buffer, BYTES, 1));
	endpoint_close(&end);
	close(counter);
}

/* The line of /proc/interrupts has a count for each of the guest's two CPUs. */
static long interrupts(void)
{
	FILE *file = fopen("/proc/interrupts", "re");
	char line[256], *next;
	long count = -1;

	assert_present(file);
	while (fgets(line, sizeof(line), file)) {
		if (!strstr(line, "shunt_edu"))
			continue;
		count = strtol(line + strcspn(line, ":") + 1, &next, 10);
		count += strtol(next, NULL, 10);
	}
	fclose(file);
	return count;
}

static void test_the_interrupt_is_an_event(void **state)
{
	struct endpoint end = endpoint_open("edu", PAGE);
	long before = interrupts();
	struct shunt_wc wc;

	assert_ok(shunt_cq_arm(end.cq));
	assert_false(is_readable(shunt_cq_fd(end.cq), 200));
	assert_ok(endpoint_post(&end, SHUNT_WR_WRITE, BYTES, 0, 0));
	assert_true(is_readable(shunt_cq_fd(end.cq), TEST_TIMEOUT_MS));
	assert_true(interrupts() > before);
	assert_result(shunt_cq_poll(end.cq, &wc, 1), 1);
	assert_ok(wc.status);
	assert_ok(shunt_cq_arm(end.cq));
	assert_false(is_readable(shunt_cq_fd(end.cq), 0));
	endpoint_close(&end);
}

static void test_a_range_past_the_devices_memory_is_refused(void **state)
{
	struct endpoint end = endpoint_open("edu", PAGE);
	uint64_t limit = shunt_device_query(end.device)->max_message;

	assert_ok(endpoint_post(&end, SHUNT_WR_WRITE, limit, 0, 0));
	assert_ok(endpoint_wait(&end));
	assert_ok(endpoint_post(&end, SHUNT_WR_WRITE, limit, 1, 0));
	assert_int_equal(endpoint_wait(&end), SHUNT_WC_REMOTE_ACCESS);
	assert_ok(endpoint_post(&end, SHUNT_WR_WRITE, 1, 0, 0));
	assert_int_equal(endpoint_wait(&end), SHUNT_WC_FLUSHED);
	endpoint_close(&end);
}

static void test_it_survives_an_unbind_in_mid_transfer(void **state)
{
	struct endpoint end = endpoint_open("edu", PAGE), again;
	const char *bus_id = shunt_device_query(end.device)->bus_id;
	struct shunt_device *device;

	memset(end.buffer, 1, PAGE);
	assert_ok(shunt_cq_arm(end.cq));
	assert_ok(endpoint_post(&end, SHUNT_WR_READ, BYTES, 0, 0));
	assert_true(file_write(DRIVER_FOLDER "/unbind", bus_id));
	assert_true(is_readable(shunt_cq_fd(end.cq), 0));
	assert_int_equal(endpoint_wait(&end), SHUNT_WC_GENERAL);
	assert_true(bytes_all_equal(end.buffer, PAGE, 1));
	assert_result(first_device_open("edu", &device), -ENODEV);

	/* The old context stays dead beside a new one that works. */
	assert_true(file_write(DRIVER_FOLDER "/bind", bus_id));
	again = endpoint_open("edu", PAGE);
	assert_int_equal(transfer_polling(&end, SHUNT_WR_WRITE), SHUNT_WC_FLUSHED);
	endpoint_close(&end);
	assert_ok(endpoint_post(&again, SHUNT_WR_WRITE, BYTES, 0, 0));
	assert_ok(endpoint_wait(&again));
	endpoint_close(&again);
}

static void test_revoked_pages_swallow_a_transfer(void **state)
{
	struct endpoint end = endpoint_open("edu", PAGE);

	assert_true(file_write(DRIVER_FOLDER "/unbind", shunt_device_query(end.device)->bus_id));
	assert_int_equal(transfer_polling(&end, SHUNT_WR_WRITE), SHUNT_WC_GENERAL);
	endpoint_close(&end);
}

static void open_as_user(int socket, void *arg)
{
	struct shunt_device *device;

	become_ordinary_user();
	require(first_device_open("edu", &device) == -EACCES);
	require(strstr(shunt_last_error(), "root only"));
}

static void test_it_is_for_root_and_one_context(void **state)
{
	struct child child = child_start(open_as_user, NULL);
	struct shunt_device *first, *second;

	assert_int_equal(child_finish(&child), 0);
	assert_ok(first_device_open("edu", &first));
	assert_result(first_device_open("edu", &second), -EBUSY);
	assert_ok(shunt_device_close(first));
}

#define edu_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		edu_test(test_dma_takes_no_system_call),
		edu_test(test_the_interrupt_is_an_event),
		edu_test(test_a_range_past_the_devices_memory_is_refused),
		edu_test(test_it_survives_an_unbind_in_mid_transfer),
		edu_test(test_revoked_pages_swallow_a_transfer),
		edu_test(test_it_is_for_root_and_one_context),
	};

	return run_guest_tests(tests, argc, argv);
}
