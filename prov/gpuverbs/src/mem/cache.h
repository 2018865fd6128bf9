/* The cache as regions see it. Every registration made here is given back by gv_reg_put(). */
#pragma once

#include "mem/reg.h"

enum { GV_ACCESS_SETS = (GV_LOCAL_WRITE | GV_REMOTE_READ | GV_REMOTE_WRITE) + 1 };

/* gv_reg_get() for memory that nobody has promised to leave mapped. */
int gv_regcache_get(struct gv_regcache *cache, const struct gv_span *span, unsigned access,
		    struct gv_reg **reg);

/* A registration that no look-up finds, and that ends with its last hold. */
int gv_regcache_add_private(struct gv_regcache *cache, struct gv_gpu *gpu,
			    const struct gv_reg_request *request, struct gv_reg **reg);

struct gv_registrar *gv_regcache_registrar(const struct gv_regcache *cache);

/* One more hold, counted as a hit. */
void gv_reg_hold(struct gv_reg *reg);
