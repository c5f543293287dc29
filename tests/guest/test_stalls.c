// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* That one user, even a connected peer, cannot make another wait. */
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "guest/driver/mock_abi.h"
#include "guest/raw/loop.h"
#include "util/compiler.h"

#define HUGE_BYTES (4 * TEST_MIB)
#define CQS 200
#define WATCHERS 200

/* Each place at which the kernel touches its caller's memory. */
enum place {
	IN_CALL,
	IN_INPUT,
	IN_OUTPUT,
	IN_REASON,
	IN_VERSION,
	IN_LISTING,
	IN_DOORBELL,
	IN_READ,
	IN_WRITE,
	IN_PIN,
	PLACES
};

struct trap {
	struct end end;
	struct region theirs;
	uint8_t *page;
	enum place place;
	bool has_returned;
};

static void *fall_in(void *arg)
{
	static const unsigned long commands[PLACES] = { [IN_CALL] = SHUNT_IOC_CREATE,
							[IN_VERSION] = SHUNT_IOC_VERSION,
							[IN_LISTING] = SHUNT_IOC_NEXT_HCA,
							[IN_DOORBELL] = SHUNT_IOC_DOORBELL };
	struct trap *trap = arg;
	struct shunt_abi_blob blob = { (uintptr_t)trap->page, 16, SHUNT_LOOP_REVISION };
	struct shunt_abi_call call = { .handle = trap->end.qp };
	int fd = broker_ops.event_fd(trap->end.broker);

	switch (trap->place) {
	case IN_INPUT:
		call.in = blob;
		ioctl(fd, SHUNT_IOC_DATA_IN, &call);
		break;
	case IN_OUTPUT:
		call.out = blob;
		ioctl(fd, SHUNT_IOC_DATA_OUT, &call);
		break;
	case IN_REASON:
		call.why = blob.data;
		ioctl(fd, SHUNT_IOC_DATA_IN, &call);
		break;
	case IN_READ:
	case IN_WRITE:
		transfer(&trap->end, trap->place == IN_READ ? SHUNT_LOOP_READ : SHUNT_LOOP_WRITE,
			 trap->page, PAGE, trap->theirs, 0);
		break;
	case IN_PIN:
		try_register(&trap->end, trap->page, PAGE, ALL_RIGHTS, &trap->theirs);
		break;
	default:
		ioctl(fd, commands[trap->place], trap->page);
	}
	store_release(&trap->has_returned, true);
	return NULL;
}

/* It gets the slow pages as root. An ordinary user would get them from FUSE. */
static void get_stuck_everywhere(int socket, void *arg)
{
	uint8_t *pages = pages_filled(PLACES * PAGE, 0);
	int faults = hold_faults(pages, PLACES * PAGE);
	static struct trap traps[PLACES];
	struct uffd_msg fault;
	pthread_t thread;

	become_ordinary_user();
	for (int i = 0; i < PLACES; i++) {
		traps[i] = (struct trap){ link_over(socket), .page = pages + i * PAGE, .place = i };
		require(hear(socket, &traps[i].theirs, sizeof(struct region)));
		registered(&traps[i].end, pages_filled(PAGE, 0), PAGE, ALL_RIGHTS);
		require(!pthread_create(&thread, NULL, fall_in, &traps[i]));
		/* Linux 6.1 fails a pin that would wait for a userfaultfd. */
		require(eventually(read(faults, &fault, sizeof(fault)) > 0 ||
				   (i == IN_PIN && load_acquire(&traps[i].has_returned))));
	}
	require(meet(socket) && meet(socket));
	for (int i = 0; i < IN_PIN; i++)
		require(!load_acquire(&traps[i].has_returned));
	require(meet(socket));
	pause();
}

static void use_loop_from_start_to_end(void)
{
	uint8_t *page = pages_filled(PAGE, 1), byte = 2;
	struct end a, b;

	link_ends(&a, &b);
	assert_ok(transfer(&a, SHUNT_LOOP_WRITE, &byte, 1, registered(&b, page, 1, ALL_RIGHTS), 0));
	assert_int_equal(page[0], 2);
	end_close(&a);
	end_close(&b);
}

static void test_a_peer_that_is_stuck_in_every_fault_holds_nobody_up(void **state)
{
	long long pinned = pinned_pages();
	struct child child = child_start(get_stuck_everywhere, NULL);
	struct region regions[PLACES];
	struct end ends[PLACES];

	for (int i = 0; i < PLACES; i++) {
		ends[i] = link_over(child.socket);
		regions[i] = registered(&ends[i], pages_filled(PAGE, 1), PAGE, ALL_RIGHTS);
		assert_true(tell(child.socket, &regions[i], sizeof(regions[i])));
	}
	assert_true(meet(child.socket));

	use_loop_from_start_to_end();
	for (int i = 0; i < PLACES; i++) {
		assert_ok(broker_ops.doorbell(ends[i].broker, ends[i].qp, SHUNT_LOOP_WAKE_PEER));
		assert_result(transfer(&ends[i], SHUNT_LOOP_FETCH_ADD, NULL, 0, regions[i], 0),
			      -EACCES);
		assert_ok(broker_ops.destroy(ends[i].broker, regions[i].handle));
		end_close(&ends[i]);
	}
	assert_true(meet(child.socket) && meet(child.socket));
	child_kill(&child);
	assert_true(eventually(pinned_pages() == pinned));
}

