// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A duet's tagged and active messages. */
#include <shunt/am.h>
#include <shunt/cuda.h>
#include <string.h>

#include "fuzz/rig/duet.h"
#include "fuzz/rig/world.h"

#define NR_TAGS 4

static struct shunt_op_attr attr_of(const struct step *step, uint32_t special)
{
	struct shunt_op_attr attr = { sizeof(attr), step->which & SPECIALLY ? special : 0 };

	if (step->which & AFTER_STREAM && world_await_outsiders)
		shunt_cuda_after_stream(&attr, NULL);
	return attr;
}

void send_tagged(const struct step *step)
{
	struct shunt_op_attr attr = attr_of(step, SHUNT_OP_NEVER_EAGER);
	struct end *end = end_of(step);
	struct task *task = task_begin(end, step->where, step->how, true);

	if (task)
		task_started(task, shunt_tag_send(peer_of_end(end), task->buffer.bytes,
						  task->buffer.length, step->value % NR_TAGS,
						  attr.flags ? &attr : NULL, &task->request));
	duet_go_on(step);
}

void receive_tagged(const struct step *step)
{
	struct shunt_op_attr attr = attr_of(step, SHUNT_OP_WHOLE_WORDS);
	struct end *end = end_of(step);
	struct task *task = task_begin(end, step->where, step->how, false);

	if (task) {
		task->is_receive = true;
		task_started(task,
			     shunt_tag_recv(
				     end->worker, step->which & ANY_PEER ? NULL : peer_of_end(end),
				     task->buffer.bytes, task->buffer.length, step->value % NR_TAGS,
				     step->which & ANY_TAG ? SHUNT_MASK_ANY : SHUNT_MASK_EXACT,
				     attr.flags ? &attr : NULL, &task->request));
	}
	duet_go_on(step);
}

void send_active(const struct step *step)
{
	/* It tells the handler which memory to fetch into. */
	const uint8_t header[SHUNT_AM_HEADER_MAX] = { step->value >> 8 };
	struct end *end = end_of(step);
	struct task *task = task_begin(end, step->where, step->how, true);

	if (task)
		task_started(task, shunt_am_send(peer_of_end(end),
						 (uint8_t)step->value % (HANDLER_NONE + 1), header,
						 2 * step->which, task->buffer.bytes,
						 task->buffer.length, NULL, &task->request));
	duet_go_on(step);
}

void flush_active(const struct step *step)
{
	struct end *end = end_of(step);
	struct task *task = task_begin(end, 0, IN_PRIVATE, true);

	if (task)
		task_started(task, shunt_am_flush(peer_of_end(end), &task->request));
	duet_go_on(step);
}

static void fetched(void *task, const struct shunt_am *message)
{
	expect(checked(message->result) <= 0, "a fetch has a positive result");
	task_end(task);
}

static void fetch(struct end *end, const struct shunt_am *message)
{
	unsigned int memory = message->header_length ? *(const uint8_t *)message->header : 0;
	struct task *task = task_begin(end, message->length, memory, false);
	struct loan *to = task ? &task->buffer : NULL;

	if (task && message->id == HANDLER_FETCHES)
		task_started(task,
			     shunt_am_fetch(message, to->bytes, to->length, NULL, &task->request));
	else if (task &&
		 checked(shunt_am_fetch_then(message, to->bytes, to->length, NULL, fetched, task)))
		task_end(task);
}

static void handle(void *end, const struct shunt_am *message)
{
	static char copy[SHUNT_AM_EAGER_MAX + sizeof(uint64_t)];

	expect(message->header_length <= SHUNT_AM_HEADER_MAX &&
		       !((uintptr_t)message->header % sizeof(uint64_t)) &&
		       !((uintptr_t)message->payload % sizeof(uint64_t)),
	       "a handler gets a message of the wrong shape");
	memcpy(copy, message->header, message->header_length);
	if (message->payload)
		memcpy(copy, message->payload, message->length);
	if (message->id == HANDLER_REPLIES)
		checked(shunt_am_send(message->peer, HANDLER_READS, message->header,
				      message->header_length, NULL, 0, NULL, NULL));
	else if (message->id != HANDLER_READS)
		fetch(end, message);
}

void handlers_register(struct end *end)
{
	for (enum handler id = 0; id < HANDLER_NONE; id++)
		shunt_am_set_handler(end->worker, id, handle, end);
}

void script_add_two_sided(enum memory_choice memory)
{
	static const uint32_t lengths[] = { 8, 3000, 70000 };

	for (int i = 0; i < 3; i++) {
		script_add(receive_tagged, END_B, .how = memory, .where = lengths[i], .value = i);
		script_add(send_tagged, END_A, .how = memory, .where = lengths[i], .value = i);
		script_add(send_tagged, END_B, .how = memory, .where = lengths[i]);
		script_add(receive_tagged, END_A, ANY_PEER | ANY_TAG | SPECIALLY, memory,
			   lengths[i] - 4);
		script_add(send_active, END_A, 4, memory, lengths[i], memory << 8 | i);
	}
	script_add(take_turns, .which = 4);
	script_add(send_tagged, END_A, SPECIALLY, memory, 100, 3);
	script_add(cancel, END_A);
	script_add(send_active, END_B, 1, memory, 0, HANDLER_REPLIES);
	script_add(send_active, END_B, 1, memory, 20000, HANDLER_NONE);
	script_add(flush_active, END_B);
}
