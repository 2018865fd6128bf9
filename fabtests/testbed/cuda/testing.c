#include "testing.h"

#include <dlfcn.h>

#include "standin.h"

CUcontext start_cuda(void)
{
	CUcontext context;

	OK(cuInit(0));
	OK(cuDevicePrimaryCtxRetain(&context, 0));
	OK(cuCtxPushCurrent(context));
	return context;
}

long calls_of(const char *name)
{
	__typeof__(gv_cuda_calls) *calls = dlsym(RTLD_DEFAULT, "gv_cuda_calls");

	CHECK(calls);
	return calls(name);
}

void only_on_the_standin(void)
{
	if (!dlsym(RTLD_DEFAULT, "gv_cuda_calls"))
		tap_skip("this is a real driver");
}

CUdeviceptr filled(size_t size, uint8_t value)
{
	CUdeviceptr address;

	OK(cuMemAlloc(&address, size));
	OK(cuMemsetD8(address, value, size));
	OK(cuCtxSynchronize());
	return address;
}

uint8_t byte_at(CUdeviceptr address)
{
	uint8_t byte;

	OK(cuMemcpyDtoH(&byte, address, 1));
	return byte;
}

CUresult export_dmabuf(int *fd, CUdeviceptr address, size_t size)
{
	return cuMemGetHandleForAddressRange(fd, address, size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
					     0);
}
