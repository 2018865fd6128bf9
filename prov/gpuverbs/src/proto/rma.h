/* How reads, writes and atomics start: by the NIC alone where the key allows, else as requests. */
#pragma once

#include "proto/op.h"

int gv_rma_start(struct gv_op *op);

/* Atomics are always served, since a NIC's are not atomic against a CPU's or a GPU's. */
static inline int gv_atomic_start(struct gv_op *op)
{
	return gv_op_ask(op);
}
