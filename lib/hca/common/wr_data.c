// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Messages over work requests: sending, reading, and handling completions. */
#include "hca/common/wr.h"
#include "util/clock.h"

#define REAP_BATCH 32
/* A request holds its place in the send queue until it, or a later one, is seen to complete. */
#define SIGNAL_EVERY 16
/* A posted read cannot be called back, so this bounds what a cancellation waits for. */
#define READ_PART_BYTES (4 * MIB)

/* What a read keeps in `for_plugin`. */
struct read_state {
	struct shunt_read *next;
	uint64_t posted_bytes;
	/* The number of its last request. */
	uint64_t last_part;
	bool is_cancelled;
};

_Static_assert(sizeof(struct read_state) <= sizeof(((struct shunt_read *)0)->for_plugin), "fits");

/* A send's immediate data. */
struct envelope {
	uint8_t returned, surrendered, flags;
};

static struct read_state *state_of(struct shunt_read *read)
{
	return (struct read_state *)read->for_plugin;
}

static void mark_ready(struct wr_qp *qp)
{
	if (list_empty(&qp->in_ready))
		list_add_tail(&qp->in_ready, &qp->worker->ready);
}

void wr_tell_news(struct wr_qp *qp)
{
	qp->has_news = true;
	mark_ready(qp);
}

static bool may_post(const struct wr_qp *qp)
{
	const struct wr_pool *pool = &qp->worker->pool;

	return !qp->error && qp->posted - qp->completed < WR_SEND_DEPTH &&
	       pool->nr_signalled < pool->max_signalled;
}

static void post(struct wr_qp *qp, struct shunt_send_wr *wr)
{
	const struct shunt_send_wr *bad;

	wr->id = ++qp->posted << 1 | WR_ID_SENT;
	if (qp->posted - qp->last_signalled >= SIGNAL_EVERY)
		wr->flags |= SHUNT_SEND_SIGNALED;
	if (wr->flags & SHUNT_SEND_SIGNALED) {
		qp->last_signalled = qp->posted;
		qp->nr_signalled++;
		qp->worker->pool.nr_signalled++;
	}
	if (unlikely(wr_work(qp->worker)->post_send(qp->qp, wr, &bad)))
		wr_qp_break(qp, -EIO, shunt_last_error());
}

/* Spends a credit, and takes along all that there is to tell. `sge` is NULL for a note. */
static void post_send(struct wr_qp *qp, const struct shunt_sge *sge, uint32_t send_flags)
{
	struct shunt_send_wr wr = {
		.sges = sge,
		.nr_sges = sge && sge->length,
		.opcode = SHUNT_WR_SEND_IMM,
		.flags = send_flags,
	};
	uint32_t flags = qp->must_recall ? WR_RECALL : 0;

	qp->credits--;
	if (!sge)
		flags |= WR_NOTE;
	else if (qp->credits <= 1)
		flags |= WR_STARVED;
	wr.imm = qp->owed | qp->surrendered << 8 | flags << 16;
	qp->granted += qp->owed;
	qp->owed = 0;
	qp->surrendered = 0;
	qp->must_recall = false;
	post(qp, &wr);
}

void wr_greet(struct wr_qp *qp)
{
	qp->has_greeted = true;
	post_send(qp, NULL, SHUNT_SEND_SIGNALED);
}

static bool note_is_due(const struct wr_qp *qp)
{
	if (qp->base.status)
		return false;
	if (qp->owed >= qp->window / 2)
		return qp->credits;
	return (qp->must_recall || qp->surrendered) && qp->credits > 1;
}

static bool read_is_posted(struct shunt_read *read)
{
	return state_of(read)->is_cancelled || state_of(read)->posted_bytes == read->length;
}

static bool read_is_due(struct wr_qp *qp)
{
	while (qp->unposted && read_is_posted(qp->unposted))
		qp->unposted = state_of(qp->unposted)->next;
	return qp->unposted && qp->nr_parts < ARRAY_SIZE(qp->parts);
}

