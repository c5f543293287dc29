// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A bond as a whole: its creation, its turn of work, the choice of its active rails, and its end.
 */
#include <stdlib.h>
#include <string.h>

#include "transport/bond/state.h"
#include "transport/nearness.h"

/* How long a long transfer waits for nearer rails than are up. */
#define PATIENCE_NS (100 * NS_PER_MS)
/* Buffers of several GPUs may alternate far faster than the link should tell of it. */
#define TELLING_GAP_NS (10 * NS_PER_MS)
#define MAX_READY 16

void bond_note_change(struct bond *bond)
{
	bond->has_changed = true;
	peer_schedule(bond->peer);
}

static enum shunt_rail_state state_of(const struct bond *bond, const struct bond_rail *rail)
{
	if (rail->phase != RAIL_UP)
		return rail->was_up ? SHUNT_RAIL_DOWN : SHUNT_RAIL_CONNECTING;
	return bond->active & rail_bit(bond, rail) ? SHUNT_RAIL_ACTIVE : SHUNT_RAIL_STANDBY;
}

static uint32_t mbps_of(const struct meter *meter)
{
	return meter->bytes_per_ms * 8 / 1000;
}

void bond_publish(struct bond *bond)
{
	struct peer_facts *facts = &bond->peer->facts;
	const struct bond_rail *rail;
	uint32_t count = 0;

	for_each_rail(rail, bond)
	{
		struct shunt_rail told = {
			.state = state_of(bond, rail),
			.failures = rail->nr_failures,
			.send_mbps = mbps_of(&rail->meters[OUTWARD]),
			.read_mbps = mbps_of(&rail->meters[INWARD]),
			.bytes = rail->total_bytes,
		};

		if (rail->phase == RAIL_FREE || (rail->phase == RAIL_DOWN && !rail->was_up))
			continue;
		memcpy(told.device, rail->port->device->info->name, sizeof(told.device));
		facts->rails[count++] = told;
	}
	facts->nr_rails = count;
	if (bond->first)
		memcpy(facts->device, bond->device.info->name, sizeof(facts->device));
}

static uint32_t nominal_speed(const struct bond_rail *rail)
{
	return rail->port->device->info->speed_mbps;
}

void bond_choose_rails(struct bond *bond)
{
	struct bond_rail *rail, *first = bond->first;

	bond->active = rails_nearest(bond, bond->up);
	/* It stays while it is as good as any, since each move may hold up a message. */
	if (first && !(bond->active & rail_bit(bond, first)))
		first = NULL;
	for_each_rail_in(rail, bond,
			 bond->active) if (!first || nominal_speed(rail) > nominal_speed(first))
		first = rail;
	bond->first = first;
	if (first) {
		bond->device.info = first->port->device->info;
		if (!pair_distance(bond, first->local, first->remote))
			bond->patient_until = 0;
	}
	bond_publish(bond);
}

void bond_be_patient(struct bond *bond)
{
	if (!bond->has_waited_in_vain && !bond->patient_until)
		bond->patient_until = clock_ns() + PATIENCE_NS;
	bond_choose_rails(bond);
	bond->is_due = true;
	bond_note_change(bond);
}

/* Returns whether they have changed. */
static bool measure_distances(struct bond *bond)
{
	const struct shunt_worker *worker = bond->peer->worker;
	const int count = worker->context->nr_devices;
	unsigned int distances[MAX_PORTS];
	bool has_changed = false;

	for (int i = 0; i < count; i++)
		distances[i] =
			bond->members >> i & 1 ?
				device_distance(worker, &worker->context->devices[i], bond->gpu) :
				UINT_MAX;
	for (int i = 0; i < count; i++) {
		uint8_t nearer = 0;

		for (int j = 0; j < count; j++)
			nearer += distances[j] < distances[i];
		has_changed |= nearer != bond->distances[i];
		bond->distances[i] = nearer;
	}
	return has_changed;
}

void bond_follow(struct bond *bond, const struct memory_place *place)
{
	int gpu = memory_on_gpu(place) ? place->gpu : -1;

	if (gpu == bond->gpu)
		return;
	bond->gpu = gpu;
	if (!measure_distances(bond))
		return;
	bond->must_tell_distances = true;
	bond_be_patient(bond);
}

