// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The mock of libibverbs. */
#pragma GCC visibility push(default)
#include <infiniband/verbs.h>
#pragma GCC visibility pop

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "rdma/mock.h"
#include "support/support.h"

#undef ibv_query_port

#define VERBS_FOLDER "class/infiniband_verbs"
#define PEER_MEMORY_FOLDER "module/nvidia_peermem"

struct mock mock;

static struct ibv_device only_device = { .transport_type = IBV_TRANSPORT_IB, .name = MOCK_DEVICE };
static struct ibv_context *last_context;
static uint32_t last_number = 100;
static char sysfs[] = "/tmp/shunt-sysfs-XXXXXX";
static int sysfs_fd = -1;

void mock_reset(void)
{
	if (sysfs_fd < 0) {
		require(mkdtemp(sysfs) && !setenv("SYSFS_PATH", sysfs, 1));
		sysfs_fd = open(sysfs, O_DIRECTORY | O_CLOEXEC);
		require(!mkdirat(sysfs_fd, "class", 0700) && !mkdirat(sysfs_fd, "module", 0700));
		require(!mkdirat(sysfs_fd, VERBS_FOLDER, 0700));
		snprintf(only_device.ibdev_path, sizeof(only_device.ibdev_path), "%s", sysfs);
	}
	unlinkat(sysfs_fd, PEER_MEMORY_FOLDER, AT_REMOVEDIR);
	mock = (struct mock){ .port = { .state = IBV_PORT_ACTIVE,
					.active_mtu = IBV_MTU_4096,
					.gid_tbl_len = MOCK_GIDS,
					.max_msg_sz = 1u << 30,
					.pkey_tbl_len = MOCK_PKEYS,
					.link_layer = IBV_LINK_LAYER_ETHERNET },
			      .pkeys = { 0xffff },
			      .hole_error = ENODATA };
}

void mock_remove_sysfs(void)
{
	static const char *const folders[] = { PEER_MEMORY_FOLDER, VERBS_FOLDER, "class",
					       "module" };

	for (size_t i = 0; i < sizeof(folders) / sizeof(folders[0]); i++)
		unlinkat(sysfs_fd, folders[i], AT_REMOVEDIR);
	rmdir(sysfs);
}

void mock_load_peer_memory(void)
{
	require(!mkdirat(sysfs_fd, PEER_MEMORY_FOLDER, 0700));
}

void mock_set_gid(int index, enum ibv_gid_type type, const char *address)
{
	mock.gids[index] = (struct ibv_gid_entry){ .gid_type = type };
	require(inet_pton(AF_INET6, address, mock.gids[index].gid.raw) == 1);
}

/* A context's descriptors are the two ends of a pipe of events. */
void mock_raise(struct ibv_async_event event)
{
	require(write(last_context->cmd_fd, &event, sizeof(event)) == sizeof(event));
}

static void *create(size_t size)
{
	void *object = calloc(1, size);

	require(object);
	mock.objects++;
	return object;
}

static int destroy(void *object)
{
	mock.objects--;
	free(object);
	return 0;
}

/* The device */

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	static struct ibv_device *list[] = { &only_device, NULL };

	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

static int poll_nothing(struct ibv_cq *cq, int max, struct ibv_wc *wc)
{
	return 0;
}

static int arm(struct ibv_cq *cq, int solicited_only)
{
	return 0;
}

static int keep_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	int ends[2];

	require(!pipe2(ends, O_CLOEXEC));
	last_context = create(sizeof(*last_context));
	*last_context = (struct ibv_context){
		.device = device,
		.ops = { .poll_cq = poll_nothing, .req_notify_cq = arm, .post_recv = keep_receive },
		.async_fd = ends[0],
		.cmd_fd = ends[1],
	};
	return last_context;
}

int ibv_close_device(struct ibv_context *context)
{
	require(!close(context->async_fd) && !close(context->cmd_fd));
	return destroy(context);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){ .max_qp_wr = 4096,
					  .max_sge = 8,
					  .max_sge_rd = 8,
					  .max_cqe = 65536,
					  .max_qp_rd_atom = 16,
					  .max_qp_init_rd_atom = 16,
					  .max_srq = 16,
					  .max_srq_wr = 4096,
					  .max_srq_sge = 8 };
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	*(struct ibv_port_attr *)attr = mock.port;
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
		      struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	require(index < MOCK_GIDS);
	if (mock.hole_error && bytes_all_equal(&mock.gids[index].gid, sizeof(union ibv_gid), 0))
		return mock.hole_error;
	*entry = mock.gids[index];
	entry->gid_index = index;
	return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	require(index < MOCK_PKEYS);
	*pkey = htons(mock.pkeys[index]);
	return 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	if (read(context->async_fd, event, sizeof(*event)) != sizeof(*event))
		return -1;
	mock.objects++;
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	mock.objects--;
}

/* Memory */

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = create(sizeof(*pd));

	pd->context = context;
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return destroy(pd);
}

static struct ibv_mr *record(int error, struct mock_registration registration)
{
	struct ibv_mr *mr;

	if (error) {
		errno = error;
		return NULL;
	}
	mr = create(sizeof(*mr));
	mr->lkey = mr->rkey = registration.key = ++last_number;
	mock.registered = registration;
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				unsigned int access)
{
	require(iova == (uintptr_t)address);
	return record(mock.pin_error, (struct mock_registration){
					      .iova = iova, .length = length, .access = access });
}

/* As in Linux, a driver without dma-bufs refuses before the descriptor is looked at. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
				 int fd, int access)
{
	struct stat file = { 0 };
	int error = mock.dmabuf_error;

	if (error != EOPNOTSUPP && fstat(fd, &file))
		error = EBADF;
	return record(error, (struct mock_registration){ .is_dmabuf = true,
							 .iova = iova,
							 .length = length,
							 .offset = offset,
							 .file_bytes = file.st_size,
							 .access = access });
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	return destroy(mr);
}

/* Queues */

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct ibv_comp_channel *channel = create(sizeof(*channel));

	channel->fd = eventfd(0, EFD_CLOEXEC);
	return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	require(!close(channel->fd));
	return destroy(channel);
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	return -1;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int vector)
{
	mock.last_cq = create(sizeof(struct ibv_cq));
	*mock.last_cq = (struct ibv_cq){ .context = context, .cq_context = cq_context, .cqe = cqe };
	return mock.last_cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	return destroy(cq);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	mock.last_srq = create(sizeof(struct ibv_srq));
	mock.last_srq->srq_context = attr->srq_context;
	return mock.last_srq;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	return destroy(srq);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	mock.last_qp = create(sizeof(struct ibv_qp));
	*mock.last_qp = (struct ibv_qp){ .context = pd->context,
					 .qp_context = attr->qp_context,
					 .qp_num = ++last_number };
	return mock.last_qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	qp->state = attr->qp_state;
	if (qp->state == IBV_QPS_INIT)
		mock.init = *attr;
	if (qp->state == IBV_QPS_RTR)
		mock.rtr = *attr;
	if (qp->state == IBV_QPS_RTS)
		mock.rts = *attr;
	return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
		 struct ibv_qp_init_attr *init_attr)
{
	attr->qp_state = qp->state;
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	return destroy(qp);
}
