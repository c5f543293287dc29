// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A paged KV cache moves from a prefill process to a decode process, on GPU 0 if there is one. Each
 * has its own block tables and its own order in memory. The first decoder dies in the middle, and a
 * second one connects and starts over. Build it with: cc kv_cache.c -lshunt -ldl
 */
#include <dlfcn.h>
#include <err.h>
#include <shunt/batch.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRY(call) ((call) < 0 ? errx(1, "%s: %s", #call, shunt_last_error()) : (void)0)

#define SEQUENCES 4
#define SEQUENCE_PAGES 64
#define PAGES 256
#define LAYERS 8
/* One page of one layer. In both layouts it has the index page * LAYERS + layer. */
#define BLOCK_BYTES 8192ul
#define CACHE_BYTES (BLOCK_BYTES * LAYERS * PAGES)
#define TIMEOUT_MS 60000
#define CRASHED 99

static const struct shunt_stride by_layer[] = { { LAYERS, BLOCK_BYTES *PAGES },
						{ PAGES, BLOCK_BYTES } };
static const struct shunt_stride by_page[] = { { LAYERS, BLOCK_BYTES },
					       { PAGES, BLOCK_BYTES *LAYERS } };

/* What a decoder asks for. A sequence past the last one ends the prefiller. */
struct wish {
	struct shunt_key cache, counter;
	uint32_t sequence;
	uint32_t pages[SEQUENCE_PAGES];
};

static struct shunt_context *context;
static struct shunt_worker *worker;
static char *cache;
/* Each sequence's pages in this process's cache. */
static uint32_t tables[SEQUENCES][SEQUENCE_PAGES];

/* A CUDA program would use the runtime. This one builds without it. Both are NULL with no GPU. */
static int (*cu_memcpy)(void *to, const void *from, size_t length);
static int (*cu_synchronize)(void *stream);

static void select_gpu(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW), *gpu;
	int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
	int (*set_current)(void *) = dlsym(driver, "cuCtxSetCurrent");

	if (retain(&gpu, 0) || set_current(gpu))
		errx(1, "cannot use GPU 0");
	cu_memcpy = dlsym(driver, "cuMemcpy");
	cu_synchronize = dlsym(driver, "cuStreamSynchronize");
}

static void copy_block(void *to, const void *from)
{
	if (!cu_memcpy)
		memcpy(to, from, BLOCK_BYTES);
	else if (cu_memcpy(to, from, BLOCK_BYTES) || cu_synchronize(NULL))
		errx(1, "a copy to or from the GPU failed");
}

static void start(unsigned int seed)
{
	struct shunt_gpu_info gpu = { .size = sizeof(gpu) };
	struct shunt_alloc_attr memory = { .size = sizeof(memory) };
	uint32_t *pages = &tables[0][0];

	/* Before the worker is created, so that Shunt loads its kernels there. */
	if (!shunt_gpu_query(0, &gpu)) {
		select_gpu();
		memory.memory = SHUNT_MEMORY_DEVICE;
	}
	TRY(shunt_context_create(NULL, &context));
	TRY(shunt_worker_create(context, NULL, &worker));
	TRY(shunt_alloc(context, CACHE_BYTES, &memory, (void **)&cache));
	for (uint32_t i = 0; i < PAGES; i++) {
		uint32_t other = rand_r(&seed) % (i + 1);

		pages[i] = pages[other];
		pages[other] = i;
	}
}

/* Writes a sequence into the cache, or checks that it is there. */
static void visit(const struct shunt_stride *order, uint32_t sequence, bool writes)
{
	uint64_t right[BLOCK_BYTES / 8], found[BLOCK_BYTES / 8];

	for (uint64_t i = 0; i < (uint64_t)SEQUENCE_PAGES * LAYERS; i++) {
		char *block = cache + i % LAYERS * order[0].stride +
			      tables[sequence][i / LAYERS] * order[1].stride;

		for (size_t word = 0; word < BLOCK_BYTES / 8; word++)
			right[word] = (uint64_t)(sequence + 1) << 48 | i << 24 | word;
		copy_block(writes ? block : (char *)found, writes ? (char *)right : block);
		if (!writes && memcmp(found, right, BLOCK_BYTES) != 0)
			errx(1, "block %llu of sequence %u is wrong", (unsigned long long)i,
			     sequence);
	}
}

/* All of a sequence's blocks go in one call, and the decoder's counter rises after the last. */
static void grant(struct shunt_peer *decoder, const struct wish *wish,
		  const struct shunt_layout *ours, const struct shunt_layout *theirs)
{
	uint32_t from[SEQUENCE_PAGES * LAYERS], to[SEQUENCE_PAGES * LAYERS];
	struct shunt_signal signal = { .size = sizeof(signal), .value = wish->sequence + 1 };
	struct shunt_batch batch = { .size = sizeof(batch),
				     .count = (uint64_t)SEQUENCE_PAGES * LAYERS,
				     .local = { ours, from },
				     .remote = { theirs, to },
				     .signal = &signal };
	struct shunt_remote *remote = NULL;
	struct shunt_request *request;

	for (uint32_t i = 0; i < batch.count; i++) {
		from[i] = tables[wish->sequence][i / LAYERS] * LAYERS + i % LAYERS;
		to[i] = wish->pages[i / LAYERS] * LAYERS + i % LAYERS;
	}
	if (shunt_remote_open(decoder, &wish->cache, sizeof(wish->cache), &remote) ||
	    shunt_remote_open(decoder, &wish->counter, sizeof(wish->counter), &signal.remote) ||
	    shunt_put_batch(remote, 0, cache, CACHE_BYTES, &batch, NULL, &request) ||
	    shunt_wait(&request, TIMEOUT_MS, NULL))
		printf("prefill: sequence %u was not delivered: %s\n", wish->sequence,
		       shunt_last_error());
	shunt_remote_close(signal.remote);
	shunt_remote_close(remote);
}

