// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Many registrations, and many windows with their keys. Each covers one slice of a buffer. */
#include <errno.h>
#include <shunt/rma.h>
#include <stdlib.h>

#include "limits/loads.h"

#define SLICE_WORDS 8
/* Of the steps that are not made once for each slice. */
#define SAMPLES 500
/* Fewer than fill a peer's link. */
#define OFFERS_PER_LOOK 64

typedef uint64_t slice[SLICE_WORDS];

static void transfer(struct loner *loner, slice from, slice to, uint64_t word)
{
	const struct shunt_op_attr attr = { sizeof(attr), .flags = SHUNT_OP_NEVER_EAGER };
	struct shunt_request *sending, *receiving;
	struct shunt_status status;

	from[0] = word;
	require(!shunt_tag_recv(loner->worker, loner->self, to, sizeof(slice), 1, SHUNT_MASK_EXACT,
				NULL, &receiving));
	require(!shunt_tag_send(loner->self, from, sizeof(slice), 1, &attr, &sending));
	require(!complete(&receiving, &status) && !complete(&sending, NULL));
	/* So short a buffer is read in place only if its registration is found. */
	require(status.protocol == SHUNT_PROTOCOL_READ && to[0] == word);
}

void load_registrations(const char *plugin, size_t count, const struct meter *meter)
{
	struct shunt_registration **made = new_array(count, sizeof(struct shunt_registration *));
	size_t *in = shuffled(count, 1), *out = shuffled(count, 2);
	slice *slices = new_array(count, sizeof(slice));
	struct loner loner;

	require(count > 1);
	loner_open(&loner, plugin);
	meter->begin();
	for (size_t i = 0; i < count; i++)
		require(!shunt_register(loner.context, slices[in[i]], sizeof(slice), NULL,
					&made[in[i]]));
	meter->end("register", count);

	meter->begin();
	for (size_t i = 0; i < SAMPLES; i++)
		transfer(&loner, slices[out[i % count]], slices[out[(i + 1) % count]], i + 1);
	meter->end("transfer between two", SAMPLES);

	meter->begin();
	for (size_t i = 0; i < count; i++)
		require(!shunt_deregister(loner.context, made[out[i]]));
	meter->end("deregister", count);
	shunt_context_destroy(loner.context);
	free(slices);
	free(made);
	free(in);
	free(out);
}

struct opening {
	struct shunt_window *window;
	struct shunt_remote *remote;
};

static void create(struct loner *loner, slice memory, struct opening *opening)
{
	require(!shunt_window_create(loner->worker, memory, sizeof(slice), NULL, &opening->window));
}

static void open_key(struct loner *loner, struct opening *opening)
{
	struct shunt_key key;

	require(!shunt_window_key(opening->window, &key));
	require(!shunt_remote_open(loner->self, &key, sizeof(key), &opening->remote));
}

static void destroy(struct opening *opening)
{
	require(!shunt_window_destroy(opening->window, TEST_TIMEOUT_MS));
	shunt_remote_close(opening->remote);
}

static void put(const struct opening *opening, slice memory, uint64_t word)
{
	struct shunt_request *request;

	require(!shunt_put(opening->remote, 0, &word, sizeof(word), NULL, &request));
	require(!complete(&request, NULL));
	require(memory[0] == word);
}

/* Two at a time, so that the free places lie far apart. */
static void replace_some(struct loner *loner, slice *slices, struct opening *openings,
			 const size_t *order, size_t count)
{
	for (size_t i = 0; i < SAMPLES; i += 2) {
		size_t chosen[] = { order[i % count], order[(i + 1) % count] };

		destroy(&openings[chosen[0]]);
		destroy(&openings[chosen[1]]);
		for (int j = 0; j < 2; j++) {
			create(loner, slices[chosen[j]], &openings[chosen[j]]);
			open_key(loner, &openings[chosen[j]]);
		}
	}
}

void load_windows(const char *plugin, size_t count, const struct meter *meter)
{
	struct opening *openings = new_array(count, sizeof(*openings));
	size_t *order = shuffled(count, 1);
	struct loner loner;
	slice *slices;
	void *other;

	require(count > 1);
	loner_open(&loner, plugin);
	require(!shunt_alloc(loner.context, count * sizeof(slice), NULL, (void **)&slices));
	meter->begin();
	for (size_t i = 0; i < count; i++) {
		create(&loner, slices[i], &openings[i]);
		if (!(i % OFFERS_PER_LOOK))
			shunt_worker_arm(loner.worker);
	}
	meter->end("create", count);

	meter->begin();
	for (size_t i = 0; i < count; i++)
		open_key(&loner, &openings[order[i]]);
	meter->end("open its key", count);

	meter->begin();
	replace_some(&loner, slices, openings, order, count);
	meter->end("replace", SAMPLES);

	meter->begin();
	for (size_t i = 0; i < count; i++)
		put(&openings[order[i]], slices[order[i]], i + 1);
	meter->end("put", count);

	meter->begin();
	for (size_t i = 0; i < SAMPLES; i++)
		require(!shunt_alloc(loner.context, 1, NULL, &other) &&
			!shunt_free(loner.context, other));
	meter->end("allocate and free", SAMPLES);
	require(shunt_free(loner.context, slices) == -EBUSY);

	meter->begin();
	for (size_t i = 0; i < count; i++)
		destroy(&openings[order[i]]);
	meter->end("destroy", count);
	require(!shunt_free(loner.context, slices));
	shunt_context_destroy(loner.context);
	free(openings);
	free(order);
}
