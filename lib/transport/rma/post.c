// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Puts, gets, atomics and signals: their checks, and their short cut through a mapping. */
#include "transport/observe.h"
#include "transport/rma/flow.h"
#include "transport/threads.h"
#include "util/sized.h"

/* Longer copies leave the gate now and then. */
#define MAX_QUICK_BYTES (64 * KIB)
#define SIGNAL_SPINS 128

int rma_check_remote(struct shunt_remote *remote)
{
	int error = remote ? worker_check(remote->worker) : fail(-EINVAL, "the remote is NULL");

	if (error)
		return error;
	if (remote->flow) {
		flow_check_pulse(remote->flow);
		if (remote->flow->peer->ending)
			return peer_report(remote->flow->peer);
	}
	return remote->error ? remote_report(remote) : 0;
}

int rma_check_range(const struct shunt_remote *remote, enum rma_kind kind, uint64_t offset,
		    uint64_t length)
{
	if (!range_within(offset, length, remote->key.length))
		return fail(-ERANGE, "%llu bytes at offset %llu lie beyond the window's %llu",
			    (unsigned long long)length, (unsigned long long)offset,
			    (unsigned long long)remote->key.length);
	if (kind != RMA_GET && remote->key.flags & KEY_READ_ONLY)
		return fail(-EACCES, "the window is read-only");
	return 0;
}

static bool is_aligned(const struct shunt_remote *remote, uint64_t offset)
{
	return (remote->key.address + offset) % sizeof(uint64_t) == 0;
}

static int check_word(const struct shunt_remote *remote, uint64_t offset)
{
	int error = rma_check_range(remote, RMA_ATOMIC, offset, sizeof(uint64_t));

	if (error || is_aligned(remote, offset))
		return error;
	return fail(-EINVAL,
		    "the word at offset %llu of the window at %#llx is not aligned to 8 bytes",
		    (unsigned long long)offset, (unsigned long long)remote->key.address);
}

int rma_check_signal(struct shunt_remote *remote, const struct shunt_signal *given,
		     struct rma_word *word)
{
	struct shunt_signal signal;
	int error = given ? sized_read(&signal, given, shunt_signal) :
			    fail(-EINVAL, "the signal is NULL");

	if (error)
		return error;
	if (signal.flags & ~SHUNT_SIGNAL_ADD)
		return fail(-EINVAL, "the signal's flags, %#x, include unknown ones", signal.flags);
	if (signal.remote && signal.remote->flow != remote->flow)
		return fail(-EINVAL, "the signal's window is not at the same peer as the data's");
	*word = (struct rma_word){
		.remote = signal.remote ?: remote,
		.offset = signal.offset,
		.operand = signal.value,
		.action = signal.flags & SHUNT_SIGNAL_ADD ? SHUNT_ATOMIC_ADD : WORD_STORE,
	};
	return word->remote->error ? remote_report(word->remote) :
				     check_word(word->remote, word->offset);
}

/* Whether the CPU may reach these bytes now, with no operation to wait behind. */
static __force_inline bool is_within_reach(const struct shunt_remote *remote, uint64_t offset,
					   uint64_t length)
{
	return likely(remote && worker_is_usable(remote->worker) && remote->mapped &&
		      length <= MAX_QUICK_BYTES &&
		      range_within(offset, length, remote->key.length) &&
		      list_empty(&remote->flow->queued));
}

static __force_inline bool is_writable(const struct shunt_remote *remote)
{
	return likely(!(remote->key.flags & KEY_READ_ONLY));
}

static __force_inline bool enter(struct shunt_remote *remote)
{
	return gate_enter(remote->gate, remote->key.token, remote->must_fence);
}

static __noinline int check_after(struct rma_flow *flow)
{
	flow_check_pulse(flow);
	/* A peer that has closed since the gate was open has had the access. */
	return flow->peer->ending && flow->peer->ending != -ENOTCONN ? peer_report(flow->peer) : 0;
}

