// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_rc_pingpong: a ping-pong of sends that can have ibv_rc_pingpong as its partner. */
#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "rc_pingpong/pingpong.h"

/* These are what ibv_rc_pingpong puts in its buffer, and checks for. */
#define FILLER 0x7b
#define PAGE_MARK 0
#define POLLS_PER_CLOCK_READ 4096

struct player {
	const struct options *options;
	struct shunt_device *device;
	struct shunt_pd *pd;
	struct shunt_cq *cq;
	struct shunt_qp *qp;
	struct shunt_mr *mr;
	struct endpoint own;
	struct shunt_sge buffer;
	uint32_t send_flags;
	uint64_t sent, received;
};

static void must(int result, const char *what)
{
	if (result < 0)
		give_up("cannot %s: %s", what, shunt_last_error());
}

static double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The flags come after SHUNT_RDMA's options, and so override them. */
static struct shunt_device_list *list_devices(const struct options *options)
{
	char rdma[1024];
	const struct shunt_device_list_attr attr = { .size = sizeof(attr), .rdma = rdma };
	struct shunt_device_list *list;
	int used = sprintf(rdma, "%.512s,mtu=%" PRIu64, getenv("SHUNT_RDMA") ?: "", options->mtu);

	if (options->sl != NOT_GIVEN)
		used += sprintf(rdma + used, ",sl=%" PRIu64, options->sl);
	if (options->gid_index != NOT_GIVEN)
		sprintf(rdma + used, ",gid=%" PRIu64, options->gid_index);
	must(shunt_device_list_create(&attr, &list), "list the devices");
	return list;
}

/* A port after the first is a device of its own, called NAME:PORT. */
static bool is_wanted(const struct options *options, const struct shunt_device_info *info)
{
	const char *colon = strchrnul(info->name, ':');
	size_t length = colon - info->name;

	if (!(info->caps & SHUNT_CAP_CONNECTS))
		return false;
	if (options->device && *colon && !strcmp(options->device, info->name))
		return true;
	if (options->device && (strlen(options->device) != length ||
				strncmp(options->device, info->name, length) != 0))
		return false;
	return options->ib_port == (*colon ? strtoul(colon + 1, NULL, 10) : 1);
}

static void close_device(struct player *player)
{
	must(shunt_qp_destroy(player->qp), "destroy the QP");
	must(shunt_cq_destroy(player->cq), "destroy the CQ");
	must(shunt_pd_destroy(player->pd), "destroy the PD");
	must(shunt_device_close(player->device), "close the device");
}

/* The partner may be on another host, so a device for this one alone is the last resort. */
static const struct shunt_device_info *choose_device(const struct options *options,
						     const struct shunt_device_list *list)
{
	const struct shunt_device_info *info, *local = NULL;
	const char *plugin, *why;

	for (int i = 0; (info = shunt_device_list_get(list, i)); i++) {
		if (!is_wanted(options, info))
			continue;
		if (!(info->caps & SHUNT_CAP_SAME_HOST))
			return info;
		local = local ?: info;
	}
	if (local)
		return local;
	for (int i = 0; !shunt_device_list_skipped(list, i, &plugin, &why); i++)
		complain("skipped plug-in %s: %s", plugin, why);
	give_up("no device%s%s has an active port %" PRIu64 "; see shunt_devinfo",
		options->device ? " called " : "", options->device ?: "", options->ib_port);
}

static void describe_qp(struct player *player, const char *device)
{
	const struct options *options = player->options;
	struct shunt_ib_address *ib = &player->own.ib;

	must(shunt_qp_get_address(player->qp, &player->own.address), "get the QP's address");
	ib->size = sizeof(*ib);
	if (shunt_ib_address_read(&player->own.address, ib)) {
		complain("using %s, which is no RDMA device", device);
		return;
	}
	/* The handshake has no room for it, so the partner could not follow. */
	if (ib->mtu < options->mtu)
		give_up("the MTU of %s is %u; give both ends -m %u", device, ib->mtu, ib->mtu);
	/* A GID makes ibv_rc_pingpong route globally, which it cannot do without its own -g. */
	if (ib->link == SHUNT_IB_LINK_INFINIBAND && options->gid_index == NOT_GIVEN)
		memset(ib->gid, 0, sizeof(ib->gid));
}

