/* What gv_gpu_export() tells another process about an allocation. */
#pragma once

#include "mem/cuda/driver.h"
#include "mem/gpu.h"

struct gv_cu_name {
	uint64_t process; /* random */
	uint64_t id;	  /* the buffer id there */
};

struct gv_cu_key {
	struct gv_cu_name name;
	uint64_t base, size;
	CUuuid device;
	uint64_t has_handle; /* without one, the key serves only its own process */
	CUipcMemHandle handle;
};

_Static_assert(sizeof(struct gv_cu_key) <= GV_GPU_KEY_MAX, "the key must fit");

bool gv_cu_key_is_ours(const struct gv_cu_key *key);
