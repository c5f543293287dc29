// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The options of SHUNT_RDMA. */
#include <stdlib.h>

#include "hca/common/ib/port.h"
#include "hca/common/ib_address.h"
#include "util/clock.h"
#include "util/words.h"

/* A try lasts TIMEOUT_UNIT_NS << timeout: by default about a second. */
#define TIMEOUT_UNIT_NS 4096ull
#define DEFAULT_TIMEOUT 18
#define MAX_RETRIES 7
/* Soft-RoCE takes 7 to mean for ever. */
#define DEFAULT_RETRIES 6

static const struct known_option {
	const char *name;
	size_t offset;
	uint32_t least, most;
} known_options[] = {
	{ "gid", offsetof(struct nic_options, gid), 0, UINT8_MAX },
	{ "tc", offsetof(struct nic_options, tc), 0, UINT8_MAX },
	{ "sl", offsetof(struct nic_options, sl), 0, 15 },
	{ "pkey", offsetof(struct nic_options, pkey), 1, UINT16_MAX },
	/* 0 would wait for ever. */
	{ "timeout", offsetof(struct nic_options, timeout), 1, 31 },
	{ "retries", offsetof(struct nic_options, retries), 0, MAX_RETRIES },
	{ "mtu", offsetof(struct nic_options, mtu), IB_MIN_MTU, IB_MAX_MTU },
	{ "fallback", offsetof(struct nic_options, fallback), 0, 1 },
};

static int read_value(const struct known_option *known, const struct word *word, const char *text,
		      struct nic_options *options)
{
	bool is_hex = text[0] == '0' && tolower((unsigned char)text[1]) == 'x';
	char *end;
	unsigned long value = strtoul(text, &end, is_hex ? 16 : 10);

	if (!isdigit((unsigned char)*text) || end != word->start + word->length ||
	    value < known->least || value > known->most)
		return nic_fail(-EINVAL, "SHUNT_RDMA has '%.*s'; %s is a number from %u to %u",
				word->length, word->start, known->name, known->least, known->most);
	*(uint32_t *)((char *)options + known->offset) = value;
	return 0;
}

static int read_option(const struct word *word, struct nic_options *options)
{
	const char *equals = memchr(word->start, '=', word->length);

	for (size_t i = 0; equals && i < ARRAY_SIZE(known_options); i++) {
		const struct word name = { word->start, equals - word->start };

		if (word_is(&name, known_options[i].name))
			return read_value(&known_options[i], word, equals + 1, options);
	}
	return nic_fail(-EINVAL,
			"SHUNT_RDMA has '%.*s'; use NAME=NUMBER, with the names gid, tc, sl, pkey, "
			"timeout, retries, mtu and fallback",
			word->length, word->start);
}

/* All the tries together stay within the time after which a peer counts as dead. */
static uint32_t default_timeout(uint32_t retries, uint32_t peer_timeout_s)
{
	uint32_t timeout = DEFAULT_TIMEOUT;

	while (timeout > 1 &&
	       (TIMEOUT_UNIT_NS << timeout) * (retries + 1) > peer_timeout_s * NS_PER_S)
		timeout--;
	return timeout;
}

int nic_read_options(const struct shunt_net_settings *settings, struct nic_options *result)
{
	struct nic_options options = { .gid = NIC_UNSET,
				       .pkey = NIC_UNSET,
				       .timeout = NIC_UNSET,
				       .retries = DEFAULT_RETRIES,
				       .mtu = NIC_UNSET,
				       .fallback = 1 };
	const char *rest = settings->rdma;
	struct word word;

	while (next_word(&rest, ',', &word)) {
		int error = read_option(&word, &options);

		if (error)
			return error;
	}
	if (options.mtu != NIC_UNSET && !ib_mtu_is_valid(options.mtu))
		return nic_fail(-EINVAL,
				"SHUNT_RDMA has 'mtu=%u'; mtu is 256, 512, 1024, 2048 or 4096",
				options.mtu);
	if (options.timeout == NIC_UNSET)
		options.timeout = default_timeout(options.retries, settings->peer_timeout_s);
	*result = options;
	return 0;
}
