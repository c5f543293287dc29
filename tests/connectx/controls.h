/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What a test sees of the model ConnectX, which is preloaded under libibverbs and libmlx5.
 *
 * CONNECTX_LINK=ethernet makes its port RoCE, not InfiniBand. CONNECTX_GPU=peer makes it take GPU
 * memory as peer memory, not as dma-bufs, and CONNECTX_GPU=none in neither way.
 */
#ifndef TESTS_CONNECTX_CONTROLS_H
#define TESTS_CONNECTX_CONTROLS_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>

#define CONNECTX_DEVICE "model0"

/* A CQE, in host order but for `imm`. */
struct connectx_cqe {
	/* MLX5_CQE_*. The requester's two go to the QP's send CQ. */
	uint8_t opcode;
	/* MLX5_OPCODE_*, for the requester. */
	uint8_t wqe_opcode;
	uint8_t syndrome, vendor_syndrome;
	/* The first block of a send, the count of a receive, or the index in an SRQ. */
	uint16_t counter;
	bool solicited;
	uint32_t imm, length;
	/* If set, the CQE carries these `length` bytes. */
	const void *scattered;
};

struct connectx_rings {
	uint8_t *sends, *recvs;
	uint32_t send_blocks, recv_count, recv_stride;
	/* Big-endian: the count of receives, then that of send blocks. */
	uint32_t *record;
	/* Its two doorbell registers are at 0x800 and 0xa00. */
	uint8_t *page;
	bool scatters_to_cqe;
};

struct connectx_gpu_region {
	bool is_dmabuf;
	/* What the driver exported as this descriptor. */
	uint64_t exported_at, exported_length;
	uint64_t offset, length, iova;
};

struct connectx_controls {
	/*
	 * Set while no queue exists. The model then serves commands, but reads and writes no
	 * ring, record or register, except through `complete`.
	 */
	bool passive;
	/* Report an overrun as the device does, by an event, and do not abort. */
	bool expects_overrun;
	/* Hold registrations and rings to RLIMIT_MEMLOCK. */
	bool obeys_memlock;
	/* As CONNECTX_GPU=peer. */
	bool wants_peer_memory;

	/* Counts for this process. */
	uint64_t pinned_bytes, wqes, blueflame_copies_checked, scattered_cqes, rnr_naks;
	uint64_t gpu_regions, gpu_bytes_read, gpu_bytes_written;
	struct connectx_gpu_region last_gpu_region;
	/* Threads that the model runs in this process now. */
	unsigned int threads;

	/* Waits until this process's device has looked at all that was rung before. */
	void (*catch_up)(void);
	void (*rings)(uint32_t qpn, struct connectx_rings *rings);
	void (*complete)(uint32_t qpn, const struct connectx_cqe *cqe);
	/* Raises an IBV_EVENT_* of the port or the device, in each of this process's contexts. */
	void (*raise)(int event);
};

/* NULL unless the model is loaded. */
static inline struct connectx_controls *connectx(void)
{
	return (struct connectx_controls *)dlsym(RTLD_DEFAULT, "connectx_controls");
}

#endif
