// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Gathering cards through PMIx.
 *
 * libpmix counts its users, so an MPI may share it. We stay a user from the first join until the
 * process exits: jobs and an MPI can then begin and end in any order, and the launcher sees one
 * client that connects once.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job/job.h"
#include "job/pmix_api.h"
#include "job/rank_set.h"
#include "util/fork.h"
#include "util/settings.h"

#define LIBRARY_FILE "libpmix.so.2"
#define FENCE_PENDING 1
#define FENCE_POLL_NS (2 * NS_PER_MS)

#define CALL(name)                                              \
	{                                                       \
		"PMIx_" #name, offsetof(struct pmx_calls, name) \
	}

static const struct {
	const char *name;
	size_t offset;
} symbols[] = {
	CALL(Init),	CALL(Finalize), CALL(Put),	    CALL(Commit),
	CALL(Fence_nb), CALL(Get),	CALL(Error_string),
};

/* Whoever has set `is_taken` owns the rest, but libpmix's thread ends a pending fence. */
static struct {
	bool is_taken, is_connected;
	unsigned int generation, nr_joins;
	struct pmx_calls calls;
	struct pmx_proc self;
	int fence_status;
} client;

static int check(int status, const char *what)
{
	return status ? fail(-EIO, "PMIx could not %s: %s", what,
			     client.calls.Error_string(status)) :
			0;
}

static int load(void)
{
	/* Global, because its own plug-ins may count on that. It is never unloaded. */
	void *library = dlopen(LIBRARY_FILE, RTLD_NOW | RTLD_GLOBAL);

	if (!library)
		return fail(
			-EOPNOTSUPP,
			"the launcher offers PMIx, but %s; install it, or add its folder to LD_LIBRARY_PATH",
			dlerror());
	for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
		void *call = dlsym(library, symbols[i].name);

		if (!call)
			return fail(-EOPNOTSUPP, "%s lacks %s", LIBRARY_FILE, symbols[i].name);
		memcpy((char *)&client.calls + symbols[i].offset, &call, sizeof(call));
	}
	return 0;
}

/* A launcher takes a client that exits without this for one that has crashed. */
static void disconnect(void)
{
	if (client.generation == fork_generation)
		client.calls.Finalize(NULL, 0);
}

static int connect_once(void)
{
	const char *nspace = setting_text("PMIX_NAMESPACE");
	int status;

	if (client.is_connected)
		return client.generation == fork_generation ? 0 : fail_inherited();
	if (!nspace)
		return fail(-EINVAL, "PMIX_RANK is set, but PMIX_NAMESPACE is not");
	status = load();
	if (status)
		return status;
	status = client.calls.Init(&client.self, NULL, 0);
	/* With no server it may make up a job of one. */
	if (status || strncmp(nspace, client.self.nspace, sizeof(client.self.nspace)) != 0)
		return fail(
			-EOPNOTSUPP,
			"PMIX_NAMESPACE is set, but the launcher's PMIx server cannot be used (%s); a rank must share its network namespace and its temporary folder",
			status ? client.calls.Error_string(status) : "it gave another namespace");
	client.is_connected = true;
	client.generation = fork_generation;
	return atexit(disconnect) ? fail(-ENOMEM, "no memory for an exit handler") : 0;
}

/* Copies a value of that type and length, if the server has it now. */
static bool get(uint32_t rank, const char *key, uint16_t type, void *to, size_t length)
{
	static const struct pmx_info now = { PMX_IMMEDIATE, 0, { PMX_BOOL, { .flag = true } } };
	struct pmx_proc owner = client.self;
	struct pmx_value *value = NULL;
	bool is_bytes, fits;

	owner.rank = rank;
	if (client.calls.Get(&owner, key, &now, 1, &value) || !value)
		return false;
	is_bytes = value->type == PMX_BYTE_OBJECT;
	fits = value->type == type && (!is_bytes || value->data.bo.size == length);
	if (fits)
		memcpy(to, is_bytes ? value->data.bo.bytes : &value->data, length);
	if (is_bytes)
		free(value->data.bo.bytes);
	free(value);
	return fits;
}

static int place(struct shunt_job *job)
{
	uint32_t size;

	if (!get(PMX_RANK_WILDCARD, PMX_JOB_SIZE, PMX_UINT32, &size, sizeof(size)))
		return fail(-EPROTO, "the launcher's PMIx server does not tell the job's size");
	if (client.self.rank >= size || size > JOB_MAX_RANKS)
		return fail(-EPROTO, "PMIx says that this is rank %u of %u; the most is %d",
			    client.self.rank, size, JOB_MAX_RANKS);
	log_info("PMIx says that this is rank %u of %u", client.self.rank, size);
	return job_place(job, client.self.rank, size);
}

static void fence_ended(int status, void *arg)
{
	store_release(&client.fence_status, status);
}

static bool fence_is_pending(void)
{
	return load_acquire(&client.fence_status) == FENCE_PENDING;
}

/* Returns 0 at the deadline too. */
static int fence(struct shunt_job *job)
{
	static const struct pmx_info collect = { PMX_COLLECT_DATA,
						 0,
						 { PMX_BOOL, { .flag = true } } };
	int status;

	client.fence_status = FENCE_PENDING;
	status = client.calls.Fence_nb(NULL, 0, &collect, 1, fence_ended, NULL);
	if (status)
		client.fence_status = status == PMX_OPERATION_SUCCEEDED ? 0 : status;
	while (fence_is_pending()) {
		uint64_t now = clock_ns();

		if (now >= job->deadline)
			return 0;
		job_sleep(job, -1, 0, min_u64(now + FENCE_POLL_NS, job->deadline));
	}
	return check(client.fence_status, "gather the ranks");
}

static int gather(struct shunt_job *job, const char *name)
{
	struct pmx_value own = { PMX_BYTE_OBJECT,
				 { .bo = { &job->cards[job->rank], sizeof(struct card) } } };
	char key[JOB_MAX_NAME + 32], text[RANK_SET_TEXT_BYTES];
	struct rank_set missing = {};
	bool timed_out;
	int error;

	snprintf(key, sizeof(key), "shunt.job.%u.%s", client.nr_joins++, name);
	error = check(client.calls.Put(PMX_GLOBAL, key, &own), "take our address");
	error = error ?: check(client.calls.Commit(), "publish our address") ?: fence(job);
	if (error)
		return error;
	timed_out = fence_is_pending();
	for (int rank = 0; rank < job->size; rank++)
		if (rank != job->rank &&
		    !get(rank, key, PMX_BYTE_OBJECT, &job->cards[rank], sizeof(struct card)))
			rank_set_add(&missing, rank);
	if (!missing.count)
		return 0;
	if (timed_out)
		return fail(
			-ETIMEDOUT,
			"waited %d ms for %s to join the job (PMIx may count all on other hosts as missing)",
			job->timeout_ms, rank_set_format(&missing, text));
	return fail(-EPROTO, "%s joined another job; all must join the same ones in the same order",
		    rank_set_format(&missing, text));
}

int pmix_join(struct shunt_job *job, const char *name)
{
	int error;

	if (__atomic_exchange_n(&client.is_taken, true, __ATOMIC_ACQUIRE))
		return fail(-EBUSY,
			    "another thread is joining a job, and PMIx takes one at a time");
	if (fence_is_pending())
		error = fail(-EBUSY, "PMIx is still waiting for the ranks of an earlier job");
	else
		error = connect_once() ?: place(job);
	if (!error && job->size > 1)
		error = gather(job, name);
	store_release(&client.is_taken, false);
	return error ?: job_assemble(job);
}
