/* One provider's RDM endpoint, joined to the other side's, with the payload memory registered. */
#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include "channel.h"
#include "fail.h"
#include "memory.h"

/* More than any pattern has in flight. */
enum { CONTEXTS = 256 };

struct endpoint_request {
	const char *provider;
	const char *domain; /* NULL for the provider's first */
	uint64_t caps;	    /* beyond FI_TAGGED */
	uint64_t order;	    /* wished for, and done without if the provider lacks it */
	size_t largest;
};

struct endpoint {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t peer;
	void *desc;
	size_t inject_below; /* 0 for device memory, which may need the descriptor */
	uint64_t remote_base, remote_key;
	unsigned int posted, completed;
	unsigned int idle_polls;
	double idle_since;
	uint64_t order; /* what was granted of the wish */

	const struct channel *channel;
	const struct memory *memory;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_mr *mr;
	struct fi_context2 contexts[CONTEXTS];
};

/* Both sides call these together. */
void endpoint_open(struct endpoint *endpoint, const struct endpoint_request *request,
		   const struct channel *channel, const struct memory *memory);
void endpoint_close(struct endpoint *endpoint);
void endpoint_barrier(struct endpoint *endpoint);

/* Polls once. Ends the run on an error completion, a lost peer or a long silence. */
void endpoint_progress(struct endpoint *endpoint);

/* Takes what a posting call returned; true, after making progress, if it must be repeated. */
static inline bool endpoint_busy(struct endpoint *endpoint, ssize_t result, const char *call)
{
	if (result == -FI_EAGAIN)
		endpoint_progress(endpoint);
	else if (result)
		require_fabric(result, call);
	return result != 0;
}

/* The context of one more operation for endpoint_drain() to wait for. */
static inline void *endpoint_expect(struct endpoint *endpoint)
{
	return &endpoint->contexts[endpoint->posted++ % CONTEXTS];
}

static inline void endpoint_drain(struct endpoint *endpoint)
{
	while (endpoint->completed != endpoint->posted)
		endpoint_progress(endpoint);
}
