/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A fuzzer for /dev/shunt. It builds valid objects and traffic, and damages some of what it sends.
 *
 * Its threads share the records with no lock, since a stale or torn one is just more bad input. So
 * nothing in a record is trusted to stay in bounds, and a window is replaced but never unmapped.
 * Each address that the kernel may keep or write to is in or near the arena, far from the rest.
 */
#ifndef TESTS_KFUZZ_FUZZ_H
#define TESTS_KFUZZ_FUZZ_H

#include <shunt/abi/broker.h>

#include "guest/guest.h"
#include "util/compiler.h"

#define FILES 3
/* Records of each kind in each file. */
#define SLOTS 4
#define AREAS 3
#define ARENA_BYTES (160 * TEST_KIB)

/* What is counted. The first are the creations, by object kind. */
enum tally {
	TALLY_DESTROY = SHUNT_OBJECT_KINDS,
	TALLY_DATA_IN,
	TALLY_DATA_OUT,
	TALLY_DOORBELL,
	TALLY_VERSION,
	TALLY_NEXT_HCA,
	TALLY_NEXT_EVENT,
	TALLY_LOAD_DRIVER,
	TALLY_MMAP,
	TALLY_RESHAPE,
	TALLY_SEND,
	TALLY_RECEIVE,
	TALLY_WRITE,
	TALLY_READ,
	TALLY_ATOMIC,
	TALLIES
};

#define ONE(tally) (1U << (tally))
#define ONE_SIDED (ONE(TALLY_WRITE) | ONE(TALLY_READ) | ONE(TALLY_ATOMIC))
#define TWO_SIDED (ONE(TALLY_SEND) | ONE(TALLY_RECEIVE))

struct area {
	uint64_t offset;
	uint64_t length;
	bool read_only;
};

/* An object, as it was when it was made. */
struct record {
	unsigned int file, kind, slot;
	bool alive;
	uint32_t handle;
	struct record *pd, *cq, *srq;
	/* QP: a region in its PD, and whom it names. */
	struct record *region, *peer;
	/* MR */
	uint64_t address, length;
	uint8_t out[SHUNT_BLOB_MAX] __aligned(8);
};

struct target {
	const char *driver;
	/* The tallies that it never accepts. */
	uint32_t lacks;
	/* The object kinds that have no output. */
	uint32_t silent;
	/* Optional: these two write a valid blob, and return its length. */
	size_t (*creation)(const struct record *record, void *blob);
	size_t (*command)(const struct record *record, void *blob);
	/* Optional: keeps a damaged command from aiming at anything but our own QPs. */
	void (*confine)(const struct record *record, void *blob);
	void (*areas)(const struct record *record, struct area areas[AREAS]);
	/* Optional: some work on a QP. False if it is of no more use. */
	bool (*traffic)(struct record *qp);
};

extern const struct target loop_target, kverbs_target, edu_target, mock_target;

struct tallies {
	uint64_t accepted[TALLIES];
	uint64_t refused[TALLIES];
	uint64_t scribbles;
};

/* run.c. A process runs it once, and then exits with all still open. */
extern const struct target *target;
void fuzz(const struct target *chosen, uint64_t seed, size_t rounds, struct tallies *counts);
/* Returns `accepted`. */
bool tally(unsigned int what, bool accepted);
/* The first that should have been accepted by now and was not, or TALLIES. */
unsigned int first_unreached(const struct target *of, const struct tallies *counts);

/* damage.c. Each thread has its own sequence. */
void seed_thread(uint64_t seed);
uint64_t below(uint64_t limit);
bool one_in(unsigned int count);
void damage(void *bytes, size_t length);

/* memory.c */
void memory_lay_out(void);
uint64_t some_address(uint64_t *length);
uint64_t some_bad_address(void);
/* A range of at most `most` bytes in the MR's. */
uint64_t some_part(const struct record *region, uint64_t most, uint64_t *length);
/* Where the record's area is mapped. At least a page follows any offset. */
void *window_at(const struct record *record, unsigned int area, uint64_t offset);
void windows_map(const struct record *record);
void windows_clear(const struct record *record);
void scribble_on(const struct record *record);
void map_badly(const struct record *record);
void reshape(const struct record *record);

/* calls.c */
void files_open(void);
void file_reopen(unsigned int file);
int fd_of(const struct record *record);
struct record *record_at(unsigned int file, unsigned int kind, unsigned int slot);
struct record *some_record(unsigned int file, unsigned int kind);
/* Replaces the record's object. It makes the parents that are missing, unless `pd` is given. */
bool call_create(struct record *record, struct record *pd, bool damaged);
void call_destroy(struct record *record, bool damaged);
void call_data_in(struct record *record, bool damaged);
void call_data_out(struct record *record, bool damaged);
void call_doorbell(const struct record *record, uint32_t value, bool damaged);
void call_another(const struct record *record);

#endif
