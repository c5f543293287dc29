// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One QP with all that it needs, through the public verbs API. */
#include "guest/endpoint.h"

#include <limits.h>
#include <stdio.h>

int first_device_open(const char *plugin, struct shunt_device **device)
{
	char path[PATH_MAX];
	struct shunt_device_list_attr attr = { .size = sizeof(attr),
					       .plugins = plugin,
					       .plugin_path = strcmp(plugin, "edu") ? NULL : path };
	const struct shunt_device_info *info;
	struct shunt_device_list *list;
	int error;

	snprintf(path, sizeof(path), "%s/edu", getenv("SHUNT_TEST_MODULES"));
	require(!shunt_device_list_create(&attr, &list));
	info = shunt_device_list_get(list, 0);
	error = info ? shunt_device_open(list, info->name, NULL, device) : -ENODEV;
	shunt_device_list_destroy(list);
	return error;
}

struct endpoint endpoint_open(const char *plugin, size_t buffer_bytes)
{
	struct shunt_qp_attr attr = { .size = sizeof(attr), .flags = SHUNT_QP_SIGNAL_ALL };
	struct endpoint end = { .buffer = pages_filled(buffer_bytes, 0) };

	require(!first_device_open(plugin, &end.device));
	require(!shunt_pd_create(end.device, &end.pd));
	require(!shunt_cq_create(end.device, NULL, &end.cq));
	attr.send_cq = end.cq;
	require(!shunt_qp_create(end.pd, &attr, &end.qp));
	require(!shunt_mr_register(end.pd, end.buffer, buffer_bytes, SHUNT_ACCESS_LOCAL_WRITE,
				   &end.mr));
	return end;
}

void endpoint_connect(struct endpoint *end, int socket)
{
	struct shunt_qp_address address;

	require(!shunt_qp_get_address(end->qp, &address));
	require(tell(socket, &address, sizeof(address)) && hear(socket, &address, sizeof(address)));
	require(!shunt_qp_connect(end->qp, &address));
	require(eventually(!shunt_qp_status(end->qp)) && meet(socket));
}

void endpoint_close(struct endpoint *end)
{
	require(!shunt_qp_destroy(end->qp) && !shunt_mr_deregister(end->mr));
	require(!shunt_cq_destroy(end->cq) && !shunt_pd_destroy(end->pd));
	require(!shunt_device_close(end->device));
}

int endpoint_post(struct endpoint *end, uint32_t opcode, size_t length, uint64_t remote,
		  uint64_t rkey)
{
	struct shunt_sge sge = { end->buffer, length, shunt_mr_lkey(end->mr) };
	struct shunt_send_wr wr = { .sges = &sge, .nr_sges = 1, .opcode = opcode, .operand = 1 };

	wr.remote = remote;
	wr.rkey = rkey;
	return shunt_post_send(end->qp, &wr, NULL);
}

uint32_t endpoint_wait(struct endpoint *end)
{
	struct shunt_wc wc;

	require(shunt_cq_wait(end->cq, &wc, 1, TEST_TIMEOUT_MS) == 1);
	return wc.status;
}
