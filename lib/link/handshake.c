// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* How a dialler proves a listener's secret. */
#include "link/handshake.h"

#include <string.h>
#include <sys/socket.h>

#include "util/log.h"
#include "util/secret.h"

/* The proofs take the words before this one. */
#define FIRST_MASK_WORD 4

const uint8_t lookup_refusal[LINK_ADDRESS_BYTES];

struct greeting greeting_make(uint64_t from_id, uint64_t to_id)
{
	struct greeting greeting = { .version = LINK_VERSION, .from_id = from_id, .to_id = to_id };

	memcpy(greeting.magic, GREETING_MAGIC, sizeof(greeting.magic));
	return greeting;
}

/* Word `number` of a sequence that only this handshake, with this secret, gives. */
static uint64_t derive_word(const struct handshake *handshake, uint64_t number)
{
	struct {
		uint64_t number;
		struct greeting greeting;
		uint8_t nonce[LINK_SECRET_BYTES];
	} input = { number, handshake->greeting, {} };

	memcpy(input.nonce, handshake->challenge.nonce, sizeof(input.nonce));
	return siphash(handshake->secret, &input, sizeof(input));
}

struct proof handshake_proof(const struct handshake *handshake, enum prover prover)
{
	if (prover == LISTENER_PROVES && handshake->greeting.to_id == LOOKUP_ID)
		return (struct proof){};
	return (struct proof){ { derive_word(handshake, 2 * prover),
				 derive_word(handshake, 2 * prover + 1) } };
}

bool handshake_is_proved(const struct handshake *handshake, enum prover prover,
			 const struct proof *proof)
{
	struct proof expected = handshake_proof(handshake, prover);

	return secrets_equal(&expected, proof, sizeof(expected));
}

void handshake_mask(const struct handshake *handshake, uint8_t address[LINK_ADDRESS_BYTES])
{
	for (size_t i = 0; i < LINK_ADDRESS_BYTES; i++)
		address[i] ^= derive_word(handshake, FIRST_MASK_WORD + i / 8) >> i % 8 * 8;
}

void secret_from_text(const char *text, size_t length, uint8_t secret[LINK_SECRET_BYTES])
{
	for (uint8_t half = 0; half < 2; half++) {
		const uint8_t key[SIPHASH_KEY_BYTES] = { half };
		uint64_t word = siphash(key, text, length);

		memcpy(secret + half * sizeof(word), &word, sizeof(word));
	}
}

int stream_read(int fd, void *bytes, size_t length, size_t *got)
{
	while (*got < length) {
		ssize_t part = recv(fd, (char *)bytes + *got, length - *got, MSG_DONTWAIT);

		if (part <= 0)
			return part ? error_from_errno() : -ECONNRESET;
		*got += part;
	}
	return 0;
}

int stream_write(int fd, const void *bytes, size_t length)
{
	ssize_t sent = send(fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent == (ssize_t)length)
		return 0;
	return sent < 0 && errno != EPIPE && errno != EAGAIN ? error_from_errno() : -ECONNRESET;
}
