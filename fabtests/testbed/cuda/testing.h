/* Shorthand for tests that call the driver, real or stand-in. */
#pragma once

#include <cuda.h>
#include <stdint.h>

#include "../tap.h"

#define OK(call) CHECK((call) == CUDA_SUCCESS)

/* Makes the first device's primary context current, and returns it. */
CUcontext start_cuda(void);

void only_on_the_standin(void);
long calls_of(const char *name);

CUdeviceptr filled(size_t size, uint8_t value);
uint8_t byte_at(CUdeviceptr address);
CUresult export_dmabuf(int *fd, CUdeviceptr address, size_t size);
