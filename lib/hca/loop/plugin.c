// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loop plug-in's descriptor, device, protection domains and registrations. */
#include <stdlib.h>
#include <string.h>

#include "hca/loop/loop.h"

/* Below shm, which copies less. */
#define LOOP_PRIORITY 800

struct loop_mr {
	struct shunt_hca_mr base;
	struct shunt_broker *broker;
	/* 0 if peers have no right to it. */
	uint32_t handle;
};

const struct shunt_services *services;

static int loop_load(const struct shunt_services *given)
{
	/* A second load may run beside threads that read the pointer. */
	if (services != given)
		services = given;
	return 0;
}

static int loop_query(int index, struct shunt_device_info *info)
{
	struct shunt_abi_hca hca;
	int error = services->broker->find(SHUNT_LOOP_DRIVER, index, &hca);

	if (error)
		return error;
	memcpy(info->name, hca.name, sizeof(info->name));
	info->priority = LOOP_PRIORITY;
	info->caps = SHUNT_CAP_SAME_HOST | SHUNT_CAP_PINS | SHUNT_CAP_CONNECTS | SHUNT_CAP_ATOMICS |
		     SHUNT_CAP_ORDERED | SHUNT_CAP_KEYED_COPY;
	info->memory_kinds = 1u << SHUNT_MEMORY_HOST | 1u << SHUNT_MEMORY_PINNED;
	info->ports = 1;
	return 0;
}

static int init_pd(struct shunt_hca_pd *pd, struct shunt_broker *broker)
{
	struct shunt_broker_object object = { .kind = SHUNT_OBJECT_PD };

	pd->broker = broker;
	return services->broker->create(broker, &object, NULL, NULL, &pd->handle);
}

static void loop_close(struct shunt_hca *hca)
{
	if (hca->keyless.broker)
		services->broker->close(hca->keyless.broker);
	free(hca);
}

static int loop_open(const struct shunt_device_info *info, struct shunt_hca **opened)
{
	struct shunt_hca *hca = calloc(1, sizeof(*hca));
	struct shunt_broker *broker;
	int error;

	if (!hca)
		return services->fail(-ENOMEM, "no memory to open %s", info->name);
	error = services->broker->open(SHUNT_LOOP_DRIVER, info->name, NULL, NULL, &broker);
	if (!error)
		error = init_pd(&hca->keyless, broker);
	if (error)
		loop_close(hca);
	else
		*opened = hca;
	return error;
}

static int loop_pd_create(struct shunt_hca *hca, struct shunt_hca_pd **created)
{
	struct shunt_hca_pd *pd = malloc(sizeof(*pd));
	int error;

	if (!pd)
		return services->fail(-ENOMEM, "no memory for a protection domain");
	error = init_pd(pd, hca->keyless.broker);
	if (error)
		free(pd);
	else
		*created = pd;
	return error;
}

static void loop_pd_destroy(struct shunt_hca_pd *pd)
{
	services->broker->destroy(pd->broker, pd->handle);
	free(pd);
}

static uint32_t rights_of(uint32_t access)
{
	return (access & SHUNT_ACCESS_REMOTE_WRITE ? SHUNT_LOOP_REMOTE_WRITE : 0) |
	       (access & SHUNT_ACCESS_REMOTE_READ ? SHUNT_LOOP_REMOTE_READ : 0) |
	       (access & SHUNT_ACCESS_REMOTE_ATOMIC ? SHUNT_LOOP_REMOTE_ATOMIC : 0);
}

/* The kernel reaches our own side of a copy like any system call, so only the target is pinned. */
static int loop_mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
			    struct shunt_hca_mr **registered)
{
	struct shunt_broker_object object = { .kind = SHUNT_OBJECT_MR, .pd = pd->handle };
	struct shunt_loop_mr_in in = { .address = (uintptr_t)attr->address,
				       .length = attr->length,
				       .rights = rights_of(attr->access) };
	struct shunt_loop_mr_out out = { 0 };
	struct loop_mr *mr = calloc(1, sizeof(*mr));
	int error = 0;

	if (!mr)
		return services->fail(-ENOMEM, "no memory for a registration");
	if (in.rights)
		error = services->broker->create(
			pd->broker, &object, SHUNT_BROKER_BLOB(in, SHUNT_LOOP_REVISION),
			SHUNT_BROKER_BLOB(out, SHUNT_LOOP_REVISION), &mr->handle);
	if (error) {
		free(mr);
		return error;
	}
	mr->broker = pd->broker;
	mr->base.lkey = mr->base.rkey = out.key;
	*registered = &mr->base;
	return 0;
}

static void loop_mr_deregister(struct shunt_hca_mr *base)
{
	struct loop_mr *mr = container_of(base, struct loop_mr, base);

	if (mr->handle)
		services->broker->destroy(mr->broker, mr->handle);
	free(mr);
}

const struct shunt_plugin shunt_plugin = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(struct shunt_plugin),
	.name = SHUNT_LOOP_DRIVER,
	.load = loop_load,
	.query = loop_query,
	.open = loop_open,
	.close = loop_close,
	.pd_create = loop_pd_create,
	.pd_destroy = loop_pd_destroy,
	.mr_register = loop_mr_register,
	.mr_deregister = loop_mr_deregister,
	.messages = &loop_messages,
};