/* The clock is read after the access, while that is already on its way to the target's core. */
static __force_inline int finish_quickly(struct shunt_remote *remote, enum op_kind kind,
					 uint64_t offset, uint64_t length,
					 struct shunt_request **handle)
{
	gate_leave(remote->gate);
	observe_done(remote->flow->peer, kind, SHUNT_PROTOCOL_MAPPED, length, offset);
	if (handle)
		*handle = NULL;
	return likely(remote->flow->alive_at == clock_coarse_ns()) ? 0 : check_after(remote->flow);
}

static __noinline int post_block(struct shunt_remote *remote, enum rma_kind kind,
				 struct rma_block block, const struct shunt_signal *const *signal,
				 const struct shunt_op_attr *attr, struct shunt_request **handle)
{
	guard_worker(remote ? remote->worker : NULL);
	struct operation operation;
	struct rma_word word = {};
	struct rma_op *op;
	int error = rma_check_remote(remote);

	error = error ?:
			operation_check(remote->worker, block.local, block.length, attr,
					&operation);
	error = error ?: rma_check_range(remote, kind, block.offset, block.length);
	if (!error && signal)
		error = rma_check_signal(remote, *signal, &word);
	if (error)
		return error;
	op = rma_op_new(remote->worker);
	if (!op)
		return -ENOMEM;
	op->remote = remote;
	op->kind = kind;
	op->block = block;
	op->length = block.length;
	op->span = block.local;
	op->span_length = block.length;
	op->word = word;
	return rma_post(op, &operation, handle);
}

int shunt_put(struct shunt_remote *remote, uint64_t offset, const void *buffer, size_t length,
	      const struct shunt_op_attr *attr, struct shunt_request **handle)
{
	if (!is_within_reach(remote, offset, length) || !is_writable(remote) ||
	    !operation_is_plain(buffer, attr) || !enter(remote))
		return post_block(remote, RMA_PUT,
				  (struct rma_block){ (char *)buffer, offset, length }, NULL, attr,
				  handle);
	window_copy(remote->mapped + offset, buffer, length);
	return finish_quickly(remote, OP_PUT, offset, length, handle);
}

int shunt_get(struct shunt_remote *remote, uint64_t offset, void *buffer, size_t length,
	      const struct shunt_op_attr *attr, struct shunt_request **handle)
{
	if (!is_within_reach(remote, offset, length) || !operation_is_plain(buffer, attr) ||
	    !enter(remote))
		return post_block(remote, RMA_GET, (struct rma_block){ buffer, offset, length },
				  NULL, attr, handle);
	window_copy(buffer, remote->mapped + offset, length);
	return finish_quickly(remote, OP_GET, offset, length, handle);
}

static __force_inline bool is_word_within_reach(const struct shunt_remote *remote, uint64_t offset)
{
	return is_within_reach(remote, offset, sizeof(uint64_t)) && is_writable(remote) &&
	       is_aligned(remote, offset);
}

static __force_inline bool put_and_signal_quickly(struct shunt_remote *remote, uint64_t offset,
						  const void *buffer, size_t length,
						  const struct shunt_signal *signal)
{
	struct shunt_remote *other = signal->remote ?: remote;

	if (signal->flags & ~SHUNT_SIGNAL_ADD || !is_word_within_reach(other, signal->offset) ||
	    other->flow != remote->flow || !enter(other))
		return false;
	if (!enter(remote)) {
		gate_leave(other->gate);
		return false;
	}
	window_copy(remote->mapped + offset, buffer, length);
	word_apply((uint64_t *)(other->mapped + signal->offset),
		   signal->flags ? SHUNT_ATOMIC_ADD : WORD_STORE, signal->value, 0);
	gate_leave(other->gate);
	return true;
}

int shunt_put_signal(struct shunt_remote *remote, uint64_t offset, const void *buffer,
		     size_t length, const struct shunt_signal *signal,
		     const struct shunt_op_attr *attr, struct shunt_request **handle)
{
	if (is_within_reach(remote, offset, length) && is_writable(remote) && signal &&
	    signal->size == sizeof(*signal) &&
	    (length ? operation_is_plain(buffer, attr) : !attr) &&
	    put_and_signal_quickly(remote, offset, buffer, length, signal))
		return finish_quickly(remote, OP_PUT_SIGNAL, offset, length, handle);
	return post_block(remote, RMA_PUT, (struct rma_block){ (char *)buffer, offset, length },
			  &signal, attr, handle);
}

