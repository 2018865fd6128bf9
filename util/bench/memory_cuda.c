/* CUDA memory through the driver API, opened on first use so that the program runs without it. */
#include "config.h"

#include "fail.h"
#include "memory.h"

#ifdef HAVE_CUDA

#include <cuda.h>
#include <dlfcn.h>

static void *driver_symbol(const char *name)
{
	static void *driver;
	void *symbol;

	if (!driver)
		driver = dlopen("libcuda.so.1", RTLD_NOW);
	symbol = driver ? dlsym(driver, name) : NULL;
	if (!symbol)
		fail("CUDA memory needs NVIDIA's driver: %s", dlerror());
	return symbol;
}

/* cuda.h renames most calls to a versioned symbol, so a name is expanded before it is quoted. */
#define QUOTE(name) #name
#define DRIVER(call) ((__typeof__(&(call)))driver_symbol(QUOTE(call)))
#define REQUIRE_CUDA(call, ...) require_cuda(DRIVER(call)(__VA_ARGS__), #call)

static void require_cuda(CUresult result, const char *call)
{
	const char *name = NULL;

	if (result == CUDA_SUCCESS)
		return;
	DRIVER(cuGetErrorName)(result, &name);
	fail("%s: %s", call, name ? name : "an unknown CUDA error");
}

static void *cuda_allocate(int ordinal, size_t size)
{
	CUcontext context;
	CUdeviceptr base;
	CUdevice device;

	REQUIRE_CUDA(cuInit, 0);
	REQUIRE_CUDA(cuDeviceGet, &device, ordinal);
	REQUIRE_CUDA(cuDevicePrimaryCtxRetain, &context, device);
	REQUIRE_CUDA(cuCtxSetCurrent, context);
	REQUIRE_CUDA(cuMemAlloc, &base, size);
	return (void *)base;
}

static void cuda_release(void *base)
{
	REQUIRE_CUDA(cuMemFree, (CUdeviceptr)base);
}

static void cuda_store(void *to, const void *from_host, size_t len)
{
	REQUIRE_CUDA(cuMemcpyHtoD, (CUdeviceptr)to, from_host, len);
	/* A copy from pageable memory may return before the device has the bytes. */
	REQUIRE_CUDA(cuStreamSynchronize, NULL);
}

static void cuda_load(void *to_host, const void *from, size_t len)
{
	REQUIRE_CUDA(cuMemcpyDtoH, to_host, (CUdeviceptr)from, len);
}

const struct memory_kind cuda_memory = {
	.name = "cuda",
	.iface = FI_HMEM_CUDA,
	.allocate = cuda_allocate,
	.release = cuda_release,
	.store = cuda_store,
	.load = cuda_load,
};

#else

static void *cuda_refuse(int ordinal, size_t size)
{
	fail("CUDA memory needs a build with the CUDA toolkit");
}

const struct memory_kind cuda_memory = {
	.name = "cuda",
	.iface = FI_HMEM_CUDA,
	.allocate = cuda_refuse,
};

#endif
