/*
 * A copier has a lane for each context that it copies in. A copy is vetted, waits for the kernel or
 * for the relay, runs, and joins `finished`. One that the kernel cannot take moves to the relay.
 */
#pragma once

#include <sys/queue.h>

#include "mem/cuda/context.h"

/* A transfer is cut into one of these for each of the peer's chunks. */
struct gv_cu_copy {
	struct gv_span local;
	CUdeviceptr far; /* as mapped here */
	bool pushes;
	bool between_gpus;
	bool needs_driver; /* no kernel reaches both ends */
	bool managed, far_is_managed;
	struct gv_cu_import *import; /* held, or NULL */
	int err;
	STAILQ_ENTRY(gv_cu_copy) link;

	/* The first stands for the whole transfer. */
	struct gv_cu_copy *first;
	unsigned unfinished;
	int outcome;
	struct gv_done *done;
};

STAILQ_HEAD(gv_cu_copies, gv_cu_copy);

static inline CUdeviceptr gv_cu_copy_to(const struct gv_cu_copy *copy)
{
	return copy->pushes ? copy->far : (uintptr_t)copy->local.addr;
}

static inline CUdeviceptr gv_cu_copy_from(const struct gv_cu_copy *copy)
{
	return copy->pushes ? (uintptr_t)copy->local.addr : copy->far;
}

/* Batches for the copy kernel. */
enum { GV_FLIGHTS = 8 };

struct gv_cu_launcher {
	struct gv_cu_copies waiting;
	CUfunction kernel;
	struct gv_cu_gate gate;
	uint64_t reaped; /* the last ticket */
	struct gv_cu_flight {
		struct gv_cu_copies copies;
		size_t bytes;
		uint32_t drawn_before;
	} flights[GV_FLIGHTS];
	uint64_t oldest_since; /* when the oldest batch became that */
	unsigned checks;       /* since then */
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
	struct gv_cu_copies fresh;
	struct gv_cu_burst {
		size_t count, bytes; /* of `fresh` */
		size_t count_seen;
		uint64_t seen_at;
	} burst;
	struct gv_cu_launcher launcher;
	struct gv_cu_relay relay;
	struct gv_cu_copies finished;
	struct gv_cu_room {
		CUdeviceptr base;    /* 0 until needed */
		size_t used, takers; /* it is used from its start again when all have left */
	} room;
	struct gv_cu_lane *next;
};

/* Reaps batches that have ended. Calls no driver, and says whether it is time to. */
bool gv_cu_launcher_reap(struct gv_cu_lane *lane);

/* These need the context entered. */
void gv_cu_launcher_progress(struct gv_cu_lane *lane);
void gv_cu_relay_progress(struct gv_cu_lane *lane);

/* Fail every copy, whose memory the GPU then leaves alone. Not `entered` if the context is gone. */
void gv_cu_launcher_abort(struct gv_cu_lane *lane, bool entered);
void gv_cu_relay_abort(struct gv_cu_lane *lane, bool entered);

static inline bool gv_cu_relay_busy(const struct gv_cu_relay *relay)
{
	return !STAILQ_EMPTY(&relay->waiting) || relay->reaped < relay->issued;
}

/* lane.c */

/* A lane of the context's for one copier's use, or NULL. It must be empty when closed. */
struct gv_cu_lane *gv_cu_lane_open(struct gv_gpu *gpu);
void gv_cu_lane_abort(struct gv_cu_lane *lane);
void gv_cu_lane_close(struct gv_cu_lane *lane);

void gv_cu_lane_add(struct gv_cu_lane *lane, struct gv_cu_copy *copy);
void gv_cu_lane_progress(struct gv_cu_lane *lane);
void gv_cu_lane_fail(struct gv_cu_lane *lane, struct gv_cu_copies *copies);

/* Frees our own memory only. */
void gv_cu_forget_lanes(struct gv_gpu *gpu);