static int check_host_word(struct shunt_worker *worker, const uint64_t *word, const char *what)
{
	struct memory_place place;
	int error;

	if ((uintptr_t)word % sizeof(*word))
		return fail(-EINVAL, "%s, at %p, is not aligned to 8 bytes", what, (void *)word);
	error = context_classify(worker->context, word, sizeof(*word), &place);
	if (!error && memory_on_gpu(&place))
		return fail(-EINVAL, "%s must be in host memory, not on a GPU", what);
	return error;
}

static __noinline int post_atomic(const struct rma_word *word, struct shunt_request **handle)
{
	struct shunt_remote *remote = word->remote;
	guard_worker(remote ? remote->worker : NULL);
	int error = rma_check_remote(remote) ?: check_word(remote, word->offset);
	struct rma_op *op;

	if (!error && word->action > SHUNT_ATOMIC_XOR)
		error = fail(-EINVAL, "%u is no value of enum shunt_atomic_op", word->action);
	if (!error && word->old)
		error = check_host_word(remote->worker, word->old, "the place for the old value");
	if (error)
		return error;
	op = rma_op_new(remote->worker);
	if (!op)
		return -ENOMEM;
	op->remote = remote;
	op->kind = RMA_ATOMIC;
	op->length = sizeof(uint64_t);
	op->word = *word;
	return rma_post(op, &(struct operation){}, handle);
}

int shunt_atomic(struct shunt_remote *remote, uint64_t offset, enum shunt_atomic_op action,
		 uint64_t operand, uint64_t compare, uint64_t *old, struct shunt_request **handle)
{
	uint64_t value;

	if (!is_word_within_reach(remote, offset) || (uint32_t)action > SHUNT_ATOMIC_XOR ||
	    (old && ((uintptr_t)old % sizeof(*old) || memory_may_be_gpu(old))) || !enter(remote))
		return post_atomic(
			&(struct rma_word){ remote, offset, operand, compare, old, action },
			handle);
	value = word_apply((uint64_t *)(remote->mapped + offset), action, operand, compare);
	if (old)
		*old = value;
	return finish_quickly(remote, OP_ATOMIC, offset, sizeof(value), handle);
}

struct awaited {
	const uint64_t *word;
	uint64_t value;
};

static bool has_come(void *arg)
{
	const struct awaited *awaited = arg;

	/* Pairs with the release in word_apply(). */
	return load_acquire(awaited->word) >= awaited->value;
}

static bool keep_watching(struct shunt_worker *worker, struct awaited *awaited, int timeout_ms)
{
	struct op_note *note =
		timeout_ms ? note_open(worker, NULL, OP_SIGNAL_WAIT, 0, awaited->value) : NULL;
	bool in_time;

	note_waits_for(note, WAITS_FOR_SIGNAL);
	in_time = worker_watch_until(worker, has_come, awaited, timeout_ms);
	note_close(note, SHUNT_PROTOCOL_EAGER, in_time ? 0 : -ETIMEDOUT, "it timed out");
	return in_time;
}

int shunt_signal_wait(struct shunt_worker *worker, const uint64_t *word, uint64_t value,
		      int timeout_ms)
{
	guard_worker(worker);
	struct awaited awaited = { word, value };
	int error = timeout_ms ? worker_check_may_wait(worker) : worker_check(worker);

	if (!error)
		error = word ? check_host_word(worker, word, "the signal's word") :
			       fail(-EINVAL, "the signal's word is NULL");
	if (error)
		return error;
	worker_tick(worker);
	for (int i = 0; i < SIGNAL_SPINS && timeout_ms; i++) {
		if (has_come(&awaited))
			return 0;
		worker_poll(worker);
	}
	if (keep_watching(worker, &awaited, timeout_ms))
		return 0;
	return fail(-ETIMEDOUT, "after %d ms, the signal at %p is %llu, not yet %llu", timeout_ms,
		    (void *)word, (unsigned long long)READ_ONCE(*word), (unsigned long long)value);
}
