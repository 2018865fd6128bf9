#include <stdlib.h>
#include <string.h>

#include "fail.h"
#include "memory.h"

static void *host_allocate(int device, size_t size)
{
	return require_memory(size);
}

static void host_copy(void *to, const void *from, size_t len)
{
	memcpy(to, from, len);
}

const struct memory_kind host_memory = {
	.name = "host",
	.iface = FI_HMEM_SYSTEM,
	.allocate = host_allocate,
	.release = free,
	.store = host_copy,
	.load = host_copy,
};
