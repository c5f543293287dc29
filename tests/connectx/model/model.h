/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The insides of the model ConnectX. It plays the kernel's driver, in the caller's thread, and the
 * device, in one thread of each process: the engine. Engines exchange packets over Unix sockets,
 * so each touches only its own process's memory.
 *
 * It shares no code with Shunt's plug-ins. What a device would answer with an error, it answers
 * so. What is simply wrong, and leaves a device's behaviour undefined, ends the process: fault().
 */
#ifndef TESTS_CONNECTX_MODEL_H
#define TESTS_CONNECTX_MODEL_H

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "connectx/controls.h"
#include "util/clock.h"
#include "util/compiler.h"
#include "util/list.h"

#define EXPORTED __attribute__((visibility("default")))

#define MAX_OBJECTS 65536
/* A QP's number is that of its process, the node, and then these bits. */
#define QP_BITS 13
#define MAX_QPS (1u << QP_BITS)
#define MAX_NODES (1u << (24 - QP_BITS))
#define MAX_DEPTH 32768
#define MAX_CQES (1u << 22)
#define MAX_READS 16
#define MAX_MESSAGE GIB
#define PORT_LID 7

#define BLOCK_BYTES 64
#define SEGMENT_BYTES 16
#define MAX_SEGMENTS 64
#define PACKET_BYTES (64 * KIB)

#define UAR_BYTES 4096
#define MAX_UARS 1024
#define REGISTERS_PER_UAR 2
#define HALF_BYTES 256

enum kind {
	KIND_UAR,
	KIND_PD,
	KIND_MR,
	KIND_CQ,
	KIND_SRQ,
	KIND_QP,
	KINDS
};

/* The start of everything that has a handle. */
struct object {
	struct list_head link;
	enum kind kind;
	uint32_t handle;
	struct context *context;
	/* Objects that name this one. */
	unsigned int users;
	uint64_t pinned_bytes;
	/* What its events carry, and how many asynchronous ones it has raised. */
	uint64_t cookie;
	uint32_t events;
};

/* A pipe of events, which lasts until the process closes `read_fd`. */
struct channel {
	struct list_head link;
	struct context *context;
	int read_fd, write_fd;
};

struct context {
	struct list_head link, objects[KINDS], channels;
	struct channel *events;
	/* The UAR pages: our mapping of the memfd that stands for the device's node. */
	int fd;
	uint8_t *pages;
	bool page_is_taken[MAX_UARS];
	/* A CQ's doorbell that did not match its record; only a later one can excuse it. */
	uint64_t odd_arming;
	unsigned int odd_arming_ticks;
};

/* What is known about one half of a BlueFlame register. */
struct half {
	/* Its bytes before the latest doorbell, if `is_known`. */
	uint8_t before[HALF_BYTES];
	bool is_known;
	/* The latest doorbell may still be being written. */
	bool is_open;
	/* The WQE that it rang, if `qpn`. */
	uint32_t qpn, wqe_bytes;
	uint8_t wqe[HALF_BYTES];
};

struct uar {
	struct object object;
	uint8_t *page;
	struct list_head qps;
	struct half halves[REGISTERS_PER_UAR][2];
};

struct mr {
	struct object object;
	struct object *pd;
	uint32_t key, access;
	uint64_t iova, length;
	/* Where `iova` is, on the host or on `gpu`. */
	uint64_t at;
	struct gpu *gpu;
};

enum arming {
	UNARMED,
	ARMED_FOR_SOLICITED,
	ARMED
};

struct cq {
	struct object object;
	uint8_t *ring;
	uint32_t *record;
	uint32_t count, cqe_bytes, produced;
	/* `produced`, just after the last solicited or failed completion. */
	uint32_t solicited_until;
	bool has_overrun;
	/* NULL, here and in a QP, once software has given the page up. */
	struct uar *uar;
	struct channel *channel;
	enum arming arming;
	uint32_t last_arming, notifications;
	unsigned int unrung_ticks;
};

/* A QP's own, or a shared one. */
struct recv_ring {
	uint8_t *ring;
	uint32_t *record;
	uint32_t count, stride;
	/* The bytes of a WQE before its data segments. */
	uint32_t skip;
	uint16_t taken;
};

struct srq {
	struct object object;
	struct object *pd;
	struct recv_ring recvs;
	uint16_t head;
};

struct scatter {
	uint32_t count;
	uint64_t length;
	struct ibv_sge entries[MAX_SEGMENTS];
};

/* A place in the stream of a QP's requests. */
struct cursor {
	uint16_t block;
	uint32_t offset, psn;
};

struct qp {
	struct object object;
	struct object *pd;
	struct cq *send_cq, *recv_cq;
	struct srq *srq;
	struct uar *uar;
	struct list_head on_uar, busy;
	uint32_t number, user_index;
	bool signals_all, is_signed, scatters_recvs, scatters_reads, was_connected;
	enum ibv_qp_state state;
	struct ibv_qp_cap caps;
	struct ib_uverbs_modify_qp attr;
	uint32_t *record;

