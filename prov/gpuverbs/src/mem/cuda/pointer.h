/* What the driver knows of an address. Asking needs no context, and never waits. */
#pragma once

#include "mem/cuda/driver.h"
#include "mem/gpu_direct.h"

struct gv_cu_pointer {
	CUcontext context; /* none for pool and VMM memory */
	int device;
	unsigned type; /* CU_MEMORYTYPE_*; 0 for memory that the driver does not know */
	unsigned managed, has_ipc;
	uint64_t range_start, range_size; /* the allocation, or a VMM reservation */
	struct gv_gpu_chunk chunk;
};

struct gv_cu_pointer gv_cu_describe(uintptr_t addr);

/* The same as chunk.id, for less; 0 for memory that the driver does not know. */
uint64_t gv_cu_buffer_id(uintptr_t addr);

/* True only for the heap and the caller's stack, where no driver can map anything. */
bool gv_cu_surely_host(uintptr_t addr);
void gv_cu_locate_heap(void);
