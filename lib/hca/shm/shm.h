/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The shm plug-in: rings in sealed memfds, passed over Unix sockets.
 *
 * Each end of a QP makes the ring that it writes, dials the other's worker, and sends that ring
 * and its own worker's bell page. One of the two sockets stays: its bytes wake a sleeper, and its
 * end tells of the peer's death.
 */
#ifndef HCA_SHM_H
#define HCA_SHM_H

#include "hca/common/ring_qp.h"

#define SHM_RING_BYTES (512 * KIB)
#define SHM_AREA_BYTES (RING_CONTROL_BYTES + SHM_RING_BYTES)
#define SHM_BELL_BYTES 4096
#define SHM_BELL_WORDS 64
#define SHM_BELL_SLOTS (64 * SHM_BELL_WORDS)
#define SHM_TOKEN_BYTES 16

/* Mapped by every peer of a worker. QP number N has bit N % SHM_BELL_SLOTS. */
struct shm_bells {
	/* Bit N is set after a bit in words[N]. */
	uint64_t summary;
	/* The worker may be asleep, so a byte on the socket must follow the bit. */
	uint32_t armed;
	uint64_t words[SHM_BELL_WORDS] __aligned(128);
};

struct shm_address {
	uint32_t magic;
	uint32_t version;
	uint8_t listener[SHUNT_LOCAL_NAME_BYTES];
	/* Known only to those who were given the address. */
	uint8_t token[SHM_TOKEN_BYTES];
	uint32_t number;
};

/* Travels with two descriptors: the sender's ring, and its bell page. */
struct shm_hello {
	struct shm_address to;
	struct shm_address from;
	/* Where from.token lies in the sender's memory. */
	uint64_t token_address;
};

/* What the worker's epoll points to. */
struct shm_socket {
	int fd;
	/* NULL until an accepted socket has said hello. */
	struct shm_qp *qp;
	/* On the worker's strangers until then. */
	struct list_head node;
};

struct shm_qp {
	struct ring_qp rings;
	struct shunt_hca_worker *worker;
	struct shm_address address;
	/* Its magic is 0 until we have dialled. */
	struct shm_address remote;
	struct shm_hello hello;
	struct shm_socket dialled, accepted;
	void *tx_area, *rx_area;
	struct shm_bells *peer_bells;
	/* 0 if we may not read its memory. */
	int peer_pid;
	/* The kernel had no memory for the byte that would have woken the peer. */
	bool owes_wake_up;
	/* On the worker's connecting list from our dial to its hello. */
	struct list_head connecting;
};

struct shunt_hca_worker {
	struct shm_bells *bells;
	struct ring_set set;
	/* By number; NULL where free. No slot before `first_free` is. */
	struct shm_qp **qps;
	uint32_t nr_slots, first_free;
	const struct shunt_net_settings *settings;
	int epoll, bells_fd, listener, folder_listener;
	uint8_t name[SHUNT_LOCAL_NAME_BYTES];
	struct list_head strangers, connecting;
	unsigned int nr_strangers;
	/* Runs while any ring that we write is wide, or any QP owes a wake-up. */
	struct shm_socket timer;
	bool is_timer_set;
};

extern const struct shunt_services *services;

static inline struct shm_qp *to_shm_qp(struct shunt_hca_qp *base)
{
	return container_of(base, struct shm_qp, rings.base);
}

/* connect.c */
int shm_listen(struct shunt_hca_worker *worker);
void shm_stop_listening(struct shunt_hca_worker *worker);
void shm_service(struct shunt_hca_worker *worker);
int shm_address_init(struct shm_qp *qp, uint32_t number);
int shm_qp_connect(struct shunt_hca_qp *base, const struct shunt_qp_address *address);
void shm_qp_disconnect(struct shm_qp *qp);
void shm_wake_peer(struct shm_qp *qp);

/* trim.c */
void shm_start_timer(struct shunt_hca_worker *worker);
void shm_widened(struct ring_qp *rings);
/* The timer has expired. */
void shm_trim(struct shunt_hca_worker *worker);

/* read.c */
int shm_read(struct shunt_hca_qp *base, const struct shunt_copy *copy);

#endif
