/*
 * What can be measured. Both sides cut their memory into equal slots, and a transfer copies a slot
 * to the same slot on the other side.
 */
#pragma once

#include "endpoint.h"

struct batch {
	size_t size, stride;
	unsigned int slots;
	uint64_t iterations; /* each moves every slot once */
};

enum flow {
	TO_RESPONDER,
	TO_INITIATOR,
	THERE_AND_BACK,	  /* two slots: the initiator's, then the responder's */
	ADDS,		  /* the first word of the initiator's slot to that of the responder's */
	FETCHES_AND_ADDS, /* and puts the old value in the initiator's second word */
};

struct pattern {
	enum flow flow;
	void (*run[SIDES])(struct endpoint *endpoint, const struct batch *batch);
};

struct operation {
	const char *name;
	const char *latency_means;
	uint64_t caps, order;
	size_t only_size;	/* or 0, where it runs at every size asked for */
	struct pattern latency; /* one transfer at a time */
	struct pattern window;	/* every slot in flight at once */
};

/* Ends with an entry that has no name. */
extern const struct operation operations[];
