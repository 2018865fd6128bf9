#include "config.h"

#include "gpu.h"
#include "test.h"

#ifdef HAVE_CUDA

#include "../../testbed/cuda/lookup.h"

void gpu_start(void)
{
	static void *driver;
	CUcontext context;
	CUdevice device;
	CUresult result;

	if (driver)
		return;
	driver = dlopen("libcuda.so.1", RTLD_NOW);
	if (!driver)
		skip("%s", dlerror());
	result = DRIVER(cuInit)(0);
	if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
		skip("the CUDA driver finds no GPU");
	must(result);
	must(DRIVER(cuDeviceGet)(&device, 0));
	must(DRIVER(cuDevicePrimaryCtxRetain)(&context, device));
	must(DRIVER(cuCtxSetCurrent)(context));
}

void *gpu_alloc(size_t len)
{
	CUdeviceptr device;

	must(DRIVER(cuMemAlloc)(&device, len));
	return (void *)device;
}

void gpu_free(void *device)
{
	must(DRIVER(cuMemFree)((CUdeviceptr)device));
}

int gpu_export(void *device, size_t len)
{
	int fd;

	if (DRIVER(cuMemGetHandleForAddressRange)(&fd, (CUdeviceptr)device, len,
						  CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0))
		skip("the CUDA driver exports no dma-buf");
	return fd;
}

void gpu_write(void *device, const void *host, size_t len)
{
	must(DRIVER(cuMemcpyHtoD)((CUdeviceptr)device, host, len));
	/* A copy from pageable memory may return before it has landed. */
	must(DRIVER(cuStreamSynchronize)(NULL));
}

void gpu_read(void *host, const void *device, size_t len)
{
	must(DRIVER(cuMemcpyDtoH)(host, (CUdeviceptr)device, len));
}

#else

void gpu_start(void)
{
	skip("built without CUDA");
}

void *gpu_alloc(size_t len)
{
	fail("built without CUDA");
}

void gpu_free(void *device)
{
	fail("built without CUDA");
}

int gpu_export(void *device, size_t len)
{
	fail("built without CUDA");
}

void gpu_write(void *device, const void *host, size_t len)
{
	fail("built without CUDA");
}

void gpu_read(void *host, const void *device, size_t len)
{
	fail("built without CUDA");
}

#endif
