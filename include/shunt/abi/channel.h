/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The memory that a hub shares with its GPU, and with the GPUs of other ranks. Programs need none
 * of it by name, but <shunt/device.cuh> compiles it into their kernels.
 *
 * Each word has one kind of writer. All counts only grow, so nothing is reset from the host, which
 * would take a CUDA call. The GPU's reads of one line of pinned memory take over a microsecond
 * each, one after another, so words that are read together lie in pairs, and many threads never
 * poll one.
 */
#ifndef SHUNT_ABI_CHANNEL_H
#define SHUNT_ABI_CHANNEL_H

#include <shunt/base.h>

#define SHUNT_DEV_REVISION 1

/* Messages that a channel holds in each direction, and the longest that fits a note. */
#define SHUNT_DEV_SLOTS 8
#define SHUNT_DEV_SHORT_BYTES 24
/* Channels between two ranks that can be mapped, and their slots' room. The first few have more. */
#define SHUNT_DEV_CHANNELS 256
#define SHUNT_DEV_SLOT_BYTES 4096
#define SHUNT_DEV_ROOMY_CHANNELS 32
#define SHUNT_DEV_ROOMY_SLOT_BYTES 65536
#define SHUNT_DEV_CELLS 32
#define SHUNT_DEV_CELL_BYTES 262144
#define SHUNT_DEV_HOST_CELL_BYTES 65536
/* A long message goes in about this many pieces, each by one group, of at least these lengths. */
#define SHUNT_DEV_PIECES 8
#define SHUNT_DEV_LEAST_PIECE 32768
#define SHUNT_DEV_STRIDED_PIECE 8192
#define SHUNT_DEV_SEGMENTS 64
#define SHUNT_DEV_TRIGGERS 16384

struct shunt_dev_layout {
	uint64_t block;
	struct shunt_stride strides[SHUNT_MAX_STRIDES];
};

struct shunt_dev_words {
	uint32_t kind;
	uint64_t a, b, c;
};

/*
 * Those words in transit: four bytes of them, under a stamp, in each of eight. A reader that sees
 * the stamp in all has the whole note, so a note that carries its own data needs no fence.
 */
struct shunt_dev_note {
	uint64_t words[8];
} __attribute__((aligned(64)));

/* What a send's envelope says. The kind of a short one is its length, and a to c its bytes. */
enum shunt_dev_envelope {
	/* a: the length sent */
	SHUNT_DEV_IN_SLOT = SHUNT_DEV_SHORT_BYTES + 1,
	/* a: the length sent; b: what the receiver must count out of cells */
	SHUNT_DEV_IN_BULK
};

/* Message N of a channel uses slot N % SHUNT_DEV_SLOTS, in the lap N / SHUNT_DEV_SLOTS. */
struct shunt_dev_slot {
	/* The peer writes both. */
	struct shunt_dev_note envelope;
	/* Its receive is started. kind: the transfer; a: its room; b: its segment + 1; c: where. */
	struct shunt_dev_note offer;
};

struct shunt_dev_channel {
	/* The peer writes these: the lap of each slot that our sends may use, as a note's stamp. */
	uint64_t send_laps[SHUNT_DEV_SLOTS];
	/* Ours: the same for our receives, and the counts of those that have begun. */
	uint64_t receive_laps[SHUNT_DEV_SLOTS];
	uint64_t sends, receives;
	struct shunt_dev_slot slots[SHUNT_DEV_SLOTS];
};

/* A cell's header. Unless it says otherwise, b is an offset and c a length. */
enum shunt_dev_cell {
	/* a: the receive, and above it the low half of its ticket. The second has no payload. */
	SHUNT_DEV_CELL_DATA,
	SHUNT_DEV_CELL_WRITTEN,
	/* a: the segment, and above it the target's rank */
	SHUNT_DEV_CELL_PUT,
	/* From here on, a cell waits until all before it have ended. c: the value */
	SHUNT_DEV_CELL_SIGNAL_SET,
	SHUNT_DEV_CELL_SIGNAL_ADD,
	/* These come only from our own host. a: the transfer; b: a partition; c: how many, or
	 * for the last two, the run */
	SHUNT_DEV_CELL_START,
	SHUNT_DEV_CELL_READY,
	SHUNT_DEV_CELL_UNPACK,
	SHUNT_DEV_CELL_UNPACK_PARTITION
};

