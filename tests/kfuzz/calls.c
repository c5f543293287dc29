// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The ioctls: each is made valid, damaged if that is asked for, and its answer checked. */
#include <ctype.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "kfuzz/fuzz.h"

#define UNTOUCHED 0xc5
#define GUARD_BYTES 64
/* From here on they are the kernel's own, which a program must never see. */
#define FIRST_PRIVATE_ERRNO 512
#define NO_SUCH_HCA 0x80000000U

struct request {
	struct shunt_abi_call call;
	uint8_t in[SHUNT_BLOB_MAX + GUARD_BYTES] __aligned(8);
	uint8_t out[SHUNT_BLOB_MAX + GUARD_BYTES];
	char why[SHUNT_ABI_WHY_MAX + GUARD_BYTES];
};

static struct record records[FILES][SHUNT_OBJECT_KINDS][SLOTS];
static int fds[FILES], event_fd;
static uint32_t hca_id;

int fd_of(const struct record *record)
{
	return fds[record->file];
}

struct record *record_at(unsigned int file, unsigned int kind, unsigned int slot)
{
	return &records[file][kind][kind == SHUNT_OBJECT_CONTEXT ? 0 : slot];
}

struct record *some_record(unsigned int file, unsigned int kind)
{
	return record_at(file, kind, below(SLOTS));
}

static int dial(void)
{
	struct shunt_abi_version version = { .client = SHUNT_BROKER_ABI };
	int fd = open("/dev/shunt", O_RDWR | O_CLOEXEC);

	require(fd >= 0 && !ioctl(fd, SHUNT_IOC_VERSION, &version));
	return fd;
}

void files_open(void)
{
	struct shunt_abi_hca hca = { 0 };

	event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	for (unsigned int i = 0; i < FILES * SHUNT_OBJECT_KINDS * SLOTS; i++) {
		unsigned int file = i % FILES, slot = i / FILES % SLOTS, kind = i / FILES / SLOTS;
		struct record *record = &records[file][kind][slot];

		*record = (struct record){ .file = file, .kind = kind, .slot = slot };
		record->pd = record->cq = record->region = record->peer = record;
	}
	for (unsigned int file = 0; file < FILES; file++)
		fds[file] = dial();
	do {
		hca.id++;
		require(!ioctl(fds[0], SHUNT_IOC_NEXT_HCA, &hca));
	} while (strcmp(hca.driver, target->driver) != 0);
	hca_id = hca.id;
}

/* Closes it under the other threads' calls. Mappings that are left keep it alive for a while. */
void file_reopen(unsigned int file)
{
	bool unmaps = !one_in(3);
	int fd = dial();

	require(dup2(fd, fds[file]) >= 0 && !close(fd));
	for (unsigned int i = 0; i < SHUNT_OBJECT_KINDS * SLOTS; i++) {
		struct record *record = &records[file][i / SLOTS][i % SLOTS];

		record->alive = false;
		if (unmaps)
			windows_clear(record);
	}
}

static bool succeeds(int fd, unsigned long command, void *argument)
{
	int result = ioctl(fd, command, argument);

	require(!result || (result == -1 && errno < FIRST_PRIVATE_ERRNO));
	return !result;
}

static void prepare(struct request *request, const struct record *record, bool wants_output)
{
	memset(request->in, 0, sizeof(request->in));
	memset(request->out, UNTOUCHED, sizeof(request->out));
	memset(request->why, 0, sizeof(request->why));
	request->call = (struct shunt_abi_call){
		.handle = record->handle,
		.kind = record->kind,
		.hca = hca_id,
		.event_fd = one_in(2) ? event_fd : -1,
		.in = { .data = (uintptr_t)request->in, .revision = 1 },
		.out = { .data = (uintptr_t)request->out, .length = wants_output * SHUNT_BLOB_MAX },
		.why = (uintptr_t)request->why,
	};
}

