// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A duet's buffers. Private ones are blocks of their own, which AddressSanitizer guards. A peer may
 * write all of a region that it maps, so the shared ones need no guards, and may overlap.
 */
#include <stdlib.h>
#include <string.h>

#include "fuzz/rig/duet.h"
#include "fuzz/rig/world.h"
#include "gpu/driver.h"
#include "util/compiler.h"

#define MAX_CONTEXTS 8
#define GUARD_BYTES 64

static struct store {
	struct shunt_context *context;
	char *shared;
	struct buffer gpu, gpu_private;
} stores[MAX_CONTEXTS];

static char untouched[MAX_BUFFER_BYTES];

void loans_prepare(struct shunt_context *context)
{
	struct store *store = stores;

	memset(untouched, UNTOUCHED, sizeof(untouched));
	while (store->context)
		store++;
	store->context = context;
	expect(!shunt_alloc(context, MAX_BUFFER_BYTES, NULL, (void **)&store->shared), "no memory");
	if (!world_await_outsiders)
		return;
	store->gpu = buffer_create(context, BUFFER_VMM, 2 * CHUNK_BYTES);
	store->gpu_private = buffer_create(context, BUFFER_POOL, MAX_BUFFER_BYTES + GUARD_BYTES);
	buffer_fill(&store->gpu_private, MAX_BUFFER_BYTES, GUARD_BYTES, UNTOUCHED);
}

/* The others end where their memory does; but a long one on the GPU straddles two chunks. */
struct loan loan_take(struct end *end, size_t length, unsigned int memory, bool is_read_only)
{
	struct store *store = stores;
	struct loan loan = { .length = length % (MAX_BUFFER_BYTES + 1),
			     .is_read_only = is_read_only };
	size_t words = align_up(loan.length, sizeof(uint64_t));

	while (store->context != end->context)
		store++;
	loan.memory = memory % (store->gpu.at ? NR_MEMORY_CHOICES : IN_GPU);
	if (loan.memory == IN_PRIVATE)
		loan.bytes = memset(malloc(loan.length ?: 1), UNTOUCHED, loan.length);
	else if (loan.memory == IN_SHARED)
		loan.bytes = store->shared + MAX_BUFFER_BYTES - (words ?: sizeof(uint64_t));
	else if (loan.memory == IN_GPU)
		loan.bytes = store->gpu.at + CHUNK_BYTES - MAX_BUFFER_BYTES / 2;
	else
		loan.bytes = store->gpu_private.at + MAX_BUFFER_BYTES - words;
	return loan;
}

void loan_check(const struct loan *loan, size_t written)
{
	if (loan->bytes && loan->memory == IN_PRIVATE)
		expect(!memcmp(loan->bytes + written, untouched, loan->length - written),
		       "bytes have been written that were not to be");
}

void loan_return(struct loan *loan)
{
	if (loan->is_read_only)
		loan_check(loan, 0);
	if (loan->memory == IN_PRIVATE)
		free(loan->bytes);
	*loan = (struct loan){};
}

void loans_finish(void)
{
	for (struct store *store = stores; store < stores + MAX_CONTEXTS && store->gpu.at; store++)
		expect(buffer_holds(&store->gpu_private, MAX_BUFFER_BYTES, GUARD_BYTES, UNTOUCHED),
		       "GPU memory has been written past a buffer's end");
}
