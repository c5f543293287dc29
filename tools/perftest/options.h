/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* shunt_perftest's command line, and the plan that a client hands to its server. */
#ifndef PERFTEST_OPTIONS_H
#define PERFTEST_OPTIONS_H

#include <shunt/base.h>
#include <stdbool.h>

#define MAX_SIZES 64
#define MAX_WINDOW 4096
#define MAX_IDLE_PEERS 4096
#define UNSET (-1)

enum end {
	CLIENT,
	SERVER,
};

enum memory_source {
	MEMORY_MALLOC,
	MEMORY_SHUNT,
	MEMORY_CUDA,
	NR_MEMORY_SOURCES,
};

extern const char *const memory_names[NR_MEMORY_SOURCES];

enum data_use {
	/* One buffer is sent again and again, and nobody reads what arrives. */
	DATA_IGNORED,
	DATA_TOUCHED,
	DATA_VERIFIED,
};

/* Sent as it is: change CONTROL_VERSION with it. */
struct plan {
	char test[SHUNT_NAME_MAX];
	/* Empty for the first device. */
	char device[SHUNT_NAME_MAX];
	uint64_t sizes[MAX_SIZES];
	/* 0 for as many as fit in a fixed time. */
	uint64_t iters;
	uint64_t warmup_iters;
	uint32_t nr_sizes;
	uint32_t window;
	/* enum memory_source */
	uint32_t memory;
	/* enum data_use */
	uint32_t data;
	uint32_t iters_per_sample;
	int32_t timeout_ms;
	/* By enum end; UNSET leaves the choice to the system. */
	int32_t cpu[2];
	int32_t gpu[2];
	uint32_t nr_idle_peers;
	/* For batch_bw: the bytes of a block. */
	uint32_t block;
	/* For tests on channels: no segment binds the receive buffers. */
	uint32_t is_unbound;
	uint32_t reserved;
};

struct options {
	struct plan plan;
	/* With neither of these two, this process is a server. */
	const char *host;
	bool pair;
	const char *bind;
	uint16_t port;
	bool json;
};

/* Exits on --help and on mistakes. */
void options_parse(int argc, char **argv, struct options *options);

/* Takes a plan that came over the network, and lays the server's own options over it. */
void options_adopt(struct options *options, const struct plan *plan);

#endif
