// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Many posted receives, and as many unexpected messages. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "limits/loads.h"

#define IGNORED_BITS 16

static const struct kind {
	const char *name;
	bool names_source;
	uint64_t mask;
} kinds[] = {
	{ "exact", true, SHUNT_MASK_EXACT },
	{ "any source", false, SHUNT_MASK_EXACT },
	{ "masked", true, SHUNT_MASK_EXACT << IGNORED_BITS },
};

struct run {
	struct loner loner;
	const struct kind *kind;
	const struct meter *meter;
	size_t count;
	struct shunt_request **requests;
	uint64_t *words;
};

static uint64_t tag_of(size_t number)
{
	return (uint64_t)number << IGNORED_BITS | (number % 1000 + 1);
}

static void end_step(const struct run *run, const char *step)
{
	char name[64];

	snprintf(name, sizeof(name), "%s, %s", step, run->kind->name);
	run->meter->end(name, run->count);
}

static void post(struct run *run, size_t number)
{
	const struct kind *kind = run->kind;

	run->words[number] = 0;
	require(!shunt_tag_recv(run->loner.worker, kind->names_source ? run->loner.self : NULL,
				&run->words[number], sizeof(uint64_t), tag_of(number) & kind->mask,
				kind->mask, NULL, &run->requests[number]));
}

static void post_all(struct run *run)
{
	for (size_t i = 0; i < run->count; i++)
		post(run, i);
}

static void send_one(struct run *run, size_t number)
{
	struct shunt_request *request;
	uint64_t tag = tag_of(number);

	require(!shunt_tag_send(run->loner.self, &tag, sizeof(tag), tag, NULL, &request));
	require(!complete(&request, NULL));
}

static void collect(struct run *run, size_t number)
{
	require(!complete(&run->requests[number], NULL));
	require(run->words[number] == tag_of(number));
}

static uint64_t count_unexpected(struct run *run)
{
	struct shunt_worker_stats stats = { .size = sizeof(stats) };

	require(!shunt_worker_query(run->loner.worker, &stats));
	return stats.unexpected_messages;
}

static void await_unexpected(struct run *run)
{
	while (count_unexpected(run) < run->count)
		require(!shunt_worker_wait(run->loner.worker, TEST_TIMEOUT_MS));
}

static void match(struct run *run, const size_t *order, const char *step)
{
	run->meter->begin();
	for (size_t i = 0; i < run->count; i++) {
		send_one(run, order[i]);
		collect(run, order[i]);
	}
	end_step(run, step);
}

static void cancel_all(struct run *run, const size_t *order)
{
	for (size_t i = 0; i < run->count; i++) {
		require(!shunt_cancel(run->requests[order[i]]));
		require(complete(&run->requests[order[i]], NULL) == -ECANCELED);
	}
}

static void hold_all(struct run *run)
{
	for (size_t i = 0; i < run->count; i++)
		send_one(run, i);
	await_unexpected(run);
}

static void take(struct run *run, const size_t *order, const char *step)
{
	run->meter->begin();
	for (size_t i = 0; i < run->count; i++) {
		post(run, order[i]);
		collect(run, order[i]);
	}
	end_step(run, step);
	require(!count_unexpected(run));
}

static void run_kind(struct run *run, const size_t *backwards, const size_t *random)
{
	run->meter->begin();
	post_all(run);
	end_step(run, "post");
	match(run, backwards, "match in reverse");
	post_all(run);
	match(run, random, "match at random");

	/* A message that fits none makes the worker look through them all. */
	post_all(run);
	send_one(run, run->count);
	while (!count_unexpected(run))
		require(!shunt_worker_wait(run->loner.worker, TEST_TIMEOUT_MS));
	run->meter->begin();
	cancel_all(run, random);
	end_step(run, "cancel");
	post(run, run->count);
	collect(run, run->count);

	run->meter->begin();
	hold_all(run);
	end_step(run, "hold unexpected");
	take(run, backwards, "take in reverse");
	hold_all(run);
	take(run, random, "take at random");
}

/* With one tag, the receiver can tell them apart only by their ids. */
static void withdraw_sends(struct run *run, const size_t *order)
{
	const struct shunt_op_attr attr = { sizeof(attr), .flags = SHUNT_OP_NEVER_EAGER };

	for (size_t i = 0; i < run->count; i++)
		require(!shunt_tag_send(run->loner.self, run->words, sizeof(uint64_t), 1, &attr,
					&run->requests[i]));
	await_unexpected(run);
	run->meter->begin();
	cancel_all(run, order);
	run->meter->end("cancel an unmatched send", run->count);
	require(!count_unexpected(run));
}

void load_receives(const char *plugin, size_t count, const struct meter *meter)
{
	size_t *backwards = reversed(count), *random = shuffled(count, 1);
	struct run run = {
		.meter = meter,
		.count = count,
		.requests = new_array(count + 1, sizeof(struct shunt_request *)),
		.words = new_array(count + 1, sizeof(*run.words)),
	};

	for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); i++) {
		run.kind = &kinds[i];
		loner_open(&run.loner, plugin);
		run_kind(&run, backwards, random);
		shunt_context_destroy(run.loner.context);
	}
	loner_open(&run.loner, plugin);
	withdraw_sends(&run, random);
	shunt_context_destroy(run.loner.context);
	free(run.requests);
	free(run.words);
	free(backwards);
	free(random);
}