static void on_alarm(struct alarm *alarm)
{
	struct bond *bond = container_of(alarm, struct bond, alarm);

	bond->is_due = true;
	peer_schedule(bond->peer);
}

bool bond_time_has_come(struct bond *bond, uint64_t at, uint64_t now)
{
	if (now < at)
		alarm_set(&bond->alarm, at);
	return now >= at;
}

static void keep_time(struct bond *bond)
{
	uint64_t now = clock_ns();

	if (bond->must_tell_distances &&
	    bond_time_has_come(bond, bond->told_at + TELLING_GAP_NS, now)) {
		bond->told_at = now;
		rails_tell_distances(bond);
	}
	if (bond->patient_until && bond_time_has_come(bond, bond->patient_until, now)) {
		bond->patient_until = 0;
		bond->has_waited_in_vain = bond->up;
	}
	if (bond->pairing && bond->up && pairing_forgive(bond->pairing, now))
		bond->has_changed = true;
	rails_watch(bond, now);
	bond_publish(bond);
}

static bool has_any_qp(const struct bond *bond)
{
	const struct bond_rail *rail;

	for_each_rail(rail, bond) if (rail->qp) return true;
	return false;
}

static void end_if_hopeless(struct bond *bond)
{
	struct shunt_peer *peer = bond->peer;
	uint32_t timeout_s = peer->worker->context->settings->peer_timeout_s;

	if (peer->ending) {
		if (!has_any_qp(bond) && !bond_has_arrivals(bond))
			bond->qp.status = -ECONNRESET;
	} else if (bond->qp.status) {
		if (bond->pairing && bond->has_heard_distances && !has_any_qp(bond))
			bond->qp.status = -EHOSTUNREACH;
	} else if (bond_time_has_come(bond, bond->lost_at + timeout_s * NS_PER_S, clock_ns())) {
		peer_end(peer, fail(-EHOSTUNREACH,
				    "none of its rails has worked for SHUNT_PEER_TIMEOUT, %u s; %s",
				    timeout_s, bond->why));
	}
}

bool bond_work(struct bond *bond)
{
	bool worked = bond->has_changed || bond->is_due, is_ending = bond->peer->ending;

	if (bond->is_due) {
		bond->is_due = false;
		if (!is_ending)
			keep_time(bond);
	}
	if (bond->has_changed) {
		bond->has_changed = false;
		rails_settle(bond);
		if (bond->pairing && bond->has_heard_distances && !bond->peer->ending)
			pairing_fill(bond);
	}
	if (!bond->up && (worked || is_ending))
		end_if_hopeless(bond);
	if (!bond->peer->ending)
		worked |= sender_work(bond);
	return reads_work(bond) || worked;
}

bool bond_has_work(const struct bond *bond)
{
	return bond->has_changed || bond->is_due || !list_empty(&bond->reads) ||
	       sender_has_work(bond) || bond_has_arrivals(bond);
}

const char *bond_why(const struct bond *bond)
{
	return bond->why;
}

bool bond_suspects_death(const struct bond *bond)
{
	bool was_reset = bond->device.caps & SHUNT_CAP_SILENT_DEATH;
	const struct bond_rail *rail;

	for_each_rail(rail, bond) was_reset |= rail->was_reset;
	return was_reset && !(bond->up & ~bond->doubtful);
}

void bond_hear(struct bond *bond, struct shunt_hca_qp *qp)
{
	struct bond_rail *rail;

	for_each_rail(rail, bond) if (rail->qp == qp) rail_check(bond, rail);
}

void bond_hear_all(struct bond *bond)
{
	struct bond_rail *rail;

	for_each_rail(rail, bond) if (rail->qp) rail_check(bond, rail);
}

/* These two serve a peer that is on its way out, and that the worker's own polling may not reach.
 */
static void service_rails(struct shunt_hca_worker *handle)
{
	struct bond *bond = (struct bond *)handle;
	struct bond_rail *rail;

	for_each_rail(rail, bond) if (rail->qp) rail->ops->service(rail->port->hca);
}

