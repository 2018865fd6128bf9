/*
 * GPU memory, whatever the runtime. Results are 0 or -errno, and failures are logged here.
 *
 * A gv_gpu stands for one of the application's contexts on one device, and lives until the provider
 * is unloaded. The provider makes no context, and leaves the caller's as it found it.
 * Threads: any thread may call; a gv_copier is serialised by its owner.
 */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"
#include "base/done.h"
#include "mem/span.h"

/* Loads the driver without starting it. False when it is not built in or not installed. */
bool gv_gpu_load(void);
void gv_gpu_unload(void);

/* The GPU that owns `addr`, or NULL for host memory. Only after gv_gpu_load() has succeeded. */
struct gv_gpu *gv_gpu_find(const void *addr);

/* The sysfs name ("0000:3b:00.0") of the calling thread's current GPU; false if it has none. */
bool gv_gpu_current_pci(char name[static 16]);

/* Whether a kernel could see old bytes after a NIC has reported writing them. Calls no driver. */
bool gv_gpu_needs_flush(const struct gv_gpu *gpu);

/* Copies between a GPU span and host memory. The bytes are in place on return. */
int gv_gpu_read(void *to, const struct gv_span *from);
int gv_gpu_write(const struct gv_span *to, const void *from);

/* A pinned host buffer, which gv_gpu_read() and gv_gpu_write() reach with no extra copy; or NULL.
 */
#define GV_STAGE_SIZE (256 * GV_KIB)
void *gv_gpu_stage_get(struct gv_gpu *gpu);
void gv_gpu_stage_put(struct gv_gpu *gpu, void *stage);

/* Lets a process of this node, or this one, reach a span: writes a key of at most this size. */
enum { GV_GPU_KEY_MAX = 120 };
int gv_gpu_export(const struct gv_span *span, void *key, size_t *key_len);

/* A span of another process: its address there, and the key that gv_gpu_export() wrote. */
struct gv_remote {
	uint64_t addr;
	const void *key;
	size_t key_len;
};

/* Runs copies from the GPU memory of other processes, many to a launch. */
struct gv_copier;

struct gv_copier *gv_copier_open(void);
void gv_copier_close(struct gv_copier *copier);

/*
 * Queues a copy into host or GPU memory. `done` fires in gv_copier_progress(), once the bytes are
 * visible to any kernel. An error, here or there, means that the caller must copy another way.
 */
int gv_copier_pull(struct gv_copier *copier, const struct gv_span *to, const struct gv_remote *from,
		   struct gv_done *done);

/* Launches what is queued and reaps what has finished, without waiting. */
void gv_copier_progress(struct gv_copier *copier);
