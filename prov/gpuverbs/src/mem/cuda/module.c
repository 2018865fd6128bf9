#include "mem/cuda/module.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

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
	if (!gv_cu.cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)gv_cu_copy_ptx,
				 strlen(gv_cu_copy_ptx) + 1, "gpuverbs", 0, NULL, NULL) &&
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
		gv_cu.cuModuleLoadData(&module, gpu->image ?: gv_cu_copy_ptx)
			?: gv_cu.cuModuleGetFunction(&gpu->kernel, module, "gv_copy_batch");

	gpu->kernel_failed = result;
	if (result)
		gv_warn_once(
			"cannot load the copy kernel (%s): copies within a GPU go through the host",
			gv_cu_error_name(result));
}

CUfunction gv_cu_kernel(struct gv_gpu *gpu)
{
	pthread_mutex_lock(&gpu->lock);
	if (!gpu->kernel && !gpu->kernel_failed)
		load(gpu);

	CUfunction kernel = gpu->kernel;

	pthread_mutex_unlock(&gpu->lock);
	return kernel;
}
