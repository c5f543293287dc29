/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#define BIT(number) (1ul << (number))
