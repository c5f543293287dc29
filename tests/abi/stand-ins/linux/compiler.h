/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What <shunt/driver.h> takes from the kernel's headers, so that it can be read without them. */
#include <stdbool.h>
#include <stddef.h>

#define __aligned(bytes) __attribute__((aligned(bytes)))
#define __printf(format, first)

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef u64 dma_addr_t, phys_addr_t;
