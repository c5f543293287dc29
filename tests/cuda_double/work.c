// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the double's streams do: copies, stores, waits for words, and kernels. */
#include <stdlib.h>
#include <string.h>

#include "cuda_double/double.h"

#define MAX_BLOCK_THREADS 1024

static bool stores_refused;
static unsigned int copy_count, launch_count;

struct op *op_copy(const struct op *op)
{
	struct op *copy = malloc(sizeof(*copy));

	if (!copy)
		abort();
	*copy = *op;
	if (op->arg_bytes) {
		copy->arg = aligned_alloc(64, align_up(op->arg_bytes, 64));
		if (!copy->arg)
			abort();
		memcpy(copy->arg, op->arg, op->arg_bytes);
	}
	return copy;
}

void op_free(struct op *op)
{
	list_del(&op->link);
	if (op->arg_bytes)
		free(op->arg);
	free(op);
}

bool op_ready(const struct op *op)
{
	if (op->kind == OP_WAIT_WORD) {
		int64_t excess = load_acquire(memory_word(op->to)) - op->value;

		return op->action == CUDA_WAIT_EQUAL ? !excess : excess >= 0;
	}
	return op->kind != OP_WAIT_STREAM || op->other->done >= op->value;
}

static void copy_or_fault(const struct stream *stream, uint64_t to, uint64_t from, size_t length)
{
	if (memory_reachable(stream->context, to, length, false) &&
	    memory_reachable(stream->context, from, length, false))
		memory_copy(to, from, length);
	else
		driver_fault = CUDA_FIRST_FAULT;
}

/* Last to first, since a GPU promises no order. */
static void run_table(const struct stream *stream, uint64_t table, uint64_t count)
{
	uint64_t line[3];

	if (!memory_reachable(stream->context, table, count * sizeof(line), false))
		driver_fault = CUDA_FIRST_FAULT;
	while (count-- && !driver_fault) {
		memory_copy((uintptr_t)line, table + count * sizeof(line), sizeof(line));
		copy_or_fault(stream, line[0], line[1], line[2]);
	}
}

/* Only this process's lock makes it atomic. */
static void run_atomic(const struct stream *stream, const struct op *op)
{
	uint64_t old, new;

	copy_or_fault(stream, op->from, op->to, sizeof(old));
	if (driver_fault || op->to % sizeof(old)) {
		driver_fault = CUDA_FIRST_FAULT;
		return;
	}
	memory_copy((uintptr_t)&old, op->to, sizeof(old));
	new = (uint64_t[]){ old + op->value, op->value,	      old == op->compare ? op->value : old,
			    old & op->value, old | op->value, old ^ op->value }[op->action];
	memory_copy(op->to, (uintptr_t) & new, sizeof(old));
}

/* These may spin on memory that others write, so the driver stays open meanwhile. */
static void run_kernel(const struct op *op)
{
	pthread_mutex_unlock(&driver_lock);
	if (op->kind == OP_FUNCTION)
		op->function(op->arg);
	else
		for (unsigned int block = op->value; block--;)
			op->kernel->run_block(op->arg, block, op->value);
	pthread_mutex_lock(&driver_lock);
}

void op_run(const struct stream *stream, const struct op *op)
{
	if (op->kind == OP_STORE)
		store_release(memory_word(op->to), op->value);
	else if (op->kind == OP_COPY)
		copy_or_fault(stream, op->to, op->from, op->value);
	else if (op->kind == OP_FILL)
		memory_fill(op->to, op->from, op->value);
	else if (op->kind == OP_TABLE)
		run_table(stream, op->from, op->value);
	else if (op->kind == OP_ATOMIC)
		run_atomic(stream, op);
	else if (op->kind == OP_FUNCTION || op->kind == OP_CHANNEL_KERNEL)
		run_kernel(op);
	else if (op->kind == OP_END_GRAPH)
		graph_put(op->graph);
}

void work_refuse_stores(void)
{
	WRITE_ONCE(stores_refused, true);
}

unsigned int work_copies(void)
{
	return READ_ONCE(copy_count);
}

unsigned int work_launches(void)
{
	return READ_ONCE(launch_count);
}

/* The driver takes pageable memory too, but then it blocks. */
int cuMemcpyAsync(uint64_t to, uint64_t from, size_t length, void *stream)
{
	const struct context *context;

	ENTER(NEEDS_CONTEXT);
	context = find_stream(stream)->context;
	if (!memory_reachable(context, to, length, false) ||
	    !memory_reachable(context, from, length, false))
		return CUDA_INVALID_VALUE;
	if (find_stream(stream)->belongs_to_nic) {
		memory_copy(to, from, length);
		return 0;
	}
	WRITE_ONCE(copy_count, copy_count + 1);
	return enqueue(stream,
		       (struct op){ .kind = OP_COPY, .to = to, .from = from, .value = length });
}

int cuMemsetD8Async(uint64_t at, unsigned char value, size_t length, void *stream)
{
	ENTER(NEEDS_CONTEXT);
	if (!memory_reachable(find_stream(stream)->context, at, length, false))
		return CUDA_INVALID_VALUE;
	return enqueue(stream,
		       (struct op){ .kind = OP_FILL, .to = at, .from = value, .value = length });
}

static int enqueue_on_word(void *stream, struct op op)
{
	ENTER(NEEDS_CONTEXT);
	if (op.to % sizeof(op.value) ||
	    !memory_reachable(find_stream(stream)->context, op.to, sizeof(op.value), false))
		return CUDA_INVALID_VALUE;
	return enqueue(stream, op);
}

