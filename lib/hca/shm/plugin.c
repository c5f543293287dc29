// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The shm plug-in's descriptor, workers, QPs and bells. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "hca/shm/shm.h"

#define SHM_PRIORITY 900

_Static_assert(sizeof(struct shm_bells) <= SHM_BELL_BYTES, "the bells fit their page");
_Static_assert(sizeof(struct shm_address) <= SHUNT_QP_ADDRESS_BYTES, "the address fits");

/* The device has no state of its own. */
struct shunt_hca {
	struct shunt_net_settings settings;
};

const struct shunt_services *services;

static void shm_ring_bell(struct ring_qp *rings)
{
	struct shm_qp *qp = to_shm_qp(&rings->base);
	uint32_t slot = qp->remote.number % SHM_BELL_SLOTS;
	struct shm_bells *bells = qp->peer_bells;

	__atomic_fetch_or(&bells->words[slot / 64], 1ull << slot % 64, __ATOMIC_SEQ_CST);
	/* Ordered before the load of `armed`; pairs with the fence in shm_arm(). */
	__atomic_fetch_or(&bells->summary, 1ull << slot / 64, __ATOMIC_SEQ_CST);
	/*
	 * Only the sleeper clears `armed`: if we did and were then stopped, no other peer would
	 * wake it.
	 */
	if (__atomic_load_n(&bells->armed, __ATOMIC_SEQ_CST))
		shm_wake_peer(qp);
}

static void wake_slot(struct shunt_hca_worker *worker, uint32_t slot)
{
	for (uint32_t number = slot; number < worker->nr_slots; number += SHM_BELL_SLOTS)
		if (worker->qps[number])
			ring_qp_wake(&worker->qps[number]->rings);
}

static __noinline int answer_bells_and_poll(struct shunt_hca_worker *worker,
					    struct shunt_hca_qp **ready, int max)
{
	struct shm_bells *bells = worker->bells;
	uint64_t summary;

	WRITE_ONCE(bells->armed, 0);
	summary = __atomic_exchange_n(&bells->summary, 0, __ATOMIC_SEQ_CST);
	for (; summary; summary &= summary - 1) {
		int word = __builtin_ctzll(summary);
		uint64_t bits = __atomic_exchange_n(&bells->words[word], 0, __ATOMIC_SEQ_CST);

		for (; bits; bits &= bits - 1)
			wake_slot(worker, 64 * word + __builtin_ctzll(bits));
	}
	return ring_set_poll(&worker->set, ready, max);
}

static int shm_poll(struct shunt_hca_worker *worker, struct shunt_hca_qp **ready, int max)
{
	if (unlikely(READ_ONCE(worker->bells->summary)))
		return answer_bells_and_poll(worker, ready, max);
	return ring_set_poll(&worker->set, ready, max);
}

static int shm_arm(struct shunt_hca_worker *worker)
{
	int error = ring_set_arm(&worker->set);

	if (error)
		return error;
	WRITE_ONCE(worker->bells->armed, 1);
	/* Pairs with the summary's update in shm_ring_bell(). */
	smp_mb();
	return READ_ONCE(worker->bells->summary) ? -EBUSY : 0;
}

static int shm_worker_fd(struct shunt_hca_worker *worker)
{
	return worker->epoll;
}

static void shm_worker_destroy(struct shunt_hca_worker *worker)
{
	shm_stop_listening(worker);
	if (worker->bells)
		munmap(worker->bells, SHM_BELL_BYTES);
	services->fd_close(worker->bells_fd);
	free(worker->qps);
	free(worker);
}

static int create_bells(struct shunt_hca_worker *worker)
{
	worker->bells_fd = services->local->memory_create("shunt-bells", SHM_BELL_BYTES);
	if (worker->bells_fd < 0)
		return worker->bells_fd;
	return services->local->memory_map(worker->bells_fd, SHM_BELL_BYTES,
					   (void **)&worker->bells);
}

static int shm_worker_create(struct shunt_hca *hca, struct shunt_hca_worker **created)
{
	struct shunt_hca_worker *worker = calloc(1, sizeof(*worker));
	int error;

	if (!worker)
		return services->fail(-ENOMEM, "no memory for a shm worker");
	ring_set_init(&worker->set, shm_ring_bell);
	worker->set.widened = shm_widened;
	worker->settings = &hca->settings;
	worker->bells_fd = -1;
	error = shm_listen(worker);
	if (!error)
		error = create_bells(worker);
	if (error) {
		shm_worker_destroy(worker);
		return error;
	}
	*created = worker;
	return 0;
}

