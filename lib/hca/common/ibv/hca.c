// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* An open device: its port, and what its queues share. */
#include <stdlib.h>

#include "hca/common/ibv/queues.h"

int hca_open(const struct shunt_device_info *info, const struct object_sizes *sizes,
	     struct shunt_hca **result)
{
	struct shunt_hca *hca = calloc(1, sizes->hca);
	int error;

	if (!hca)
		return nic_fail(-ENOMEM, "no memory for a device");
	error = nic_open(info, &hca->nic);
	if (error) {
		free(hca);
		return error;
	}
	hca->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
	list_init(&hca->qps);
	list_init(&hca->failing);
	hca->sizes = *sizes;
	hca->bans_data_in_cqes = info->memory_kinds & 1u << SHUNT_MEMORY_DEVICE;
	*result = hca;
	return 0;
}

void hca_close(struct shunt_hca *hca)
{
	nic_close(&hca->nic);
	pthread_mutex_destroy(&hca->lock);
	free(hca);
}
