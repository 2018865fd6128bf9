/* What a GPU does in one atomic instruction. */
#pragma once

enum { GV_GPU_ATOMIC_MAX = 2016 }; /* bytes at a time */

enum gv_gpu_type {
	GV_GPU_INT32,
	GV_GPU_UINT32,
	GV_GPU_INT64,
	GV_GPU_UINT64,
	GV_GPU_FLOAT,
	GV_GPU_DOUBLE,
};

/* Floating-point types have only the first. */
enum gv_gpu_op {
	GV_GPU_SUM,
	GV_GPU_MIN,
	GV_GPU_MAX,
	GV_GPU_AND,
	GV_GPU_OR,
	GV_GPU_XOR,
	GV_GPU_SWAP,
	GV_GPU_COMPARE_SWAP,
};

struct gv_gpu_atomic {
	enum gv_gpu_op op;
	enum gv_gpu_type type;
	const void *operands, *comparands;
};
