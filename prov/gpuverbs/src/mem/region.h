/*
 * A region: memory that the application has promised to leave mapped, so that its registration
 * needs no watching. Operations that outlast a call hold it; the domain's lock covers every call.
 */
#pragma once

#include "mem/reg.h"

struct gv_region {
	struct gv_span span; /* whose `region` points here */
	unsigned holds;
	bool closed;
};

/*
 * `cache` is NULL where there is no NIC. `dmabuf_fd` is -1, or the application's own export of the
 * span, which it may close on return. GPU memory is registered at once if it can be.
 */
struct gv_region *gv_region_open(struct gv_regcache *cache, const struct gv_span *span,
				 int dmabuf_fd, uint64_t dmabuf_offset);

/* Revokes the published key and drops the opener's hold. Spans in it then go through the cache. */
void gv_region_close(struct gv_region *region);

/* Opens the region to peers' NICs at `iova`, by a registration of its own, with exact bounds. */
int gv_region_publish(struct gv_region *region, unsigned access, uint64_t iova, uint32_t *rkey);

static inline void gv_region_hold(struct gv_region *region)
{
	region->holds++;
}

void gv_region_release(struct gv_region *region);

/* Whether a span is GPU memory that only the NIC may touch: see gv_registrar.copy. */
bool gv_span_is_nic_only(const struct gv_span *span);

/* Copies between host memory and a GPU span, by whichever of the NIC and the driver may. */
int gv_span_copy_gpu(const struct gv_span *span, void *host, bool into_span);
