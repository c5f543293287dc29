// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the fuzzer knows of the kverbs driver. */
#include <shunt/abi/kverbs.h>

#include "kfuzz/fuzz.h"

#define ALL_RIGHTS                                                                         \
	(SHUNT_KVERBS_LOCAL_WRITE | SHUNT_KVERBS_REMOTE_WRITE | SHUNT_KVERBS_REMOTE_READ | \
	 SHUNT_KVERBS_REMOTE_ATOMIC)
/* Tells the kernel's completions from scribbles. */
#define COOKIE 0x5ca1ab1ec0ffee11ull
#define WIDTH 3
#define INLINE_BYTES 64
#define MAX_QPN 0xffffff
#define OPCODES (SHUNT_KVERBS_COMPARE_SWAP + 1)

static struct record *context_of(const struct record *record)
{
	return record_at(record->file, SHUNT_OBJECT_CONTEXT, 0);
}

static const struct shunt_kverbs_queue_out *layout_of(const struct record *queue)
{
	return (const void *)queue->out;
}

static size_t creation(const struct record *record, void *blob)
{
	struct shunt_kverbs_queue_in *queue = blob;
	struct shunt_kverbs_mr_in *mr = blob;
	struct shunt_kverbs_cq_in *cq = blob;

	switch (record->kind) {
	case SHUNT_OBJECT_CQ:
		cq->depth = 1 + below(one_in(16) ? 4 : 512);
		return sizeof(*cq);
	case SHUNT_OBJECT_MR:
		mr->address = record->address;
		mr->length = record->length;
		mr->rights = one_in(20) ? below(ALL_RIGHTS) : ALL_RIGHTS;
		return sizeof(*mr);
	case SHUNT_OBJECT_QP:
		queue->cookie = COOKIE;
		queue->send_depth = 1 + below(one_in(8) ? 4 : 100);
		queue->send_sge = WIDTH;
		queue->inline_bytes = INLINE_BYTES;
		if (record->srq)
			return sizeof(*queue);
		/* fall through */
	case SHUNT_OBJECT_SRQ:
		queue->recv_depth = 1 + below(one_in(8) ? 4 : 100);
		queue->recv_sge = WIDTH;
		return sizeof(*queue);
	default:
		return 0;
	}
}

static size_t command(const struct record *record, void *blob)
{
	struct shunt_kverbs_qp_command *to = blob;

	*to = (struct shunt_kverbs_qp_command){
		.command = one_in(20) ? SHUNT_KVERBS_STOP : SHUNT_KVERBS_CONNECT,
		.peer_qpn = layout_of(record->peer)->qpn,
		.is_global = 1,
		.hop_limit = 1,
		.mtu = 3,
		.timeout = one_in(4) ? 12 : 18,
		.retries = 2,
		.rnr_timer = 20,
		.rnr_retries = one_in(4) ? 1 : 7,
		.reads_issued = 1 + below(4),
	};
	return sizeof(*to);
}

static bool is_ours(uint32_t qpn)
{
	for (unsigned int i = 0; i < FILES * SLOTS; i++)
		if (layout_of(record_at(i / SLOTS, SHUNT_OBJECT_QP, i % SLOTS))->qpn == qpn)
			return true;
	return false;
}

/* The peer is at the port's own IPv4 address, and is one of our QPs or none. */
static void confine(const struct record *record, void *blob)
{
	const struct shunt_kverbs_context_out *context = (const void *)context_of(record)->out;
	const struct shunt_kverbs_gid *gid = context->port.gids;
	struct shunt_kverbs_qp_command *to = blob;

	while (gid->raw[0] && gid < context->port.gids + SHUNT_KVERBS_MAX_GIDS - 1)
		gid++;
	memcpy(to->peer_gid, gid->raw, sizeof(gid->raw));
	to->gid_index += gid->index;
	if (to->peer_qpn <= MAX_QPN && !is_ours(to->peer_qpn))
		to->peer_qpn = MAX_QPN;
}

static void areas(const struct record *record, struct area found[AREAS])
{
	/* Every output that has one starts with it. */
	const struct shunt_kverbs_area *area = (const void *)record->out;

	if (record->kind != SHUNT_OBJECT_MR)
		found[0] = (struct area){ .offset = area->offset, .length = area->length };
}

static void *entry_at(const struct record *record, struct shunt_kverbs_ring ring, uint32_t number)
{
	return window_at(record, 0, ring.start + (uint64_t)(number & ring.mask) * ring.stride);
}

static void ring_bell(const struct record *queue)
{
	struct shunt_kverbs_bells *bells = window_at(context_of(queue), 0, 0);
	uint32_t mark = layout_of(queue)->mark % SHUNT_KVERBS_MARKS;

	__atomic_fetch_or(&bells->marks[mark / 64], 1ull << mark % 64, __ATOMIC_SEQ_CST);
	__atomic_fetch_or(&bells->summary, 1ull << mark / 64, __ATOMIC_SEQ_CST);
	call_doorbell(context_of(queue), 0, false);
}

static uint32_t lkey_of(const struct record *region)
{
	return ((const struct shunt_kverbs_mr_out *)region->out)->lkey;
}