static int poll_rails(struct shunt_hca_worker *handle, struct shunt_hca_qp **ready, int max)
{
	struct bond *bond = (struct bond *)handle;
	struct shunt_hca_qp *reported[MAX_READY];
	struct bond_rail *rail;

	for_each_rail(rail, bond) if (rail->qp)
		rail->ops->poll(rail->port->hca, reported, MAX_READY);
	bond_hear_all(bond);
	bond->is_due |= clock_ns() >= bond->alarm.at;
	if (bond->is_due)
		alarm_cancel(&bond->alarm);
	bond_work(bond);
	ready[0] = &bond->qp;
	return 1;
}

/* What has reached the peer's device is safe: a rail is read to its end before it is destroyed. */
static int has_unsent(struct shunt_hca_qp *qp)
{
	struct bond *bond = bond_of(qp);
	bool has_some = !list_empty(&bond->tx.backlog);
	struct bond_rail *rail;

	bond->is_closing = true;
	for_each_rail_in(rail, bond, bond->up) has_some |=
		rail->fault || rail->qp->status ||
		(rail->ops->qp_has_unsent && rail->ops->qp_has_unsent(rail->qp));
	return has_some && bond->tx.nr_logged;
}

static int is_abandoned(struct shunt_hca_qp *qp)
{
	return bond_of(qp)->peer->ending;
}

static const struct shunt_message_ops bond_ops = {
	.size = sizeof(struct shunt_message_ops),
	.service = service_rails,
	.poll = poll_rails,
	.qp_abandoned = is_abandoned,
	.reserve = bond_reserve,
	.commit = bond_commit,
	.peek = bond_peek,
	.release = bond_release,
	.read_start = bond_read_start,
	.read_cancel = bond_read_cancel,
	.qp_has_unsent = has_unsent,
};

static const struct shunt_plugin bond_plugin = { .mr_deregister = bond_deregister };

static void stand_in_for(struct bond *bond, const struct device *member)
{
	bond->qp = (struct shunt_hca_qp){ .user = bond->peer, .status = -EINPROGRESS };
	bond->ops = bond_ops;
	bond->ops.gather = member->plugin->messages->gather ? bond_gather : NULL;
	bond->device = *member;
	bond->device.plugin = &bond_plugin;
	bond->device.caps &= ~SHUNT_CAP_ORDERED;
	bond->device.bond = bond;
	bond->port = (struct port){ .ops = &bond->ops,
				    .hca = (struct shunt_hca_worker *)bond,
				    .device = &bond->device };
}

int bond_create(struct shunt_peer *peer, struct bond_devices own, struct bond_devices theirs)
{
	struct shunt_worker *worker = peer->worker;
	struct bond *bond = calloc(1, sizeof(*bond));
	int error;

	if (bond && theirs.count)
		bond->pairing = pairing_create(own, theirs);
	if (!bond || (theirs.count && !bond->pairing))
		error = fail(-ENOMEM, "no memory for its rails");
	else
		error = alarm_init(&bond->alarm, &worker->alarms, &worker->poller, on_alarm);
	if (error) {
		bond_free(bond);
		return error;
	}
	bond->peer = peer;
	list_init(&bond->tx.log);
	list_init(&bond->tx.backlog);
	list_init(&bond->reads);
	list_init(&bond->orphans);
	for (int i = 0; i < SHUNT_MAX_RAILS; i++)
		list_init(&bond->rails[i].chunks);
	for (uint32_t i = 0; i < own.count; i++)
		bond->members |= 1ull << own.list[i].number;
	stand_in_for(bond, &worker->context->devices[own.list[0].number]);
	bond->gpu = -1;
	measure_distances(bond);
	bond->must_tell_distances = true;
	bond->is_due = true;
	peer->bond = bond;
	peer->rail.qp = &bond->qp;
	peer->rail.ops = &bond->ops;
	peer->rail.port = &bond->port;
	peer_schedule(peer);
	return 0;
}

void bond_close(struct bond *bond)
{
	struct bond_rail *rail;

	for_each_rail(rail, bond)
	{
		if (!rail->qp)
			continue;
		rail->ops->qp_destroy(rail->qp);
		rail->qp = NULL;
		worker_put_port(bond->peer->worker, rail->port);
	}
	reads_destroy(bond);
	sender_destroy(bond);
	receiver_destroy(bond);
	keys_destroy(bond);
	alarm_cancel(&bond->alarm);
	bond->up = bond->active = 0;
	bond->peer->facts.nr_rails = 0;
}

void bond_free(struct bond *bond)
{
	if (bond)
		free(bond->pairing);
	free(bond);
}
