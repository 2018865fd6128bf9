#pragma once

#include "mem/cuda/context.h"

/* copy.cu as PTX text, made by the build. */
extern const char gv_cu_copy_ptx[];

/* The copy kernel, loaded into the entered context if that is safe now; else NULL. */
CUfunction gv_cu_kernel(struct gv_gpu *gpu);
