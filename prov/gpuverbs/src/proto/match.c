#include "proto/match.h"

#include <errno.h>

int gv_matcher_open(struct gv_matcher *matcher)
{
	TAILQ_INIT(&matcher->wildcards);
	TAILQ_INIT(&matcher->arrivals);
	if (gv_index_open(&matcher->directed) || gv_index_open(&matcher->undirected) ||
	    gv_index_open(&matcher->by_tag) || gv_index_open(&matcher->by_tag_and_source))
		return -ENOMEM;
	return 0;
}

void gv_matcher_close(struct gv_matcher *matcher)
{
	gv_index_close(&matcher->directed);
	gv_index_close(&matcher->undirected);
	gv_index_close(&matcher->by_tag);
	gv_index_close(&matcher->by_tag_and_source);
}

static bool visit_chain(struct gv_chain *chain, bool (*visit)(struct gv_posted *, void *),
			void *arg)
{
	for (struct gv_index_link *link = TAILQ_FIRST(chain), *next; link; link = next) {
		next = TAILQ_NEXT(link, chain);
		if (visit(gv_posted_of(link), arg))
			return true;
	}
	return false;
}

static bool visit_index(struct gv_index *index, bool (*visit)(struct gv_posted *, void *),
			void *arg)
{
	for (size_t i = 0; index->count && i < gv_index_chains(index); i++)
		if (visit_chain(&index->chains[i], visit, arg))
			return true;
	return false;
}

bool gv_matcher_visit(struct gv_matcher *matcher, bool (*visit)(struct gv_posted *, void *arg),
		      void *arg)
{
	return visit_chain(&matcher->wildcards, visit, arg) ||
	       visit_index(&matcher->undirected, visit, arg) ||
	       visit_index(&matcher->directed, visit, arg);
}

void gv_matcher_arrive(struct gv_matcher *matcher, struct gv_arrival *arrival, uint64_t tag,
		       uint64_t source)
{
	TAILQ_INSERT_TAIL(&matcher->arrivals, arrival, in_order);
	gv_index_add(&matcher->by_tag, &arrival->by_tag, tag);
	gv_index_add(&matcher->by_tag_and_source, &arrival->by_tag_and_source, tag ^ source);
}

void gv_matcher_depart(struct gv_matcher *matcher, struct gv_arrival *arrival)
{
	TAILQ_REMOVE(&matcher->arrivals, arrival, in_order);
	gv_index_remove(&matcher->by_tag, &arrival->by_tag);
	gv_index_remove(&matcher->by_tag_and_source, &arrival->by_tag_and_source);
}

static bool fits(const struct gv_pattern *pattern, const struct gv_arrival *arrival)
{
	return gv_pattern_fits(pattern, gv_arrival_tag(arrival), gv_arrival_source(arrival));
}

struct gv_arrival *gv_matcher_find_arrival(const struct gv_matcher *matcher,
					   const struct gv_pattern *pattern)
{
	struct gv_arrival *arrival;
	struct gv_index_link *link;

	if (pattern->ignore) {
		TAILQ_FOREACH(arrival, &matcher->arrivals, in_order)
			if (fits(pattern, arrival))
				break;
		return arrival;
	}
	if (pattern->source == GV_ANY_SOURCE) {
		link = gv_index_find(&matcher->by_tag, pattern->tag);
		return link ? gv_container_of(link, struct gv_arrival, by_tag) : NULL;
	}
	TAILQ_FOREACH(link,
		      gv_index_chain(&matcher->by_tag_and_source, pattern->tag ^ pattern->source),
		      chain) {
		arrival = gv_container_of(link, struct gv_arrival, by_tag_and_source);
		if (fits(pattern, arrival))
			return arrival;
	}
	return NULL;
}
