/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Messages that no honest rank sends, from inside its hub. Each is short enough to go at once. */
#ifndef TESTS_GPU_FORGER_H
#define TESTS_GPU_FORGER_H

#include <shunt/channel.h>

/* In place of this rank's part in the next gather of a hub of two. */
void forge_gathered(struct shunt_hub *hub, const void *bytes, size_t length);

/* From proxy to proxy, once a channel with that tag is open. */
void forge_on_channel(struct shunt_channel *channel, const void *bytes, size_t length);

#endif