static void post_read_part(struct wr_qp *qp, struct shunt_read *read)
{
	uint64_t most = min_u64(READ_PART_BYTES, qp->worker->device->info->max_message);
	struct read_state *state = state_of(read);
	struct shunt_sge sge = { (char *)read->local + state->posted_bytes,
				 min_u64(read->length - state->posted_bytes, most), read->lkey };
	struct shunt_send_wr wr = {
		.sges = &sge,
		.nr_sges = 1,
		.opcode = read->opcode == SHUNT_COPY_WRITE ? SHUNT_WR_WRITE : SHUNT_WR_READ,
		.flags = SHUNT_SEND_SIGNALED,
		.remote = read->remote + state->posted_bytes,
		.rkey = read->rkey,
	};

	state->posted_bytes += sge.length;
	state->last_part = qp->posted + 1;
	qp->parts[(qp->first_part + qp->nr_parts++) % ARRAY_SIZE(qp->parts)] = state->last_part;
	post(qp, &wr);
}

void wr_catch_up(struct wr_qp *qp)
{
	while (!qp->error && (note_is_due(qp) || read_is_due(qp))) {
		if (!may_post(qp)) {
			list_move_tail(&qp->in_held_up, &qp->worker->held_up);
			return;
		}
		if (note_is_due(qp))
			post_send(qp, NULL, 0);
		else
			post_read_part(qp, qp->unposted);
	}
}

void wr_end_reads(struct wr_qp *qp)
{
	while (qp->reads) {
		struct shunt_read *read = qp->reads;
		struct read_state *state = state_of(read);
		bool has_landed = state->last_part <= qp->completed;

		if (has_landed && state->posted_bytes == read->length)
			read->status = 0;
		else if (qp->error)
			read->status = qp->error;
		else if (has_landed && state->is_cancelled)
			read->status = -ECANCELED;
		else
			return;
		qp->reads = state->next;
		if (qp->unposted == read)
			qp->unposted = state->next;
		wr_tell_news(qp);
	}
}

int wr_read_start(struct shunt_hca_qp *base, struct shunt_read *read)
{
	struct wr_qp *qp = wr_qp_of(base);

	/* Its status may have yet to show that it is broken. */
	if (qp->error)
		return -EAGAIN;
	*state_of(read) = (struct read_state){};
	read->status = -EINPROGRESS;
	if (qp->reads)
		state_of(qp->last_read)->next = read;
	else
		qp->reads = read;
	qp->last_read = read;
	qp->unposted = qp->unposted ?: read;
	wr_catch_up(qp);
	wr_end_reads(qp);
	return 0;
}

void wr_read_cancel(struct shunt_hca_qp *base, struct shunt_read *read)
{
	state_of(read)->is_cancelled = true;
	wr_end_reads(wr_qp_of(base));
}

static void on_sent(struct wr_qp *qp, uint64_t number)
{
	struct wr_pool *pool = &qp->worker->pool;
	struct wr_buffer *buffer, *next;

	qp->completed = number;
	qp->nr_signalled--;
	pool->nr_signalled--;
	list_for_each_entry_safe(buffer, next, &qp->sending, link) {
		if (buffer->value > number)
			break;
		list_move_tail(&buffer->link, &pool->free_sends);
		qp->nr_sending--;
	}
	while (qp->nr_parts && qp->parts[qp->first_part % ARRAY_SIZE(qp->parts)] <= number) {
		qp->first_part++;
		qp->nr_parts--;
	}
	wr_greeting_done(qp);
	wr_end_reads(qp);
}

static bool keeps_the_rules(const struct wr_qp *qp, const struct shunt_wc *wc,
			    const struct envelope *envelope)
{
	return wc->opcode == SHUNT_WR_RECV && wc->flags & SHUNT_WC_IMM &&
	       wc->length <= WR_BUFFER_BYTES && qp->granted > envelope->surrendered &&
	       qp->window - envelope->surrendered >= WR_MIN_WINDOW &&
	       qp->credits + qp->surrendered + envelope->returned <= WR_MAX_WINDOW;
}

