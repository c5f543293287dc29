// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Completion queues: writing CQEs, overruns, and notifications. */
#include "connectx/model/model.h"

#include <rdma/mlx5-abi.h>

#define INDEX_MASK 0xffffffu
#define CQE_SOLICITED 0x2
#define MAX_UNPUBLISHED 256

/*
 * CQEs that are complete but for their last byte. The answers to the peer leave first, since a
 * process may end as soon as it sees a completion, and takes its engine with it.
 */
static struct {
	struct cq *cq;
	uint8_t *place, last_byte;
	bool is_solicited;
} unpublished[MAX_UNPUBLISHED];

int create_cq(const struct command *command)
{
	const struct mlx5_ib_create_cq *driver = command->driver_in;
	const struct ib_uverbs_create_cq *in = command->in;
	struct ib_uverbs_create_cq_resp *out = command->out;
	struct channel *channel = fd_owner(in->comp_channel, FD_CHANNEL);
	struct uar *uar = object_find(command->context, KIND_UAR, driver->uar_page_index);
	struct cq *cq;

	if (in->cqe >= MAX_CQES || in->cqe & (in->cqe + 1) || in->comp_vector || !uar ||
	    (in->comp_channel >= 0 && (!channel || channel->context != command->context)) ||
	    (driver->cqe_size != 64 && driver->cqe_size != 128) || driver->cqe_comp_en)
		return -EINVAL;
	cq = object_create(command->context, KIND_CQ, sizeof(*cq));
	cq->object.cookie = in->user_handle;
	cq->ring = (uint8_t *)driver->buf_addr;
	cq->record = (uint32_t *)driver->db_addr;
	cq->count = in->cqe + 1;
	cq->cqe_bytes = driver->cqe_size;
	cq->channel = channel;
	cq->uar = uar;
	if (!connectx_controls.passive)
		cq->record[1] = cq->last_arming = ARMING_TAKEN;
	out->cq_handle = cq->object.handle;
	out->cqe = in->cqe;
	((struct mlx5_ib_create_cq_resp *)command->driver_out)->cqn = cq->object.handle;
	return pin(&cq->object, driver->buf_addr, (uint64_t)cq->count * cq->cqe_bytes);
}

uint32_t cq_scatter_bytes(const struct cq *cq)
{
	return cq->cqe_bytes / 2;
}

static void notify(struct cq *cq)
{
	struct ib_uverbs_comp_event_desc event = { .cq_handle = cq->object.cookie };

	cq->arming = UNARMED;
	cq->notifications++;
	channel_write(cq->channel, &event, sizeof(event));
}

static uint32_t count_after(const struct cq *cq, uint32_t index, const char *source)
{
	uint32_t count = (cq->produced - index) & INDEX_MASK;

	if (count > INDEX_MASK / 2)
		fault("CQ %u: the consumer index in its %s is %u, but only %u CQEs were written",
		      cq->object.handle, source, index & INDEX_MASK, cq->produced & INDEX_MASK);
	return count;
}

void cq_arm(struct cq *cq, uint32_t word)
{
	uint32_t sequence = word >> 28, lag = (cq->notifications - sequence) & 3, unpolled;

	if (word & ~(3u << 28 | MLX5_CQ_DB_REQ_NOT_SOL | INDEX_MASK))
		fault("CQ %u is armed with reserved bits: %#x", cq->object.handle, word);
	/* Software has yet to read the last event, and the device ignores it until it has. */
	if (lag == 1 && cq->notifications)
		return;
	if (lag)
		fault("CQ %u is armed with sequence number %u after %u events", cq->object.handle,
		      sequence, cq->notifications);
	cqs_publish();
	unpolled = count_after(cq, word, "arming");
	cq->arming =
		max_u64(cq->arming, word & MLX5_CQ_DB_REQ_NOT_SOL ? ARMED_FOR_SOLICITED : ARMED);
	if (cq->arming == ARMED ?
		    unpolled :
		    cq->solicited_until && cq->produced - cq->solicited_until < unpolled)
		notify(cq);
}

