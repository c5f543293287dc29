/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
typedef struct {
	unsigned int val;
} kuid_t;
