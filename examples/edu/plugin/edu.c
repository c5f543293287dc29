// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A verbs-native plug-in for QEMU's edu device, as a pattern to copy.
 *
 * The device is a DMA engine with a little memory of its own, and that memory is the QP's "peer":
 * RDMA writes and reads name it by offset, with any rkey. Data passes through the driver's DMA
 * buffer. Posting and polling touch mapped registers and make no system call.
 */
#include <errno.h>
#include <shunt/broker.h>
#include <shunt/plugin.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "../driver/edu_abi.h"

struct shunt_hca {
	struct shunt_broker *broker;
	struct edu_context_out layout;
	void *registers;
	void *buffer;
};

struct edu_mr {
	struct shunt_hca_mr base;
	struct shunt_hca_mr_attr attr;
	struct shunt_hca_pd *pd;
	struct edu_mr *next;
};

struct shunt_hca_pd {
	struct edu_mr *regions;
};

struct shunt_hca_cq {
	struct shunt_hca *hca;
	struct shunt_hca_work_qp *qp;
	uint32_t handle;
	int event_fd;
};

/* The engine runs one transfer at a time, so the queue holds one request. */
struct shunt_hca_work_qp {
	struct shunt_hca_cq *cq;
	struct shunt_hca_pd *pd;
	bool signal_all, posted, broken;
	struct shunt_sge local;
	struct shunt_wc completion;
};

static const struct shunt_services *services;

/* The device's accesses and ours are ordered only by these fences. */
static uint32_t read_register(struct shunt_hca *hca, size_t offset)
{
	uint32_t value;

	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	value = ((volatile uint32_t *)hca->registers)[offset / sizeof(value)];
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	return value;
}

static void write_register(struct shunt_hca *hca, size_t offset, uint32_t value)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	((volatile uint32_t *)hca->registers)[offset / sizeof(value)] = value;
}

/* A revoked register page reads as zeros. */
static bool is_removed(struct shunt_hca *hca)
{
	return !read_register(hca, EDU_IDENT);
}

static bool is_running(struct shunt_hca *hca)
{
	return (read_register(hca, EDU_DMA_COMMAND) & EDU_DMA_RUNNING) && !is_removed(hca);
}

static int no_memory(void)
{
	return services->fail(-ENOMEM, "the edu plug-in is out of memory");
}

static int edu_load(const struct shunt_services *given)
{
	services = given;
	return 0;
}

static int edu_query(int index, struct shunt_device_info *info)
{
	struct shunt_abi_hca hca;
	int error = services->broker->find(EDU_DRIVER, index, &hca);

	if (error)
		return error;
	memcpy(info->name, hca.name, sizeof(info->name));
	memcpy(info->bus_id, hca.bus_id, sizeof(info->bus_id));
	info->caps = SHUNT_CAP_ORDERED;
	info->memory_kinds = 1u << SHUNT_MEMORY_HOST;
	info->max_message = EDU_MEMORY_BYTES;
	info->ports = info->max_qp_depth = info->max_cq_depth = info->max_sge = 1;
	return 0;
}

static void edu_close(struct shunt_hca *hca)
{
	if (hca->broker) {
		services->broker->unmap(hca->broker, hca->registers, hca->layout.page_size);
		services->broker->unmap(hca->broker, hca->buffer, hca->layout.page_size);
		services->broker->close(hca->broker);
	}
	free(hca);
}

static int map_page(struct shunt_hca *hca, uint64_t offset, void **page)
{
	return services->broker->map(hca->broker, offset, hca->layout.page_size,
				     PROT_READ | PROT_WRITE, page);
}

static int edu_open(const struct shunt_device_info *info, struct shunt_hca **opened)
{
	struct shunt_hca *hca = calloc(1, sizeof(*hca));
	int error;

	if (!hca)
		return no_memory();
	/* The driver's ci_data_out tells where its pages can be mapped. */
	error = services->broker->open(EDU_DRIVER, info->name, NULL,
				       SHUNT_BROKER_BLOB(hca->layout, EDU_REVISION), &hca->broker);
	if (!error)
		error = map_page(hca, hca->layout.registers, &hca->registers);
	if (!error)
		error = map_page(hca, hca->layout.buffer, &hca->buffer);
	if (error)
		edu_close(hca);
	else
		*opened = hca;
	return error;
}

