// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A hash table that is spread over all contexts, on PORTS1.
 *
 * Inserting is a remote action, so the owner's handler is a slot's only writer and needs no lock.
 * Looking up fetches the slots, and runs none of the owner's code. Each context inserts its keys,
 * then checks its neighbour's, and as many that nobody has inserted.
 *
 *	mpiexec -n 4 hash_table [KEYS [TRACE.json]]
 */
#include <err.h>
#include <shunt/ports1.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TRY(call) ((call) < 0 ? errx(1, "%s", ports1_LastError()) : (void)0)
/* Slots in one fetch. */
#define RUN 8

enum {
	INSERT
};
enum {
	EVENT_INSERTING,
	EVENT_LOOKING_UP,
	EVENT_DONE
};

/* A key of 0 marks a free one. */
struct slot {
	uint64_t key, value;
};

struct tally {
	long held, found, absent;
};

/* What a context has in shared memory. Only rank 0's tallies are used. */
struct share {
	GlobalPointer slots, tallies;
};

static int rank, size;
static size_t nr_slots;
static struct share *shares;
static struct slot *own_slots;
static struct tally tally;

static uint64_t mix(uint64_t word)
{
	word *= 0x9e3779b97f4a7c15ull;
	return word ^ word >> 29;
}

static uint64_t key_of(int inserter, long number)
{
	return mix((uint64_t)(inserter + 1) << 32 | number);
}

static int owner_of(uint64_t key)
{
	return (mix(key) >> 32) % size;
}

static size_t first_slot_of(uint64_t key)
{
	return key % (nr_slots / RUN) * RUN;
}

void ports1_RemoteActionHandler(OwnerContext asker, int type, LocalAddress *buffer, int length)
{
	const struct slot *entry = buffer;
	size_t at = first_slot_of(entry->key);

	while (own_slots[at].key && own_slots[at].key != entry->key)
		at = (at + 1) % nr_slots;
	if (!own_slots[at].key && (size_t)++tally.held == nr_slots)
		errx(1, "rank %d's part of the table is full", rank);
	own_slots[at] = *entry;
}

static void insert(uint64_t key, uint64_t value)
{
	struct slot entry = { key, value };

	TRY(ports1_RemoteAction(ports1_ContextOf(owner_of(key)), INSERT, &entry, sizeof(entry),
				NULL));
}

/* The slot that has the key, or a free one. */
static struct slot look_up(uint64_t key)
{
	for (size_t at = first_slot_of(key);; at = (at + RUN) % nr_slots) {
		GlobalPointer there = shares[owner_of(key)].slots;
		struct slot run[RUN];
		int handle;

		there.P = (struct slot *)there.P + at;
		TRY(ports1_FetchStart(run, there, sizeof(run), &handle));
		TRY(ports1_Wait(&handle));
		for (int i = 0; i < RUN; i++)
			if (!run[i].key || run[i].key == key)
				return run[i];
	}
}

static void *zeroed(void *(*allocate)(size_t length), size_t length)
{
	void *memory = allocate(length);

	if (!memory)
		errx(1, "%s", ports1_LastError());
	return memset(memory, 0, length);
}

/* Once a context has another's share, that one's table is ready. */
static void create_table(long nr_keys)
{
	struct share own;
	int *sends = zeroed(ports1_LocalMalloc, size * sizeof(*sends));

	nr_slots = (nr_keys / 2 + 8) * RUN;
	own_slots = zeroed(ports1_SharedMalloc, nr_slots * sizeof(*own_slots));
	shares = zeroed(ports1_LocalMalloc, size * sizeof(*shares));
	own.slots = ports1_toGlobalPointer(own_slots);
	own.tallies = ports1_toGlobalPointer(zeroed(ports1_SharedMalloc, size * sizeof(tally)));
	for (int to = 0; to < size; to++)
		TRY(ports1_Isend(&own, sizeof(own), to, 0, &sends[to]));
	for (int from = 0; from < size; from++) {
		TRY(ports1_Recv(&shares[from], sizeof(*shares), from, 0, NULL));
		TRY(ports1_Wait(&sends[from]));
	}
	ports1_LocalFree(sends);
}

static void check_keys_of(int inserter, long nr_keys)
{
	for (long i = 0; i < nr_keys; i++) {
		uint64_t key = key_of(inserter, i);
		struct slot slot = look_up(key);

		tally.found += slot.key == key && slot.value == ~key;
		tally.absent += !look_up(key_of(inserter, nr_keys + i)).key;
	}
}

static void report(long nr_keys, double inserting, double looking_up)
{
	GlobalPointer place = shares[0].tallies;
	const struct tally *tallies = ports1_toLocalPointer(place);
	struct tally sum = {};
	long all = nr_keys * size;

	place.P = (struct tally *)place.P + rank;
	TRY(ports1_StoreStart(place, &tally, sizeof(tally), NULL));
	TRY(ports1_Barrier());
	if (rank)
		return;
	for (int i = 0; i < size; i++) {
		sum.held += tallies[i].held;
		sum.found += tallies[i].found;
		sum.absent += tallies[i].absent;
	}
	if (sum.held != all || sum.found != all || sum.absent != all)
		errx(1,
		     "of %ld keys, %ld are held and %ld were found; of as many others, %ld are absent",
		     all, sum.held, sum.found, sum.absent);
	printf("%ld keys verified in %d contexts: %.0f inserts and %.0f look-ups a second\n", all,
	       size, all / inserting, 2 * all / looking_up);
}

int main(int argc, char **argv)
{
	char *end = "";
	long nr_keys = argc > 1 ? strtol(argv[1], &end, 10) : 10000;
	double began, inserted;

	if (argc > 3 || *end || nr_keys < 1 || nr_keys > 100000000)
		errx(2,
		     "takes the keys of each context, from 1 to 100000000, and then a trace file");
	if (argc > 2 && ports1_EvInit(argv[2]))
		return 1;
	TRY(ports1_Init());
	rank = ports1_Rank();
	size = ports1_Size();
	create_table(nr_keys);

	began = ports1_WallClock();
	ports1_Event(EVENT_INSERTING, nr_keys);
	for (long i = 0; i < nr_keys; i++)
		insert(key_of(rank, i), ~key_of(rank, i));
	TRY(ports1_Barrier());

	inserted = ports1_WallClock();
	ports1_Event(EVENT_LOOKING_UP, 2 * nr_keys);
	check_keys_of((rank + 1) % size, nr_keys);
	TRY(ports1_Barrier());
	ports1_Event(EVENT_DONE, tally.found);

	report(nr_keys, inserted - began, ports1_WallClock() - inserted);
	ports1_LocalFree(shares);
	TRY(ports1_Finalize());
	return ports1_EvClose() < 0;
}
