#pragma once

#include <stddef.h>

struct gv_gpu;
struct gv_region;

/* Contiguous memory of this process. */
struct gv_span {
	char *addr;
	size_t len;
	struct gv_gpu *gpu;	  /* NULL for host memory */
	struct gv_region *region; /* NULL, or a region that the application opened around it */
};

static inline struct gv_span gv_span_slice(const struct gv_span *span, size_t offset, size_t len)
{
	return (struct gv_span){ span->addr + offset, len, span->gpu, span->region };
}
