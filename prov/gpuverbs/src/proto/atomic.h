/* The arithmetic of libfabric's atomics, on host or GPU memory. */
#pragma once

#include <rdma/fi_domain.h>

#include "mem/gpu.h"
#include "proto/buffer.h"

/* Bytes of one operation: operands, comparands and CQ data fit any link's packet. */
enum { GV_ATOMIC_MAX = 2016 };
_Static_assert((int)GV_ATOMIC_MAX <= (int)GV_GPU_ATOMIC_MAX, "one launch takes an operation");

struct gv_atomic {
	unsigned op, datatype; /* enum fi_op, enum fi_datatype */
	size_t len;	       /* in bytes */
	const char *operands, *comparands;
};

/* The size of an element, or 0 if the operation is not defined for the datatype. */
size_t gv_atomic_size(unsigned datatype, unsigned op);

static inline bool gv_atomic_compares(unsigned op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

/*
 * Applies it to each element, and stores the old values in `before`. Aligned host elements of up to
 * 8 bytes are atomic against any processor, and GPU elements of 4 and 8 against kernels, as long as
 * ours can run; the rest, against this process's other operations.
 */
int gv_atomic_apply(const struct gv_atomic *atomic, const struct gv_span *target, void *before,
		    uint64_t *staged);