static int edu_pd_create(struct shunt_hca *hca, struct shunt_hca_pd **created)
{
	struct shunt_hca_pd *pd = calloc(1, sizeof(*pd));

	if (!pd)
		return no_memory();
	*created = pd;
	return 0;
}

static void edu_pd_destroy(struct shunt_hca_pd *pd)
{
	free(pd);
}

/* The device never sees user memory. A driver whose device does would pin it with shunt_pin(). */
static int edu_mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
			   struct shunt_hca_mr **registered)
{
	struct edu_mr *mr = malloc(sizeof(*mr));
	int error;

	if (!mr)
		return no_memory();
	*mr = (struct edu_mr){ .attr = *attr, .pd = pd, .next = pd->regions };
	error = services->random(&mr->base.lkey, sizeof(mr->base.lkey));
	if (error) {
		free(mr);
		return error;
	}
	pd->regions = mr;
	*registered = &mr->base;
	return 0;
}

static void edu_mr_deregister(struct shunt_hca_mr *base)
{
	struct edu_mr *mr = (struct edu_mr *)base, **link = &mr->pd->regions;

	while (*link != mr)
		link = &(*link)->next;
	*link = mr->next;
	free(mr);
}

static bool is_registered(struct shunt_hca_pd *pd, const struct shunt_sge *sge, bool for_writing)
{
	for (struct edu_mr *mr = pd->regions; mr; mr = mr->next) {
		uint64_t offset = (uintptr_t)sge->address - (uintptr_t)mr->attr.address;

		if (mr->base.lkey == sge->lkey)
			return offset <= mr->attr.length &&
			       sge->length <= mr->attr.length - offset &&
			       (!for_writing || (mr->attr.access & SHUNT_ACCESS_LOCAL_WRITE));
	}
	return false;
}

static void edu_cq_destroy(struct shunt_hca_cq *cq)
{
	if (cq->handle)
		services->broker->destroy(cq->hca->broker, cq->handle);
	services->fd_close(cq->event_fd);
	free(cq);
}

/* The driver's interrupt handler signals the eventfd, and so does the device's removal. */
static int edu_cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **created)
{
	struct shunt_broker_object object = { .kind = SHUNT_OBJECT_CQ };
	struct shunt_hca_cq *cq = calloc(1, sizeof(*cq));
	int error;

	if (!cq)
		return no_memory();
	cq->hca = hca;
	services->fd_begin();
	cq->event_fd = object.event_fd = services->fd_end(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (cq->event_fd < 0)
		error = services->fail(cq->event_fd, "no eventfd: %m");
	else
		error = services->broker->create(hca->broker, &object, NULL, NULL, &cq->handle);
	if (error)
		edu_cq_destroy(cq);
	else
		*created = cq;
	return error;
}

static bool has_completion(struct shunt_hca_cq *cq)
{
	return cq->qp && cq->qp->posted && (cq->qp->completion.status || !is_running(cq->hca));
}

/* The key is checked again, as nothing may land after deregistration. */
static enum shunt_wc_status finish_transfer(struct shunt_hca_work_qp *qp)
{
	struct shunt_hca *hca = qp->cq->hca;

	if (qp->completion.opcode == SHUNT_WR_READ && qp->local.length && !is_removed(hca)) {
		if (!is_registered(qp->pd, &qp->local, true))
			return SHUNT_WC_LOCAL_PROTECTION;
		memcpy(qp->local.address, hca->buffer, qp->local.length);
	}
	return is_removed(hca) ? SHUNT_WC_GENERAL : SHUNT_WC_SUCCESS;
}

static int edu_cq_poll(struct shunt_hca_cq *cq, struct shunt_wc *wc, int max)
{
	struct shunt_hca_work_qp *qp = cq->qp;

	if (!has_completion(cq))
		return 0;
	if (!qp->completion.status)
		qp->completion.status = finish_transfer(qp);
	qp->broken |= qp->completion.status != SHUNT_WC_SUCCESS;
	qp->posted = false;
	*wc = qp->completion;
	return 1;
}

static int edu_cq_fd(struct shunt_hca_cq *cq)
{
	return cq->event_fd;
}

/* Every transfer interrupts, so there is nothing to ask of the device. */
static int edu_cq_arm(struct shunt_hca_cq *cq)
{
	eventfd_t count;

	eventfd_read(cq->event_fd, &count);
	return has_completion(cq) ? -EBUSY : 0;
}

static int edu_qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
			 struct shunt_hca_work_qp **created)
{
	struct shunt_hca_work_qp *qp;

