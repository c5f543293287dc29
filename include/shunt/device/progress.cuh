/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Waiting, which is how things move. A wait sees to its own run first, and soon to every link and
 * active run of the hub, so no wait depends on another being under way, or on a CUDA call.
 */
#ifndef SHUNT_DEVICE_PROGRESS_CUH
#define SHUNT_DEVICE_PROGRESS_CUH

#include <shunt/device/cells.cuh>

/* Idle polls before a wait turns to other work, and between its looks at failures and the time. */
#define SHUNT_DEV_OWN_POLLS 24
#define SHUNT_DEV_POLLS_PER_CHECK 4
/* Of all that wait on a GPU, one reads the board this often. */
#define SHUNT_DEV_LOOK_NS 5000
/* A group that has made this many copies by itself has the host send helpers. */
#define SHUNT_DEV_TASKS_BEFORE_HELP 8
#define SHUNT_DEV_NEVER (~0ull)
#define SHUNT_DEV_NO_RANK (~0u)

/* It keeps to its own run and link. */
#define SHUNT_DEV_OWN_ONLY (1u << 0)
/* It ends once its own run is not active. */
#define SHUNT_DEV_WHILE_ACTIVE (1u << 1)
/* It ends once its own run's bulk can move, which is for a wider kernel to do. */
#define SHUNT_DEV_YIELDS (1u << 2)
/* It is one of several blocks, and calls for no help. */
#define SHUNT_DEV_IS_WIDE (1u << 3)
/* The proxy may not be connected to its rank yet, and so could miss a death. */
#define SHUNT_DEV_ASKS_TO_WATCH (1u << 4)

struct shunt_dev_wait {
	struct shunt_dev_hub *hub;
	/* Its own transfer, or NULL. */
	const struct shunt_kernel_transfer *transfer;
	/* It ends once the word, if there is one, has reached the value. */
	const uint64_t *word;
	uint64_t value;
	/* It ends once it has found nothing to do anywhere for this long. */
	uint64_t patience_ns;
	/* The place in `failures` that ends it, and that its timeout sets. */
	uint32_t rank;
	uint32_t flags;

	/* The rest is the leader's. */
	uint64_t since, idle_since;
	uint32_t polls, tasks;
	/* The next link, receive and send to look at, and a bit for each list that it has ended. */
	uint32_t cursors[3], swept;
	int result;
	bool may_fail, has_timed_out;
};

SHUNT_DEV_INLINE void shunt_dev_wait_init(struct shunt_dev_wait *wait, struct shunt_dev_hub *hub,
					  const struct shunt_kernel_transfer *transfer)
{
	wait->hub = hub;
	wait->transfer = transfer;
	wait->word = NULL;
	wait->value = 0;
	wait->patience_ns = SHUNT_DEV_NEVER;
	wait->rank = SHUNT_DEV_NO_RANK;
	wait->flags = 0;
}

/* Moves the cursor to the next active receive or send, if it is in the cursor's word. */
SHUNT_DEV_INLINE bool shunt_dev_find_active(struct shunt_dev_wait *wait, uint32_t sends)
{
	uint32_t *cursor = &wait->cursors[sends];
	uint64_t bits;

	if (*cursor / 64 >= shunt_dev_load(&wait->hub->nr_active_words[sends])) {
		*cursor = 0;
		wait->swept |= 1u << sends;
		return false;
	}
	bits = shunt_dev_load(&wait->hub->active[sends][*cursor / 64]) & ~0ull << *cursor % 64;
	*cursor = *cursor / 64 * 64 + shunt_dev_lowest_bit(bits);
	return bits;
}

/* Looks at one link, one receive and one send. A cursor stays where it finds work. */
SHUNT_DEV_INLINE bool shunt_dev_sweep(struct shunt_dev_wait *wait, uint32_t threads,
				      struct shunt_dev_task *task)
{
	struct shunt_dev_hub *hub = wait->hub;

	if (shunt_dev_take_cell(hub, &hub->links[wait->cursors[2]], task))
		return true;
	if (++wait->cursors[2] == hub->nr_links) {
		wait->cursors[2] = 0;
		wait->swept |= 1u << 2;
	}
	for (uint32_t sends = 0; sends < 2; sends++) {
		if (!shunt_dev_find_active(wait, sends))
			continue;
		if (shunt_dev_step(&hub->states[wait->cursors[sends]], threads, wait->may_fail,
				   task))
			return true;
		wait->cursors[sends]++;
	}
	return false;
}

