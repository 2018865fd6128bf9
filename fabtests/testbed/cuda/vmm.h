#pragma once

#include "memory.h"

/* What cuMemCreate makes: a file of its own, whose first page holds the properties. */
struct physical {
	int fd;
	size_t size;
	unsigned references; /* handles and mappings */
	CUmemAllocationProp properties;
	LIST_ENTRY(physical) link;
};
