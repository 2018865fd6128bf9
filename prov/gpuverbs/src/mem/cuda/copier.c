#include "mem/cuda/copier.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/pool.h"

/* Between two GPUs, the copy engines match the kernel from here on, and leave the GPU to its work.
 */
#define ENGINES_FROM GV_MIB

struct gv_copier {
	struct gv_pool copies;
	struct gv_cu_lane *lanes;
	size_t pending;
	pid_t owner;
};

void gv_cu_lane_fail(struct gv_cu_lane *lane, struct gv_cu_copies *copies)
{
	struct gv_cu_copy *copy;

	STAILQ_FOREACH(copy, copies, link)
		copy->err = -EIO;
	STAILQ_CONCAT(&lane->finished, copies);
}

static struct gv_cu_lane *take_lane(struct gv_gpu *gpu)
{
	pthread_mutex_lock(&gpu->lock);

	struct gv_cu_lane *lane = gpu->spare_lanes;

	if (lane)
		gpu->spare_lanes = lane->next;
	pthread_mutex_unlock(&gpu->lock);
	if (lane)
		return lane;
	lane = calloc(1, sizeof(*lane));
	if (!lane)
		return NULL;
	lane->gpu = gpu;
	STAILQ_INIT(&lane->launcher.waiting);
	STAILQ_INIT(&lane->relay.waiting);
	STAILQ_INIT(&lane->finished);
	return lane;
}

static struct gv_cu_lane *lane_for(struct gv_copier *copier, struct gv_gpu *gpu)
{
	struct gv_cu_lane *lane;

	for (lane = copier->lanes; lane; lane = lane->next)
		if (lane->gpu == gpu)
			return lane;
	lane = take_lane(gpu);
	if (lane) {
		lane->next = copier->lanes;
		copier->lanes = lane;
	}
	return lane;
}

void gv_cu_forget_lanes(struct gv_gpu *gpu)
{
	for (struct gv_cu_lane *lane; (lane = gpu->spare_lanes); free(lane))
		gpu->spare_lanes = lane->next;
}

static void release(struct gv_copier *copier, struct gv_cu_copy *copy)
{
	if (copy->import)
		gv_cu_import_put(copy->import);
	gv_pool_put(&copier->copies, copy);
	copier->pending--;
}

static void report_finished(struct gv_copier *copier, struct gv_cu_lane *lane, bool tell)
{
	while (!STAILQ_EMPTY(&lane->finished)) {
		struct gv_cu_copy *copy = STAILQ_FIRST(&lane->finished);
		struct gv_done *done = copy->done;
		int err = copy->err ? -EOPNOTSUPP : 0;

		STAILQ_REMOVE_HEAD(&lane->finished, link);
		release(copier, copy);
		if (tell)
			done->fn(done, err);
	}
}

static void abort_lane(struct gv_cu_lane *lane, bool entered)
{
	gv_cu_launcher_abort(lane, entered);
	gv_cu_relay_abort(lane, entered);
}

static void return_lane(struct gv_copier *copier, struct gv_cu_lane *lane)
{
	struct gv_gpu *gpu = lane->gpu;
	struct gv_cu_visit visit;
	bool entered = gv_cu_alive(gpu) && !gv_cu_enter(gpu, &visit);

	abort_lane(lane, entered);
	report_finished(copier, lane, false);
	if (entered) {
		gv_cu_drop_imports(gpu);
		gv_cu_leave(&visit);
	}
	pthread_mutex_lock(&gpu->lock);
	lane->next = gpu->spare_lanes;
	gpu->spare_lanes = lane;
	pthread_mutex_unlock(&gpu->lock);
}

struct gv_copier *gv_copier_open(void)
{
	struct gv_copier *copier = calloc(1, sizeof(*copier));

	if (!copier)
		return NULL;
	gv_pool_open(&copier->copies, sizeof(struct gv_cu_copy));
	copier->owner = getpid();
	return copier;
}

