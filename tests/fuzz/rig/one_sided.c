// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A duet's windows, and its operations on them. */
#include <errno.h>
#include <shunt/batch.h>

#include "fuzz/rig/duet.h"
#include "transport/rma/key.h"

#define BATCH_BLOCKS 3

/* Anyone can mend the hash, so a bad peer's keys pass it. */
static void pass_key(struct window *window, struct end *to)
{
	struct window_key key, given;

	shunt_window_key(window->handle, (struct shunt_key *)&key);
	given = key;
	tamper_record(&given, sizeof(given));
	if (given.magic == key.magic && given.version == key.version && given.token == key.token)
		key_seal(&given);
	shunt_remote_close(window->remote);
	window->remote = NULL;
	checked(shunt_remote_open(peer_of_end(to), &given, sizeof(given), &window->remote));
}

void open_window(const struct step *step)
{
	struct shunt_window_attr attr = { sizeof(attr), step->value & SHUNT_WINDOW_READ_ONLY };
	struct end *end = end_of(step);
	struct window *window = &end->windows[step->which % NR_WINDOWS];

	if (!window->handle) {
		window->memory = loan_take(end, step->where, step->how, attr.flags);
		expect(!shunt_window_create(end->worker, window->memory.bytes,
					    window->memory.length, &attr, &window->handle),
		       "no window can be made");
	}
	pass_key(window, other_than(end));
	duet_go_on(step);
}

void close_window(const struct step *step)
{
	struct window *window = &end_of(step)->windows[step->which % NR_WINDOWS];

	if (checked(shunt_window_destroy(window->handle, 0)) != -EBUSY) {
		window->handle = NULL;
		loan_return(&window->memory);
	}
	duet_go_on(step);
}

static struct shunt_remote *remote_of(const struct step *step, unsigned int which)
{
	return other_than(end_of(step))->windows[which % NR_WINDOWS].remote;
}

static void move(const struct step *step, bool is_put, const struct shunt_signal *signal)
{
	struct shunt_remote *remote = remote_of(step, step->which);
	struct task *task = task_begin(end_of(step), step->where, step->how, is_put);
	struct loan *local = task ? &task->buffer : NULL;

	if (task && signal)
		task_started(task, shunt_put_signal(remote, step->value, local->bytes,
						    local->length, signal, NULL, &task->request));
	else if (task && is_put)
		task_started(task, shunt_put(remote, step->value, local->bytes, local->length, NULL,
					     &task->request));
	else if (task)
		task_started(task, shunt_get(remote, step->value, local->bytes, local->length, NULL,
					     &task->request));
	duet_go_on(step);
}

void put(const struct step *step)
{
	move(step, true, NULL);
}

void get(const struct step *step)
{
	move(step, false, NULL);
}

/* The higher bits of `which` name the signal's window, and whether it adds. */
void put_with_signal(const struct step *step)
{
	move(step, true,
	     &(struct shunt_signal){ sizeof(struct shunt_signal), step->which >> 7,
				     remote_of(step, step->which / NR_WINDOWS), 0, 1 });
}

/* `how` is the atomic, and whether it wants the old value. */
void change_word(const struct step *step)
{
	struct task *task = task_begin(end_of(step), sizeof(uint64_t), IN_PRIVATE, false);

	if (task)
		task_started(task,
			     shunt_atomic(remote_of(step, step->which), step->value,
					  step->how / 2 % (SHUNT_ATOMIC_XOR + 1), step->where, 0,
					  step->how & 1 ? (void *)task->buffer.bytes : NULL,
					  &task->request));
	duet_go_on(step);
}

/* It gets if the top bit of `which` is set. */
void move_batch(const struct step *step)
{
	bool is_put = step->which < 128;
	struct task *task = task_begin(end_of(step), step->where, step->how, is_put);
	struct shunt_batch batch = { .size = sizeof(batch), .count = BATCH_BLOCKS };
	struct shunt_remote *remote = remote_of(step, step->which);
	struct shunt_layout *layout;
	size_t block;

	if (!task)
		return;
	block = task->buffer.length / BATCH_BLOCKS;
	expect(!shunt_layout_create_strided(
		       block, &(struct shunt_stride){ BATCH_BLOCKS, block + 8 }, 1, &layout),
	       "no layout can be made");
	batch.remote.layout = layout;
	task_started(task,
		     is_put ? shunt_put_batch(remote, step->value, task->buffer.bytes,
					      task->buffer.length, &batch, NULL, &task->request) :
			      shunt_get_batch(remote, step->value, task->buffer.bytes,
					      task->buffer.length, &batch, NULL, &task->request));
	shunt_layout_destroy(layout);
	duet_go_on(step);
}

void fence_and_flush(const struct step *step)
{
	struct shunt_remote_info info = { .size = sizeof(info) };
	struct end *end = end_of(step);
	struct task *task = task_begin(end, 0, IN_PRIVATE, true);

	if (!checked(shunt_remote_query(remote_of(step, step->which), NULL, 0, &info)))
		expect_tame(info.why);
	checked(shunt_rma_fence(peer_of_end(end)));
	if (task)
		task_started(task, shunt_rma_flush(end->worker, step->how & 1 ? NULL : end->peer,
						   &task->request));
	duet_go_on(step);
}

void script_add_one_sided(enum memory_choice window, enum memory_choice local)
{
	script_add(open_window, END_B, 0, window, 80000);
	script_add(open_window, END_B, 1, window, 64, SHUNT_WINDOW_READ_ONLY);
	script_add(put, END_A, 0, local, 16, 8);
	script_add(get, END_A, 1, local, 64);
	script_add(put_with_signal, END_A, 0, local, 40000, 100);
	script_add(get, END_A, 0, local, 40000, 40000);
	script_add(change_word, END_A, 0, 1, 5, 16);
	script_add(change_word, END_A, 0, 2 * SHUNT_ATOMIC_COMPARE_SWAP, 5, 16);
	script_add(move_batch, END_A, 0, local, 3000);
	script_add(move_batch, END_A, 128, local, 3000);
	script_add(fence_and_flush, END_A);
	script_add(take_turns, .which = 4);
	script_add(close_window, END_B, 0);
	script_add(put, END_A, 0, local, 16);
	script_add(close_window, END_B, 0);
}