static void damage_request(struct request *request)
{
	struct shunt_abi_call *call = &request->call;
	__u64 *const pointers[] = { &call->in.data, &call->out.data, &call->why };

	switch (below(call->in.length ? 12 : 6)) {
	case 0:
	case 1:
		damage(call, offsetof(struct shunt_abi_call, in));
		call->hca |= call->hca == hca_id ? 0 : NO_SUCH_HCA;
		break;
	case 2:
		damage(&call->in.length, 2 * sizeof(uint32_t));
		request->in[below(SHUNT_BLOB_MAX)] |= one_in(4);
		break;
	case 3:
		damage(&call->out.length, 2 * sizeof(uint32_t));
		break;
	case 4:
		*pointers[below(ARRAY_SIZE(pointers))] = some_bad_address();
		break;
	case 5:
		damage(&call->reserved, sizeof(call->reserved));
		break;
	default:
		damage(request->in, call->in.length);
	}
}

/* Returns the bytes of output, or -1 if the call was refused. */
static int submit(const struct record *record, unsigned long command, struct request *request)
{
	bool has_output = command == SHUNT_IOC_CREATE || command == SHUNT_IOC_DATA_OUT;
	const struct shunt_abi_blob room = request->call.out;
	bool accepted = succeeds(fd_of(record), command, &request->call);
	size_t length =
		room.length < request->call.out.length ? room.length : request->call.out.length;
	const char *end = request->why;

	/* A reason is text, and nothing follows it. */
	while (isprint((unsigned char)*end))
		end++;
	require(bytes_all_equal(end, request->why + sizeof(request->why) - end, 0));
	if (!accepted)
		return -1;
	if (!has_output || room.data != (uintptr_t)request->out)
		length = 0;
	require(length <= SHUNT_BLOB_MAX);
	require(bytes_all_equal(request->out + length, GUARD_BYTES, UNTOUCHED));
	return (int)length;
}

/* On the parents that the record names. */
static bool create(struct record *record, bool damaged)
{
	struct record *srq = READ_ONCE(record->srq);
	struct request request;
	int length;

	prepare(&request, record, !(target->silent & ONE(record->kind)));
	request.call.pd = record->pd->handle;
	request.call.send_cq = request.call.recv_cq = record->cq->handle;
	request.call.srq = srq ? srq->handle : 0;
	request.call.in.length = target->creation ? target->creation(record, request.in) : 0;
	if (damaged && one_in(6))
		request.call.recv_cq = some_record(record->file, SHUNT_OBJECT_CQ)->handle;
	else if (damaged)
		damage_request(&request);
	length = submit(record, SHUNT_IOC_CREATE, &request);
	if (!tally(request.call.kind % SHUNT_OBJECT_KINDS, length >= 0))
		return false;
	if (request.call.kind != record->kind)
		length = 0;
	record->handle = request.call.handle;
	memcpy(record->out, request.out, length);
	record->alive = true;
	windows_map(record);
	return true;
}

static struct record *parent_for(const struct record *child, unsigned int kind)
{
	struct record *parent = some_record(child->file, kind);

	/* EEXIST: the record lost track of the file's context. */
	if (!parent->alive && !create(parent, false) && errno == EEXIST) {
		parent->handle = SHUNT_CONTEXT_HANDLE;
		parent->alive = true;
		call_data_out(parent, false);
	}
	return parent;
}

static struct record *new_srq_for(const struct record *qp)
{
	struct record *srq = record_at(qp->file, SHUNT_OBJECT_SRQ, qp->slot);

	if (srq->alive)
		call_destroy(srq, false);
	srq->pd = qp->pd;
	return create(srq, false) ? srq : NULL;
}

