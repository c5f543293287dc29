/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Writing memory as a NIC does, for the models of one. */
#ifndef TESTS_SUPPORT_DMA_H
#define TESTS_SUPPORT_DMA_H

#include <stdint.h>
#include <string.h>

/* Each aligned word lands in one step. An interrupt can stop memcpy() in the middle of one. */
static inline void dma_write(void *destination, const void *source, size_t length)
{
	size_t done = -(uintptr_t)destination % sizeof(uint64_t);
	const char *from = source;
	char *to = destination;
	uint64_t word;

	done = done < length ? done : length;
	memcpy(to, from, done);
	for (; length - done >= sizeof(word); done += sizeof(word)) {
		memcpy(&word, from + done, sizeof(word));
		*(volatile uint64_t *)(to + done) = word;
	}
	memcpy(to + done, from + done, length - done);
}

#endif