static void post_receive(const struct record *qp)
{
	const struct record *queue = READ_ONCE(qp->srq) ?: qp, *region = qp->region;
	struct shunt_kverbs_queue *shared = window_at(queue, 0, 0);
	struct shunt_kverbs_recv *entry =
		entry_at(queue, layout_of(queue)->recvs, shared->recv_head);
	struct shunt_kverbs_sge *sge = (void *)(entry + 1);

	*entry = (struct shunt_kverbs_recv){ .count = 1 };
	*sge = (struct shunt_kverbs_sge){ region->address, region->length, lkey_of(region) };
	if (one_in(24))
		damage(entry, sizeof(*entry) + sizeof(*sge));
	store_release(&shared->recv_head, shared->recv_head + 1);
	ring_bell(queue);
}

/* Returns how many entries it wrote. */
static uint32_t scatter(const struct record *region, uint64_t left, struct shunt_kverbs_sge *sges)
{
	uint32_t count = 1 + below(WIDTH);
	uint64_t length;

	for (uint32_t i = 0; i < count; i++) {
		sges[i].address = some_part(region, left, &length);
		sges[i].length = length;
		sges[i].lkey = lkey_of(region);
		left -= length;
	}
	return count;
}

static void post_send(const struct record *qp, uint16_t opcode)
{
	const struct record *local = qp->region, *remote = qp->peer->region;
	struct shunt_kverbs_queue *shared = window_at(qp, 0, 0);
	struct shunt_kverbs_send *entry = entry_at(qp, layout_of(qp)->sends, shared->send_head);
	struct shunt_kverbs_sge *sges = (void *)(entry + 1);
	uint64_t length;

	*entry = (struct shunt_kverbs_send){
		.opcode = opcode,
		.flags = (one_in(8) ? 0 : SHUNT_KVERBS_SIGNALED) |
			 (one_in(8) ? SHUNT_KVERBS_FENCE : 0),
		.rkey = ((const struct shunt_kverbs_mr_out *)remote->out)->rkey,
		.remote = some_part(remote, one_in(8) ? 3 * PAGE : 200, &length),
	};
	if (opcode > SHUNT_KVERBS_READ) {
		entry->remote &= ~7ull;
		entry->count = 1;
		sges[0] = (struct shunt_kverbs_sge){ local->address, 8, lkey_of(local) };
	} else if (opcode < SHUNT_KVERBS_READ && one_in(3)) {
		entry->flags |= SHUNT_KVERBS_INLINE;
		entry->count = length % (INLINE_BYTES + 1);
	} else {
		entry->count = scatter(local, length, sges);
	}
	if (one_in(16))
		damage(entry, sizeof(*entry) + sizeof(*sges));
	store_release(&shared->send_head, shared->send_head + 1);
	ring_bell(qp);
	/* While the kernel's thread may be reading it. */
	if (one_in(32))
		damage(entry, sizeof(*entry) + sizeof(*sges));
}

static enum tally kind_of(const struct record *qp, const struct shunt_kverbs_wc *wc)
{
	static const enum tally kinds[OPCODES] = { TALLY_SEND,	TALLY_SEND, TALLY_WRITE,
						   TALLY_WRITE, TALLY_READ, TALLY_ATOMIC,
						   TALLY_ATOMIC };
	const struct shunt_kverbs_send *entry = entry_at(qp, layout_of(qp)->sends, wc->number);

	return wc->flags & SHUNT_KVERBS_WC_RECV ? TALLY_RECEIVE : kinds[entry->opcode % OPCODES];
}

static void reap(const struct record *qp)
{
	const struct record *cq = qp->cq;
	const struct shunt_kverbs_cq_out *layout = (const void *)cq->out;
	struct shunt_kverbs_cq *shared = window_at(cq, 0, 0);
	uint32_t head = load_acquire(&shared->head), tail = READ_ONCE(shared->tail);

	for (int taken = 0; tail != head && taken < 64; taken++, tail++) {
		struct shunt_kverbs_wc *wc = entry_at(cq, layout->ring, tail);

		if (__atomic_exchange_n(&wc->cookie, 0, __ATOMIC_RELAXED) == COOKIE)
			tally(kind_of(qp, wc), !wc->status);
	}
	store_release(&shared->tail, head);
	WRITE_ONCE(shared->armed, one_in(2));
}

static bool traffic(struct record *qp)
{
	const struct shunt_kverbs_queue *shared = window_at(qp, 0, 0);
	const struct shunt_kverbs_cq *cq = window_at(qp->cq, 0, 0);

	do {
		uint16_t opcode = below(OPCODES);

		if (opcode <= SHUNT_KVERBS_SEND_IMM || opcode == SHUNT_KVERBS_WRITE_IMM)
			post_receive(qp->peer);
		post_send(qp, opcode);
	} while (one_in(2));
	test_sleep_us(below(500));
	reap(qp);
	reap(qp->peer);
	if (READ_ONCE(cq->overrun))
		qp->cq->alive = false;
	return !READ_ONCE(shared->fault) && !READ_ONCE(cq->overrun) && !one_in(24);
}

const struct target kverbs_target = {
	.driver = SHUNT_KVERBS_DRIVER,
	.lacks = ONE(TALLY_NEXT_EVENT),
	.silent = ONE(SHUNT_OBJECT_PD),
	.creation = creation,
	.command = command,
	.confine = confine,
	.areas = areas,
	.traffic = traffic,
};