bool call_create(struct record *record, struct record *pd, bool damaged)
{
	if (record->alive)
		call_destroy(record, false);
	if (record->kind != SHUNT_OBJECT_CONTEXT)
		parent_for(record, SHUNT_OBJECT_CONTEXT);
	if (record->kind >= SHUNT_OBJECT_MR)
		record->pd = pd ?: parent_for(record, SHUNT_OBJECT_PD);
	if (record->kind == SHUNT_OBJECT_MR)
		record->address = some_address(&record->length);
	if (record->kind == SHUNT_OBJECT_QP) {
		bool shares = !(target->lacks & ONE(SHUNT_OBJECT_SRQ)) && one_in(4);

		record->cq = parent_for(record, SHUNT_OBJECT_CQ);
		record->srq = shares ? new_srq_for(record) : NULL;
	}
	return create(record, damaged);
}

void call_destroy(struct record *record, bool damaged)
{
	struct request request;

	prepare(&request, record, false);
	if (damaged)
		damage_request(&request);
	if (tally(TALLY_DESTROY, submit(record, SHUNT_IOC_DESTROY, &request) >= 0) ||
	    errno == ENOENT)
		record->alive = false;
}

void call_data_in(struct record *record, bool damaged)
{
	struct request request;

	prepare(&request, record, false);
	request.call.in.length = target->command ? target->command(record, request.in) : 0;
	if (damaged)
		damage_request(&request);
	if (target->confine)
		target->confine(record, request.in);
	tally(TALLY_DATA_IN, submit(record, SHUNT_IOC_DATA_IN, &request) >= 0);
}

void call_data_out(struct record *record, bool damaged)
{
	struct request request;
	int length;

	prepare(&request, record, true);
	if (damaged)
		damage_request(&request);
	length = submit(record, SHUNT_IOC_DATA_OUT, &request);
	if (tally(TALLY_DATA_OUT, length >= 0) && !damaged) {
		memcpy(record->out, request.out, length);
		windows_map(record);
	}
}

void call_doorbell(const struct record *record, uint32_t value, bool damaged)
{
	struct shunt_abi_doorbell bell = { record->handle, value };

	if (damaged)
		damage(&bell, sizeof(bell));
	tally(TALLY_DOORBELL, succeeds(fd_of(record), SHUNT_IOC_DOORBELL, &bell));
}

/* A plain name that has no HCA costs a run of modprobe, so few are that. */
static void call_load_driver(int fd)
{
	struct shunt_abi_driver driver = { 0 };

	if (one_in(6))
		memset(driver.name, 'a', sizeof(driver.name) - below(2));
	else
		memcpy(driver.name, target->driver, strlen(target->driver));
	if (one_in(2))
		damage(driver.name, one_in(2) ? sizeof(uint64_t) : sizeof(driver.name));
	tally(TALLY_LOAD_DRIVER, succeeds(fd, SHUNT_IOC_LOAD_DRIVER, &driver));
}

/* The calls that name no object, numbers that are no call, and arguments that fault. */
void call_another(const struct record *record)
{
	static const unsigned long commands[] = {
		SHUNT_IOC_VERSION,  SHUNT_IOC_NEXT_HCA, SHUNT_IOC_NEXT_EVENT,
		SHUNT_IOC_DOORBELL, SHUNT_IOC_DATA_IN,	SHUNT_IOC_DATA_OUT,
		SHUNT_IOC_CREATE,   SHUNT_IOC_DESTROY,	SHUNT_IOC_LOAD_DRIVER,
	};
	unsigned long command = commands[below(ARRAY_SIZE(commands))];
	struct shunt_abi_hca argument = { .id = SHUNT_BROKER_ABI };
	unsigned int which = below(3);
	int fd = fd_of(record);

	if (one_in(6)) {
		require(!succeeds(fd, command ^ 1ul << (16 + below(16)), &argument));
		require(!succeeds(fd, command, (void *)(one_in(2) ? 0 : -PAGE)));
		return;
	}
	if (one_in(4)) {
		call_load_driver(fd);
		return;
	}
	if (one_in(3))
		damage(&argument, sizeof(struct shunt_abi_version));
	require(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) >= 0);
	tally(TALLY_VERSION + which, succeeds(fd, commands[which], &argument));
}
