/* The driver's calls, real or stand-in, for test programs that must also start without one. */
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <stddef.h>

static inline void *driver_lookup(const char *name)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW);

	return driver ? dlsym(driver, name) : NULL;
}

/* cuda.h renames calls to their current versions, so the name is expanded before it is quoted. */
#define DRIVER_QUOTE(name) #name
#define DRIVER(name) ((__typeof__(name) *)driver_lookup(DRIVER_QUOTE(name)))

#define ON_STANDIN (driver_lookup("gv_cuda_calls") != NULL)
