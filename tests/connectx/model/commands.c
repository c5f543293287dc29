// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The kernel's ioctl. Where a method is refused as unknown, libibverbs wraps the older command of
 * the same meaning in UVERBS_METHOD_INVOKE_WRITE.
 */
#include "connectx/model/model.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#define METHOD(object, method) ((uint32_t)(object) << 16 | (method))
/* More than any command's buffer has, in any version. */
#define BUFFER_WORDS 64

static struct ib_uverbs_attr *find(struct ib_uverbs_ioctl_hdr *call, uint16_t id)
{
	for (int i = 0; i < call->num_attrs; i++)
		if (call->attrs[i].attr_id == id)
			return &call->attrs[i];
	return NULL;
}

/* A handle, or the place of an output. */
static __u64 *slot(struct ib_uverbs_ioctl_hdr *call, uint16_t id)
{
	struct ib_uverbs_attr *attr = find(call, id);

	if (!attr)
		fault("method %#x of object %#x lacks attribute %#x", call->method_id,
		      call->object_id, id);
	return &attr->data;
}

/* What is short or missing reads as zeros. */
static void get(struct ib_uverbs_ioctl_hdr *call, uint16_t id, void *to, size_t bytes)
{
	struct ib_uverbs_attr *attr = find(call, id);

	memset(to, 0, bytes);
	if (attr)
		memcpy(to, attr->len > sizeof(attr->data) ? (void *)attr->data : &attr->data,
		       min_u64(attr->len, bytes));
}

static uint64_t get_number(struct ib_uverbs_ioctl_hdr *call, uint16_t id)
{
	uint64_t number;

	get(call, id, &number, sizeof(number));
	return le64toh(number);
}