	/* The requester. In ring order: reported, answered, sent, rung. */
	uint8_t *sends;
	uint32_t send_blocks;
	uint16_t reported, rung;
	struct cursor answered, sent;
	uint64_t bytes_in_flight, resume_ns;
	/* Answers to an earlier attempt are ignored. */
	uint32_t attempt;
	unsigned int retries, rnr_retries, unrung_ticks;

	/* The responder, and the receive that it is filling. */
	struct recv_ring recvs;
	uint32_t expected_psn;
	bool holds_recv;
	uint16_t recv_counter;
	struct scatter recv;
};

/* A send WQE, decoded. */
struct wqe {
	uint8_t opcode, flags;
	uint16_t blocks;
	uint32_t imm, rkey;
	uint64_t remote, operand, compare;
	struct scatter data;
	/* Into `bytes`; then `data` has only a length. */
	const uint8_t *inlined;
	uint8_t bytes[MAX_SEGMENTS * SEGMENT_BYTES] __aligned(SEGMENT_BYTES);
};

enum verdict {
	REQUEST,
	DONE,
	/* With a syndrome. */
	REFUSED,
	NO_RECEIVE,
	/* A real responder would stay silent, for now or for good. */
	NOT_READY,
	GONE,
};

/* A piece of a request, or the answer to one. `payload` bytes follow. */
struct packet {
	uint32_t to, from, psn, attempt, payload;
	uint8_t verdict, opcode, syndrome, solicited;
	uint32_t length, offset, piece, imm, rkey;
	uint64_t remote, operand, compare;
};

/* One process's state. A child of fork() starts afresh. */
struct model {
	pid_t pid;
	/* `commands` is the outer lock, and the engine takes only `lock`. */
	pthread_mutex_t commands, lock;
	unsigned int lock_waiters;
	struct list_head contexts;
	/* QPs with requests to send, or in error. */
	struct list_head busy;
	struct object *objects[MAX_OBJECTS];
	struct qp *qps[MAX_QPS];
	uint32_t last_handle, last_qp, last_attempt, last_key;
	uint32_t node, unpublished;
	/* Never used: it only keeps a leak checker quiet. */
	struct model *inherited;
};

struct settings {
	bool is_ethernet, takes_gpu_memory;
};

extern struct model *model;
extern struct settings settings;
extern EXPORTED struct connectx_controls connectx_controls;

/* A command's buffers: the core's, then the driver's. */
struct command {
	struct context *context;
	const void *in, *driver_in;
	void *out, *driver_out;
};

static inline uint32_t read_record(const uint32_t *record)
{
	/* Pairs with the barrier that software puts between a ring and its record. */
	return be32toh(load_acquire(record));
}

static inline bool is_atomic(uint8_t opcode)
{
	return opcode == MLX5_OPCODE_ATOMIC_CS || opcode == MLX5_OPCODE_ATOMIC_FA;
}

static inline bool fetches(uint8_t opcode)
{
	return opcode == MLX5_OPCODE_RDMA_READ || is_atomic(opcode);
}

static inline bool is_send(uint8_t opcode)
{
	return opcode == MLX5_OPCODE_SEND || opcode == MLX5_OPCODE_SEND_IMM;
}

#define for_each_object(pos, context, kind) \
	list_for_each_entry(pos, &(context)->objects[kind], object.link)

/* process.c */
void fault(const char *format, ...) __printf(1, 2) __attribute__((noreturn));
/* Zeroed. */
void *allocate(size_t bytes);
void model_lock(void);
void model_unlock(void);

enum fd_role {
	FD_OTHER,
	FD_DEVICE,
	FD_CHANNEL,
	/* The model's own, which a child of fork() closes. */
	FD_PRIVATE
};

int fd_adopt(int fd, enum fd_role role, void *owner);
/* Takes no lock. */
void *fd_owner(int fd, enum fd_role role);
void fd_close(int fd);
/* Brackets making and adopting a socket, so that no child keeps it open. */
void forks_hold(void);
void forks_release(void);

/* context.c */
int context_open(void);
void context_close(struct context *context);
void *object_create(struct context *context, enum kind kind, size_t bytes);
/* With a NULL context, in any. */
void *object_find(const struct context *context, enum kind kind, uint32_t handle);
/* Fails if it has users. */
int object_destroy(struct object *object, struct ib_uverbs_destroy_cq_resp *events_read);

/* commands.c */
int serve_ioctl(struct context *context, unsigned long number, void *request);

/* device.c */
int get_context(const struct command *command);
int query_device(const struct command *command);
int query_port(const struct command *command);
int query_gid(uint32_t port, uint32_t index, struct ib_uverbs_gid_entry *entry);
bool port_has_gid(const uint8_t gid[16]);

