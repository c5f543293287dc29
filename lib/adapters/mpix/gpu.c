// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The little that we ask of the CUDA driver ourselves: empty graphs, and memory for prequests. */
#include <dlfcn.h>

#include "acx.h"

#define HOST_PORTABLE_MAPPED 3
#define CAPTURE_RELAXED 2
#define SLAB_SLOTS 1024

/* X(our name, the driver's, parameters) */
#define DRIVER_CALLS(X)                                                                  \
	X(init, cuInit, (unsigned int flags))                                            \
	X(describe, cuGetErrorString, (int result, const char **text))                   \
	X(get_context, cuCtxGetCurrent, (void **context))                                \
	X(retain_primary, cuDevicePrimaryCtxRetain, (void **context, int gpu))           \
	X(push_context, cuCtxPushCurrent_v2, (void *context))                            \
	X(pop_context, cuCtxPopCurrent_v2, (void **context))                             \
	X(swap_capture_mode, cuThreadExchangeStreamCaptureMode, (int *mode))             \
	X(allocate, cuMemHostAlloc, (void **at, size_t length, unsigned int flags))      \
	X(release, cuMemFreeHost, (void *at))                                            \
	X(create_graph, cuGraphCreate, (struct CUgraph_st * *graph, unsigned int flags)) \
	X(destroy_graph, cuGraphDestroy, (struct CUgraph_st * graph))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration. */
#define POINTER(name, symbol, parameters) int(*name) parameters;

static struct {
	DRIVER_CALLS(POINTER)
} driver;

struct slot {
	struct mpiacx_prequest prequest;
	struct slot *next;
};

/* Pinned, so that filling a slot needs no copy. Freeing one waits for the GPU, so they stay. */
struct slab {
	struct slot slots[SLAB_SLOTS];
	struct slab *next;
};

static void *context;
/* Never held across a CUDA call: the proxy takes it. */
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;
static struct slab *slabs;
/* The longest unused comes first, so that a kernel that is late still finds its own to be void. */
static struct slot *unused, **unused_end = &unused;

static int check_driver(int result, const char *what)
{
	const char *text = NULL;

	if (!result)
		return MPI_SUCCESS;
	driver.describe(result, &text);
	return fail(MPI_ERR_OTHER, "cannot %s: %s (CUDA error %d)", what, text ? text : "unknown",
		    result);
}

void prequest_give_back(struct mpiacx_prequest *prequest)
{
	struct slot *slot = (struct slot *)prequest;

	pthread_mutex_lock(&slots_lock);
	slot->next = NULL;
	*unused_end = slot;
	unused_end = &slot->next;
	pthread_mutex_unlock(&slots_lock);
}

static int add_slab(void)
{
	int mode = CAPTURE_RELAXED, result = driver.push_context(context);
	struct slab *slab = NULL;
	void *popped;

	if (!result) {
		driver.swap_capture_mode(&mode);
		result = driver.allocate((void **)&slab, sizeof(*slab), HOST_PORTABLE_MAPPED);
		driver.swap_capture_mode(&mode);
		driver.pop_context(&popped);
	}
	if (result)
		return check_driver(result, "allocate pinned memory");
	slab->next = __atomic_exchange_n(&slabs, slab, __ATOMIC_RELAXED);
	for (int i = 0; i < SLAB_SLOTS; i++)
		prequest_give_back(&slab->slots[i].prequest);
	return MPI_SUCCESS;
}

int prequest_take(struct mpiacx_prequest **prequest)
{
	for (;;) {
		struct slot *slot;
		int error;

		pthread_mutex_lock(&slots_lock);
		slot = unused;
		if (slot)
			unused = slot->next;
		if (!unused)
			unused_end = &unused;
		pthread_mutex_unlock(&slots_lock);
		if (slot) {
			*prequest = &slot->prequest;
			return MPI_SUCCESS;
		}
		error = add_slab();
		if (error)
			return error;
	}
}

#define FIND(name, symbol, parameters)                    \
	*(void **)&driver.name = dlsym(library, #symbol); \
	if (!driver.name)                                 \
		return fail(MPI_ERR_OTHER, "the CUDA driver is too old: it lacks " #symbol);

int gpu_open(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	int result;

	if (!library)
		return fail(MPI_ERR_OTHER, "cannot load the CUDA driver: %s", dlerror());
	DRIVER_CALLS(FIND)
	result = driver.init(0);
	if (!result)
		result = driver.get_context(&context);
	/* The program's buffers may come to live in it, so this reference is never dropped. */
	if (!result && !context)
		result = driver.retain_primary(&context, 0);
	return result ? check_driver(result, "open a GPU") : add_slab();
}

void gpu_close(void)
{
	void *popped;

	if (slabs && !driver.push_context(context)) {
		for (struct slab *slab = slabs, *next; slab; slab = next) {
			next = slab->next;
			driver.release(slab);
		}
		driver.pop_context(&popped);
	}
	slabs = NULL;
	unused = NULL;
	unused_end = &unused;
}

int graph_create(struct CUgraph_st **graph)
{
	int result = driver.push_context(context);
	void *popped;

	if (!result) {
		result = driver.create_graph(graph, 0);
		driver.pop_context(&popped);
	}
	return check_driver(result, "create a graph");
}

void graph_destroy(struct CUgraph_st *graph)
{
	driver.destroy_graph(graph);
}
