/*
 * A figure is the median of many short batches. The providers take turns batch by batch, so both
 * meet the same machine, and payloads are written and checked between batches.
 */
#pragma once

#include "options.h"

/* Only the initiator's is meaningful. */
struct figure {
	double seconds[MAX_PROVIDERS]; /* for one transfer */
	double speedup;		       /* the median of the second's time over the first's */
};

/* The memory that each side needs to measure this size. */
size_t measure_footprint(size_t size);

/* Both sides call these together, with one endpoint for each provider. */
struct figure measure_latency(const struct options *options, struct endpoint *endpoints,
			      const struct operation *operation, size_t size);
struct figure measure_window(const struct options *options, struct endpoint *endpoints,
			     const struct operation *operation, size_t size);