static void prefill(int address_pipe)
{
	struct shunt_peer *decoder = NULL;
	struct shunt_layout *ours, *theirs;
	struct shunt_request *request;
	struct shunt_address address;
	struct shunt_status status;
	struct wish wish;

	start(1);
	for (uint32_t sequence = 0; sequence < SEQUENCES; sequence++)
		visit(by_layer, sequence, true);
	/* Layouts name no peer, so they serve every decoder that comes. */
	TRY(shunt_layout_create_strided(BLOCK_BYTES, by_layer, 2, &ours));
	TRY(shunt_layout_create_strided(BLOCK_BYTES, by_page, 2, &theirs));
	TRY(shunt_worker_address(worker, &address));
	if (write(address_pipe, &address, sizeof(address)) < 0)
		err(1, "cannot pass the address on");
	for (;;) {
		TRY(shunt_tag_recv(worker, SHUNT_ANY_PEER, &wish, sizeof(wish), 0, SHUNT_MASK_ANY,
				   NULL, &request));
		TRY(shunt_wait(&request, TIMEOUT_MS, &status));
		if (decoder && decoder != status.peer) {
			printf("prefill: the decoder has restarted\n");
			shunt_peer_close(decoder, 0);
		}
		decoder = status.peer;
		if (wish.sequence >= SEQUENCES)
			break;
		grant(decoder, &wish, ours, theirs);
	}
	shunt_layout_destroy(ours);
	shunt_layout_destroy(theirs);
}

static void decode(const struct shunt_address *address, bool crashes)
{
	struct shunt_path path = { .size = sizeof(path) };
	struct shunt_window *window;
	struct shunt_request *request;
	struct shunt_peer *prefiller;
	struct wish wish = {};
	uint64_t *counter;

	start(2 + crashes);
	TRY(shunt_alloc(context, sizeof(*counter), NULL, (void **)&counter));
	TRY(shunt_window_create(worker, cache, CACHE_BYTES, NULL, &window));
	TRY(shunt_window_key(window, &wish.cache));
	TRY(shunt_window_create(worker, counter, sizeof(*counter), NULL, &window));
	TRY(shunt_window_key(window, &wish.counter));
	TRY(shunt_connect(worker, address, sizeof(*address), &prefiller));
	for (; wish.sequence < SEQUENCES; wish.sequence++) {
		memcpy(wish.pages, tables[wish.sequence], sizeof(wish.pages));
		TRY(shunt_tag_send(prefiller, &wish, sizeof(wish), 0, NULL, &request));
		TRY(shunt_wait(&request, TIMEOUT_MS, NULL));
		if (crashes && wish.sequence == SEQUENCES / 2)
			_exit(CRASHED);
		TRY(shunt_signal_wait(worker, counter, wish.sequence + 1, TIMEOUT_MS));
		visit(by_page, wish.sequence, false);
	}
	TRY(shunt_path_query(prefiller, cache, CACHE_BYTES, &path));
	printf("decode: verified %d sequences of %d blocks in %s memory, over %s\n", SEQUENCES,
	       SEQUENCE_PAGES * LAYERS, cu_memcpy ? "GPU" : "host", path.plugin);
	TRY(shunt_tag_send(prefiller, &wish, sizeof(wish), 0, NULL, &request));
	TRY(shunt_wait(&request, TIMEOUT_MS, NULL));
}

static pid_t fork_or_exit(void)
{
	pid_t child = fork();

	if (child < 0)
		err(1, "cannot start a process");
	return child;
}

static int exit_status(pid_t child)
{
	int status;

	return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

static int finish(void)
{
	shunt_context_destroy(context);
	return 0;
}

/* The parent only starts the others, since a GPU driver does not survive fork(). */
int main(void)
{
	struct shunt_address address;
	pid_t prefiller, decoder;
	int ends[2], status = CRASHED;

	if (pipe(ends))
		err(1, "cannot make a pipe");
	prefiller = fork_or_exit();
	if (!prefiller) {
		prefill(ends[1]);
		return finish();
	}
	close(ends[1]);
	if (read(ends[0], &address, sizeof(address)) != sizeof(address))
		errx(1, "the prefiller did not start");
	for (bool is_first = true; status == CRASHED; is_first = false) {
		decoder = fork_or_exit();
		if (!decoder) {
			decode(&address, is_first);
			return finish();
		}
		status = exit_status(decoder);
	}
	if (status)
		kill(prefiller, SIGTERM);
	return exit_status(prefiller) || status;
}