static void open_device(struct player *player)
{
	const struct options *options = player->options;
	struct shunt_device_list *list = list_devices(options);
	const struct shunt_device_info *info = choose_device(options, list);
	const struct shunt_device_attr device = { sizeof(device), SHUNT_DEVICE_NO_LOCK };
	const struct shunt_cq_attr cq = { sizeof(cq), options->rx_depth + 1 };
	struct shunt_qp_attr qp = { .size = sizeof(qp),
				    .send_depth = 1,
				    .recv_depth = options->rx_depth,
				    .max_send_sge = 1,
				    .max_recv_sge = 1 };

	player->send_flags = SHUNT_SEND_SIGNALED;
	if (options->size <= info->max_inline) {
		player->send_flags |= SHUNT_SEND_INLINE;
		qp.max_inline = options->size;
	}
	must(shunt_device_open(list, info->name, &device, &player->device), "open the device");
	must(shunt_pd_create(player->device, &player->pd), "create a PD");
	must(shunt_cq_create(player->device, &cq, &player->cq), "create a CQ");
	qp.send_cq = player->cq;
	must(shunt_qp_create(player->pd, &qp, &player->qp), "create a QP");
	describe_qp(player, info->name);
	shunt_device_list_destroy(list);
}

static void make_buffer(struct player *player)
{
	size_t size = player->options->size, page = sysconf(_SC_PAGESIZE);
	char *bytes = aligned_alloc(page, (size / page + 1) * page);

	if (!bytes)
		give_up("no memory for a message of %zu bytes", size);
	memset(bytes, FILLER, size);
	if (player->options->server && player->options->checks)
		for (size_t at = 0; at < size; at += page)
			bytes[at] = PAGE_MARK;
	must(shunt_mr_register(player->pd, bytes, size, SHUNT_ACCESS_LOCAL_WRITE, &player->mr),
	     "register the buffer");
	player->buffer = (struct shunt_sge){ bytes, size, shunt_mr_lkey(player->mr) };
}

static bool has_marks(const struct player *player)
{
	const char *bytes = player->buffer.address;
	size_t page = sysconf(_SC_PAGESIZE);
	bool valid = true;

	for (size_t at = 0; at < player->buffer.length; at += page) {
		if (bytes[at] == PAGE_MARK)
			continue;
		fprintf(player->options->json ? stderr : stdout, "invalid data in page %zu\n",
			at / page);
		valid = false;
	}
	return valid;
}

static void show_address(const struct player *player, const char *label,
			 const struct shunt_ib_address *address)
{
	char gid[INET6_ADDRSTRLEN];

	if (player->options->json)
		return;
	printf("  %-15s LID 0x%04x, QPN 0x%06x, PSN 0x%06x, GID %s\n", label, address->lid,
	       address->qpn, address->psn, inet_ntop(AF_INET6, address->gid, gid, sizeof(gid)));
	fflush(stdout);
}

/* The client sends first, and only after the server has connected. */
static void connect_to_partner(struct player *player)
{
	bool is_client = player->options->server;
	struct endpoint remote;
	int socket;

	show_address(player, "local address:", &player->own.ib);
	socket = meet_partner(player->options);
	if (is_client)
		send_endpoint(socket, &player->own);
	remote = receive_endpoint(socket);
	if (is_rdma(&remote) != is_rdma(&player->own))
		give_up("only %s has an RDMA device; see shunt_devinfo, and -d",
			is_rdma(&remote) ? "the partner" : "this end");
	must(shunt_qp_connect(player->qp, &remote.address), "connect the QP");
	if (is_client) {
		send_done(socket);
	} else {
		send_endpoint(socket, &player->own);
		receive_done(socket);
	}
	close(socket);
	show_address(player, "remote address:", &remote.ib);
}