	if (attr->send_cq->qp)
		return services->fail(-EBUSY, "edu has one DMA engine, and so one QP");
	qp = calloc(1, sizeof(*qp));
	if (!qp)
		return no_memory();
	qp->cq = attr->send_cq;
	qp->pd = pd;
	qp->signal_all = attr->flags & SHUNT_QP_SIGNAL_ALL;
	qp->completion.qp_user = attr->user;
	*created = qp->cq->qp = qp;
	return 0;
}

static void edu_qp_destroy(struct shunt_hca_work_qp *qp)
{
	qp->cq->qp = NULL;
	free(qp);
}

static enum shunt_wc_status start_transfer(struct shunt_hca_work_qp *qp, uint64_t remote)
{
	struct shunt_hca *hca = qp->cq->hca;
	bool to_host = qp->completion.opcode == SHUNT_WR_READ;
	uint32_t device = EDU_MEMORY_START + remote, host = hca->layout.buffer_dma;

	if (qp->broken)
		return SHUNT_WC_FLUSHED;
	if (!qp->local.length)
		return SHUNT_WC_SUCCESS;
	if (!is_registered(qp->pd, &qp->local, to_host))
		return SHUNT_WC_LOCAL_PROTECTION;
	if (remote > EDU_MEMORY_BYTES || qp->local.length > EDU_MEMORY_BYTES - remote)
		return SHUNT_WC_REMOTE_ACCESS;

	if (!to_host)
		memcpy(hca->buffer, qp->local.address, qp->local.length);
	write_register(hca, EDU_DMA_SOURCE, to_host ? device : host);
	write_register(hca, EDU_DMA_TARGET, to_host ? host : device);
	write_register(hca, EDU_DMA_COUNT, qp->local.length);
	write_register(hca, EDU_DMA_COMMAND,
		       EDU_DMA_RUNNING | EDU_DMA_INTERRUPT | (to_host ? EDU_DMA_TO_HOST : 0));
	return SHUNT_WC_SUCCESS;
}

static int post_one(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr)
{
	if ((wr->opcode != SHUNT_WR_WRITE && wr->opcode != SHUNT_WR_READ) || wr->nr_sges != 1 ||
	    (wr->flags & SHUNT_SEND_INLINE) || !(qp->signal_all || wr->flags & SHUNT_SEND_SIGNALED))
		return services->fail(-EINVAL, "edu takes signalled writes and reads of one entry");
	/* The engine may still be running for a QP that was destroyed. */
	if (qp->posted || is_running(qp->cq->hca))
		return -EAGAIN;
	qp->posted = true;
	qp->local = wr->sges[0];
	qp->completion.id = wr->id;
	qp->completion.opcode = wr->opcode;
	qp->completion.length = qp->local.length;
	qp->completion.status = start_transfer(qp, wr->remote);
	/* No interrupt will tell a sleeper of this one. */
	if (qp->completion.status || !qp->local.length || is_removed(qp->cq->hca))
		eventfd_write(qp->cq->event_fd, 1);
	return 0;
}

static int edu_post_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
			 const struct shunt_send_wr **bad)
{
	for (; wr; wr = wr->next) {
		int error = post_one(qp, wr);

		if (error) {
			*bad = wr;
			return error;
		}
	}
	return 0;
}

static const struct shunt_work_ops edu_work = {
	.size = sizeof(edu_work),
	.cq_create = edu_cq_create,
	.cq_destroy = edu_cq_destroy,
	.cq_poll = edu_cq_poll,
	.cq_fd = edu_cq_fd,
	.cq_arm = edu_cq_arm,
	.qp_create = edu_qp_create,
	.qp_destroy = edu_qp_destroy,
	.post_send = edu_post_send,
};

const struct shunt_plugin shunt_plugin = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(struct shunt_plugin),
	.name = EDU_DRIVER,
	.load = edu_load,
	.query = edu_query,
	.open = edu_open,
	.close = edu_close,
	.pd_create = edu_pd_create,
	.pd_destroy = edu_pd_destroy,
	.mr_register = edu_mr_register,
	.mr_deregister = edu_mr_deregister,
	.work = &edu_work,
};
