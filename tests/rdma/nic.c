// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The ibverbs plug-in, opened on the mock's device. */
#include "rdma/nic.h"

#include <arpa/inet.h>

struct opened nic;

int nic_setup(void **state)
{
	static bool started;

	if (!started)
		atexit(mock_remove_sysfs);
	started = true;
	mock_reset();
	return 0;
}

int nic_teardown(void **state)
{
	nic_close();
	assert_int_equal(mock.objects, 0);
	return 0;
}

static struct shunt_device_list *list_devices(const char *rdma, const char *nics)
{
	const struct shunt_device_list_attr attr = {
		.size = sizeof(attr), .plugins = "ibverbs", .nics = nics, .rdma = rdma
	};
	struct shunt_device_list *list;

	assert_ok(shunt_device_list_create(&attr, &list));
	return list;
}

void nic_open(const char *rdma, const char *nics)
{
	struct shunt_device_list *list = list_devices(rdma, nics);

	nic_close();
	assert_ok(shunt_device_open(list, MOCK_DEVICE, NULL, &nic.device));
	shunt_device_list_destroy(list);
	nic.info = shunt_device_query(nic.device);
	assert_ok(shunt_pd_create(nic.device, &nic.pd));
	assert_ok(shunt_cq_create(nic.device, NULL, &nic.cq));
	assert_ok(nic_renew_qp());
}

void nic_close(void)
{
	assert_ok(shunt_qp_destroy(nic.qp));
	assert_ok(shunt_cq_destroy(nic.cq));
	assert_ok(shunt_pd_destroy(nic.pd));
	assert_ok(shunt_device_close(nic.device));
	nic = (struct opened){ 0 };
}

void nic_expect_refusal(const char *rdma, const char *words)
{
	struct shunt_device_list *list = list_devices(rdma, MOCK_DEVICE);
	const char *plugin, *why;

	assert_null(shunt_device_list_get(list, 0));
	for (int i = 0; !shunt_device_list_skipped(list, i, &plugin, &why); i++) {
		if (strcmp(plugin, "ibverbs") != 0)
			continue;
		if (!strstr(why, words))
			fail_msg("\"%s\" does not say \"%s\"", why, words);
		shunt_device_list_destroy(list);
		return;
	}
	fail_msg("ibverbs was not skipped");
}

int nic_renew_qp(void)
{
	const struct shunt_qp_attr attr = { .size = sizeof(attr), .send_cq = nic.cq };

	assert_ok(shunt_qp_destroy(nic.qp));
	nic.qp = NULL;
	return shunt_qp_create(nic.pd, &attr, &nic.qp);
}

int nic_connect(struct shunt_qp *qp, const char *gid, const struct shunt_ib_address *peer)
{
	struct shunt_ib_address ib = peer ? *peer : (struct shunt_ib_address){ 0 };
	struct shunt_qp_address address;

	ib.size = sizeof(ib);
	ib.qpn = 77;
	assert_int_equal(inet_pton(AF_INET6, gid, ib.gid), 1);
	assert_ok(shunt_ib_address_build(&ib, &address));
	return shunt_qp_connect(qp, &address);
}