static void post_receive(struct player *player)
{
	const struct shunt_recv_wr wr = { .sges = &player->buffer, .nr_sges = 1 };

	must(shunt_post_recv(player->qp, &wr, NULL), "post a receive");
}

static void post_send(struct player *player)
{
	const struct shunt_send_wr wr = { .sges = &player->buffer,
					  .nr_sges = 1,
					  .flags = player->send_flags };

	must(shunt_post_send(player->qp, &wr, NULL), "post a send");
}

static int spin(struct shunt_cq *cq, struct shunt_wc *wc)
{
	double deadline = 0;

	for (;;) {
		for (int i = 0; i < POLLS_PER_CLOCK_READ; i++) {
			int count = shunt_cq_poll(cq, wc, 1);

			if (count)
				return count;
		}
		if (!deadline)
			deadline = now_s() + PATIENCE_S;
		if (now_s() > deadline)
			return -ETIMEDOUT;
	}
}

static void await_counts(struct player *player, uint64_t sent, uint64_t received)
{
	while (player->sent < sent || player->received < received) {
		struct shunt_wc wc;
		int result = player->options->sleeps ?
				     shunt_cq_wait(player->cq, &wc, 1, PATIENCE_S * 1000) :
				     spin(player->cq, &wc);

		if (result == -ETIMEDOUT)
			give_up("the partner has been silent for %d s; has it the same -n?",
				PATIENCE_S);
		must(result, "poll the CQ");
		if (wc.status != SHUNT_WC_SUCCESS) {
			shunt_qp_status(player->qp);
			give_up("a request ended in \"%s\" (%s); both ends need the same -s, -n and -m",
				shunt_wc_status_name(wc.status), shunt_last_error());
		}
		if (wc.opcode == SHUNT_WR_RECV) {
			player->received++;
			post_receive(player);
		} else {
			player->sent++;
		}
	}
}

/* Returns the seconds that it took. */
static double play(struct player *player)
{
	uint64_t iters = player->options->iters;
	bool answers = !player->options->server;
	double start = now_s();

	for (uint64_t round = 0; round < iters; round++) {
		await_counts(player, round, round + answers);
		post_send(player);
	}
	await_counts(player, iters, iters);
	return now_s() - start;
}

static void report(const struct options *options, double seconds)
{
	uint64_t bytes = 2 * options->size * options->iters;
	double mbit_per_s = (double)bytes * 8 / 1e6 / seconds;
	double usec_per_iter = seconds * 1e6 / (double)options->iters;

	if (options->json) {
		printf("{\"bytes\":%" PRIu64 ",\"iters\":%" PRIu64
		       ",\"seconds\":%.6f,\"mbit_per_s\":%.2f,\"usec_per_iter\":%.2f}\n",
		       bytes, options->iters, seconds, mbit_per_s, usec_per_iter);
		return;
	}
	printf("%" PRIu64 " bytes in %.2f seconds = %.2f Mbit/sec\n", bytes, seconds, mbit_per_s);
	printf("%" PRIu64 " iters in %.2f seconds = %.2f usec/iter\n", options->iters, seconds,
	       usec_per_iter);
}

int main(int argc, char **argv)
{
	struct options options;
	struct player player = { .options = &options };
	bool valid;

	parse_options(argc, argv, &options);
	open_device(&player);
	make_buffer(&player);
	for (uint64_t i = 0; i < options.rx_depth; i++)
		post_receive(&player);
	connect_to_partner(&player);
	report(&options, play(&player));
	valid = options.server || !options.checks || has_marks(&player);

	must(shunt_mr_deregister(player.mr), "deregister the buffer");
	close_device(&player);
	free(player.buffer.address);
	return finish_output(valid ? EXIT_SUCCESS : EXIT_FAILURE);
}
