/* Other processes' allocations, mapped into a context and kept for the next copy. */
#pragma once

#include "base/hash.h"
#include "mem/cuda/key.h"

struct gv_cu_import {
	struct gv_cu_name name;
	uint64_t base, size; /* in the owner */
	CUdeviceptr addr;
	_Atomic unsigned holds; /* taken under the gv_gpu's lock, dropped without */
	bool stale;
	uint64_t used_at;
	UT_hash_handle hh;
};

struct gv_cu_imports {
	struct gv_cu_import *table;
	uint64_t uses;
};

/* Held; NULL if the allocation cannot be mapped now. */
struct gv_cu_import *gv_cu_import_get(struct gv_gpu *gpu, const struct gv_cu_key *key);

static inline void gv_cu_import_put(struct gv_cu_import *import)
{
	import->holds--;
}

/* Unmaps what nobody holds, if the context, which the caller has entered, is idle. */
void gv_cu_drop_imports(struct gv_gpu *gpu);

/* Frees our own memory only. */
void gv_cu_forget_imports(struct gv_gpu *gpu);
