// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* SipHash-2-4, as Aumasson and Bernstein define it. */
#include "util/siphash.h"

#include <string.h>

static uint64_t rotate(uint64_t word, int bits)
{
	return word << bits | word >> (64 - bits);
}

static void half_round(uint64_t *a, uint64_t *b, uint64_t *c, uint64_t *d, int b_bits, int d_bits)
{
	*a += *b;
	*c += *d;
	*b = rotate(*b, b_bits) ^ *a;
	*d = rotate(*d, d_bits) ^ *c;
	*a = rotate(*a, 32);
}

static void run_rounds(uint64_t v[4], int count)
{
	while (count--) {
		half_round(&v[0], &v[1], &v[2], &v[3], 13, 16);
		half_round(&v[2], &v[1], &v[0], &v[3], 17, 21);
	}
}

static void absorb(uint64_t v[4], uint64_t word)
{
	v[3] ^= word;
	run_rounds(v, 2);
	v[0] ^= word;
}

uint64_t siphash(const uint8_t key[SIPHASH_KEY_BYTES], const void *data, size_t length)
{
	uint64_t v[4] = { 0x736f6d6570736575, 0x646f72616e646f6d, 0x6c7967656e657261,
			  0x7465646279746573 };
	uint64_t halves[2], word;
	size_t at = 0;

	memcpy(halves, key, sizeof(halves));
	for (int i = 0; i < 4; i++)
		v[i] ^= halves[i % 2];
	for (; at + sizeof(word) <= length; at += sizeof(word)) {
		memcpy(&word, (const char *)data + at, sizeof(word));
		absorb(v, word);
	}
	word = (uint64_t)length << 56;
	memcpy(&word, (const char *)data + at, length - at);
	absorb(v, word);
	v[2] ^= 0xff;
	run_rounds(v, 4);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}
