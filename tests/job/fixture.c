// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Ranks in child processes, and what they do once they are a job. */
#include "job/fixture.h"

#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

struct start {
	rank_fn *body;
	struct rank self;
};

static bool is_of_launcher(const char *variable)
{
	static const char *const prefixes[] = {
		"RANK=", "WORLD_SIZE=", "MASTER_", "TORCHELASTIC_", "PMI",    "OMPI_",
		"MV2_",	 "FLUX_",	"PALS_",   "ALPS_",	    "SLURM_", "SHUNT_SECRET_FILE="
	};

	for (size_t i = 0; i < sizeof(prefixes) / sizeof(prefixes[0]); i++)
		if (!strncmp(variable, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

int forget_launchers(void **state)
{
	char **kept = environ;

	for (char **variable = environ; *variable; variable++)
		if (!is_of_launcher(*variable))
			*kept++ = *variable;
	*kept = NULL;
	return 0;
}

void set_number(const char *name, int value)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", value);
	setenv(name, text, 1);
}

void rank_open(struct rank *self)
{
	const struct shunt_context_attr attr = { .flags = SHUNT_CONTEXT_NO_GPU, .nics = "lo" };

	require(!shunt_context_create(&attr, &self->context));
	require(!shunt_worker_create(self->context, NULL, &self->worker));
}

static void be_rank(int socket, void *arg)
{
	struct start *start = arg;

	start->self.socket = socket;
	rank_open(&start->self);
	start->body(&start->self);
	shunt_context_destroy(start->self.context);
}

struct child rank_start(rank_fn *body, int rank, int size, const void *arg)
{
	return child_start(be_rank,
			   &(struct start){ body, { .rank = rank, .size = size, .arg = arg } });
}

void ranks_start(struct child *children, int size, rank_fn *body, const void *arg)
{
	for (int rank = 0; rank < size; rank++)
		children[rank] = rank_start(body, rank, size, arg);
}

void ranks_finish(struct child *children, int size)
{
	int failures = 0;

	for (int rank = 0; rank < size; rank++)
		failures += child_finish(&children[rank]) != 0;
	assert_int_equal(failures, 0);
}

void ranks_run(int size, rank_fn *body, const void *arg)
{
	struct child children[MAX_RANKS];

	ranks_start(children, size, body, arg);
	ranks_finish(children, size);
}

#define MAX_PART_BYTES 512

/* The test's process is the hub: see relay(). */
static int gather(void *arg, const void *own, void *all, size_t length, int timeout_ms)
{
	struct rank *self = arg;

	require(timeout_ms > 0 && timeout_ms <= TEST_TIMEOUT_MS);
	require(tell(self->socket, &length, sizeof(length)) && tell(self->socket, own, length));
	require(hear(self->socket, all, self->size * length));
	return 0;
}

static void relay(struct child *children, int size)
{
	static char all[MAX_RANKS * MAX_PART_BYTES];
	size_t length = 0;

	for (int rank = 0; rank < size; rank++) {
		assert_true(hear(children[rank].socket, &length, sizeof(length)));
		assert_in_range(length, 1, MAX_PART_BYTES);
		assert_true(hear(children[rank].socket, all + rank * length, length));
	}
	for (int rank = 0; rank < size; rank++)
		assert_true(tell(children[rank].socket, all, size * length));
}

void gathered_start(struct child *children, int size, rank_fn *body)
{
	ranks_start(children, size, body, NULL);
	relay(children, size);
}

struct shunt_job *gathered_join(struct rank *self)
{
	struct shunt_job_attr attr = {
		.allgather = gather, .allgather_arg = self, .rank = self->rank, .ranks = self->size
	};
	struct shunt_job *job;

	require(!shunt_job_join(self->worker, &attr, TEST_TIMEOUT_MS, &job));
	return job;
}

void pass_token(struct rank *self, struct shunt_job *job, uint64_t job_token)
{
	int previous = (self->rank + self->size - 1) % self->size;
	uint64_t out = job_token + self->rank, in = 0;
	struct shunt_request *sending, *receiving;
	struct shunt_status status;
	struct shunt_peer *peer;

	require(shunt_job_rank(job) == self->rank && shunt_job_size(job) == self->size);
	require(!shunt_job_peer(job, (self->rank + 1) % self->size, &peer));
	require(!shunt_tag_send(peer, &out, sizeof(out), job_token, NULL, &sending));
	require(!shunt_tag_recv(self->worker, SHUNT_ANY_PEER, &in, sizeof(in), job_token,
				SHUNT_MASK_EXACT, NULL, &receiving));
	require(!shunt_wait(&receiving, TEST_TIMEOUT_MS, &status));
	require(!shunt_wait(&sending, TEST_TIMEOUT_MS, NULL));
	require(in == job_token + previous);
	require(shunt_job_rank_of(job, status.peer) == previous);
	require(!shunt_job_peer(job, previous, &peer) && peer == status.peer);
}

struct sockaddr_in loopback_at(int port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr = { htonl(INADDR_LOOPBACK) } };
}

int bind_loopback(int *port)
{
	struct sockaddr_in address = loopback_at(*port);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
	socklen_t length = sizeof(address);

	require(fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	require(!bind(fd, (struct sockaddr *)&address, length));
	require(!getsockname(fd, (struct sockaddr *)&address, &length));
	*port = ntohs(address.sin_port);
	return fd;
}