void cqs_publish(void)
{
	if (!model->unpublished)
		return;
	wire_flush();
	for (unsigned int i = 0; i < model->unpublished; i++) {
		struct cq *cq = unpublished[i].cq;

		/* Pairs with the read barrier that software puts after the owner bit. */
		store_release(unpublished[i].place, unpublished[i].last_byte);
		if (cq->arming == ARMED || (cq->arming && unpublished[i].is_solicited))
			notify(cq);
	}
	model->unpublished = 0;
}

static void overrun(struct cq *cq)
{
	struct qp *qp;

	if (!connectx_controls.expects_overrun)
		fault("CQ %u has overrun: its record shows none of its last %u CQEs as polled",
		      cq->object.handle, cq->count);
	cq->has_overrun = true;
	raise_event(&cq->object, IBV_EVENT_CQ_ERR);
	/* Their next turn fails them. */
	for_each_object(qp, cq->object.context, KIND_QP) if (qp->send_cq == cq || qp->recv_cq == cq)
		qp_make_busy(qp);
}

/* Returns the flag that says where they are. */
static uint8_t scatter_into(const struct cq *cq, struct mlx5_cqe64 *entry,
			    const struct connectx_cqe *cqe)
{
	bool is_short = cqe->length <= sizeof(*entry) / 2;

	if (cqe->length > cq_scatter_bytes(cq))
		fault("%u bytes do not fit in a CQE of %u", cqe->length, cq->cqe_bytes);
	memcpy(is_short ? entry : entry - 1, cqe->scattered, cqe->length);
	connectx_controls.scattered_cqes++;
	return is_short ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
}

static void fill(struct mlx5_cqe64 *entry, const struct qp *qp, const struct connectx_cqe *cqe)
{
	struct mlx5_err_cqe *failure = (struct mlx5_err_cqe *)entry;

	memset(entry, 0, offsetof(struct mlx5_cqe64, op_own));
	entry->srqn_uidx = htobe32(qp->user_index);
	entry->sop_drop_qpn = htobe32((uint32_t)cqe->wqe_opcode << 24 | qp->number);
	entry->wqe_counter = htobe16(cqe->counter);
	if (cqe->opcode == MLX5_CQE_REQ_ERR || cqe->opcode == MLX5_CQE_RESP_ERR) {
		failure->syndrome = cqe->syndrome;
		failure->vendor_err_synd = cqe->vendor_syndrome;
		return;
	}
	entry->imm_inval_pkey = cqe->imm;
	entry->byte_cnt = htobe32(cqe->length);
	if (cqe->opcode != MLX5_CQE_REQ)
		entry->flags_rqpn = htobe32(qp->attr.dest_qp_num);
}

void cq_add(struct qp *qp, const struct connectx_cqe *cqe)
{
	bool is_request = cqe->opcode == MLX5_CQE_REQ || cqe->opcode == MLX5_CQE_REQ_ERR;
	struct cq *cq = is_request ? qp->send_cq : qp->recv_cq;
	uint8_t last_byte = cqe->opcode << 4 | !!(cq->produced & cq->count);
	uint8_t *slot = cq->ring + (size_t)(cq->produced % cq->count) * cq->cqe_bytes;
	struct mlx5_cqe64 *entry = (struct mlx5_cqe64 *)(slot + cq->cqe_bytes) - 1;
	unsigned int place;

	if (!cq->has_overrun && count_after(cq, read_record(cq->record), "record") >= cq->count)
		overrun(cq);
	if (cq->has_overrun)
		return;
	fill(entry, qp, cqe);
	if (cqe->scattered)
		last_byte |= scatter_into(cq, entry, cqe);
	if (model->unpublished == MAX_UNPUBLISHED)
		cqs_publish();
	place = model->unpublished++;
	unpublished[place].cq = cq;
	unpublished[place].place = &entry->op_own;
	unpublished[place].last_byte = last_byte | (cqe->solicited ? CQE_SOLICITED : 0);
	unpublished[place].is_solicited = cqe->solicited || cqe->syndrome;
	cq->produced++;
	if (unpublished[place].is_solicited)
		cq->solicited_until = cq->produced;
}