/* What the other end of a link writes. Cells hold only what can be taken at once. */
struct shunt_dev_ring {
	struct shunt_dev_note headers[SHUNT_DEV_CELLS];
	/* The laps of each of our cells that it has finished with. */
	uint64_t laps_freed[SHUNT_DEV_CELLS];
};

/* On our GPU, one for each mapped rank, which maps it. */
struct shunt_dev_mailbox {
	struct shunt_dev_ring ring;
	char cells[SHUNT_DEV_CELLS][SHUNT_DEV_CELL_BYTES];
	char roomy_slots[SHUNT_DEV_ROOMY_CHANNELS][SHUNT_DEV_SLOTS * SHUNT_DEV_ROOMY_SLOT_BYTES];
	char slots[SHUNT_DEV_CHANNELS - SHUNT_DEV_ROOMY_CHANNELS]
		  [SHUNT_DEV_SLOTS * SHUNT_DEV_SLOT_BYTES];
	struct shunt_dev_channel channels[SHUNT_DEV_CHANNELS];
};

/* The rings to and from a mapped rank. Those of link 0 are pinned, and lead to our proxy. */
struct shunt_dev_link {
	struct shunt_dev_ring *in, *out;
	char *in_cells, *out_cells;
	uint64_t cell_bytes;
	/* Counts of cells. */
	uint64_t reserved, claimed, ended;
};

/* A transfer's runs. The counts go on from those of its place's last holder. */
struct shunt_dev_tally {
	/* A pair. The outcome of the last run to end is its length, or a negative errno. */
	uint64_t ended, outcome;
	uint64_t started, awaited, unpacked;
} __attribute__((aligned(16)));

#define SHUNT_DEV_SEND (1u << 0)
#define SHUNT_DEV_MAPPED (1u << 1)
#define SHUNT_DEV_STRIDED (1u << 2)
/* The GPU copies between the buffer and `staging`, which the proxy sends or receives. */
#define SHUNT_DEV_STAGED (1u << 3)
/* On the mapped path: the proxy copies between pageable memory and `buffer`. */
#define SHUNT_DEV_PAGEABLE (1u << 4)
/* The proxy, not the GPU, writes the end of a run into the record. */
#define SHUNT_DEV_PROXY_ENDS (1u << 5)
/* The CPU may read the buffer. */
#define SHUNT_DEV_HOST_READS (1u << 6)
/* Kernels name the buffer. */
#define SHUNT_DEV_OPEN (1u << 7)
/* The proxy hears of each start on the mapped path, for the trace. */
#define SHUNT_DEV_TRACED (1u << 8)

struct shunt_dev_hub;
struct shunt_dev_state;
struct shunt_dev_record;

/* The runs in which a partition last reached the proxy, and the buffer. Pinned. */
struct shunt_dev_partition {
	uint64_t landed, whole;
};

struct shunt_kernel_transfer {
	uint16_t revision, flags;
	uint32_t index;
	struct shunt_dev_hub *hub;
	struct shunt_dev_state *state;
	struct shunt_dev_record *record;
	char *buffer, *staging;
	uint64_t length;
	/* The counts of runs when it was made. */
	uint64_t base;
	struct shunt_dev_channel *ours, *theirs;
	/* The room of the slots that it sends to, or receives from. */
	char *slots;
	uint64_t slot_bytes;
	uint32_t link, rank;
	uint32_t partitions;
	/* Tells it from earlier holders of `marks`. */
	uint32_t serial;
	/*
	 * On the GPU. For a mapped send, a bit for each partition that is ready. For a mapped
	 * receive, the bytes that each has. For a staged receive, who unpacks each.
	 */
	uint64_t *marks;
	struct shunt_dev_partition *arrivals;
	struct shunt_dev_layout layout;
};

/* A transfer's pinned memory. */
struct shunt_dev_record {
	/* The proxy path counts here. The mapped path keeps `started` and the last run's end. */
	struct shunt_dev_tally tally;
	/* What the run on the proxy path may move. */
	uint64_t run_length;
	/* The last run of which a partition was unpacked on its own. */
	uint64_t partly_unpacked;
	/* Waits that streams have finished, and those that the proxy has told the program of. */
	uint64_t stream_waits, told_waits;
	/* A stream that waits without a kernel sets the first, and stands until the second is. */
	uint64_t is_awaited, is_idle;
	struct shunt_kernel_transfer transfer;
} __attribute__((aligned(64)));

