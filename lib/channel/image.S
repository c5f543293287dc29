/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The channels' kernel as nvcc compiled it, if IMAGE names that file. */
	.section .rodata
	.balign 16
	.globl channel_kernel_image
	.hidden channel_kernel_image
channel_kernel_image:
#ifdef IMAGE
	.incbin IMAGE
#endif
	.byte 0
	.section .note.GNU-stack, "", %progbits