static int find_free_number(struct shunt_hca_worker *worker)
{
	uint32_t nr_slots = worker->nr_slots;
	struct shm_qp **qps;

	while (worker->first_free < nr_slots && worker->qps[worker->first_free])
		worker->first_free++;
	if (worker->first_free < nr_slots)
		return worker->first_free;
	qps = reallocarray(worker->qps, 2 * nr_slots + 16, sizeof(struct shm_qp *));
	if (!qps)
		return -ENOMEM;
	memset(qps + nr_slots, 0, (nr_slots + 16) * sizeof(struct shm_qp *));
	worker->qps = qps;
	worker->nr_slots = 2 * nr_slots + 16;
	return nr_slots;
}

static int shm_qp_create(struct shunt_hca_worker *worker, struct shunt_hca_pd *pd,
			 struct shunt_hca_qp **created)
{
	int number = find_free_number(worker), error;
	struct shm_qp *qp = number < 0 ? NULL : calloc(1, sizeof(*qp));

	if (!qp)
		return services->fail(-ENOMEM, "no memory for a shm QP");
	ring_qp_init(&qp->rings, &worker->set, SHM_RING_BYTES);
	list_init(&qp->connecting);
	qp->worker = worker;
	qp->dialled = qp->accepted = (struct shm_socket){ .fd = -1, .qp = qp };
	error = shm_address_init(qp, number);
	if (error) {
		free(qp);
		return error;
	}
	worker->qps[number] = qp;
	*created = &qp->rings.base;
	return 0;
}

static void shm_qp_destroy(struct shunt_hca_qp *base)
{
	struct shm_qp *qp = to_shm_qp(base);
	struct shunt_hca_worker *worker = qp->worker;

	worker->qps[qp->address.number] = NULL;
	worker->first_free = min_u64(worker->first_free, qp->address.number);
	/* Fails the peer's reads from now on; see shm_read(). */
	explicit_bzero(qp->address.token, SHM_TOKEN_BYTES);
	ring_qp_destroy(&qp->rings);
	shm_qp_disconnect(qp);
	free(qp);
}

static void shm_qp_address(struct shunt_hca_qp *base, struct shunt_qp_address *address)
{
	memset(address, 0, sizeof(*address));
	memcpy(address, &to_shm_qp(base)->address, sizeof(struct shm_address));
}

static int shm_load(const struct shunt_services *given)
{
	/* Other threads may be using it already. */
	if (services != given)
		services = given;
	return 0;
}

static int shm_query(int index, struct shunt_device_info *info)
{
	if (index)
		return -ENODEV;
	snprintf(info->name, sizeof(info->name), "shm0");
	info->priority = SHM_PRIORITY;
	info->caps = SHUNT_CAP_CONNECTS | SHUNT_CAP_NEEDS_TARGET_PROGRESS | SHUNT_CAP_ORDERED |
		     SHUNT_CAP_PEERS_MAY_MAP | SHUNT_CAP_PLAIN_READ | SHUNT_CAP_SAME_HOST;
	info->memory_kinds = 1u << SHUNT_MEMORY_HOST | 1u << SHUNT_MEMORY_PINNED;
	info->ports = 1;
	return 0;
}

static int shm_open_device(const struct shunt_device_info *info, struct shunt_hca **hca)
{
	*hca = container_of(info->settings, struct shunt_hca, settings);
	return 0;
}

static void shm_close_device(struct shunt_hca *hca)
{
}

static const struct shunt_message_ops shm_messages = {
	.size = sizeof(struct shunt_message_ops),
	.worker_create = shm_worker_create,
	.worker_destroy = shm_worker_destroy,
	.worker_fd = shm_worker_fd,
	.service = shm_service,
	.poll = shm_poll,
	.arm = shm_arm,
	.qp_create = shm_qp_create,
	.qp_destroy = shm_qp_destroy,
	.qp_address = shm_qp_address,
	.qp_connect = shm_qp_connect,
	.qp_abandoned = ring_qp_abandoned,
	.reserve = ring_qp_reserve,
	.commit = ring_qp_commit,
	.peek = ring_qp_peek,
	.release = ring_qp_release,
	.copy = shm_read,
};

const struct shunt_plugin shunt_plugin = {
	.abi = SHUNT_PLUGIN_ABI,
	.size = sizeof(struct shunt_plugin),
	.name = "shm",
	.load = shm_load,
	.query = shm_query,
	.open = shm_open_device,
	.close = shm_close_device,
	.messages = &shm_messages,
};
