/*
 * A copier has a lane for each context that it copies in. A copy waits for the kernel or for the
 * relay, runs, and joins `finished`. One that the kernel cannot take moves to the relay.
 */
#pragma once

#include <sys/queue.h>

#include "mem/cuda/batch.h"
#include "mem/cuda/context.h"

struct gv_cu_copy {
	struct gv_span to;
	CUdeviceptr from;
	bool between_gpus;
	struct gv_cu_import *import; /* held, or NULL */
	struct gv_done *done;
	int err;
	STAILQ_ENTRY(gv_cu_copy) link;
};

STAILQ_HEAD(gv_cu_copies, gv_cu_copy);

/* Batches for the copy kernel. */
struct gv_cu_launcher {
	struct gv_cu_copies waiting;
	CUfunction kernel;
	CUstream stream;
	CUdeviceptr tally;
	struct gv_cu_pinned *board;
	uint64_t launched, reaped; /* tickets */
	struct gv_cu_flight {
		struct gv_cu_copies copies;
		size_t bytes;
	} flights[GV_BATCHES];
	uint64_t oldest_since; /* when the oldest batch became that */
	unsigned queries;      /* since then */
};

/* The driver's copies, in pieces. They use the copy engines only, so they always run. */
enum { GV_RELAY_PIECES = 4 };

struct gv_cu_relay {
	struct gv_cu_copies waiting;
	size_t offset; /* in the first that waits */
	CUstream stream;
	struct gv_cu_pinned *buffers;
	uint64_t issued, reaped;
	struct gv_cu_piece {
		struct gv_cu_copy *copy;
		char *for_cpu; /* where the CPU puts the bytes, or NULL */
		size_t len;
		bool last;
		CUevent event;
	} pieces[GV_RELAY_PIECES];
};

struct gv_cu_lane {
	struct gv_gpu *gpu;
	struct gv_cu_launcher launcher;
	struct gv_cu_relay relay;
	struct gv_cu_copies finished;
	struct gv_cu_lane *next;
};

/* Reaps batches that have ended. Calls no driver, and says whether it is time to. */
bool gv_cu_launcher_reap(struct gv_cu_lane *lane);

/* These need the context entered. */
void gv_cu_launcher_progress(struct gv_cu_lane *lane);
void gv_cu_relay_progress(struct gv_cu_lane *lane);

/* Fail every copy; on return the GPU touches none of their memory. `entered` is false if it is
 * gone. */
void gv_cu_launcher_abort(struct gv_cu_lane *lane, bool entered);
void gv_cu_relay_abort(struct gv_cu_lane *lane, bool entered);

static inline bool gv_cu_relay_busy(const struct gv_cu_relay *relay)
{
	return !STAILQ_EMPTY(&relay->waiting) || relay->reaped < relay->issued;
}

void gv_cu_lane_fail(struct gv_cu_lane *lane, struct gv_cu_copies *copies);

/* Frees our own memory only. */
void gv_cu_forget_lanes(struct gv_gpu *gpu);
