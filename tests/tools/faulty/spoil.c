// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Linked into shunt_perftest, flips a bit of byte SPOIL_BYTE in message number SPOIL_MESSAGE. */
#include "tools/faulty/spoil.h"

#include <stdlib.h>

#include "perftest/buffers.h"

void __real_buffer_write(const struct buffer *buffer, uint32_t slot, uint64_t message);
void __wrap_buffer_write(const struct buffer *buffer, uint32_t slot, uint64_t message);

static uint64_t setting(const char *name)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : 0;
}

void spoil(char *data, uint64_t message)
{
	if (message == setting("SPOIL_MESSAGE"))
		data[setting("SPOIL_BYTE")] ^= 1;
}

void __wrap_buffer_write(const struct buffer *buffer, uint32_t slot, uint64_t message)
{
	__real_buffer_write(buffer, slot, message);
	spoil(buffer_slot(buffer, slot), message);
}
