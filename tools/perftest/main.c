// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* shunt_perftest: finds the other end, then takes both through the sizes of a test. */
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "control.h"
#include "gpu.h"
#include "report.h"
#include "test.h"

#define WARMUP_NS (100 * NS_PER_MS)
/* Without -n. */
#define RUN_NS (500 * NS_PER_MS)
#define FEWEST_ITERS 10

static void pin(int cpu)
{
	cpu_set_t set;

	if (cpu == UNSET)
		return;
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		fatal("cannot run on CPU %d: %s; give -c one that `taskset -cp $$` lists", cpu,
		      errno == EINVAL ? "it is absent or not allowed" : strerror(errno));
}

static void run_loop(struct run *run, uint64_t iters)
{
	run->first = run->last;
	run->last += iters;
	stopwatch_start(run->watch);
	run->test->loop[run->end](run);
}

/* The client tells the server the length of each loop, and 0 when it is done with the size. */
static void order_loop(struct run *run, uint64_t iters)
{
	control_send(&iters, sizeof(iters));
	if (iters)
		run_loop(run, iters);
}

static void follow_orders(struct run *run)
{
	for (;;) {
		uint64_t iters;

		control_receive(&iters, sizeof(iters));
		if (!iters)
			return;
		run_loop(run, iters);
	}
}

/* Runs loops of doubling length, and returns how many iterations seem to fit in RUN_NS. */
static uint64_t warm_up(struct run *run)
{
	uint64_t left = run->plan->warmup_iters, spent_ns = 0, fitting = 0;

	for (uint64_t iters = 1; left && spent_ns < WARMUP_NS; iters *= 2) {
		if (iters > left)
			iters = left;
		order_loop(run, iters);
		left -= iters;
		spent_ns += run->watch->elapsed_ns;
		fitting = (double)iters * RUN_NS / (run->watch->elapsed_ns + 1);
	}
	return fitting > FEWEST_ITERS ? fitting : FEWEST_ITERS;
}

static void lead(struct run *run, bool json, bool is_first)
{
	uint64_t fitting = warm_up(run);

	order_loop(run, run->plan->iters ? run->plan->iters : fitting);
	order_loop(run, 0);
	/* The server may yet find fault with the last message. */
	control_barrier();
	report(run, json, is_first);
}

static void run_size(struct run *run, uint32_t index, bool json)
{
	const struct layer *layer = run->test->layer;

	run->size = run->plan->sizes[index];
	run->window = run->test->pattern == STREAM ? buffer_window(run->plan, run->size) : 1;
	if (layer->most_in_flight && run->window > layer->most_in_flight)
		run->window = layer->most_in_flight;
	/* No message is numbered 0, so that none looks like fresh memory. */
	run->last = 1;
	buffer_create(&run->out, run->plan, run->context, run->size, run->window);
	buffer_create(&run->in, run->plan, run->context, run->size, run->window);
	if (layer->attach)
		layer->attach(run);
	if (run->end == CLIENT) {
		lead(run, json, !index);
	} else {
		follow_orders(run);
		control_barrier();
	}
	control_barrier();
	if (layer->detach)
		layer->detach(run);
	buffer_destroy(&run->in);
	buffer_destroy(&run->out);
}

static void run_plan(const struct plan *plan, enum end end, bool json)
{
	struct run run = { .plan = plan, .test = test_find(plan->test), .end = end };
	const struct layer *layer = run.test->layer;

	control_set_timeout(plan->timeout_ms);
	/* First, so that memory comes from the CPU's own node. */
	pin(plan->cpu[end]);
	run.watch = stopwatch_create(plan->iters_per_sample);
	if (plan->memory == MEMORY_CUDA)
		gpu_open(plan->gpu[end] == UNSET ? 0 : plan->gpu[end]);
	if (layer->needs_context || plan->memory == MEMORY_SHUNT)
		must(shunt_context_create(NULL, &run.context), "create a context");
	run.link = layer->open(&run);
	control_set_idle(layer->progress, run.link);
	for (uint32_t i = 0; i < plan->nr_sizes; i++)
		run_size(&run, i, json);
	control_set_idle(NULL, NULL);
	control_barrier();
	layer->close(run.link);
	if (run.context)
		shunt_context_destroy(run.context);
	if (plan->memory == MEMORY_CUDA)
		gpu_close();
	free(run.watch);
}

int main(int argc, char **argv)
{
	struct options options;
	struct plan received;
	enum end end;

	options_parse(argc, argv, &options);
	if (options.pair) {
		end = control_fork();
	} else if (options.host) {
		end = CLIENT;
		control_connect(options.host, options.port, options.plan.timeout_ms);
		control_send(&options.plan, sizeof(options.plan));
	} else {
		end = SERVER;
		control_serve(options.bind, options.port);
		control_receive(&received, sizeof(received));
		options_adopt(&options, &received);
	}
	run_plan(&options.plan, end, options.json);
	control_close();
	return EXIT_SUCCESS;
}
