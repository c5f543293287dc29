// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Two workers that carry out a script: their life, their turns and their tasks. */
#include "fuzz/rig/duet.h"

#include <errno.h>

#include "fuzz/cable/cable.h"
#include "fuzz/rig/world.h"
#include "transport/peer.h"
#include "transport/worker.h"

#define MAX_KINDS 4
#define TURN_NS (2 * NS_PER_MS)
#define MAX_HANDSHAKE_TURNS 100
/* Longer than all the library's own limits. */
#define PATIENCE_MS 60000

struct end ends[2];

static struct {
	enum medium_kind kind;
	struct shunt_context *contexts[2];
} kinds[MAX_KINDS];
static unsigned int nr_kinds;

void duet_prepare(enum medium_kind kind)
{
	kinds[nr_kinds].kind = kind;
	for (int i = 0; i < 2; i++) {
		struct shunt_worker *worker;

		kinds[nr_kinds].contexts[i] = context_on(kind);
		loans_prepare(kinds[nr_kinds].contexts[i]);
		/* What a first worker leaves in its context would pass for a leak. */
		expect(!shunt_worker_create(kinds[nr_kinds].contexts[i], NULL, &worker),
		       "no worker can be made");
		shunt_worker_destroy(worker);
	}
	nr_kinds++;
}

struct task *task_begin(struct end *end, size_t length, unsigned int memory, bool is_read_only)
{
	for (struct task *task = end->tasks; task < end->tasks + MAX_TASKS; task++) {
		if (task->is_used)
			continue;
		*task = (struct task){ .is_used = true,
				       .buffer = loan_take(end, length, memory, is_read_only) };
		return task;
	}
	return NULL;
}

void task_end(struct task *task)
{
	expect(task->is_used, "an operation has ended twice");
	loan_return(&task->buffer);
	*task = (struct task){};
}

static void check_result(int result)
{
	expect(checked(result) != -EPROTO || has_tampered(), "an honest peer is cut off");
}

void task_started(struct task *task, int result)
{
	check_result(result);
	if (result || !task->request)
		task_end(task);
}

static void collect(struct task *task, int timeout_ms)
{
	struct shunt_status status;
	int result = shunt_wait(&task->request, timeout_ms, &status);

	expect(!task->request, "a request outlasts its peer");
	check_result(result);
	expect(result <= 0 && result != -EINPROGRESS && result != -ETIMEDOUT,
	       "a request has completed as if it were pending");
	if (task->is_receive) {
		expect(status.length <= task->buffer.length, "more was received than fits");
		if (!result)
			loan_check(&task->buffer, status.length);
	}
	task_end(task);
}

static void turn(struct end *end)
{
	struct shunt_peer *peer;

	/* As between two processes, memory is then mapped by its descriptor, and never read. */
	list_for_each_entry(peer, &end->worker->peers, node)
		peer->link.peer_pid = 0;
	world_pass_time(TURN_NS);
	shunt_progress(end->worker);
	if (world_await_outsiders)
		world_await_outsiders();
	list_for_each_entry(peer, &end->worker->peers, node)
		expect(peer->unexpected_bytes <= UNEXPECTED_BYTES, "a peer has passed its limit");
	for (struct task *task = end->tasks; task < end->tasks + MAX_TASKS; task++)
		if (task->request && task->request->state == REQUEST_DONE)
			collect(task, 0);
}

static void turn_both(struct end *first)
{
	turn(other_than(first));
	world_flush();
	turn(first);
}

void duet_go_on(const struct step *step)
{
	if (!(step->end & HOLD_BACK))
		turn_both(end_of(step));
}

struct shunt_peer *peer_of_end(struct end *end)
{
	if (!end->peer && !checked(shunt_connect(end->worker, &other_than(end)->address,
						 sizeof(end->address), &end->peer)))
		end->peer->link.peer_pid = 0;
	return end->peer;
}

void take_turns(const struct step *step)
{
	for (int i = 0; i <= step->which % 8; i++) {
		if (step->end & HOLD_BACK)
			turn(end_of(step));
		else
			turn_both(end_of(step));
	}
	/* As before a sleep, which parks rings. */
	if (step->how & 1)
		shunt_worker_arm(end_of(step)->worker);
}

void let_time_pass(const struct step *step)
{
	for (int i = 0; i < 4; i++) {
		world_pass_time(step->where % 16384 * NS_PER_MS / 4);
		duet_go_on(step);
	}
}

void cancel(const struct step *step)
{
	struct shunt_request *request = end_of(step)->tasks[step->which % MAX_TASKS].request;

	if (request)
		expect(!shunt_cancel(request), "a request cannot be cancelled");
	duet_go_on(step);
}

