// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A rank's process. While it runs, it sleeps on its worker's descriptor with no timeout, so a
 * wake-up that is lost shows as a step that never ends.
 */
#include "model/rank.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "transport/pins.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

/* A step that outlasts its call. */
struct task {
	struct step *step;
	struct shunt_request *request;
	struct buffer buffer;
	bool is_pending;
};

struct own_window {
	struct shunt_window *handle;
	struct buffer buffer;
	/* The buffer's; or once it is revoked, a copy of them. */
	uint8_t *bytes;
};

static struct shunt_context *context;
static struct shunt_worker *worker;
static struct own_window windows[NR_WINDOWS];
static struct task tasks[MAX_STEPS];
static int nr_tasks;
static int reports[MAX_STEPS + 1], nr_reports;
static bool is_running;
/* While the requests of a peer that has just been closed are collected. */
static struct shunt_peer *closed;

#define for_each_pending(each)                                                  \
	for (struct task * (each) = tasks; (each) < tasks + nr_tasks; (each)++) \
		if ((each)->is_pending)

static void insist(bool condition, const struct step *step, const char *complaint)
{
	if (condition)
		return;
	fprintf(stderr, "step %d: %s\n", time_of(step), complaint);
	_exit(1);
}

static void end_step(struct step *step, int result)
{
	step->result = result;
	if (result < 0)
		snprintf(step->why, sizeof(step->why), "%s", shunt_last_error());
	reports[nr_reports++] = time_of(step);
}

static void end_task(struct task *task, int result)
{
	const struct buffer *buffer = &task->buffer;
	struct step *step = task->step;
	uint64_t filled = buffer->length;

	if (step->kind == STEP_RECV && (!result || result == -EMSGSIZE)) {
		insist(!closed || step->status.peer != closed, step, "it names a closed peer");
		step->status.peer = step->status.peer ?: closed;
		filled = lesser(step->status.length, buffer->length);
		insist(bytes_all_equal(buffer->bytes + filled, buffer->length - filled, UNTOUCHED),
		       step, "bytes beyond the message were written");
	}
	if (step->kind == STEP_SEND || step->kind == STEP_PUT)
		insist(!memcmp(buffer->bytes, step->bytes, filled), step, "its source was written");
	else if (buffer->base)
		memcpy(step->bytes, buffer->bytes, filled);
	buffer_retire(buffer);
	task->is_pending = false;
	end_step(step, result);
}

/* Each operation that it stands for is over, and those with no request have its result. */
static void end_flushed(struct step *flush)
{
	for_each_pending(task) {
		struct step *step = task->step;
		int result = flush->result;

		if (!is_one_sided(step) || step > flush || (flush->end && flush->end != step->end))
			continue;
		if (step->has_no_request)
			step->other = flush;
		else
			result = shunt_test(&task->request, &step->status);
		insist(result != -EINPROGRESS, step, "it is pending after a flush has completed");
		end_task(task, result);
	}
}

static uint8_t *bytes_of(const struct window *window)
{
	return windows[place_of(window)].bytes;
}

static void watch_signals(void)
{
	for_each_pending(task) {
		struct step *step = task->step;
		uint64_t *word, value;

		if (step->kind != STEP_WATCH)
			continue;
		word = (uint64_t *)(bytes_of(step->signal_window) + step->signal_offset);
		value = __atomic_load_n(word, __ATOMIC_ACQUIRE);
		/* A NIC need not write a word in one step. */
		if (value != step->operand)
			continue;
		memcpy(step->bytes, bytes_of(step->window) + step->offset, step->length);
		__atomic_fetch_sub(word, value, __ATOMIC_RELAXED);
		end_task(task, 0);
	}
}

static void take_result(struct task *task, int result)
{
	if (result == -EINPROGRESS)
		return;
	end_task(task, result);
	if (task->step->kind == STEP_FLUSH)
		end_flushed(task->step);
}

static int check_dial(struct end *end)
{
	struct shunt_path path = { .size = sizeof(path) };
	int status = shunt_peer_status(end->peer);

	if (!status && !shunt_path_query(end->peer, "", 1, &path))
		end->is_on_rings = !strcmp(path.plugin, "shm") || !strcmp(path.plugin, "loop");
	return status;
}

static void collect(void)
{
	watch_signals();
	for_each_pending(task) {
		if (task->step->kind == STEP_DIAL)
			take_result(task, check_dial(task->step->end));
		else if (task->request)
			take_result(task, shunt_test(&task->request, &task->step->status));
	}
}

static struct task *add_task(struct step *step)
{
	tasks[nr_tasks] = (struct task){ .step = step, .is_pending = true };
	return &tasks[nr_tasks++];
}

static int post_put(const struct step *step, const uint8_t *bytes, struct shunt_request **request)
{
	struct shunt_remote *const *remotes = step->end->remotes;
	struct shunt_remote *remote = remotes[place_of(step->window)];
	struct shunt_signal signal = { sizeof(signal), step->flags, NULL, step->signal_offset,
				       step->operand };

	if (!step->signal_window)
		return shunt_put(remote, step->offset, bytes, step->length, NULL, request);
	if (step->signal_window != step->window)
		signal.remote = remotes[place_of(step->signal_window)];
	return shunt_put_signal(remote, step->offset, bytes, step->length, &signal, NULL, request);
}

