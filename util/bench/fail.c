#include "fail.h"

#include <rdma/fi_errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void fail(const char *format, ...)
{
	char cause[512];
	va_list args;

	va_start(args, format);
	vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	fprintf(stderr, "gpuverbs-bench: %s\n", cause);
	exit(EXIT_FAILURE);
}

void require_fabric(ssize_t result, const char *call)
{
	if (result < 0)
		fail("%s: %s", call, fi_strerror((int)-result));
}

void *require_memory(size_t size)
{
	void *memory;

	if (posix_memalign(&memory, 4096, size))
		fail("cannot allocate %zu bytes of host memory", size);
	return memory;
}
