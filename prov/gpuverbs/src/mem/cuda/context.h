/*
 * A gv_gpu: one of the application's contexts, and what we keep in it. Giving anything back to the
 * driver waits for running kernels, so streams and pinned memory are reused until the context ends.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "mem/cuda/import.h"
#include "mem/cuda/pointer.h"

enum { GV_CU_EXPORTS = 256 };

struct gv_cu_export {
	uint64_t id;
	CUipcMemHandle handle;
};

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
	CUuuid uuid;
	int processors;
	bool needs_flush, cpu_reaches_managed;

	/* A context's handle is used again after its end. A pinned page's buffer id is not. */
	_Atomic uint64_t witness_id; /* 0 until first entered */
	uintptr_t witness;
	_Atomic uint64_t last_found_id;
	atomic_bool ended;
	CUstream stream; /* for copies that the caller waits for */

	pthread_mutex_t lock; /* recursive; over the rest */
	struct gv_cu_pinned *pinned;
	CUevent idle_event;
	uint64_t idle_retry_at, idle_retry_gap;
	void *image; /* the copy kernel, compiled and not yet loaded */
	bool compiled, kernel_failed;
	CUfunction kernel;
	struct gv_cu_export exports[GV_CU_EXPORTS]; /* by id, modulo */
	struct gv_cu_imports imports;
	struct gv_cu_lane *spare_lanes;
};

/* A context of the application's on the device with that UUID, else its current one, or NULL. */
struct gv_gpu *gv_cu_gpu_near(const CUuuid *uuid);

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

/*
 * Whether the context has just been seen with no work; needs the lock. Loading a module and closing
 * an IPC handle wait for its kernels, and meanwhile stop the copies of every other thread. A kernel
 * that waits for a message would wait for ever, so those calls are made only on the heels of this.
 * The price: asking invalidates a capture that is under way on a non-blocking stream.
 */
bool gv_cu_idle(struct gv_gpu *gpu);

/* Whether the CPU should copy a span: the driver copies managed memory with a kernel. */
static inline bool gv_cu_for_cpu(const struct gv_span *span)
{
	return !span->gpu ||
	       (span->gpu->cpu_reaches_managed && gv_cu_describe((uintptr_t)span->addr).managed);
}