void close_peer(const struct step *step)
{
	struct end *end = end_of(step);

	if (end->peer && checked(shunt_peer_close(end->peer, 0)) != -EBUSY)
		end->peer = NULL;
	duet_go_on(step);
}

/* It listens as on another host: at 127.0.0.2 or 127.0.0.3, and at no Unix socket that is known. */
static void move_to_tcp(struct end *end)
{
	struct shunt_interface interface = {
		.nr_ips = 1, .ips = { { { [10] = 0xff, 0xff, 127, 0, 0, 2 + end - ends } } }
	};
	struct listener *listener = &end->worker->listener;

	expect(!listener_add_interfaces(listener, &interface, 1), "a worker cannot listen");
	listener->address.socket_name[0] ^= 1;
}

static bool is_up(const struct end *end)
{
	const struct shunt_peer *peer =
		peer_find(end->worker, other_than(end)->worker->listener.address.id);

	return peer && peer->phase == PEER_UP;
}

void duet_begin(const struct step *choices)
{
	unsigned int chosen = choices->which % nr_kinds;
	enum medium_kind kind = kinds[chosen].kind;
	bool may_leave_host = kind == ON_FAR_CABLE || kind == ON_NIC || kind == ON_THREE_NICS;

	cable_settings.depth = choices->how & SHALLOW_CABLE && kind <= ON_FAR_CABLE ? 2 : 256;
	cable_settings.renumbers = !(choices->how & KEEP_NUMBERS) && kind <= ON_FAR_CABLE;
	for (struct end *end = ends; end < ends + 2; end++) {
		*end = (struct end){ .context = kinds[chosen].contexts[end - ends] };
		expect(!shunt_worker_create(end->context, NULL, &end->worker),
		       "no worker can be made");
		if (choices->how & LINK_ON_TCP && may_leave_host)
			move_to_tcp(end);
		shunt_worker_address(end->worker, &end->address);
		handlers_register(end);
	}
	if (choices->how & NOT_YET_UP)
		return;
	peer_of_end(ends);
	if (choices->how & BOTH_DIAL)
		peer_of_end(ends + 1);
	for (int i = 0; !is_up(ends) || !is_up(ends + 1); i++) {
		expect(i < MAX_HANDSHAKE_TURNS, "honest ends do not connect");
		turn_both(ends);
	}
	peer_of_end(ends + 1);
}

static void destroy(struct end *end)
{
	shunt_worker_destroy(end->worker);
	for (struct task *task = end->tasks; task < end->tasks + MAX_TASKS; task++) {
		expect(!task->is_used || task->request, "a fetch's function has never run");
		if (task->is_used)
			task_end(task);
	}
	for (int i = 0; i < NR_WINDOWS; i++)
		loan_return(&end->windows[i].memory);
}

static bool has_no_live_peer(void *arg)
{
	struct shunt_worker *worker = arg;

	return list_empty(&worker->peers) && list_empty(&worker->busy) &&
	       list_empty(&worker->deferred) && list_empty(&worker->landing) &&
	       list_empty(&worker->am.finished);
}

static void check_requests_are_free(const struct request_pool *pool)
{
	uint64_t all = (uint64_t)pool->nr_chunks * CHUNK_REQUESTS, count = 0;

	for (const struct list_head *at = pool->free; at; at = at->next)
		expect(++count <= all, "a request has been freed twice");
	expect(count == all, "a request is lost");
}

static void outlive(struct end *end)
{
	expect(worker_watch_until(end->worker, has_no_live_peer, end->worker, PATIENCE_MS),
	       "a peer's end goes unnoticed");
	for (struct task *task = end->tasks; task < end->tasks + MAX_TASKS; task++) {
		if (!task->request)
			continue;
		if (task->is_receive && !task->request->peer)
			shunt_cancel(task->request);
		collect(task, PATIENCE_MS);
	}
	for (int i = 0; i < NR_WINDOWS; i++)
		expect(!shunt_window_destroy(end->windows[i].handle, PATIENCE_MS),
		       "a window outlasts its peers");
	check_requests_are_free(&end->worker->requests);
}

void duet_finish(const struct step *choices)
{
	struct end *first = end_of(choices);

	turn_both(first);
	turn_both(first);
	tamper_stop();
	destroy(first);
	outlive(other_than(first));
	destroy(other_than(first));
	loans_finish();
}

void duet_play(const struct step *choices)
{
	duet_begin(choices);
	script_play();
	duet_finish(choices);
}