static void put(struct ib_uverbs_ioctl_hdr *call, uint16_t id, const void *from, size_t bytes)
{
	struct ib_uverbs_attr *attr = find(call, id);

	if (!attr)
		return;
	memcpy((void *)attr->data, from, min_u64(attr->len, bytes));
	attr->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

static int alloc_pd(const struct command *command)
{
	struct object *pd = object_create(command->context, KIND_PD, sizeof(*pd));

	((struct ib_uverbs_alloc_pd_resp *)command->out)->pd_handle = pd->handle;
	((struct mlx5_ib_alloc_pd_resp *)command->driver_out)->pdn = pd->handle;
	return 0;
}

static int create_channel(const struct command *command)
{
	struct channel *channel = channel_open(command->context);

	if (!channel)
		return -errno;
	((struct ib_uverbs_create_comp_channel_resp *)command->out)->fd = channel->read_fd;
	return 0;
}

/* `out`, if there is one, gets the counts of events that the process has read. */
static int destroy(struct context *context, enum kind kind, uint32_t handle, void *out)
{
	struct object *object = object_find(context, kind, handle);
	struct ib_uverbs_destroy_cq_resp events = {};
	int error = object ? object_destroy(object, &events) : -EINVAL;

	if (kind == KIND_CQ)
		memcpy(out, &events, sizeof(events));
	else if (out)
		*(uint32_t *)out = events.async_events_reported;
	return error;
}

static int run_command(uint32_t number, const struct command *command)
{
	/* The commands that destroy have one of these two layouts. */
	uint32_t bare = ((const struct ib_uverbs_dereg_mr *)command->in)->mr_handle;
	uint32_t answered = ((const struct ib_uverbs_destroy_qp *)command->in)->qp_handle;

	switch (number) {
	case IB_USER_VERBS_CMD_GET_CONTEXT:
		return get_context(command);
	case IB_USER_VERBS_CMD_QUERY_DEVICE:
		return query_device(command);
	case IB_USER_VERBS_CMD_QUERY_PORT:
		return query_port(command);
	case IB_USER_VERBS_CMD_ALLOC_PD:
		return alloc_pd(command);
	case IB_USER_VERBS_CMD_REG_MR:
		return reg_mr(command);
	case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
		return create_channel(command);
	case IB_USER_VERBS_CMD_CREATE_CQ:
		return create_cq(command);
	case IB_USER_VERBS_CMD_CREATE_SRQ:
		return create_srq(command);
	case IB_USER_VERBS_CMD_CREATE_QP:
		return create_qp(command);
	case IB_USER_VERBS_CMD_MODIFY_QP:
		return modify_qp(command);
	case IB_USER_VERBS_CMD_QUERY_QP:
		return query_qp(command);
	case IB_USER_VERBS_CMD_DEALLOC_PD:
		return destroy(command->context, KIND_PD, bare, NULL);
	case IB_USER_VERBS_CMD_DEREG_MR:
		return destroy(command->context, KIND_MR, bare, NULL);
	case IB_USER_VERBS_CMD_DESTROY_CQ:
		return destroy(command->context, KIND_CQ, answered, command->out);
	case IB_USER_VERBS_CMD_DESTROY_SRQ:
		return destroy(command->context, KIND_SRQ, answered, command->out);
	case IB_USER_VERBS_CMD_DESTROY_QP:
		return destroy(command->context, KIND_QP, answered, command->out);
	default:
		return -EOPNOTSUPP;
	}
}

static int invoke_write(struct context *context, struct ib_uverbs_ioctl_hdr *call)
{
	uint64_t in[BUFFER_WORDS], driver_in[BUFFER_WORDS];
	uint64_t out[BUFFER_WORDS] = {}, driver_out[BUFFER_WORDS] = {};
	struct command command = { context, in, driver_in, out, driver_out };
	int error;

	/* libibverbs asks like this whether the method exists. */
	if (!find(call, UVERBS_ATTR_CORE_IN))
		return -ENOSPC;
	get(call, UVERBS_ATTR_CORE_IN, in, sizeof(in));
	get(call, UVERBS_ATTR_UHW_IN, driver_in, sizeof(driver_in));
	error = run_command(get_number(call, UVERBS_ATTR_WRITE_CMD), &command);
	if (error)
		return error;
	put(call, UVERBS_ATTR_CORE_OUT, out, sizeof(out));
	put(call, UVERBS_ATTR_UHW_OUT, driver_out, sizeof(driver_out));
	return 0;
}

static int get_gid(struct ib_uverbs_ioctl_hdr *call)
{
	struct ib_uverbs_gid_entry entry;
	int error = query_gid(get_number(call, UVERBS_ATTR_QUERY_GID_ENTRY_PORT),
			      get_number(call, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX), &entry);

	if (!error)
		put(call, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, &entry, sizeof(entry));
	return error;
}

static int alloc_uar(struct context *context, struct ib_uverbs_ioctl_hdr *call)
{
	struct uar *uar = uar_create(context);
	uint32_t length = getpagesize();
	uint64_t offset;

	if (!uar)
		return -ENOMEM;
	offset = uar->page - context->pages;
	*slot(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE) = uar->object.handle;
	put(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, &offset, sizeof(offset));
	put(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, &length, sizeof(length));
	put(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, &uar->object.handle, sizeof(uint32_t));
	return 0;
}

static int register_dmabuf(struct context *context, struct ib_uverbs_ioctl_hdr *call)
{
	struct connectx_gpu_region region = {
		.is_dmabuf = true,
		.offset = get_number(call, UVERBS_ATTR_REG_DMABUF_MR_OFFSET),
		.length = get_number(call, UVERBS_ATTR_REG_DMABUF_MR_LENGTH),
		.iova = get_number(call, UVERBS_ATTR_REG_DMABUF_MR_IOVA),
	};
	struct mr *mr;
	int error = reg_dmabuf_mr(context, *slot(call, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE),
				  get_number(call, UVERBS_ATTR_REG_DMABUF_MR_FD),
				  get_number(call, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS), &region,
				  &mr);

	if (error)
		return error;
	*slot(call, UVERBS_ATTR_REG_DMABUF_MR_HANDLE) = mr->object.handle;
	put(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, &mr->key, sizeof(mr->key));
	put(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, &mr->key, sizeof(mr->key));
	return 0;
}

int serve_ioctl(struct context *context, unsigned long number, void *request)
{
	struct ib_uverbs_ioctl_hdr *call = request;

	if (number != RDMA_VERBS_IOCTL)
		return -ENOTTY;
	switch (METHOD(call->object_id, call->method_id)) {
	case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE):
		return invoke_write(context, call);
	case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY):
		return get_gid(call);
	case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE):
		/* Were it unknown, libibverbs would stop asking for single entries too. */
		return -EOPNOTSUPP;
	case METHOD(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR):
		return register_dmabuf(context, call);
	case METHOD(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC):
		return alloc_uar(context, call);
	case METHOD(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY):
		return destroy(context, KIND_UAR, *slot(call, MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE),
			       NULL);
	default:
		return -EPROTONOSUPPORT;
	}
}
