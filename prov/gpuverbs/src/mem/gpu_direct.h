/* What registering GPU memory needs of a runtime. Results are 0 or -errno; nothing is logged. */
#pragma once

#include "mem/gpu.h"

/* An allocation, or one mapping in a reserved range. Its id never names other memory. */
struct gv_gpu_chunk {
	uintptr_t start, end;
	uint64_t id;
};

/* The chunk around `addr`. -EOPNOTSUPP for memory that migrates, which no NIC may have. */
int gv_gpu_chunk_at(uintptr_t addr, struct gv_gpu_chunk *chunk);

/* Readies a span for a NIC's access. Fails as gv_gpu_chunk_at() does. */
int gv_gpu_prepare(const struct gv_span *span);

/* Exports the pages around a span, which starts at `*offset` in them. The caller closes `*fd`. */
int gv_gpu_dmabuf(const struct gv_span *span, int *fd, uint64_t *offset);
