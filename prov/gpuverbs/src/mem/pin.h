/* Gives memory to a NIC by the first way that works, and explains a failure. Caches nothing. */
#pragma once

#include "mem/reg.h"

struct gv_pinner {
	struct gv_registrar *registrar;
	struct gv_reg_stats stats;
};

/* `request` has a dma-buf only if the application gave one. Returns 0 or -errno. */
int gv_pin(struct gv_pinner *pinner, struct gv_gpu *gpu, const struct gv_reg_request *request,
	   struct gv_reg *reg);

/* Logs each kind of failure once. */
void gv_pin_explain(const struct gv_span *span, int err);
