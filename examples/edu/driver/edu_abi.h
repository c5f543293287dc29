/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the edu driver and its plug-in share. The broker never sees this file. */
#ifndef EDU_ABI_H
#define EDU_ABI_H

#include <linux/types.h>

/* The driver's name, and so the plug-in's: shunt-edu.so. */
#define EDU_DRIVER "edu"
#define EDU_REVISION 1

/* 32-bit registers, by byte offset. */
#define EDU_IDENT 0x00
#define EDU_IRQ_STATUS 0x24
#define EDU_IRQ_ACK 0x64
#define EDU_DMA_SOURCE 0x80
#define EDU_DMA_TARGET 0x88
#define EDU_DMA_COUNT 0x90
#define EDU_DMA_COMMAND 0x98

#define EDU_DMA_RUNNING 0x1
#define EDU_DMA_TO_HOST 0x2
#define EDU_DMA_INTERRUPT 0x4

/* The device's own memory, as its DMA engine sees it. Older QEMUs abort at its 4096th byte. */
#define EDU_MEMORY_START 0x40000
#define EDU_MEMORY_BYTES 4095

/* The context's ci_data_out. New fields go at the end, with a new revision. */
struct edu_context_out {
	/* Offsets for mmap; each covers one page. */
	__aligned_u64 registers;
	__aligned_u64 buffer;
	/* The buffer as the device sees it. */
	__u32 buffer_dma;
	__u32 page_size;
};

#endif
