/*
 * A hash table for the hot paths. Unlike uthash it keeps equal keys in the order of insertion, and
 * an insertion cannot fail: if the table cannot grow, its chains do. The caller serialises.
 */
#pragma once

#include <sys/queue.h>

#include "base/compiler.h"

struct gv_index_link {
	TAILQ_ENTRY(gv_index_link) chain;
	uint64_t key;
};

TAILQ_HEAD(gv_chain, gv_index_link);

struct gv_index {
	struct gv_chain *chains;
	size_t count, capacity;
	unsigned shift;
};

int gv_index_open(struct gv_index *index);
void gv_index_close(struct gv_index *index);
void gv_index_grow(struct gv_index *index);

/* The chain that holds every link with this key, among others. */
static inline struct gv_chain *gv_index_chain(const struct gv_index *index, uint64_t key)
{
	return &index->chains[key * UINT64_C(0x9e3779b97f4a7c15) >> index->shift];
}

static inline void gv_index_add(struct gv_index *index, struct gv_index_link *link, uint64_t key)
{
	if (gv_unlikely(index->count++ == index->capacity))
		gv_index_grow(index);

	struct gv_chain *chain = gv_index_chain(index, key);

	link->key = key;
	TAILQ_INSERT_TAIL(chain, link, chain);
}

static inline void gv_index_remove(struct gv_index *index, struct gv_index_link *link)
{
	struct gv_chain *chain = gv_index_chain(index, link->key);

	TAILQ_REMOVE(chain, link, chain);
	index->count--;
}

/* The oldest link with this key, or NULL. */
static inline struct gv_index_link *gv_index_find(const struct gv_index *index, uint64_t key)
{
	struct gv_index_link *link;

	TAILQ_FOREACH(link, gv_index_chain(index, key), chain)
		if (link->key == key)
			break;
	return link;
}

static inline size_t gv_index_chains(const struct gv_index *index)
{
	return (size_t)1 << (64 - index->shift);
}
