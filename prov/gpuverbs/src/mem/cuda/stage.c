/*
 * Copies between a GPU and the host that the caller waits for. They go through pinned memory, which
 * the copy engines serve even while a kernel holds every multiprocessor.
 */
#include <errno.h>
#include <string.h>

#include "mem/cuda/context.h"

static void *take_free_stage(struct gv_gpu *gpu)
{
	struct gv_cu_pinned *pinned;

	pthread_mutex_lock(&gpu->lock);
	for (pinned = gpu->pinned; pinned && !pinned->is_free_stage;)
		pinned = pinned->next;
	if (pinned)
		pinned->is_free_stage = false;
	pthread_mutex_unlock(&gpu->lock);
	return pinned ? pinned->addr : NULL;
}

void *gv_gpu_stage_get(struct gv_gpu *gpu)
{
	void *stage = take_free_stage(gpu);
	struct gv_cu_visit visit;

	if (stage || gv_cu_enter(gpu, &visit))
		return stage;

	struct gv_cu_pinned *pinned = gv_cu_pin(gpu, GV_STAGE_SIZE);

	gv_cu_leave(&visit);
	return pinned ? pinned->addr : NULL;
}

void gv_gpu_stage_put(struct gv_gpu *gpu, void *stage)
{
	pthread_mutex_lock(&gpu->lock);
	for (struct gv_cu_pinned *pinned = gpu->pinned; pinned; pinned = pinned->next)
		pinned->is_free_stage |= pinned->addr == stage;
	pthread_mutex_unlock(&gpu->lock);
}

int gv_cu_copy_pinned(struct gv_gpu *gpu, void *to, const void *from, size_t len)
{
	return gv_cu_check(gv_cu.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, len, gpu->stream)
				   ?: gv_cu.cuStreamSynchronize(gpu->stream),
			   "copy between the GPU and the host");
}

static int copy_staged(struct gv_gpu *gpu, char *to, const char *from, size_t len, bool to_gpu)
{
	char *stage = gv_gpu_stage_get(gpu);
	int ret = 0;

	if (!stage)
		return -ENOMEM;
	for (size_t done = 0; done < len && !ret; done += GV_STAGE_SIZE) {
		size_t part = gv_min(len - done, GV_STAGE_SIZE);

		if (to_gpu) {
			ret = gv_cu_copy_pinned(gpu, to + done, memcpy(stage, from + done, part),
						part);
		} else {
			ret = gv_cu_copy_pinned(gpu, stage, from + done, part);
			if (!ret)
				memcpy(to + done, stage, part);
		}
	}
	gv_gpu_stage_put(gpu, stage);
	return ret;
}

static bool is_pinned(const void *addr, size_t len)
{
	struct gv_cu_pointer is = gv_cu_describe((uintptr_t)addr);

	return is.type == CU_MEMORYTYPE_HOST &&
	       gv_range_within((uintptr_t)addr, len, is.range_start, is.range_size);
}

/* The driver would copy managed memory with a kernel. */
static int copy_entered(const struct gv_span *span, void *to, const void *from, bool to_gpu)
{
	struct gv_cu_pointer is = { 0 };
	int ret = gv_cu_vet(span, to_gpu, &is);

	if (ret)
		return ret;
	if (is.managed && span->gpu->cpu_reaches_managed) {
		memcpy(to, from, span->len);
		return 0;
	}
	if (is_pinned(to_gpu ? from : to, span->len))
		return gv_cu_copy_pinned(span->gpu, to, from, span->len);
	return copy_staged(span->gpu, to, from, span->len, to_gpu);
}

static int copy(const struct gv_span *span, void *to, const void *from, bool to_gpu)
{
	struct gv_cu_visit visit;

	if (!span->len)
		return 0;

	int ret = gv_cu_enter(span->gpu, &visit);

	if (ret)
		return ret;
	ret = copy_entered(span, to, from, to_gpu);
	gv_cu_leave(&visit);
	return ret;
}

int gv_gpu_read(void *to, const struct gv_span *from)
{
	return copy(from, to, from->addr, false);
}

int gv_gpu_write(const struct gv_span *to, const void *from)
{
	return copy(to, to->addr, from, true);
}
