// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The path through a device's RDMA. Local blocks that are not registered pass through bounce
 * buffers that are. expose.c has how a window's key is proved first, and how it is recalled.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "transport/observe.h"
#include "transport/bond/bond.h"
#include "transport/rendezvous.h"
#include "transport/rma/flow.h"

#define MAX_PARTS 32
#define PART_BYTES MIB
/* Posted RDMA cannot be called back, so this bounds what a cancel or a recall waits for. */
#define MAX_POSTED_BYTES (8 * MIB)
/* Twice what one peer takes, so that one whose host has died does not hold up the rest. */
#define BOUNCE_BUFFERS 64
#define BOUNCE_BYTES (8 * KIB)

struct bounce_pool {
	char *buffers;
	/* NULL if they could not be registered, for this reason. */
	struct shunt_hca_mr *mr;
	char why[ERROR_TEXT_BYTES];
	const struct shunt_plugin *plugin;
	/* A bit for each. */
	uint64_t in_use;
};

struct part {
	struct shunt_read access;
	/* One of these is set: the second if it reads the token. */
	struct rma_op *op;
	struct shunt_remote *proved;
	/* Its bounce buffer or NULL, and where a get takes that. */
	char *bounce, *destination;
};

struct rma_direct {
	struct bounce_pool *pool;
	uint32_t posted, ended;
	uint64_t posted_bytes;
	/* Recalls are answered once this many parts have ended. */
	uint32_t answer_at;
	uint64_t nr_recalls;
	struct part parts[MAX_PARTS];
};

static struct bounce_pool *create_pool(struct shunt_peer *peer)
{
	struct buffer buffer = { NULL, BOUNCE_BUFFERS * BOUNCE_BYTES, SHUNT_MEMORY_HOST,
				 SHUNT_ACCESS_LOCAL_WRITE };
	struct bounce_pool *pool = calloc(1, sizeof(*pool));

	if (!pool)
		return NULL;
	pool->buffers = buffer.address = aligned_alloc(sysconf(_SC_PAGESIZE), buffer.length);
	if (!pool->buffers) {
		free(pool);
		return NULL;
	}
	pool->plugin = peer_device(peer)->plugin;
	if (registry_pin_apart(peer->worker->context, peer_device(peer), &buffer, &pool->mr)) {
		snprintf(pool->why, sizeof(pool->why), "%s", shunt_last_error());
		observe_fallback(peer, FALLBACK_UNREGISTERED, pool->why);
		log_warn("puts and gets over %s will need their target's progress: %s",
			 peer_device(peer)->info->name, pool->why);
	}
	return pool;
}

void bounce_pools_destroy(struct shunt_worker *worker)
{
	for (int i = 0; i <= MAX_PORTS; i++) {
		struct bounce_pool *pool = worker->rma->bounce_pools[i];

		if (!pool)
			continue;
		if (pool->mr)
			pool->plugin->mr_deregister(pool->mr);
		free(pool->buffers);
		free(pool);
	}
}

bool direct_is_ready(struct rma_flow *flow)
{
	struct shunt_peer *peer = flow->peer;
	struct bounce_pool **pool =
		&peer->worker->rma
			 ->bounce_pools[peer->bond ? MAX_PORTS :
						     peer->rail.port - peer->worker->ports];

	if (flow->direct)
		return true;
	*pool = *pool ?: create_pool(peer);
	if (*pool && !(*pool)->mr) {
		error_set(0, "%s", (*pool)->why);
		return false;
	}
	flow->direct = *pool ? calloc(1, sizeof(*flow->direct)) : NULL;
	if (flow->direct)
		flow->direct->pool = *pool;
	else
		error_set(-ENOMEM, "there is no memory for RDMA's buffers");
	return flow->direct;
}

void direct_lease(struct rma_op *op)
{
	struct shunt_peer *peer = op->flow->peer;
	struct buffer buffer = { op->span, op->span_length,
				 op->queue ? op->place.kind : SHUNT_MEMORY_HOST,
				 op->kind == RMA_GET ? SHUNT_ACCESS_LOCAL_WRITE : 0 };
	int error = 0;

	if (!op->queue && op->length <= BOUNCE_BYTES)
		return;
	/* Pinning a span for one operation pays only if its blocks fill much of it. */
	if (op->span_length / 4 > op->length && !op->queue)
		lease_get_kept(peer->worker->context, peer_device(peer), &buffer, &op->lease);
	else
		error = lease_get(peer->worker->context, peer_device(peer), &buffer, &op->lease);
	if (error && error != -ENOTSUP)
		peer_note_unregistered(peer, buffer.length);
}

