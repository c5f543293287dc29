/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * How a dialler proves a listener's secret.
 *
 * On a Unix socket the greeting simply holds it. On TCP it never travels:
 *
 *	dialler				listener
 *	greeting, with a nonce	->
 *				<-	challenge: a nonce, and its own proof
 *	proof			->
 *				<-	only for a look-up: its address, masked, or a refusal
 *
 * A look-up's secret is the user's, and may be guessable, so there the listener's proof is zero:
 * a stranger gets nothing to try guesses against.
 */
#ifndef LINK_HANDSHAKE_H
#define LINK_HANDSHAKE_H

#include "link/address.h"

#define GREETING_MAGIC "Shunt-L\n"
/* In place of a listener's id. */
#define LOOKUP_ID 0

/* In place of it too, for a link that replaces another, and has that connection's secret. */
static inline uint64_t relink_id(uint64_t id)
{
	return ~id;
}

struct greeting {
	char magic[8];
	uint32_t version;
	uint32_t reserved;
	uint64_t from_id, to_id;
	/* The nonce; or, on a Unix socket, the secret. */
	uint8_t bytes[LINK_SECRET_BYTES];
};

struct proof {
	uint64_t words[2];
};

struct challenge {
	uint8_t nonce[LINK_SECRET_BYTES];
	struct proof proof;
};

/* All that both ends know once the challenge has come. */
struct handshake {
	uint8_t secret[LINK_SECRET_BYTES];
	struct greeting greeting;
	struct challenge challenge;
};

enum prover {
	LISTENER_PROVES,
	DIALLER_PROVES
};

/* In place of the masked address, if the proof is wrong. */
extern const uint8_t lookup_refusal[LINK_ADDRESS_BYTES];

struct greeting greeting_make(uint64_t from_id, uint64_t to_id);
struct proof handshake_proof(const struct handshake *handshake, enum prover prover);
bool handshake_is_proved(const struct handshake *handshake, enum prover prover,
			 const struct proof *proof);
/* Masks an address, or unmasks it. */
void handshake_mask(const struct handshake *handshake, uint8_t address[LINK_ADDRESS_BYTES]);
/* Turns a user's text into a secret. */
void secret_from_text(const char *text, size_t length, uint8_t secret[LINK_SECRET_BYTES]);

/* Reads on until `*got` is `length`, then returns 0; or -EAGAIN, -ECONNRESET or another error. */
int stream_read(int fd, void *bytes, size_t length, size_t *got);
/* For the few bytes of a control link, which a socket always has room for. */
int stream_write(int fd, const void *bytes, size_t length);

#endif