SHUNT_DEV_INLINE void shunt_dev_look_at_board(struct shunt_dev_hub *hub)
{
	uint64_t news[2];

	shunt_dev_load_pair(&hub->board->cells_posted, news);
	shunt_dev_raise(&hub->cells_posted, news[0]);
	shunt_dev_raise(&hub->has_failure, news[1]);
}

/* Whether a failure or the deadline ends the wait. */
SHUNT_DEV_INLINE bool shunt_dev_must_give_up(struct shunt_dev_wait *wait)
{
	const struct shunt_kernel_transfer *t = wait->transfer;
	struct shunt_dev_hub *hub = wait->hub;
	uint64_t now = shunt_dev_now_ns(), looked_at = shunt_dev_load(&hub->looked_at);

	if (now - looked_at >= SHUNT_DEV_LOOK_NS &&
	    shunt_dev_replace(&hub->looked_at, looked_at, now))
		shunt_dev_look_at_board(hub);
	wait->may_fail = shunt_dev_load(&hub->has_failure);
	if (wait->rank == SHUNT_DEV_NO_RANK)
		return false;
	if (wait->flags & SHUNT_DEV_ASKS_TO_WATCH) {
		wait->flags &= ~SHUNT_DEV_ASKS_TO_WATCH;
		shunt_dev_trigger(hub, SHUNT_DEV_TRIGGER_WATCH, 0, wait->rank);
	}
	if (!wait->has_timed_out && now - wait->since > hub->timeout_ns) {
		wait->has_timed_out = true;
		shunt_dev_trigger(hub, SHUNT_DEV_TRIGGER_TIMEOUT, t ? t->index : hub->nr_transfers,
				  wait->rank);
	}
	/* A run that has started ends by itself, once nothing can touch its buffer any more. */
	if (!wait->may_fail ||
	    (t && shunt_dev_count(t, &shunt_dev_tally_of(t)->started) >= wait->value))
		return false;
	wait->result = (int)shunt_dev_load(&hub->failures[wait->rank]);
	return wait->result;
}

SHUNT_DEV_INLINE bool shunt_dev_has_lost_patience(struct shunt_dev_wait *wait)
{
	return wait->patience_ns != SHUNT_DEV_NEVER &&
	       (wait->flags & SHUNT_DEV_OWN_ONLY || wait->swept == 7) &&
	       shunt_dev_now_ns() - wait->idle_since >= wait->patience_ns;
}

SHUNT_DEV_INLINE bool shunt_dev_is_over(const struct shunt_dev_wait *wait)
{
	const struct shunt_kernel_transfer *t = wait->transfer;

	if (wait->word && shunt_dev_load(wait->word) >= wait->value)
		return true;
	if (!t)
		return false;
	if (wait->flags & SHUNT_DEV_WHILE_ACTIVE)
		return !shunt_dev_is_active(t->state);
	if (!(wait->flags & SHUNT_DEV_YIELDS))
		return false;
	return t->flags & SHUNT_DEV_SEND ?
		       shunt_dev_is_cued(t->state) :
		       shunt_dev_is_active(t->state) && shunt_dev_load(&t->state->moved);
}

/* For the leader. False once the wait is over. */
SHUNT_DEV_SLOW bool shunt_dev_next_task(struct shunt_dev_wait *wait, uint32_t threads,
					struct shunt_dev_task *task)
{
	const struct shunt_kernel_transfer *t = wait->transfer;
	bool is_mapped = t && t->flags & SHUNT_DEV_MAPPED;
	bool takes_cells = is_mapped && !(t->flags & SHUNT_DEV_SEND) && shunt_dev_needs_offer(t);

	wait->idle_since = shunt_dev_now_ns();
	wait->swept = 0;
	while (!shunt_dev_is_over(wait)) {
		if (is_mapped && shunt_dev_step(t->state, threads, wait->may_fail, task))
			return true;
		if (takes_cells && shunt_dev_take_cell(wait->hub, &wait->hub->links[t->link], task))
			return true;
		if (!(wait->flags & SHUNT_DEV_OWN_ONLY) && wait->polls++ >= SHUNT_DEV_OWN_POLLS) {
			if (shunt_dev_sweep(wait, threads, task))
				return true;
			if (wait->polls % SHUNT_DEV_POLLS_PER_CHECK == 1 &&
			    shunt_dev_must_give_up(wait))
				return false;
			shunt_dev_relax();
		}
		if (shunt_dev_has_lost_patience(wait))
			return false;
	}
	return false;
}