/* The next part, aimed at `offset` in the window; NULL if there is no room for one yet. */
static struct part *next_part(struct shunt_remote *remote, uint32_t opcode, uint64_t offset,
			      bool bounces)
{
	struct rma_direct *direct = remote->flow->direct;
	struct part *part = &direct->parts[direct->posted % MAX_PARTS];
	struct bounce_pool *pool = direct->pool;

	if (direct->posted - direct->ended == MAX_PARTS ||
	    direct->posted_bytes >= MAX_POSTED_BYTES || (bounces && !~pool->in_use) ||
	    remote->flow->peer->rail.qp->status)
		return NULL;
	*part = (struct part){ .access = { .opcode = opcode,
					   .remote = remote->key.address + offset,
					   .rkey = remote_device_keys(remote)->rkey } };
	if (bounces) {
		part->bounce = pool->buffers + __builtin_ctzll(~pool->in_use) * BOUNCE_BYTES;
		part->access.local = part->bounce;
		part->access.lkey = pool->mr->lkey;
	}
	return part;
}

static uint64_t bounce_bit(const struct rma_direct *direct, const struct part *part)
{
	return part->bounce ? 1ull << (part->bounce - direct->pool->buffers) / BOUNCE_BYTES : 0;
}

static int post(struct rma_flow *flow, struct part *part, struct rma_op *op, uint64_t length)
{
	struct rail *rail = &flow->peer->rail;
	struct rma_direct *direct = flow->direct;
	int error;

	part->op = op;
	part->access.length = length;
	error = rail->ops->read_start(rail->qp, &part->access);
	if (error)
		return error;
	direct->pool->in_use |= bounce_bit(direct, part);
	direct->posted++;
	direct->posted_bytes += length;
	if (op)
		op->nr_parts++;
	flow->has_moved = true;
	peer_schedule(flow->peer);
	return 0;
}

static int fail_as_device(const struct rma_flow *flow, int status)
{
	if (status == -EXDEV)
		return fail(-EHOSTUNREACH,
			    "the rails of all the devices that the window's key names have failed");
	return fail(status, "RDMA over %s has failed: %s", peer_device(flow->peer)->info->name,
		    error_describe(status));
}

/* 0 if the window's key may be used now. */
static int prove(struct shunt_remote *remote)
{
	struct part *part;
	int error;

	if (remote->proved_at && clock_coarse_ns() - remote->proved_at < PROOF_LIFE_NS)
		return 0;
	error = remote->proof_error;
	remote->proof_error = 0;
	if (error)
		return fail_as_device(remote->flow, error);
	part = remote->is_proving ? NULL : next_part(remote, SHUNT_COPY_READ, 0, true);
	if (!part)
		return -EAGAIN;
	part->proved = remote;
	part->access.remote = remote->key.token_address;
	part->access.rkey = remote_device_keys(remote)->token_rkey;
	error = post(remote->flow, part, NULL, sizeof(uint64_t));
	if (error)
		return error;
	remote->is_proving = true;
	remote_get(remote);
	return -EAGAIN;
}

static int post_registered(struct rma_op *op)
{
	struct rma_block *block = &op->block;
	uint64_t length = min_u64(block->length, PART_BYTES);
	struct part *part =
		next_part(op->remote, op->kind == RMA_PUT ? SHUNT_COPY_WRITE : SHUNT_COPY_READ,
			  block->offset, false);
	int error;

	if (!part)
		return -EAGAIN;
	part->access.local = block->local;
	part->access.lkey = op->lease.mr->lkey;
	error = post(op->flow, part, op, length);
	if (!error)
		block_advance(block, length);
	return error;
}

static int post_bounced(struct rma_op *op, const struct rma_block *block)
{
	uint64_t length = min_u64(block->length, BOUNCE_BYTES);
	bool is_put = op->kind == RMA_PUT;
	struct part *part = next_part(op->remote, is_put ? SHUNT_COPY_WRITE : SHUNT_COPY_READ,
				      block->offset, true);
	int error;

	if (!part)
		return -EAGAIN;
	if (is_put)
		copy_bytes(part->bounce, block->local, length);
	else
		part->destination = block->local;
	error = post(op->flow, part, op, length);
	if (!error && is_put)
		source_consume(op, length);
	else if (!error)
		block_advance(&op->block, length);
	return error;
}

/* A write is acknowledged before it has crossed to the GPU. A read of the window pushes it. */
static int flush_to_gpu(struct rma_op *op)
{
	uint32_t opcode = op->flow->peer->bond ? BOND_FLUSH : SHUNT_COPY_READ;
	int error = prove(op->remote);
	struct part *part = error ? NULL : next_part(op->remote, opcode, 0, true);

	return part ? post(op->flow, part, op, 1) : error ?: -EAGAIN;
}

