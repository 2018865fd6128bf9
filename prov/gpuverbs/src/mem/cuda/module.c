#include "mem/cuda/module.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "mem/cuda/idle.h"

/*
 * Loading would compile the PTX too, but for so long that another thread could start a kernel after
 * we saw the context idle. NULL leaves it to the loading all the same.
 */
static void *compile(void)
{
	CUlinkState link;
	void *cubin, *image = NULL;
	size_t size;

	if (!gv_cu.cuLinkCreate || gv_cu.cuLinkCreate(0, NULL, NULL, &link))
		return NULL;
	if (!gv_cu.cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)gv_cu_kernels_ptx,
				 strlen(gv_cu_kernels_ptx) + 1, "gpuverbs", 0, NULL, NULL) &&
	    !gv_cu.cuLinkComplete(link, &cubin, &size))
		image = malloc(size);
	if (image)
		memcpy(image, cubin, size);
	gv_cu.cuLinkDestroy(link);
	return image;
}

static void load(struct gv_gpu *gpu)
{
	CUmodule module;

	if (!gpu->compiled)
		gpu->image = compile();
	gpu->compiled = true;
	if (!gv_cu_idle(gpu))
		return;

	CUresult result =
		gv_cu.cuModuleLoadData(&module, gpu->image ?: gv_cu_kernels_ptx)
			?: gv_cu.cuModuleGetFunction(&gpu->kernels.copy, module, "gv_copy_batch") ?: gv_cu.cuModuleGetFunction(&gpu->kernels.update, module, "gv_update_words");

	gpu->load_failed = result;
	if (result)
		gv_warn_once(
			"cannot load the kernels (%s): GPU copies and atomics go through the host",
			gv_cu_error_name(result));
}

const struct gv_cu_kernels *gv_cu_kernels(struct gv_gpu *gpu)
{
	pthread_mutex_lock(&gpu->lock);
	if (!gpu->kernels.update && !gpu->load_failed)
		load(gpu);

	const bool loaded = gpu->kernels.update;

	pthread_mutex_unlock(&gpu->lock);
	return loaded ? &gpu->kernels : NULL;
}

void gv_gpu_warm_up(struct gv_gpu *gpu)
{
	struct gv_cu_visit visit;

	if (gpu->context && !gv_cu_enter(gpu, &visit)) {
		gv_cu_kernels(gpu);
		gv_cu_leave(&visit);
	}
}
