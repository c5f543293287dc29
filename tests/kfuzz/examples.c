// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the fuzzer knows of the drivers that carry no traffic: edu, and the broker's test double. */
#include "../../examples/edu/driver/edu_abi.h"
#include "guest/driver/mock_abi.h"
#include "kfuzz/fuzz.h"

/* Never written, because edu's registers can aim DMA anywhere. */
static void edu_areas(const struct record *record, struct area found[AREAS])
{
	const struct edu_context_out *out = (const void *)record->out;

	found[0] = (struct area){ out->registers, out->page_size, true };
	found[1] = (struct area){ out->buffer, out->page_size, true };
}

const struct target edu_target = {
	.driver = EDU_DRIVER,
	.lacks = ONE(SHUNT_OBJECT_PD) | ONE(SHUNT_OBJECT_MR) | ONE(SHUNT_OBJECT_SRQ) |
		 ONE(SHUNT_OBJECT_QP) | ONE(TALLY_DATA_IN) | ONE(TALLY_DOORBELL) |
		 ONE(TALLY_NEXT_EVENT) | TWO_SIDED | ONE_SIDED,
	.silent = ~ONE(SHUNT_OBJECT_CONTEXT),
	.areas = edu_areas,
};

static size_t mock_blob(const struct record *record, void *blob)
{
	struct mock_blob *mock = blob;

	mock->flags =
		MOCK_MAP | (one_in(4) ? MOCK_READ_ONLY : 0) | (one_in(2) ? MOCK_KEEP_CONTENTS : 0);
	mock->fail = one_in(16) ? EIO : 0;
	return sizeof(*mock);
}

static void mock_areas(const struct record *record, struct area found[AREAS])
{
	const struct mock_blob *out = (const void *)record->out;

	found[0] = (struct area){ out->offset, 2 * PAGE, out->flags & MOCK_READ_ONLY };
}

const struct target mock_target = {
	.driver = MOCK_DRIVER,
	.lacks = TWO_SIDED | ONE_SIDED,
	.creation = mock_blob,
	.command = mock_blob,
	.areas = mock_areas,
};
