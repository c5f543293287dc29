// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Waiting for rails to deliver what they have taken. */
#include "transport/linger.h"

#include "transport/rendezvous.h"

/* No descriptor need signal that the last byte has gone, so sleeps are short. */
#define SLICE_MS 1
#define PAUSE_NS (100 * NS_PER_US)
#define MAX_DROPPED 256

static bool has_unsent(const struct shunt_peer *peer)
{
	const struct rail *rail = &peer->rail;

	return peer->phase == PEER_UP && !peer->ending && !rail->qp->status &&
	       rail->ops->qp_has_unsent && rail->ops->qp_has_unsent(rail->qp);
}

static bool has_sent_all(void *peer)
{
	return !has_unsent(peer);
}

bool linger_for_peer(struct shunt_peer *peer, uint64_t deadline)
{
	deadline = max_u64(deadline, deadline_after(clock_ns(), LINGER_MS));
	while (!worker_wait_until(peer->worker, has_sent_all, peer, SLICE_MS))
		if (clock_ns() >= deadline)
			return false;
	return true;
}

/* Taking its messages lets a peer that lingers too get on. */
static void move_on(struct shunt_peer *peer)
{
	struct rail *rail = &peer->rail;
	struct shunt_hca_qp *ready[16];
	uint32_t length;

	rail->ops->service(rail->port->hca);
	rail->ops->poll(rail->port->hca, ready, ARRAY_SIZE(ready));
	for (int i = 0; i < MAX_DROPPED && rail->ops->peek(rail->qp, &length); i++)
		rail->ops->release(rail->qp);
}

void linger_for_worker(struct shunt_worker *worker)
{
	const struct timespec pause = { .tv_nsec = PAUSE_NS };
	uint64_t deadline = deadline_after(clock_ns(), LINGER_MS);
	struct shunt_peer *peer, *next;

	list_for_each_entry(peer, &worker->peers, node)
		read_stop_all(peer);
	for (;;) {
		int waiting = 0;

		/* A bond may end its peer, which then leaves the list. */
		list_for_each_entry_safe(peer, next, &worker->peers, node) {
			if (!has_unsent(peer) || socket_has_hung_up(peer->link.fd))
				continue;
			move_on(peer);
			waiting += has_unsent(peer);
		}
		if (!waiting)
			return;
		if (clock_ns() >= deadline) {
			log_warn(
				"%d peers may miss a destroyed worker's last messages, which they did not take within %d ms; shunt_peer_close() can wait longer",
				waiting, LINGER_MS);
			return;
		}
		nanosleep(&pause, NULL);
	}
}