struct shunt_dev_unpacking {
	uint64_t length;
	/* The run, if it is to go partition by partition; else 0. */
	uint64_t partly;
};

/* The rest of a send, which one call has claimed for a kernel that only copies. */
struct shunt_dev_claim {
	/* 0 if there is none. */
	uint64_t call;
	char *to;
	uint64_t offset;
	/* The run, if all of it was claimed before it could become active; else 0. */
	uint64_t whole_run;
};

/* A transfer's memory on the GPU. */
struct shunt_dev_state {
	struct shunt_dev_tally tally;
	uint64_t stream_waits;
	/* Twice the last run that someone has set out to unpack, plus 1 if for the host. */
	uint64_t unpacker;
	/* What one kernel leaves for the next to unpack. */
	struct shunt_dev_unpacking unpacking;
	struct shunt_dev_claim claim;
	/* SHUNT_DEV_ACTIVE while a run on the mapped path is pending, plus those who work on it. */
	uint64_t users;
	/* There is nothing to do for the run until the word at `cue` has this stamp. */
	uint64_t cue, cue_stamp;
	/* The rest is set before it is active, and belongs to the users. */
	uint64_t ticket, lock, is_offered;
	/* The bytes that are next to go, and the count of those that have been moved. */
	uint64_t next, end, moved;
	/* Partitions that are ready and have yet to go, and the word of `marks` to look at. */
	uint64_t nr_ready, scanned;
	struct shunt_kernel_transfer transfer;
} __attribute__((aligned(64)));

#define SHUNT_DEV_ACTIVE (1ull << 63)

/* A trigger is one word: its stamp, kind, transfer and argument, from the top. */
enum shunt_dev_trigger {
	SHUNT_DEV_TRIGGER_START,
	/* The argument is a partition. */
	SHUNT_DEV_TRIGGER_READY,
	SHUNT_DEV_TRIGGER_LANDED,
	SHUNT_DEV_TRIGGER_END,
	SHUNT_DEV_TRIGGER_AWAITED,
	/* There is work that is too much for the caller. */
	SHUNT_DEV_TRIGGER_HELP,
	/* The argument is a rank. */
	SHUNT_DEV_TRIGGER_WATCH,
	SHUNT_DEV_TRIGGER_TIMEOUT
};

#define SHUNT_DEV_STAMP_SHIFT 48
#define SHUNT_DEV_KIND_SHIFT 44
#define SHUNT_DEV_INDEX_SHIFT 24

/* A hub's pinned memory. */
struct shunt_dev_board {
	uint64_t triggers[SHUNT_DEV_TRIGGERS];
	/* The cells that the proxy has written, and whether any rank has failed. */
	uint64_t cells_posted, has_failure;
	uint64_t triggers_read;
	struct shunt_dev_ring to_gpu, to_proxy;
	char cells_to_gpu[SHUNT_DEV_CELLS][SHUNT_DEV_HOST_CELL_BYTES];
	char cells_to_proxy[SHUNT_DEV_CELLS][SHUNT_DEV_HOST_CELL_BYTES];
};

/* One rank's part of a segment. */
struct shunt_dev_part {
	/* NULL if it is not mapped here. */
	char *base;
	uint64_t length;
	uint64_t link;
};

/* A hub's memory on the GPU. Only the counts that come first change, outside the collective calls.
 */
struct shunt_dev_hub {
	uint64_t triggers;
	/* As last seen on the board, and when. */
	uint64_t triggers_read, cells_posted, has_failure, looked_at;
	/* Bitmaps of the active receives and sends, and the words of each that have been used. */
	uint64_t nr_active_words[2];
	uint64_t *active[2];
	struct shunt_dev_board *board;
	struct shunt_dev_state *states;
	struct shunt_dev_record *records;
	struct shunt_dev_link *links;
	/* Pinned: 0 or a negative errno for each rank, then for drivers, then for any. */
	uint64_t *failures;
	uint64_t timeout_ns;
	uint32_t rank, ranks, nr_links, nr_transfers;
	uint64_t nr_segments;
	struct shunt_dev_part *segments[SHUNT_DEV_SEGMENTS];
};

struct shunt_kernel_segment {
	uint32_t revision, index;
	struct shunt_dev_hub *hub;
	const struct shunt_dev_part *parts;
	uint32_t rank, ranks;
};

#endif