static void settle_credits(struct wr_qp *qp, const struct envelope *envelope)
{
	qp->granted -= 1 + envelope->surrendered;
	qp->credits += envelope->returned;
	/* A fixed window's buffers are posted already, and simply go back. */
	if (qp->own_chunk)
		qp->owed += envelope->surrendered;
	else if (unlikely(envelope->surrendered))
		wr_window_shrink(qp, envelope->surrendered);
	if (!list_empty(&qp->in_borrowers))
		list_move_tail(&qp->in_borrowers, &qp->worker->pool.borrowers);
	if (unlikely(envelope->flags & WR_RECALL) && qp->credits > WR_MIN_WINDOW) {
		qp->surrendered += qp->credits - WR_MIN_WINDOW;
		qp->credits = WR_MIN_WINDOW;
	}
	if (envelope->flags & WR_STARVED)
		wr_window_grow(qp);
}

static void on_received(struct wr_qp *qp, const struct shunt_wc *wc, struct wr_buffer *buffer)
{
	struct envelope envelope = { wc->imm, wc->imm >> 8, wc->imm >> 16 };

	if (unlikely(!qp->error && !keeps_the_rules(qp, wc, &envelope)))
		wr_qp_break(qp, -EPROTO, "the peer sent what it had no credit for");
	if (unlikely(qp->error)) {
		wr_repost(qp, buffer);
		return;
	}
	settle_credits(qp, &envelope);
	if (envelope.flags & WR_NOTE) {
		wr_repost(qp, buffer);
		qp->owed++;
	} else {
		buffer->value = wc->length;
		list_add_tail(&buffer->link, &qp->arrivals);
		mark_ready(qp);
	}
	if (unlikely(qp->base.status == -EINPROGRESS)) {
		qp->base.status = 0;
		wr_tell_news(qp);
		if (!qp->has_greeted)
			wr_greet(qp);
	}
}

static void on_completion(const struct shunt_wc *wc)
{
	struct wr_buffer *buffer = wc->id & WR_ID_SENT ? NULL : (void *)(uintptr_t)wc->id;
	struct wr_qp *qp = wc->qp_user;

	if (unlikely(wc->status))
		wr_qp_fail_by(qp, wc);
	if (buffer)
		on_received(qp, wc, buffer);
	else if (!qp->error)
		on_sent(qp, wc->id >> 1);
	wr_catch_up(qp);
}

static __cold void retry_held_up(struct wr_worker *worker)
{
	struct list_head waiting;

	list_init(&waiting);
	list_splice_tail_init(&worker->held_up, &waiting);
	while (!list_empty(&waiting)) {
		struct wr_qp *qp = list_first_entry(&waiting, struct wr_qp, in_held_up);

		list_del_init(&qp->in_held_up);
		wr_catch_up(qp);
	}
}

static __cold void break_all(struct wr_worker *worker, int error)
{
	struct wr_qp *qp;

	list_for_each_entry(qp, &worker->qps, in_worker)
		if (qp->qp)
			wr_qp_break(qp, error, "its CQ has failed");
}

/* It ends, as peers run out of credit while nothing is released. */
bool wr_reap(struct wr_worker *worker)
{
	struct shunt_wc wc[REAP_BATCH];
	bool found = false;
	int count;

	do {
		count = wr_work(worker)->cq_poll(worker->pool.cq, wc, REAP_BATCH);
		if (!count)
			break;
		found |= count > 0;
		if (unlikely(count < 0))
			break_all(worker, count);
		for (int i = 0; i < count; i++)
			on_completion(&wc[i]);
		worker->has_room |= worker->is_blocked;
		if (unlikely(!list_empty(&worker->held_up)))
			retry_held_up(worker);
	} while (count == REAP_BATCH);
	return found;
}

