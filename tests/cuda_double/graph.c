// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The double's graphs, captures and user objects. A capture follows one stream, with no events.
 * A graph's nodes run one at a time: of those that may, the newest, to show up a missing edge.
 */
#include <stdlib.h>

#include "cuda_double/double.h"

struct object {
	/* In `dying`. */
	struct list_head link;
	void (*release)(void *arg);
	void *arg;
	unsigned int references;
};

/* One reference. */
struct hold {
	struct list_head link;
	struct object *object;
};

/* A child graph is flattened into its node. */
struct node {
	struct list_head link, ops;
	struct graph *graph;
	bool is_placed;
	size_t nr_after;
	struct node *after[];
};

/* A clone, and so an executable, has a single node. */
struct graph {
	/* The newest node is the first. */
	struct list_head nodes, holds;
	/* The owner's, and one for each pending launch. */
	unsigned int references;
	struct node *last;
	/* Where its last launch ends, which the next waits for. */
	struct stream *stream;
	uint64_t position;
	/* The rest is for a graph that is in `captures`. */
	struct list_head link;
	uint64_t id;
	pthread_t thread;
	int mode;
	bool is_broken;
};

static struct list_head captures = { &captures, &captures };
static struct list_head dying = { &dying, &dying };
static bool has_reaper;
static uint64_t last_id;

static void *allocate(size_t bytes)
{
	void *memory = calloc(1, bytes);

	if (!memory)
		abort();
	return memory;
}

/* The driver, too, runs destructors later, on a thread of its own. */
static void *reap_objects(void *unused)
{
	struct object *object, *next;

	pthread_mutex_lock(&driver_lock);
	while (!list_empty(&dying)) {
		list_for_each_entry_safe(object, next, &dying, link) {
			list_del(&object->link);
			pthread_mutex_unlock(&driver_lock);
			object->release(object->arg);
			free(object);
			pthread_mutex_lock(&driver_lock);
		}
	}
	has_reaper = false;
	pthread_mutex_unlock(&driver_lock);
	return NULL;
}

static void object_put(struct object *object, unsigned int references)
{
	pthread_t reaper;

	if (references > object->references)
		abort();
	object->references -= references;
	if (object->references)
		return;
	list_add_tail(&object->link, &dying);
	if (!has_reaper &&
	    (pthread_create(&reaper, NULL, reap_objects, NULL) || pthread_detach(reaper)))
		abort();
	has_reaper = true;
}

static void graph_hold(struct graph *graph, struct object *object)
{
	struct hold *hold = allocate(sizeof(*hold));

	hold->object = object;
	object->references++;
	list_add_tail(&hold->link, &graph->holds);
}

int cuUserObjectCreate(void **object, void *arg, void (*release)(void *arg),
		       unsigned int references, unsigned int flags)
{
	struct object *made;

	ENTER(NEEDS_CONTEXT);
	if (!references || flags != CUDA_OBJECT_NO_SYNC)
		return CUDA_INVALID_VALUE;
	made = allocate(sizeof(*made));
	*made = (struct object){ .release = release, .arg = arg, .references = references };
	*object = made;
	return 0;
}

int cuUserObjectRelease(void *object, unsigned int references)
{
	ENTER(NEEDS_INIT);
	object_put(object, references);
	return 0;
}

int cuGraphRetainUserObject(void *graph, void *object, unsigned int references, unsigned int flags)
{
	ENTER(NEEDS_INIT);
	if (!graph || !references)
		return CUDA_INVALID_VALUE;
	graph_hold(graph, object);
	if (flags & CUDA_OBJECT_MOVE)
		object_put(object, references);
	return 0;
}

static struct graph *graph_create(void)
{
	struct graph *graph = allocate(sizeof(*graph));

	list_init(&graph->nodes);
	list_init(&graph->holds);
	graph->references = 1;
	return graph;
}

void graph_put(struct graph *graph)
{
	struct node *node, *next_node;
	struct hold *hold, *next_hold;
	struct op *op, *next_op;

	if (--graph->references)
		return;
	list_for_each_entry_safe(node, next_node, &graph->nodes, link) {
		list_for_each_entry_safe(op, next_op, &node->ops, link)
			op_free(op);
		free(node);
	}
	list_for_each_entry_safe(hold, next_hold, &graph->holds, link) {
		object_put(hold->object, 1);
		free(hold);
	}
	free(graph);
}

static struct node *add_node(struct graph *graph, struct node *const *after, size_t nr_after)
{
	struct node *node = allocate(sizeof(*node) + nr_after * sizeof(void *));

	node->graph = graph;
	node->nr_after = nr_after;
	for (size_t i = 0; i < nr_after; i++)
		node->after[i] = after[i];
	list_init(&node->ops);
	list_add_tail(&node->link, graph->nodes.next);
	graph->last = node;
	return node;
}

static struct node *next_to_place(struct graph *graph)
{
	struct node *node;

	list_for_each_entry(node, &graph->nodes, link) {
		bool may_run = !node->is_placed;

		for (size_t i = 0; may_run && i < node->nr_after; i++)
			may_run = node->after[i]->is_placed;
		if (may_run)
			return node;
	}
	return NULL;
}

