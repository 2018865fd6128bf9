/*
 * libmlx5's calls, taken from the copy that libibverbs has loaded as its driver. It is not linked:
 * it works only with its own libibverbs, and an MPI may bring another, as conda's does.
 */
#pragma once

#include <infiniband/mlx5dv.h>

extern struct gv_dv {
	__typeof__(mlx5dv_is_supported) *is_supported;
	__typeof__(mlx5dv_init_obj) *init_obj;
	__typeof__(mlx5dv_create_cq) *create_cq;
} gv_dv;

/* After libibverbs has listed its devices. False if it has loaded no libmlx5. */
bool gv_dv_load(void);
