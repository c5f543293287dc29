// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The tcp plug-in's registrations: ranges with random keys. Nothing is pinned. */
#include <pthread.h>
#include <stdlib.h>

#include "hca/tcp/tcp.h"

#define FIRST_BUCKETS 64
/* One system call draws this many. */
#define KEY_BATCH 32

struct tcp_mr {
	struct shunt_hca_mr base;
	struct shunt_hca_pd *pd;
	struct tcp_mr *next;
	uint64_t start, length;
	uint32_t access;
	/* Workers that are in a system call on it, or a copy. Neither ever blocks. */
	uint32_t users;
};

struct shunt_hca_pd {
	/* Every long message registers, so no worker may hold this while it moves bytes. */
	pthread_mutex_t lock;
	pthread_cond_t was_released;
	/* By the key's low bits; a power of two of them. */
	struct tcp_mr **buckets;
	size_t nr_buckets, nr_mrs;
	uint64_t fresh_keys[KEY_BATCH];
	uint32_t nr_fresh_keys;
};

int tcp_pd_create(struct shunt_hca *hca, struct shunt_hca_pd **created)
{
	struct shunt_hca_pd *pd = malloc(sizeof(*pd));
	struct tcp_mr **buckets = calloc(FIRST_BUCKETS, sizeof(struct tcp_mr *));

	if (!pd || !buckets) {
		free(pd);
		free(buckets);
		return services->fail(-ENOMEM, "no memory for a PD");
	}
	*pd = (struct shunt_hca_pd){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.was_released = PTHREAD_COND_INITIALIZER,
		.buckets = buckets,
		.nr_buckets = FIRST_BUCKETS,
	};
	*created = pd;
	return 0;
}

void tcp_pd_destroy(struct shunt_hca_pd *pd)
{
	pthread_cond_destroy(&pd->was_released);
	pthread_mutex_destroy(&pd->lock);
	free(pd->buckets);
	free(pd);
}

/* The link that points to the key's registration, or the NULL at the end of its bucket. */
static struct tcp_mr **find_link(struct shunt_hca_pd *pd, uint64_t key)
{
	struct tcp_mr **link = &pd->buckets[key & (pd->nr_buckets - 1)];

	while (*link && (*link)->base.rkey != key)
		link = &(*link)->next;
	return link;
}

/* Without the memory, the buckets only grow longer. */
static void grow(struct shunt_hca_pd *pd)
{
	struct tcp_mr **old = pd->buckets, *next;
	struct tcp_mr **buckets = calloc(2 * pd->nr_buckets, sizeof(struct tcp_mr *));

	if (!buckets)
		return;
	pd->buckets = buckets;
	pd->nr_buckets *= 2;
	for (size_t i = 0; i < pd->nr_buckets / 2; i++) {
		for (struct tcp_mr *mr = old[i]; mr; mr = next) {
			next = mr->next;
			mr->next = NULL;
			*find_link(pd, mr->base.rkey) = mr;
		}
	}
	free(old);
}

static int add(struct shunt_hca_pd *pd, struct tcp_mr *mr)
{
	uint64_t key = 0;

	while (!key || *find_link(pd, key)) {
		if (!pd->nr_fresh_keys) {
			int error = services->random(pd->fresh_keys, sizeof(pd->fresh_keys));

			if (error)
				return error;
			pd->nr_fresh_keys = KEY_BATCH;
		}
		key = pd->fresh_keys[--pd->nr_fresh_keys];
	}
	mr->base = (struct shunt_hca_mr){ key, key };
	*find_link(pd, key) = mr;
	if (++pd->nr_mrs > pd->nr_buckets)
		grow(pd);
	return 0;
}

int tcp_mr_register(struct shunt_hca_pd *pd, const struct shunt_hca_mr_attr *attr,
		    struct shunt_hca_mr **created)
{
	struct tcp_mr *mr = malloc(sizeof(*mr));
	int error;

	if (!mr)
		return services->fail(-ENOMEM, "no memory for a registration");
	*mr = (struct tcp_mr){
		.pd = pd,
		.start = (uintptr_t)attr->address,
		.length = attr->length,
		.access = attr->access,
	};
	pthread_mutex_lock(&pd->lock);
	error = add(pd, mr);
	pthread_mutex_unlock(&pd->lock);
	if (error)
		free(mr);
	else
		*created = &mr->base;
	return error;
}

void tcp_mr_deregister(struct shunt_hca_mr *base)
{
	struct tcp_mr *mr = container_of(base, struct tcp_mr, base);
	struct shunt_hca_pd *pd = mr->pd;

	pthread_mutex_lock(&pd->lock);
	*find_link(pd, base->rkey) = mr->next;
	pd->nr_mrs--;
	while (mr->users)
		pthread_cond_wait(&pd->was_released, &pd->lock);
	pthread_mutex_unlock(&pd->lock);
	free(mr);
}

struct tcp_mr *tcp_range_lock(struct shunt_hca_pd *pd, const struct tcp_range *range,
			      uint32_t access)
{
	struct tcp_mr *mr;

	if (!pd)
		return NULL;
	pthread_mutex_lock(&pd->lock);
	mr = *find_link(pd, range->key);
	if (mr && (mr->access & access) == access &&
	    range_within(range->start - mr->start, range->length, mr->length))
		mr->users++;
	else
		mr = NULL;
	pthread_mutex_unlock(&pd->lock);
	return mr;
}

void tcp_range_unlock(struct tcp_mr *mr)
{
	struct shunt_hca_pd *pd = mr->pd;

	pthread_mutex_lock(&pd->lock);
	if (!--mr->users)
		pthread_cond_broadcast(&pd->was_released);
	pthread_mutex_unlock(&pd->lock);
}