static void clone_into(struct node *clone, struct graph *graph)
{
	struct node *node;
	struct hold *hold;
	struct op *op;

	list_for_each_entry(node, &graph->nodes, link)
		node->is_placed = false;
	while ((node = next_to_place(graph))) {
		list_for_each_entry(op, &node->ops, link)
			list_add_tail(&op_copy(op)->link, &clone->ops);
		node->is_placed = true;
	}
	list_for_each_entry(hold, &graph->holds, link)
		graph_hold(clone->graph, hold->object);
}

int cuGraphCreate(void **graph, unsigned int flags)
{
	ENTER(NEEDS_INIT);
	*graph = graph_create();
	return 0;
}

int cuGraphDestroy(void *graph)
{
	ENTER(NEEDS_INIT);
	if (!graph)
		return CUDA_INVALID_VALUE;
	graph_put(graph);
	return 0;
}

int cuGraphAddChildGraphNode(void **node, void *graph, const void *after, size_t nr_after,
			     void *child)
{
	struct node *const *edges = after, *added;

	ENTER(NEEDS_INIT);
	if (!graph || !child || graph == child)
		return CUDA_INVALID_VALUE;
	for (size_t i = 0; i < nr_after; i++)
		if (!edges[i] || edges[i]->graph != graph)
			return CUDA_INVALID_VALUE;
	added = add_node(graph, edges, nr_after);
	clone_into(added, child);
	*node = added;
	return 0;
}

int cuGraphClone(void **clone, void *graph)
{
	ENTER(NEEDS_INIT);
	if (!graph)
		return CUDA_INVALID_VALUE;
	*clone = graph_create();
	clone_into(add_node(*clone, NULL, 0), graph);
	return 0;
}

int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags)
{
	return cuGraphClone(executable, graph);
}

int cuGraphExecDestroy(void *executable)
{
	return cuGraphDestroy(executable);
}

int cuGraphLaunch(void *executable, void *stream)
{
	struct op wait = { .kind = OP_WAIT_STREAM }, *op;
	struct graph *graph = executable;
	int result;

	ENTER(NEEDS_CONTEXT);
	wait.other = graph->stream ?: find_stream(stream);
	wait.value = graph->position;
	result = capture_refuse(find_stream(stream)) ?: enqueue(stream, wait);
	if (result)
		return result;
	/* Only the first on a stream can fail. */
	list_for_each_entry(op, &graph->last->ops, link)
		enqueue(stream, *op);
	enqueue(stream, (struct op){ .kind = OP_END_GRAPH, .graph = graph });
	graph->references++;
	graph->stream = find_stream(stream);
	graph->position = graph->stream->queued;
	return 0;
}

bool captures_break(int mode)
{
	struct graph *graph;
	bool broke = false;

	list_for_each_entry(graph, &captures, link) {
		if (pthread_equal(graph->thread, pthread_self()) ?
			    mode != CUDA_CAPTURE_RELAXED && graph->mode != CUDA_CAPTURE_RELAXED :
			    mode == CUDA_CAPTURE_GLOBAL && graph->mode == CUDA_CAPTURE_GLOBAL)
			broke = graph->is_broken = true;
	}
	return broke;
}

int capture_refuse(struct stream *stream)
{
	if (!stream->capture)
		return 0;
	stream->capture->is_broken = true;
	return CUDA_CAPTURE_BAN;
}

int capture_add(struct graph *capture, const struct op *op)
{
	if (capture->is_broken)
		return CUDA_CAPTURE_BROKEN;
	list_add_tail(&op_copy(op)->link, &add_node(capture, &capture->last, !!capture->last)->ops);
	return 0;
}

int cuStreamBeginCapture_v2(void *stream, int mode)
{
	struct graph *graph;

	ENTER(NEEDS_CONTEXT);
	if ((uintptr_t)stream < CUDA_LAST_DEFAULT_STREAM)
		return CUDA_CAPTURE_BAN;
	if (find_stream(stream)->capture)
		return CUDA_ILLEGAL_STATE;
	graph = graph_create();
	graph->id = ++last_id;
	graph->thread = pthread_self();
	graph->mode = mode;
	list_add_tail(&graph->link, &captures);
	find_stream(stream)->capture = graph;
	return 0;
}

int cuStreamGetCaptureInfo_v2(void *stream, int *status, uint64_t *id, void **graph,
			      const void **nodes, size_t *nr_nodes)
{
	struct graph *capture;

	ENTER(NEEDS_CONTEXT);
	capture = find_stream(stream)->capture;
	*status = !capture ? 0 : capture->is_broken ? CUDA_CAPTURE_INVALID : CUDA_CAPTURE_ACTIVE;
	if (*status != CUDA_CAPTURE_ACTIVE)
		return 0;
	if (id)
		*id = capture->id;
	if (graph)
		*graph = capture;
	if (nodes)
		*nodes = &capture->last;
	if (nr_nodes)
		*nr_nodes = !!capture->last;
	return 0;
}

int cuStreamIsCapturing(void *stream, int *capturing)
{
	return cuStreamGetCaptureInfo_v2(stream, capturing, NULL, NULL, NULL, NULL);
}

int cuStreamEndCapture(void *stream, void **graph)
{
	struct graph *capture;

	ENTER(NEEDS_CONTEXT);
	capture = find_stream(stream)->capture;
	if (!capture)
		return CUDA_ILLEGAL_STATE;
	find_stream(stream)->capture = NULL;
	list_del(&capture->link);
	*graph = capture->is_broken ? NULL : capture;
	if (*graph)
		return 0;
	graph_put(capture);
	return CUDA_CAPTURE_BROKEN;
}