static void write_whatever_is_offered(int socket, void *arg)
{
	uint8_t *source = pages_filled(HUGE_BYTES, 2);
	struct region theirs;
	struct end end;

	become_ordinary_user();
	end = link_over(socket);
	while (hear(socket, &theirs, sizeof(theirs)) && theirs.key) {
		int status = transfer(&end, SHUNT_LOOP_WRITE, source, HUGE_BYTES, theirs, 0);

		require(tell(socket, &status, sizeof(status)));
	}
}

/* False if the peer was done too soon to tell. */
static bool deregisters_in_mid_copy(struct end *end, int socket, uint8_t *target)
{
	struct region region = registered(end, target, HUGE_BYTES, ALL_RIGHTS);
	int status = 0;

	target[0] = target[HUGE_BYTES - 1] = 1;
	assert_true(tell(socket, &region, sizeof(region)));
	while (READ_ONCE(target[0]) == 1)
		;
	assert_ok(broker_ops.destroy(end->broker, region.handle));
	assert_true(hear(socket, &status, sizeof(status)));
	return status == -EACCES && target[HUGE_BYTES - 1] == 1;
}

static void test_deregistration_does_not_wait_for_a_huge_copy(void **state)
{
	struct child child = child_start(write_whatever_is_offered, NULL);
	uint8_t *target = pages_filled(HUGE_BYTES, 1);
	struct end end = link_over(child.socket);

	assert_true(eventually(deregisters_in_mid_copy(&end, child.socket, target)));
	assert_true(tell(child.socket, &(struct region){ 0 }, sizeof(struct region)));
	assert_int_equal(child_finish(&child), 0);
	end_close(&end);
	munmap(target, HUGE_BYTES);
}

static void crowd_around(int socket, void *address)
{
	struct end end;

	become_ordinary_user();
	for (int i = 0; i <= 4; i++) {
		end = end_open();
		require(end_name(&end, *(struct shunt_loop_address *)address) ==
			(i < 4 ? 0 : -EDQUOT));
	}
	require(strstr(shunt_last_error(), "4 QPs of this user already wait"));
	require(meet(socket) && meet(socket));
}

/* Linking or destroying a QP wakes all that wait for it, under a lock that every user needs. */
static void test_a_user_can_crowd_neither_a_qp_nor_its_peer_out(void **state)
{
	struct end wanted = end_open(), invited = end_open();
	struct child child = child_start(crowd_around, &wanted.layout.address);

	assert_true(meet(child.socket));
	assert_ok(end_name(&invited, wanted.layout.address));
	assert_ok(end_name(&wanted, invited.layout.address));
	assert_true(invited.queue->state & SHUNT_LOOP_QP_LINKED);
	assert_true(meet(child.socket));
	assert_int_equal(child_finish(&child), 0);
	end_close(&wanted);
	end_close(&invited);
}

/* Whether the event was there before the last CQ had been signalled. Waits for that one too. */
static bool event_comes_before_the_signals(struct shunt_broker *broker, int event_fd)
{
	struct shunt_abi_event event;
	eventfd_t early = 0, count;

	assert_ok(broker_ops.doorbell(broker, 0, MOCK_PORT_EVENT));
	assert_ok(broker_ops.next_event(broker, &event));
	eventfd_read(event_fd, &early);
	for (eventfd_t all = early; all < CQS; all += count)
		assert_true(eventually(!eventfd_read(event_fd, &count)));
	return early < CQS;
}

/* Events are raised with interrupts off, and a user chooses the numbers of CQs and watchers. */
static void test_raising_an_event_does_not_wait_for_its_watchers(void **state)
{
	struct shunt_broker_object cq = { SHUNT_OBJECT_CQ, .event_fd = eventfd(0, EFD_NONBLOCK) };
	struct epoll_event interest = { .events = EPOLLIN };
	struct shunt_broker *broker;
	int watchers[WATCHERS];
	uint32_t handle;

	assert_true(module_load("mock/shunt_mock.ko"));
	assert_ok(broker_ops.open(MOCK_DRIVER, "mock0", NULL, NULL, &broker));
	for (int i = 0; i < CQS; i++)
		assert_ok(broker_ops.create(broker, &cq, NULL, NULL, &handle));
	for (int i = 0; i < WATCHERS; i++) {
		watchers[i] = epoll_create1(EPOLL_CLOEXEC);
		assert_ok(epoll_ctl(watchers[i], EPOLL_CTL_ADD, cq.event_fd, &interest));
	}
	assert_true(eventually(event_comes_before_the_signals(broker, cq.event_fd)));

	for (int i = 0; i < WATCHERS; i++)
		close(watchers[i]);
	close(cq.event_fd);
	broker_ops.close(broker);
	assert_true(module_unload("shunt_mock"));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_peer_that_is_stuck_in_every_fault_holds_nobody_up),
		cmocka_unit_test(test_deregistration_does_not_wait_for_a_huge_copy),
		cmocka_unit_test(test_a_user_can_crowd_neither_a_qp_nor_its_peer_out),
		cmocka_unit_test(test_raising_an_event_does_not_wait_for_its_watchers),
	};

	return run_guest_tests(tests, argc, argv);
}