/* events.c */
struct channel *channel_open(struct context *context);
void channel_close(struct channel *channel);
/* These two take NULL for a channel that has been closed. */
void channel_write(struct channel *channel, const void *event, size_t bytes);
/* Takes back the unread events that carry `cookie`, and counts them. */
uint32_t channel_retract(struct channel *channel, uint64_t cookie, size_t event_bytes);
void raise_event(struct object *object, enum ibv_event_type type);
void raise_port_event(int type);

/* memory.c */
/* Counts it against RLIMIT_MEMLOCK. On failure, destroys the object. */
int pin(struct object *object, uint64_t at, uint64_t length);
int reg_mr(const struct command *command);
int reg_dmabuf_mr(struct context *context, uint32_t pd_handle, int fd, uint32_t access,
		  struct connectx_gpu_region *region, struct mr **result);
/* NULL unless the key gives all of the range, with that IBV_ACCESS_* or 0, to that PD. */
struct mr *mr_check(const struct object *pd, const struct ibv_sge *range, uint32_t access);
void mr_read(const struct mr *mr, uint64_t iova, void *to, size_t length);
void mr_write(const struct mr *mr, uint64_t iova, const void *from, size_t length);
/* Each checks only the bytes that it is asked about. */
bool scatter_check(const struct object *pd, const struct scatter *list, uint64_t length,
		   uint32_t access);
bool scatter_read(const struct object *pd, const struct scatter *list, uint64_t offset, void *to,
		  size_t length);
bool scatter_write(const struct object *pd, const struct scatter *list, uint64_t offset,
		   const void *from, size_t length);

/* gpu.c */
enum gpu_memory {
	NOT_CUDA,
	CUDA_ON_HOST,
	CUDA_ON_GPU
};

/* Does dlsym()'s work, with `find`. */
void *gpu_watch_symbol(void *library, const char *name, void *(*find)(void *, const char *));
void gpu_prepare(void);
enum gpu_memory gpu_classify(uint64_t at);
bool gpu_find_export(int fd, struct connectx_gpu_region *region);
void gpu_attach(struct mr *mr);
void gpu_read(const struct mr *mr, uint64_t at, void *to, size_t length);
void gpu_write(const struct mr *mr, uint64_t at, const void *from, size_t length);
void gpu_forget(void);

/* cq.c */
int create_cq(const struct command *command);
/* The most bytes that one of its CQEs carries. */
uint32_t cq_scatter_bytes(const struct cq *cq);
/* Software sees it only after cqs_publish(). */
void cq_add(struct qp *qp, const struct connectx_cqe *cqe);
void cqs_publish(void);
void cq_arm(struct cq *cq, uint32_t word);

/* qp.c */
int create_srq(const struct command *command);
int create_qp(const struct command *command);
int modify_qp(const struct command *command);
int query_qp(const struct command *command);
void qp_release(struct qp *qp);
struct qp *qp_find(uint32_t number);
void qp_make_busy(struct qp *qp);
/* Puts it in the error state, and flushes it. */
void qp_fail(struct qp *qp);

/* doorbell.c */
#define ARMING_TAKEN UINT32_MAX
struct uar *uar_create(struct context *context);
/* Whether any had been rung. */
bool doorbells_take(struct context *context);
/* For a QP or CQ that software has finished with, so that no doorbell can be on its way. */
void doorbells_finish_qp(struct qp *qp);
void doorbells_finish_cq(struct cq *cq);
void doorbells_tick(struct context *context);

/* wqe.c */
void wqe_copy(const struct qp *qp, uint16_t block, void *to, size_t bytes);
void wqe_decode(const struct qp *qp, uint16_t block, struct wqe *wqe);
/* Makes the QP hold its next receive, if there is one. */
bool recv_take(struct qp *qp);

/* requester.c */
/* Whether it did anything. */
bool requester_run(struct qp *qp, uint64_t now);
void requester_hear(const struct packet *answer);
void requester_lose_node(uint32_t node);
void requester_flush(struct qp *qp);

/* responder.c */
struct link;
void responder_hear(struct link *link, const struct packet *request);
void responder_flush(struct qp *qp);

/* wire.c */
/* Gives this process its node number. */
int wire_open(void);
void wire_close(void);
void wire_forget(void);
/* NULL, with errno, if that node cannot be reached. */
struct link *wire_link_to(uint32_t node);
/* Room for a packet and its payload, which link_commit() then sends. */
struct packet *link_reserve(struct link *link, size_t payload);
void link_commit(struct link *link, const struct packet *packet);
void wire_flush(void);
void wire_prepare_wait(void);
/* Without the lock. */
void wire_wait(uint64_t ns);
void wire_wake(void);
/* Whether anything came. */
bool wire_receive(void);

/* engine.c */
int engine_start(void);
/* Drops `lock` while it waits. */
void engine_stop(void);
/* Without the locks. */
void engine_catch_up(void);

#endif