int direct_start(struct rma_op *op)
{
	bool is_staged = op->kind == RMA_PUT && !op->lease.mr;
	struct rma_block block;
	int result;

	while ((result = is_staged ? source_peek(op, &block) : rma_has_block(op)) > 0) {
		result = prove(op->remote);
		if (!result)
			result = op->lease.mr ? post_registered(op) :
						post_bounced(op, is_staged ? &block : &op->block);
		if (result)
			break;
	}
	return !result && op->kind == RMA_PUT && key_is_on_gpu(&op->remote->key) ?
		       flush_to_gpu(op) :
		       result;
}

int direct_start_word(struct rma_op *op)
{
	const struct rma_word *word = &op->word;
	int error = prove(word->remote);
	struct part *part =
		error ? NULL : next_part(word->remote, SHUNT_COPY_WRITE, word->offset, true);

	if (!part)
		return error ?: -EAGAIN;
	*(uint64_t *)part->bounce = word->operand;
	return post(op->flow, part, op, sizeof(uint64_t));
}

static void end_proof(const struct part *part)
{
	struct shunt_remote *remote = part->proved;

	if (!part->access.status && *(uint64_t *)part->bounce == remote->key.token)
		remote->proved_at = clock_coarse_ns();
	else if (part->access.status == -EXDEV || part->access.status == -EIO ||
		 error_is_shortage(part->access.status))
		remote->proof_error = part->access.status;
	else
		remote->error = -ESTALE;
	remote->is_proving = false;
	remote_put(remote);
}

/* Returns false if it must be tried again. */
static bool end_part(const struct part *part)
{
	struct rma_op *op = part->op;
	int error = part->access.status;

	if (error)
		error = fail_as_device(op->flow, error);
	else if (part->destination && !op->result)
		error = sink_write(op, part->destination, part->bounce, part->access.length);
	else if (op->kind == RMA_GET && op->queue && op->nr_parts == 1 &&
		 peer_has_cap(op->flow->peer, SHUNT_CAP_GPU_FLUSH))
		error = memory_flush_writes(&op->place);
	if (error == -EAGAIN)
		return false;
	if (error)
		rma_set_error(op, error);
	rma_part_done(op);
	return true;
}

static void answer_recalls(struct shunt_peer *peer, uint64_t count)
{
	message_send(peer, &(union wire_message){ .count = { { .type = WIRE_RECALLED }, count } });
}

bool direct_work(struct rma_flow *flow)
{
	struct rma_direct *direct = flow->direct;
	bool worked = false;

	while (direct_is_busy(flow)) {
		const struct part *part = &direct->parts[direct->ended % MAX_PARTS];
		int status = part->access.status;

		/* A QP that has failed is about to end the peer, and that tells why. */
		if (status == -EINPROGRESS || (status && flow->peer->rail.qp->status))
			break;
		if (part->proved)
			end_proof(part);
		else if (!end_part(part))
			break;
		direct->pool->in_use &= ~bounce_bit(direct, part);
		direct->posted_bytes -= part->access.length;
		if (++direct->ended == direct->answer_at && direct->nr_recalls) {
			answer_recalls(flow->peer, direct->nr_recalls);
			direct->nr_recalls = 0;
		}
		worked = true;
	}
	return worked;
}

bool direct_is_busy(const struct rma_flow *flow)
{
	return flow->direct && flow->direct->ended != flow->direct->posted;
}

static void mark_recalled(struct rma_flow *flow, uint64_t token)
{
	struct list_head *bucket = hash_bucket(&flow->peer->worker->rma->remotes_by_token, token);
	struct shunt_remote *remote;

	list_for_each_entry(remote, bucket, by_token.list)
		if (remote->flow == flow && remote->key.token == token)
			remote->error = -ESTALE;
}

int rma_on_recall(struct shunt_peer *peer, const struct arrival *arrival)
{
	struct rma_flow *flow = peer->rma;

	peer->rx_one_sided++;
	if (flow)
		mark_recalled(flow, arrival->fixed.recall.token);
	if (flow && direct_is_busy(flow)) {
		flow->direct->nr_recalls++;
		flow->direct->answer_at = flow->direct->posted;
	} else {
		answer_recalls(peer, 1);
	}
	return 0;
}

void direct_destroy(struct rma_flow *flow)
{
	struct rma_direct *direct = flow->direct;

	for (; direct_is_busy(flow); direct->ended++) {
		const struct part *part = &direct->parts[direct->ended % MAX_PARTS];

		direct->pool->in_use &= ~bounce_bit(direct, part);
		if (part->proved)
			remote_put(part->proved);
	}
	free(direct);
	flow->direct = NULL;
}
