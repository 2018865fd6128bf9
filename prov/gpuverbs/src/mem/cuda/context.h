/*
 * A gv_gpu: one of the application's contexts, and what we keep in it. Giving anything back to the
 * driver waits for running kernels, so streams and pinned memory are reused until the context ends.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "mem/cuda/gate.h"
#include "mem/cuda/import.h"
#include "mem/cuda/pointer.h"

/* Host memory that the GPU can reach. It is ours, so it stays mapped when the context is gone. */
struct gv_cu_pinned {
	char *addr;
	size_t size;
	CUdeviceptr on_device;
	bool is_free_stage;
	struct gv_cu_pinned *next;
};

struct gv_gpu {
	struct gv_gpu *next;
	CUcontext context; /* NULL if the application has none on the device */
	CUdevice device;
	unsigned name; /* of the device, the same in every process */
	int processors;
	bool needs_flush, cpu_reaches_managed;
	bool takes_turns; /* with other processes: there is no MPS */

	/* A context's handle is used again after its end. A pinned page's buffer id is not. */
	_Atomic uint64_t witness_id; /* 0 until first entered */
	uintptr_t witness;
	_Atomic uint64_t last_found_id;
	atomic_bool ended;
	CUstream stream;	   /* for copies that the caller waits for */
	struct gv_cu_gate updates; /* serialised by gv_gpu_apply()'s callers */

	pthread_mutex_t lock; /* recursive; over the rest */
	struct gv_cu_pinned *pinned;
	CUevent idle_event;
	uint64_t idle_retry_at, idle_retry_gap;
	void *image; /* the kernels, compiled and not yet loaded */
	bool compiled, load_failed;
	struct gv_cu_kernels {
		CUfunction copy, update;
	} kernels;
	struct gv_cu_imports imports;
	struct gv_cu_lane *spare_lanes;
};

/* The first of all, which `next` links. */
struct gv_gpu *gv_cu_gpus(void);

/* A context of the application's on the device with that name, else its current one, or NULL. */
struct gv_gpu *gv_cu_gpu_near(unsigned name);

/* False once the application has destroyed or reset the context. */
bool gv_cu_alive(struct gv_gpu *gpu);

/* Makes the context current, and exempts this thread from the application's stream captures. */
struct gv_cu_visit {
	CUstreamCaptureMode callers_mode;
};

int gv_cu_enter(struct gv_gpu *gpu, struct gv_cu_visit *visit);
void gv_cu_leave(struct gv_cu_visit *visit);

/* The rest need the context entered. */
int gv_cu_make_stream(CUstream *stream);
int gv_cu_make_event(CUevent *event);
struct gv_cu_pinned *gv_cu_pin(struct gv_gpu *gpu, size_t size);

/* Copies to or from pinned memory and waits, even beside a kernel that holds the whole GPU. */
int gv_cu_copy_pinned(struct gv_gpu *gpu, void *to, const void *from, size_t len);

/*
 * Fails, and says why, unless the context may touch the whole span. `is` describes the last chunk;
 * it starts zeroed, and saves asking again for the next span.
 */
int gv_cu_vet(const struct gv_span *span, bool writes, struct gv_cu_pointer *is);
