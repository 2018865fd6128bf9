/*
 * libfabric starts all of its built-in providers, whichever one is chosen, and its verbs provider
 * reads the kernel's whole symbol table. In every rank, that takes longer than most tests do.
 */
#include "endpoint.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) FILE *fopen(const char *path, const char *mode)
{
	__typeof__(fopen) *next = dlsym(RTLD_NEXT, "fopen");

	if (strcmp(path, "/proc/kallsyms") != 0 || !testing_gpuverbs())
		return next(path, mode);
	errno = ENOENT;
	return NULL;
}
