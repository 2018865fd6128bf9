/* What the host and the copy kernel share. Compiled as C and as CUDA. */
#pragma once

#include <stdint.h>

enum {
	GV_BATCH_COPIES = 64,
	GV_BATCHES = 8, /* in flight on one stream */
	GV_BATCH_THREADS = 256,
	GV_BATCH_TILE = 32768, /* the bytes that a block takes at a time */
};

/*
 * In pinned host memory. Batches have rising tickets, and run in order. Atomics do not cross PCIe,
 * so each side writes its word, fences, and reads the other's: a batch whose start the host has not
 * seen after disarming it will see that it is disarmed.
 */
struct gv_batch_board {
	uint64_t disarmed; /* the host's: batches up to this one must not begin */
	uint64_t apart[15];
	uint64_t started;
	uint64_t ended[GV_BATCHES]; /* by ticket, modulo: twice the ticket, plus 1 if it copied */
};

/* In device memory; all zero between launches. */
struct gv_batch_tally {
	unsigned arrived, verdict, taken, copied, left;
};

struct gv_batch_copy {
	uint64_t to, from, len;
};

/* The kernel's one parameter. */
struct gv_batch {
	uint64_t ticket;
	uint64_t board, tally; /* device addresses */
	unsigned count;
	unsigned tiles_through[GV_BATCH_COPIES]; /* in copies 0 to i */
	struct gv_batch_copy copies[GV_BATCH_COPIES];
};
