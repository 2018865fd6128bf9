/* A kernel is a host function that does the work of a whole launch. */
#pragma once

#include "stream.h"

enum { MAX_PARAMETERS = 16 };

struct launch {
	struct work work;
	const struct kernel *kernel;
	CUcontext context;
	unsigned grid[3], block[3];
	void *parameters[MAX_PARAMETERS]; /* each points to a copy taken at the launch */
};

struct kernel {
	const char *name;
	bool (*run)(const struct launch *launch); /* false is an illegal address */
	size_t parameter_sizes[MAX_PARAMETERS];
};

/* Ends with an entry that has no name. */
extern const struct kernel kernels[];

/*
 * Where a range within one allocation is, or NULL if the launch cannot reach it: plain host memory,
 * freed memory, another device without peer access.
 */
void *kernel_reach(const struct launch *launch, CUdeviceptr address, size_t size);

/* The ranges may span mappings. Returns false if the launch cannot reach them. */
bool kernel_copy(const struct launch *launch, CUdeviceptr to, CUdeviceptr from, size_t size);
