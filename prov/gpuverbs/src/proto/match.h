/*
 * Pairs receives with messages, each with the oldest that fits. Exact tags take constant time;
 * only receives that ignore tag bits search a list. Sources are endpoint ids.
 */
#pragma once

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
};

/* Embedded in a message that no receive has taken. */
struct gv_arrival {
	TAILQ_ENTRY(gv_arrival) in_order;
	struct gv_index_link by_tag, by_tag_and_source;
};

TAILQ_HEAD(gv_arrivals, gv_arrival);

struct gv_matcher {
	struct gv_index directed, undirected; /* receives with an exact tag */
	struct gv_chain wildcards;
	uint64_t posts;
	struct gv_arrivals arrivals;
	struct gv_index by_tag, by_tag_and_source;
};

/* Takes a zeroed matcher, which must be closed even if this fails. */
int gv_matcher_open(struct gv_matcher *matcher);
void gv_matcher_close(struct gv_matcher *matcher);

static inline struct gv_posted *gv_posted_of(struct gv_index_link *link)
{
	return (struct gv_posted *)link;
}

static inline bool gv_pattern_fits(const struct gv_pattern *pattern, uint64_t tag, uint64_t source)
{
	return !((pattern->tag ^ tag) & ~pattern->ignore) &&
	       (pattern->source == GV_ANY_SOURCE || pattern->source == source);
}

static inline struct gv_index *gv_matcher_index(struct gv_matcher *matcher, uint64_t source)
{
	return source == GV_ANY_SOURCE ? &matcher->undirected : &matcher->directed;
}

static GV_INLINE void gv_matcher_post(struct gv_matcher *matcher, struct gv_posted *posted)
{
	const struct gv_pattern *pattern = &posted->pattern;

	posted->order = matcher->posts++;
	if (gv_unlikely(pattern->ignore))
		TAILQ_INSERT_TAIL(&matcher->wildcards, &posted->link, chain);
	else
		gv_index_add(gv_matcher_index(matcher, pattern->source), &posted->link,
			     pattern->tag ^ pattern->source);
}

static GV_INLINE void gv_matcher_unpost(struct gv_matcher *matcher, struct gv_posted *posted)
{
	if (gv_unlikely(posted->pattern.ignore))
		TAILQ_REMOVE(&matcher->wildcards, &posted->link, chain);
	else
		gv_index_remove(gv_matcher_index(matcher, posted->pattern.source), &posted->link);
}

/* The first receive on a chain that fits, unless `best` is older. */
static GV_INLINE struct gv_posted *gv_matcher_improve(struct gv_posted *best,
						      const struct gv_chain *chain, uint64_t tag,
						      uint64_t source)
{
	struct gv_index_link *link;

	TAILQ_FOREACH(link, chain, chain) {
		struct gv_posted *posted = gv_posted_of(link);

		if (best && posted->order > best->order)
			break;
		if (gv_pattern_fits(&posted->pattern, tag, source))
			return posted;
	}
	return best;
}

/* The receive that a message belongs to, still posted; or NULL. */
static GV_INLINE struct gv_posted *gv_matcher_find_posted(const struct gv_matcher *matcher,
							  uint64_t tag, uint64_t source)
{
	struct gv_posted *best = NULL;

	if (matcher->directed.count)
		best = gv_matcher_improve(NULL, gv_index_chain(&matcher->directed, tag ^ source),
					  tag, source);
	if (matcher->undirected.count)
		best = gv_matcher_improve(best, gv_index_chain(&matcher->undirected, tag), tag,
					  source);
	return gv_matcher_improve(best, &matcher->wildcards, tag, source);
}

/* Visits posted receives until `visit` returns true. It may unpost the one that it is given. */
bool gv_matcher_visit(struct gv_matcher *matcher, bool (*visit)(struct gv_posted *, void *arg),
		      void *arg);

void gv_matcher_arrive(struct gv_matcher *matcher, struct gv_arrival *arrival, uint64_t tag,
		       uint64_t source);
void gv_matcher_depart(struct gv_matcher *matcher, struct gv_arrival *arrival);

/* The message that a receive would take, still queued; or NULL. */
struct gv_arrival *gv_matcher_find_arrival(const struct gv_matcher *matcher,
					   const struct gv_pattern *pattern);

static inline uint64_t gv_arrival_tag(const struct gv_arrival *arrival)
{
	return arrival->by_tag.key;
}

static inline uint64_t gv_arrival_source(const struct gv_arrival *arrival)
{
	return arrival->by_tag_and_source.key ^ arrival->by_tag.key;
}