void gv_copier_close(struct gv_copier *copier)
{
	for (struct gv_cu_lane *lane; (lane = copier->lanes);) {
		copier->lanes = lane->next;
		if (copier->owner == getpid())
			return_lane(copier, lane);
		else
			free(lane);
	}
	gv_pool_close(&copier->copies);
	free(copier);
}

/* These find the bytes, and return the GPU that owns the address they were found at, or NULL. */
static struct gv_gpu *reach_own(struct gv_cu_copy *copy, const struct gv_cu_key *key, uint64_t addr)
{
	struct gv_cu_pointer is = gv_cu_describe(addr);

	if (is.chunk.id != key->name.id ||
	    !gv_range_within(addr, copy->to.len, is.range_start, is.range_size))
		return NULL;
	copy->from = addr;
	return gv_gpu_find((void *)addr);
}

static struct gv_gpu *reach_peer(struct gv_cu_copy *copy, const struct gv_cu_key *key,
				 uint64_t addr)
{
	struct gv_gpu *gpu = copy->to.gpu ?: gv_cu_gpu_near(&key->device);
	struct gv_cu_import *import = gpu ? gv_cu_import_get(gpu, key) : NULL;

	copy->import = import;
	if (!import || !gv_range_within(addr, copy->to.len, import->base, import->size))
		return NULL;
	copy->from = import->addr + (addr - import->base);
	return gpu;
}

static int enqueue(struct gv_copier *copier, struct gv_cu_copy *copy, const struct gv_cu_key *key,
		   uint64_t addr)
{
	struct gv_gpu *source = (gv_cu_key_is_ours(key) ? reach_own : reach_peer)(copy, key, addr);
	struct gv_cu_lane *lane = source ? lane_for(copier, copy->to.gpu ?: source) : NULL;

	if (!lane)
		return -EOPNOTSUPP;
	copy->between_gpus = memcmp(&key->device, &lane->gpu->uuid, sizeof(key->device)) != 0;
	if (!copy->to.len)
		STAILQ_INSERT_TAIL(&lane->finished, copy, link);
	else if (copy->to.gpu == source && (!copy->between_gpus || copy->to.len < ENGINES_FROM))
		STAILQ_INSERT_TAIL(&lane->launcher.waiting, copy, link);
	else
		STAILQ_INSERT_TAIL(&lane->relay.waiting, copy, link);
	return 0;
}

int gv_copier_pull(struct gv_copier *copier, const struct gv_span *to, const struct gv_remote *from,
		   struct gv_done *done)
{
	struct gv_cu_key key;

	if (from->key_len != sizeof(key))
		return -EINVAL;
	memcpy(&key, from->key, sizeof(key));
	if (!gv_range_within(from->addr, to->len, key.base, key.size))
		return -EINVAL;
	if (!to->gpu && !gv_gpu_load())
		return -EOPNOTSUPP;

	struct gv_cu_copy *copy = gv_pool_get(&copier->copies);

	if (!copy)
		return -ENOMEM;
	*copy = (struct gv_cu_copy){ .to = *to, .done = done };
	copier->pending++;

	int ret = enqueue(copier, copy, &key, from->addr);

	if (ret)
		release(copier, copy);
	return ret;
}

static void drive(struct gv_cu_lane *lane)
{
	struct gv_cu_visit visit;

	if (gv_cu_enter(lane->gpu, &visit)) {
		abort_lane(lane, false);
		return;
	}
	gv_cu_launcher_progress(lane);
	gv_cu_relay_progress(lane);
	gv_cu_leave(&visit);
}

void gv_copier_progress(struct gv_copier *copier)
{
	for (struct gv_cu_lane *lane = copier->lanes; lane && copier->pending; lane = lane->next) {
		if (gv_cu_launcher_reap(lane) || gv_cu_relay_busy(&lane->relay))
			drive(lane);
		report_finished(copier, lane, true);
	}
}