SHUNT_DEV_SLOW void shunt_dev_end_task(struct shunt_dev_wait *wait, struct shunt_dev_task *task)
{
	if (task->sequel == SHUNT_DEV_THEN_SEND_ENVELOPE) {
		shunt_dev_fence_system();
		shunt_dev_send_envelope(task->state, SHUNT_DEV_IN_SLOT, 0);
	} else if (task->sequel == SHUNT_DEV_THEN_COUNT_SENT) {
		shunt_dev_count_sent(task);
	} else if (task->sequel == SHUNT_DEV_THEN_END_RECEIVE ||
		   shunt_dev_end_cell(wait->hub, task)) {
		shunt_dev_end(task->state, (int64_t)task->total);
	}
	if (task->state)
		shunt_dev_leave(task->state);
}

/* For the leader, after each copy. Returns whether the task has another. */
SHUNT_DEV_INLINE bool shunt_dev_goes_on(struct shunt_dev_wait *wait, struct shunt_dev_task *task)
{
	if (task->copy.length >= SHUNT_DEV_THREAD_BYTES && !(wait->flags & SHUNT_DEV_IS_WIDE) &&
	    ++wait->tasks == SHUNT_DEV_TASKS_BEFORE_HELP)
		shunt_dev_trigger(wait->hub, SHUNT_DEV_TRIGGER_HELP, 0, 0);
	/* A group that works alone must look up, in case helpers are about to be launched. */
	return wait->flags & SHUNT_DEV_IS_WIDE && shunt_dev_extend(task);
}

/* Does what there is to do until the wait is over. Returns 0, or the failure that ended it. */
SHUNT_DEV_SLOW int shunt_dev_advance(enum shunt_scope scope, struct shunt_dev_wait *wait)
{
	struct shunt_dev_task task;

	wait->since = shunt_dev_now_ns();
	wait->polls = wait->patience_ns == SHUNT_DEV_NEVER ? 0 : SHUNT_DEV_OWN_POLLS;
	wait->tasks = 0;
	for (int i = 0; i < 3; i++)
		wait->cursors[i] = 0;
	wait->result = 0;
	wait->may_fail = wait->polls && shunt_dev_load(&wait->hub->has_failure);
	wait->has_timed_out = false;
	shunt_dev_copy_nothing(&task.copy);
	while (shunt_dev_group_share(
		scope, shunt_dev_leads(scope) &&
			       shunt_dev_next_task(wait, shunt_dev_group_size(scope), &task))) {
		do
			shunt_dev_copy_for_leader(scope, &task.copy);
		while (shunt_dev_group_share(scope, shunt_dev_leads(scope) &&
							    shunt_dev_goes_on(wait, &task)));
		if (shunt_dev_leads(scope))
			shunt_dev_end_task(wait, &task);
	}
	return (int)shunt_dev_group_share(scope, wait->result);
}

/* Works on an active run, and with no SHUNT_DEV_OWN_ONLY on all else too, while there is work. */
SHUNT_DEV_SLOW void shunt_dev_help(enum shunt_scope scope, const struct shunt_kernel_transfer *t,
				   uint32_t flags, uint64_t patience_ns)
{
	struct shunt_dev_wait wait;

	shunt_dev_wait_init(&wait, t->hub, t);
	wait.flags = flags;
	wait.patience_ns = patience_ns;
	shunt_dev_advance(scope, &wait);
}

/* Waits for the end of the run whose number the leader gives. */
SHUNT_DEV_SLOW int shunt_dev_await(enum shunt_scope scope, const struct shunt_kernel_transfer *t,
				   uint64_t number, uint32_t flags)
{
	struct shunt_dev_wait wait;

	shunt_dev_wait_init(&wait, t->hub, t);
	wait.word = &shunt_dev_ends_of(t)->ended;
	wait.value = number > t->base ? number : 0;
	wait.rank = t->rank;
	wait.flags = flags;
	return shunt_dev_advance(scope, &wait);
}

#endif
