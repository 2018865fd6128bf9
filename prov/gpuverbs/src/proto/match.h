/*
 * Pairs receives with messages, each with the oldest that fits. Sources are endpoint ids.
 *
 * Both are hashed by tag and source, so the time does not grow with their number. MPI libraries
 * have every receive ignore the same few bits, so the matcher learns those and leaves them out of
 * the hash. Only receives that ignore others search a list.
 */
#pragma once

#include <sys/queue.h>

#include "base/index.h"

enum { GV_ANY_SOURCE = 0 };

/* What a receive asks for. */
struct gv_pattern {
	uint64_t tag, ignore, source;
};

/* Embedded in a receive. */
struct gv_posted {
	struct gv_index_link link;
	struct gv_pattern pattern;
	uint64_t order;
	size_t *count; /* of the receives that are kept as this one is */
};

/* Embedded in a message that no receive has taken. */
struct gv_arrival {
	TAILQ_ENTRY(gv_arrival) in_order;
	struct gv_index_link by_tag, by_tag_and_source;
	uint64_t tag;
};

TAILQ_HEAD(gv_arrivals, gv_arrival);

struct gv_matcher {
	uint64_t hashed; /* tag bits */
	struct gv_index directed, undirected;
	struct gv_chain unhashed;
	size_t unhashed_count;
	uint64_t posts;
	struct gv_arrivals arrivals;
	struct gv_index by_tag, by_tag_and_source;
};

/* Takes a zeroed matcher, which must be closed even if this fails. */
int gv_matcher_open(struct gv_matcher *matcher);
void gv_matcher_close(struct gv_matcher *matcher);

static inline struct gv_posted *gv_posted_of(struct gv_chain *chain)
{
	return gv_container_of(chain, struct gv_posted, link.chain);
}

static inline bool gv_pattern_fits(const struct gv_pattern *pattern, uint64_t tag, uint64_t source)
{
	return !((pattern->tag ^ tag) & ~pattern->ignore) &&
	       (pattern->source == source || pattern->source == GV_ANY_SOURCE);
}

static inline uint64_t gv_matcher_key(const struct gv_matcher *matcher, uint64_t tag,
				      uint64_t source)
{
	return (tag & matcher->hashed) ^ source;
}

static inline struct gv_index *gv_matcher_index(struct gv_matcher *matcher, uint64_t source)
{
	return source == GV_ANY_SOURCE ? &matcher->undirected : &matcher->directed;
}

/* Whether a receive would go straight into its index: no message to look at, and no upkeep. */
static GV_INLINE bool gv_matcher_is_ready_for(struct gv_matcher *matcher,
					      const struct gv_pattern *pattern)
{
	return TAILQ_EMPTY(&matcher->arrivals) && !(pattern->ignore & matcher->hashed) &&
	       !gv_index_is_full(gv_matcher_index(matcher, pattern->source));
}

static GV_INLINE void gv_matcher_post_hashed(struct gv_matcher *matcher, struct gv_posted *posted,
					     const struct gv_pattern *pattern)
{
	struct gv_index *index = gv_matcher_index(matcher, pattern->source);

	gv_index_add(index, &posted->link, gv_matcher_key(matcher, pattern->tag, pattern->source));
	posted->order = matcher->posts++;
	posted->count = &index->count;
}

void gv_matcher_post(struct gv_matcher *matcher, struct gv_posted *posted);

static inline void gv_matcher_unpost(const struct gv_posted *posted)
{
	gv_chain_remove(&posted->link.chain);
	--*posted->count;
}

/* The receive that a message belongs to, still posted; or NULL. */
struct gv_posted *gv_matcher_find_posted(const struct gv_matcher *matcher, uint64_t tag,
					 uint64_t source);

/* The same where one look settles it, as it mostly does. NULL says nothing. */
static GV_INLINE struct gv_posted *gv_matcher_glance(const struct gv_matcher *matcher, uint64_t tag,
						     uint64_t source)
{
	struct gv_chain *head;

	if (gv_unlikely(matcher->unhashed_count))
		return NULL;
	if (!matcher->undirected.count)
		head = gv_index_chain(&matcher->directed, gv_matcher_key(matcher, tag, source));
	else if (!matcher->directed.count)
		head = gv_index_chain(&matcher->undirected,
				      gv_matcher_key(matcher, tag, GV_ANY_SOURCE));
	else
		return NULL;

	struct gv_posted *first = gv_posted_of(head->next);

	return !gv_chain_empty(head) && gv_pattern_fits(&first->pattern, tag, source) ? first
										      : NULL;
}

/* Visits posted receives until `visit` returns true. It may unpost the one that it is given. */
bool gv_matcher_visit(struct gv_matcher *matcher, bool (*visit)(struct gv_posted *, void *arg),
		      void *arg);

void gv_matcher_arrive(struct gv_matcher *matcher, struct gv_arrival *arrival, uint64_t tag,
		       uint64_t source);
void gv_matcher_depart(struct gv_matcher *matcher, struct gv_arrival *arrival);

/* The message that a receive would take, still queued; or NULL. */
struct gv_arrival *gv_matcher_find_arrival(struct gv_matcher *matcher,
					   const struct gv_pattern *pattern);

static inline uint64_t gv_arrival_source(const struct gv_arrival *arrival)
{
	return arrival->by_tag_and_source.key ^ arrival->by_tag.key;
}