static int post(const struct step *step, uint8_t *bytes, struct shunt_request **request)
{
	const struct shunt_op_attr flagged = { sizeof(flagged), step->flags, NULL };
	const struct shunt_op_attr *attr = step->flags ? &flagged : NULL;
	struct shunt_peer *peer = step->end ? step->end->peer : SHUNT_ANY_PEER;

	if (step->kind == STEP_RECV)
		return shunt_tag_recv(worker, peer, bytes, step->length, step->tag, step->mask,
				      attr, request);
	if (step->kind == STEP_FLUSH)
		return shunt_rma_flush(worker, peer, request);
	require(step->end);
	if (step->kind == STEP_SEND)
		return shunt_tag_send(peer, bytes, step->length, step->tag, attr, request);
	if (step->kind == STEP_PUT)
		return post_put(step, bytes, request);
	if (step->kind == STEP_GET)
		return shunt_get(step->end->remotes[place_of(step->window)], step->offset, bytes,
				 step->length, NULL, request);
	return shunt_atomic(step->end->remotes[place_of(step->window)], step->offset, step->action,
			    step->operand, step->compare, (uint64_t *)bytes, request);
}

static void start_operation(struct step *step)
{
	struct task *task = add_task(step);
	int error;

	if (step->bytes) {
		task->buffer =
			buffer_create(context, step->length, step->memory, step->misalignment);
		if (step->kind == STEP_SEND || step->kind == STEP_PUT)
			memcpy(task->buffer.bytes, step->bytes, step->length);
	}
	error = post(step, task->buffer.bytes, step->has_no_request ? NULL : &task->request);
	if (error || (!task->request && !step->has_no_request))
		take_result(task, error);
	for_each_pending(other)
		insist(other == task || !other->request || other->request != task->request, step,
		       "it was given the request of a step that is pending");
}

static int cancel(const struct step *victim)
{
	watch_signals();
	for_each_pending(task) {
		if (task->step != victim)
			continue;
		if (victim->kind != STEP_WATCH)
			return shunt_cancel(task->request);
		end_task(task, -ECANCELED);
	}
	return 0;
}

static int start_worker(struct process *process)
{
	const struct shunt_context_attr attr = {
		.size = sizeof(attr),
		.plugins = world->plan.plugins[process->rank],
		.unexpected_bytes = process->unexpected_bytes,
	};
	const struct shunt_worker_attr worker_attr = { sizeof(worker_attr), process->worker_flags,
						       NULL };

	if (!getenv("SHUNT_LOG"))
		shunt_log_set(SHUNT_LOG_ERROR, NULL, NULL);
	return shunt_context_create(&attr, &context)			   ?:
		       shunt_worker_create(context, &worker_attr, &worker) ?:
		       shunt_worker_address(worker, &process->address);
}

static void dial(struct step *step)
{
	const struct shunt_address *address = &step->end->other->process->address;
	int error = shunt_connect(worker, address, sizeof(*address), &step->end->peer);

	if (error)
		end_step(step, error);
	else
		add_task(step);
}

static int close_peer(struct step *step)
{
	int result;

	for_each_pending(task)
		if (task->step->kind == STEP_DIAL && task->step->end == step->end)
			end_task(task, -ECANCELED);
	do
		result = shunt_peer_close(step->end->peer, step->operand);
	while (result == -EBUSY);
	closed = step->end->peer;
	collect();
	closed = NULL;
	for_each_pending(task)
		insist(task->step->end != step->end || !task->request, task->step,
		       "it is pending after its peer was closed");
	return result;
}

static void close_remotes(struct end *end, const struct window *only)
{
	for (int i = 0; i < NR_WINDOWS; i++) {
		if (!end->remotes[i] || (only && i != place_of(only)))
			continue;
		shunt_remote_close(end->remotes[i]);
		end->remotes[i] = NULL;
	}
}

static int open_window(const struct step *step)
{
	struct window *window = step->window;
	struct own_window *own = &windows[place_of(window)];
	const struct shunt_window_attr attr = { sizeof(attr),
						window->is_read_only ? SHUNT_WINDOW_READ_ONLY : 0 };

	own->buffer = buffer_create(context, window->length, window->memory, 0);
	own->bytes = own->buffer.bytes;
	return shunt_window_create(worker, own->bytes, window->length, &attr, &own->handle) ?:
		       shunt_window_key(own->handle, &window->key);
}

static int revoke_window(struct own_window *own)
{
	int error = shunt_window_destroy(own->handle, TEST_TIMEOUT_MS);

	own->handle = NULL;
	own->bytes = malloc(own->buffer.length);
	require(own->bytes);
	memcpy(own->bytes, own->buffer.bytes, own->buffer.length);
	buffer_retire(&own->buffer);
	return error;
}

