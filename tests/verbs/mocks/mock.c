// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A least verbs-native plug-in, whose sends complete at once and move nothing. It is built once
 * for each MOCK_NAME in suite.mk, and most of the names break something.
 */
#include <errno.h>
#include <shunt/plugin.h>
#include <stdio.h>
#include <stdlib.h>

#define DEPTH 4

#ifndef MOCK_NAME
#define MOCK_NAME "native"
#endif

/* The compiler folds this, even in an initialiser. */
#define IS(name) (!__builtin_strcmp(MOCK_NAME, name))

struct shunt_hca_cq {
	struct shunt_wc entries[DEPTH];
	int count;
};

struct shunt_hca_work_qp {
	struct shunt_hca_qp_attr attr;
};

int mock_dependency(void);

static const struct shunt_services *services;

static int mock_load(const struct shunt_services *given)
{
	if (services != given)
		services = given;
#ifdef MOCK_NEEDS_MORE
	mock_dependency();
#endif
	return IS("load_fails") ? services->fail(-EPERM, "the mock will not load") : 0;
}

/* Device 0 cannot be had, and devices 1 and 2 rank below and above any real one. */
static int mock_query(int index, struct shunt_device_info *info)
{
	if (IS("no_device"))
		return -ENODEV;
	if (IS("endless"))
		return -EIO;
	if (!index)
		return services->fail(-EACCES, "the mock's first device is not permitted");
	if (index > 2)
		return -ENODEV;
	snprintf(info->name, sizeof(info->name), "%s%d", MOCK_NAME, index);
	info->priority = index == 2 ? UINT32_MAX : 0;
	info->max_qp_depth = info->max_cq_depth = DEPTH;
	info->max_sge = 1;
	info->caps = IS("boastful") ? SHUNT_CAP_CONNECTS : 0;
	return 0;
}

static int mock_open(const struct shunt_device_info *info, struct shunt_hca **hca)
{
	*hca = NULL;
	return info->priority ? 0 : services->fail(-EIO, "the mock is out of order");
}

static void mock_close(struct shunt_hca *hca)
{
}

static int mock_pd_create(struct shunt_hca *hca, struct shunt_hca_pd **pd)
{
	*pd = NULL;
	return 0;
}

static void mock_pd_destroy(struct shunt_hca_pd *pd)
{
}

/* The keys show what the plug-in was given. */
static int mock_mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
			    struct shunt_hca_mr **mr)
{
	*mr = malloc(sizeof(**mr));
	if (!*mr)
		return -ENOMEM;
	**mr = (struct shunt_hca_mr){ .lkey = attr->length, .rkey = attr->access };
	return 0;
}

static void mock_mr_deregister(struct shunt_hca_mr *mr)
{
	free(mr);
}

static int mock_cq_create(struct shunt_hca *hca, uint32_t depth, struct shunt_hca_cq **cq)
{
	*cq = calloc(1, sizeof(**cq));
	return *cq ? 0 : -ENOMEM;
}

static void mock_cq_destroy(struct shunt_hca_cq *cq)
{
	free(cq);
}

static int mock_cq_poll(struct shunt_hca_cq *cq, struct shunt_wc *wc, int max)
{
	if (!cq->count)
		return 0;
	*wc = cq->entries[--cq->count];
	return 1;
}

static int mock_no_events(struct shunt_hca_cq *cq)
{
	return services->fail(-EOPNOTSUPP, "the mock has no events");
}

static int mock_qp_create(struct shunt_hca_pd *pd, const struct shunt_hca_qp_attr *attr,
			  struct shunt_hca_work_qp **qp)
{
	*qp = malloc(sizeof(**qp));
	if (!*qp)
		return -ENOMEM;
	(*qp)->attr = *attr;
	return 0;
}

static void mock_qp_destroy(struct shunt_hca_work_qp *qp)
{
	free(qp);
}

/* A completion's length shows the depth that the plug-in was given. */
static int mock_post_send(struct shunt_hca_work_qp *qp, const struct shunt_send_wr *wr,
			  const struct shunt_send_wr **bad)
{
	struct shunt_hca_cq *cq = qp->attr.send_cq;

	for (; wr && cq->count < DEPTH; wr = wr->next)
		cq->entries[cq->count++] = (struct shunt_wc){ .id = wr->id,
							      .length = qp->attr.send_depth,
							      .qp_user = qp->attr.user };
	*bad = wr;
	return wr ? -EAGAIN : 0;
}

static const struct shunt_work_ops mock_work = {
	.size = IS("short_table") ? 8 : sizeof(mock_work),
	.cq_create = mock_cq_create,
	.cq_destroy = mock_cq_destroy,
	.cq_poll = IS("no_call") ? NULL : mock_cq_poll,
	.cq_fd = mock_no_events,
	.cq_arm = mock_no_events,
	.qp_create = mock_qp_create,
	.qp_destroy = mock_qp_destroy,
	.post_send = mock_post_send,
};

const struct shunt_plugin shunt_plugin = {
	.abi = IS("new_abi") ? 42 : SHUNT_PLUGIN_ABI,
	.size = IS("short_descriptor") ? 8 : sizeof(shunt_plugin),
	.name = MOCK_NAME,
	.load = mock_load,
	.query = mock_query,
	.open = mock_open,
	.close = mock_close,
	.pd_create = mock_pd_create,
	.pd_destroy = mock_pd_destroy,
	.mr_register = mock_mr_register,
	.mr_deregister = mock_mr_deregister,
	.work = IS("no_table") ? NULL : &mock_work,
};
