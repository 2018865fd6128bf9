#pragma once

#include "mem/cuda/context.h"

/* kernels.cu as PTX text, made by the build. */
extern const char gv_cu_kernels_ptx[];

/* The kernels, loaded into the entered context if that is safe now; else NULL. */
const struct gv_cu_kernels *gv_cu_kernels(struct gv_gpu *gpu);