static void set_cables(const struct step *step)
{
	struct fakenic_controls *nic = fakenic_choose();

	nic->seed = step->operand;
	nic->cut = world->cables.cut;
	nic->break_one_in = world->cables.break_one_in;
	nic->is_out_of_retries = !world->cables.is_silent;
}

static void sweep(const struct step *step)
{
	struct shunt_worker_stats stats = { .size = sizeof(stats) };

	for (struct task *task = tasks; task < tasks + nr_tasks; task++)
		insist(buffer_destroy(context, &task->buffer), task->step,
		       "its buffer was written after it had ended, or its margins were");
	nr_tasks = 0;
	for (struct own_window *own = windows; own < windows + NR_WINDOWS; own++) {
		if (own->handle)
			continue;
		insist(buffer_destroy(context, &own->buffer), step,
		       "a window was written after it was revoked, or its margins were");
		free(own->bytes);
		own->bytes = NULL;
	}
	require(!shunt_worker_query(worker, &stats));
	insist(!stats.unexpected_messages && !stats.unexpected_bytes, step,
	       "unexpected messages are left, though all have been received");
}

static void leave(void)
{
	shunt_context_destroy(context);
#ifdef __SANITIZE_ADDRESS__
	__lsan_do_leak_check();
#endif
}

/* For a step that ends with its call. Returns its result. */
static int carry_out(struct step *step)
{
	struct end *end = step->end;

	switch (step->kind) {
	case STEP_PROBE:
		return shunt_tag_probe(worker, end ? end->peer : SHUNT_ANY_PEER, step->tag,
				       step->mask, &step->status);
	case STEP_FENCE:
		return shunt_rma_fence(end->peer);
	case STEP_LOAD:
		memcpy(step->bytes, bytes_of(step->window) + step->offset, step->length);
		return 0;
	case STEP_STORE:
		memcpy(bytes_of(step->window) + step->offset, step->bytes, step->length);
		return 0;
	case STEP_CANCEL:
		return cancel(step->other);
	case STEP_PROGRESS:
		require(shunt_progress(worker) >= 0);
		watch_signals();
		return 0;
	case STEP_COLLECT:
		collect();
		return 0;
	case STEP_RUN:
	case STEP_STALL:
		is_running = step->kind == STEP_RUN;
		return 0;
	case STEP_START:
		return start_worker(step->process);
	case STEP_STATUS:
		return shunt_peer_status(end->peer);
	case STEP_CLOSE:
		return close_peer(step);
	case STEP_EXIT:
		leave();
		return 0;
	case STEP_OPEN_WINDOW:
		return open_window(step);
	case STEP_REVOKE:
		return revoke_window(&windows[place_of(step->window)]);
	case STEP_OPEN_REMOTE:
		return shunt_remote_open(end->peer, &step->window->key, sizeof(step->window->key),
					 &end->remotes[place_of(step->window)]);
	case STEP_CLOSE_REMOTES:
		close_remotes(end, step->window);
		return 0;
	case STEP_CABLES:
		set_cables(step);
		return 0;
	case STEP_SWEEP:
		sweep(step);
		return 0;
	case STEP_MEASURE:
		measure_process();
		return 0;
	default:
		return -EINVAL;
	}
}

static void begin(struct step *step)
{
	uint64_t start = test_now_ms();

	if (step->kind == STEP_SEND || step->kind == STEP_RECV || step->kind == STEP_FLUSH ||
	    is_one_sided(step))
		start_operation(step);
	else if (step->kind == STEP_DIAL)
		dial(step);
	else if (step->kind == STEP_WATCH)
		add_task(step);
	else
		end_step(step, carry_out(step));
	step->took_ms = test_now_ms() - start;
	reports[nr_reports++] = STEP_BEGUN;
}

static void send_reports(int socket)
{
	require(!nr_reports || tell(socket, reports, nr_reports * sizeof(reports[0])));
	nr_reports = 0;
}

static void run_until_next_step(int socket)
{
	struct pollfd awaited[] = { { socket, POLLIN, 0 }, { shunt_worker_fd(worker), POLLIN, 0 } };

	while (!awaited[0].revents) {
		int worked = shunt_progress(worker), armed;

		collect();
		send_reports(socket);
		armed = shunt_worker_arm(worker);
		require(worked >= 0 && (!armed || armed == -EBUSY));
		if (armed && !worked)
			sched_yield();
		poll(awaited, count_of(awaited), armed ? 0 : -1);
	}
}

void rank_main(int socket, void *arg)
{
	int number;

	/* The conductor's, which would count as this rank's heap. */
	for (int i = 0; i < MAX_PROCESSES * NR_WINDOWS; i++)
		free(world->processes[i / NR_WINDOWS].windows[i % NR_WINDOWS].shadow);
	/* Otherwise most of the time goes to faulting in the same buffers again. */
	mallopt(M_MMAP_THRESHOLD, 4 * TEST_MIB);
	mallopt(M_TRIM_THRESHOLD, 32 * TEST_MIB);
	while (hear(socket, &number, sizeof(number))) {
		begin(&world->steps[number]);
		send_reports(socket);
		if (world->steps[number].kind == STEP_EXIT)
			return;
		if (is_running)
			run_until_next_step(socket);
	}
}
