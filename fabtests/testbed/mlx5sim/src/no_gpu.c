/* Takes the place of gpu.c in a build without CUDA, where no memory is a GPU's. */
#include <errno.h>

#include "gpu.h"

int gpu_pin(uint64_t address, uint64_t length, struct gpu_range **range)
{
	return ENOENT;
}

bool gpu_transfer(const struct gpu_range *range, uint64_t address, void *bytes, size_t size,
		  bool writing)
{
	return false;
}

bool gpu_may_have_exported(int fd, uint64_t start)
{
	return false;
}