int cuStreamWriteValue64_v2(void *stream, uint64_t at, uint64_t value, unsigned int how)
{
	if (READ_ONCE(stores_refused))
		return CUDA_NOT_SUPPORTED;
	return enqueue_on_word(stream, (struct op){ .kind = OP_STORE, .to = at, .value = value });
}

int cuStreamWaitValue64_v2(void *stream, uint64_t at, uint64_t value, unsigned int how)
{
	struct op op = { .kind = OP_WAIT_WORD, .to = at, .value = value, .action = how };

	return how > CUDA_WAIT_EQUAL ? CUDA_NOT_SUPPORTED : enqueue_on_word(stream, op);
}

int cuLibraryLoadData(void **library, const void *code, int *jit_options, void **jit_values,
		      unsigned int jit_count, int *options, void **values, unsigned int count)
{
	*library = (void *)code;
	return 0;
}

int cuLibraryGetKernel(void **kernel, void *library, const char *name)
{
	ENTER(NEEDS_INIT);
	if (channel_kernel_named(name)) {
		memory_expose();
		*kernel = (void *)channel_kernel_named(name)->name;
	} else {
		*kernel = strstr(library, name);
	}
	return *kernel ? 0 : CUDA_INVALID_VALUE;
}

static bool *is_loaded(const void *kernel)
{
	struct context *context = current_context();

	return channel_kernel_named(kernel) ? &context->has_channel_kernel : &context->has_kernel;
}

int cuKernelGetFunction(void **function, void *kernel)
{
	ENTER(NEEDS_CONTEXT);
	if (!*is_loaded(kernel))
		streams_wait_all();
	*is_loaded(kernel) = true;
	*function = kernel;
	return 0;
}

/* copy_and_store(to, from, word, value, unit), with a thread for each unit. */
static int launch_short_copy(void *stream, unsigned int threads, void **arguments)
{
	const uint64_t *to = arguments[0], *from = arguments[1], *word = arguments[2];
	const uint64_t *value = arguments[3], unit = *(uint32_t *)arguments[4];
	struct op copy = { .kind = OP_COPY, .to = *to, .from = *from, .value = threads * unit };
	struct op store = { .kind = OP_STORE, .to = *word, .value = *value };

	if ((*to | *from) % unit)
		driver_fault = CUDA_FIRST_FAULT;
	return enqueue(stream, copy) ?: enqueue(stream, store);
}

/* atomic_word(word, old, operand, compare, action) */
static int launch_atomic(void *stream, void **arguments)
{
	return enqueue(stream, (struct op){ .kind = OP_ATOMIC,
					    .to = *(uint64_t *)arguments[0],
					    .from = *(uint64_t *)arguments[1],
					    .value = *(uint64_t *)arguments[2],
					    .compare = *(uint64_t *)arguments[3],
					    .action = *(uint32_t *)arguments[4] });
}

/* Every kernel is Shunt's, and its handle is its name. */
int cuLaunchKernel(void *kernel, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,
		   unsigned int block_x, unsigned int block_y, unsigned int block_z,
		   unsigned int shared_bytes, void *stream, void **arguments, void **extra)
{
	static const char table_kernel[] = "shunt_copy_table",
			  atomic_kernel[] = "shunt_atomic_word";
	const struct channel_kernel *channel = channel_kernel_named(kernel);

	ENTER(NEEDS_CONTEXT);
	/* The driver would load it now, and block. */
	if (!*is_loaded(kernel))
		abort();
	if (!grid_x || !block_x || block_x > MAX_BLOCK_THREADS)
		return CUDA_INVALID_VALUE;
	WRITE_ONCE(launch_count, launch_count + 1);
	if (channel)
		return enqueue(stream, (struct op){ .kind = OP_CHANNEL_KERNEL,
						    .kernel = channel,
						    .value = grid_x,
						    .arg = arguments[0],
						    .arg_bytes = channel->parameter_bytes });
	WRITE_ONCE(copy_count, copy_count + 1);
	if (!strncmp(kernel, atomic_kernel, strlen(atomic_kernel)))
		return launch_atomic(stream, arguments);
	if (strncmp(kernel, table_kernel, strlen(table_kernel)) != 0)
		return launch_short_copy(stream, block_x, arguments);
	return enqueue(stream, (struct op){ .kind = OP_TABLE,
					    .from = *(uint64_t *)arguments[0],
					    .value = grid_x });
}

/* Kernels here never overlap, which an early launch allows but does not demand. */
int cuLaunchKernelEx(const struct cuda_launch *launch, void *kernel, void **arguments, void **extra)
{
	return cuLaunchKernel(kernel, launch->grid[0], launch->grid[1], launch->grid[2],
			      launch->block[0], launch->block[1], launch->block[2],
			      launch->shared_bytes, launch->stream, arguments, extra);
}

int cuFuncGetAttribute(int *value, int which, void *function)
{
	ENTER(NEEDS_CONTEXT);
	if (which != CUDA_KERNEL_BUILT_FOR)
		return CUDA_INVALID_VALUE;
	*value = 90;
	return 0;
}

int work_launch(void *stream, void (*function)(void *arg), const void *arg, size_t bytes)
{
	ENTER(NEEDS_CONTEXT);
	memory_expose();
	return enqueue(stream, (struct op){ .kind = OP_FUNCTION,
					    .function = function,
					    .arg = (void *)arg,
					    .arg_bytes = bytes });
}