static void *find_room(struct wr_qp *qp, uint32_t length)
{
	struct wr_worker *worker = qp->worker;

	if (qp->credits <= 1 || !may_post(qp))
		return NULL;
	if (length <= worker->max_inline)
		return worker->inline_bytes;
	/* A peer whose host has died would otherwise hold them all until its QP times out. */
	if (qp->nr_sending >= worker->pool.max_sends / 2 || !wr_has_send_buffer(worker))
		return NULL;
	return list_first_entry(&worker->pool.free_sends, struct wr_buffer, link)->bytes;
}

void *wr_reserve(struct shunt_hca_qp *base, uint32_t length)
{
	struct wr_qp *qp = wr_qp_of(base);
	void *room = find_room(qp, length);

	if (likely(room))
		return room;
	wr_reap(qp->worker);
	room = find_room(qp, length);
	qp->worker->is_blocked |= !room;
	return room;
}

void wr_commit(struct shunt_hca_qp *base, uint32_t length)
{
	struct wr_qp *qp = wr_qp_of(base);
	struct wr_worker *worker = qp->worker;
	struct wr_buffer *buffer;

	qp->last_message = qp->posted + 1;
	if (length <= worker->max_inline) {
		post_send(qp, &(struct shunt_sge){ worker->inline_bytes, length, 0 },
			  SHUNT_SEND_INLINE);
		return;
	}
	buffer = list_first_entry(&worker->pool.free_sends, struct wr_buffer, link);
	buffer->value = qp->last_message;
	list_move_tail(&buffer->link, &qp->sending);
	qp->nr_sending++;
	post_send(qp, &(struct shunt_sge){ buffer->bytes, length, buffer->lkey },
		  SHUNT_SEND_SIGNALED);
}

const void *wr_peek(struct shunt_hca_qp *base, uint32_t *length)
{
	struct wr_qp *qp = wr_qp_of(base);
	struct wr_buffer *buffer;

	/* Straight after `poll`, another look at the CQ would only delay the caller. */
	while (list_empty(&qp->arrivals) && !qp->was_polled && wr_reap(qp->worker))
		;
	if (list_empty(&qp->arrivals)) {
		qp->was_polled = false;
		return NULL;
	}
	buffer = list_first_entry(&qp->arrivals, struct wr_buffer, link);
	*length = buffer->value;
	return buffer->bytes;
}

void wr_release(struct shunt_hca_qp *base)
{
	struct wr_qp *qp = wr_qp_of(base);
	struct wr_buffer *buffer = list_first_entry(&qp->arrivals, struct wr_buffer, link);

	list_del(&buffer->link);
	wr_repost(qp, buffer);
	qp->owed++;
	wr_catch_up(qp);
	if (unlikely(qp->error) && list_empty(&qp->arrivals)) {
		base->status = qp->error;
		wr_tell_news(qp);
	}
}

/* Sees to it that a completion tells when request `number` has been acknowledged. */
static void ask_about(struct wr_qp *qp, uint64_t number)
{
	/* It needs no key and no credit, and completes after all that is before it. */
	struct shunt_send_wr empty = { .opcode = SHUNT_WR_WRITE, .flags = SHUNT_SEND_SIGNALED };

	/* Soft-RoCE warns, and fails, if it must repeat a read that such a write has followed. */
	if (qp->last_signalled < number && !qp->nr_parts && may_post(qp))
		post(qp, &empty);
}

int wr_has_unsent(struct shunt_hca_qp *base)
{
	struct wr_qp *qp = wr_qp_of(base);

	ask_about(qp, qp->last_message);
	return !qp->error && qp->completed < qp->last_message;
}

int64_t wr_silence(struct shunt_hca_qp *base)
{
	struct wr_qp *qp = wr_qp_of(base);
	uint64_t now = clock_ns();

	ask_about(qp, qp->posted);
	wr_reap(qp->worker);
	if (qp->error || qp->completed == qp->posted) {
		qp->questioned_at = 0;
		return -1;
	}
	if (!qp->questioned_at || qp->completed != qp->completed_then || !qp->nr_signalled) {
		qp->questioned_at = now;
		qp->completed_then = qp->completed;
	}
	return (int64_t)(now - qp->questioned_at);
}
