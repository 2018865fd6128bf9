/* What the host and the kernels share. Compiled as C and as CUDA. */
#pragma once

#include <stdint.h>

#include "../gpu_atomic.h"

enum {
	GV_THREADS = 256,
	GV_TILE = 32768, /* the bytes that a block copies at a time */
	GV_BATCH_COPIES = 64,
};

/*
 * In device memory. A block draws the next tile by a 64-bit addition to the first two words, and so
 * learns at the same instant whether the host has shut the gate. `drawn` runs on from launch to
 * launch: each block draws one number more than it has tiles.
 */
struct gv_gate_words {
	uint32_t shut, drawn;
	uint32_t handled;
};

/* In pinned host memory. */
struct gv_gate_board {
	uint64_t ended;	  /* the last ticket whose tiles were all done, or skipped */
	uint64_t applied; /* the last ticket of an update that was not skipped */
	uint64_t before[GV_GPU_ATOMIC_MAX / sizeof(uint64_t)];
	struct gv_gate_words mirror; /* for the host's copies to and from the device */
};

/* Leads each kernel's one parameter. */
struct gv_pass {
	uint64_t words, board; /* device addresses */
	uint64_t ticket;
	uint32_t tiles;
	uint32_t drawn_before;
	uint32_t leaves_gpu; /* some stores go to the host or to another GPU */
};

struct gv_batch_copy {
	uint64_t to, from, len;
};

struct gv_batch {
	struct gv_pass pass;
	unsigned count;
	unsigned tiles_through[GV_BATCH_COPIES]; /* in copies 0 to i */
	struct gv_batch_copy copies[GV_BATCH_COPIES];
};

/* One tile. A kernel's parameters may take 4096 bytes. */
struct gv_update {
	struct gv_pass pass;
	uint64_t target;
	uint16_t op, type; /* enum gv_gpu_op, enum gv_gpu_type */
	uint32_t len;
	uint64_t operands[GV_GPU_ATOMIC_MAX / sizeof(uint64_t)];
	uint64_t comparands[GV_GPU_ATOMIC_MAX / sizeof(uint64_t)];
};
